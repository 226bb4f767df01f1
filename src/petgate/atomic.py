"""Writes that leave either the whole result or nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from petgate.errors import BadInput


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path of the same name to write a file or a new folder at; move it to `target` on success."""
    with _scratch(target) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder; on success it takes the place of `target` and all that was in it."""
    with _scratch(target) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"
        if target.exists():
            target.replace(scratch / "old")
        (scratch / "new").replace(target)


@contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder; on success its files replace those of the same names in `folder`."""
    with _scratch(folder) as scratch:
        yield scratch
        folder.mkdir(exist_ok=True)
        for file in sorted(scratch.iterdir()):
            shutil.move(file, folder / file.name)


def write_text(target: Path, text: str) -> None:
    with staged(target) as path:
        path.write_text(text, encoding="utf-8")


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    parent = target.absolute().parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise BadInput(
            target, f"cannot be written ({error.strerror})", "Choose a writable place with free space"
        ) from error
