"""Writing files: whole or not at all, never over a user's own, and with nothing left behind by a kill."""

import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from petgate.errors import BadInput

_SCRATCH = ".partial-"
#: Only the very names that `scratch_folder` gives, since a user's folder may start like them.
_SCRATCH_OR_LOCK = re.compile(rf"({re.escape(_SCRATCH)}[0-9a-f]{{12}})(\.lock)?")
_START_BYTES = 4096


@dataclass(frozen=True)
class OutputKind:
    """What a command writes. It may replace only what `is_earlier` takes for an earlier one of its kind."""

    name: str  # completes "it exists and is not ..."
    is_earlier: Callable[[Path], bool]


#: Files whose place petgate chooses and whose loss costs nothing, such as checkpoints and fingerprints.
INTERNAL = OutputKind("a file of petgate's", lambda path: True)
EMPTY_FOLDER = OutputKind("an empty folder", lambda path: path.is_dir() and not any(path.iterdir()))


@contextmanager
def writing(target: Path, kind: OutputKind) -> Iterator[Path]:
    """The one way in which an output reaches its place.

    Args:
        target: The file or folder to write. Missing parents are made.
        kind: Says what may be replaced, at `target` and beside it.

    Yields:
        A path of the target's name, in a scratch folder. Make a file or a folder there, and any companions
        beside it. If the block ends without an error, all are moved into place, `target` last.

    Raises:
        BadInput: If one of them would replace something else, or the disk is full. Nothing is then moved.
    """
    target = target.absolute()
    require_replaceable(kind, target)
    with _explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(target.parent, target) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new" / target.name
        made = sorted((scratch / "new").iterdir(), key=lambda path: (path.name == target.name, path.name))
        require_replaceable(kind, *(target.with_name(path.name) for path in made))
        for path in made:
            place = target.with_name(path.name)
            if place.is_dir() and path.is_dir():
                place.replace(scratch / secrets.token_hex(4))
            path.replace(place)


def write_text(target: Path, text: str, kind: OutputKind) -> None:
    """Write one UTF-8 file through `writing`."""
    with writing(target, kind) as staged:
        staged.write_text(text, encoding="utf-8")


def require_replaceable(kind: OutputKind, *paths: Path) -> None:
    """Raise `BadInput` if a path holds anything but an earlier output of `kind`.

    `writing` calls this itself. Call it first as well where the work is long.
    """
    for path in paths:
        with _explained(path):
            if (path.exists() or path.is_symlink()) and not kind.is_earlier(path):
                found = (
                    "it is a folder, not"
                    if path.is_dir() and kind is not EMPTY_FOLDER
                    else "it exists and is not"
                )
                raise BadInput(path, f"{found} {kind.name}", "Choose another name, or move it away")


def starts_like(path: Path, patterns: Mapping[str, bytes]) -> bool:
    """Whether a file's start matches the regular expression for its name, or else for its suffix."""
    pattern = patterns.get(path.name) or patterns.get(path.suffix)
    if pattern is None or not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(re.match(pattern, stream.read(_START_BYTES), re.DOTALL))


def header_pattern(columns: Collection[str]) -> bytes:
    """For `starts_like`: a CSV header that begins as `columns` do, and has no column that a user added."""
    names = [re.escape(column) for column in columns]
    return f"{','.join(names[:4])}(,({'|'.join(names)}))*\\r?\\n".encode()


@contextmanager
def scratch_folder(parent: Path | None = None, purpose: Path | None = None) -> Iterator[Path]:
    """A hidden folder that only this user can open, deleted on leaving.

    Its process holds a lock beside it. So if that process is killed, `remove_abandoned` can tell.

    Args:
        parent: Where to make it; otherwise in the system's temporary folder.
        purpose: The file to name if the disk is full or read-only.
    """
    parent = parent or Path(tempfile.gettempdir())
    folder = parent / f"{_SCRATCH}{secrets.token_hex(6)}"
    _remove_abandoned_once(parent)
    with _explained(purpose or parent), _lock_of(folder):
        try:
            folder.mkdir(mode=0o700)
            yield folder
        finally:
            _remove(folder)


@contextmanager
def sole_writer(lock_file: Path, subject: Path, cause: str) -> Iterator[None]:
    """Hold a lock that dies with its process; or raise `BadInput(subject, cause)` at once if another does."""
    with _explained(lock_file):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_file).acquire(timeout=0)
        except Timeout:
            raise BadInput(subject, cause, "Wait for it to end") from None
    with lock:
        yield


def remove_abandoned(parents: Iterable[Path]) -> None:
    """Delete the scratch folders that dead processes have left directly in these folders."""
    for parent in parents:
        names = (_SCRATCH_OR_LOCK.fullmatch(path.name) for path in parent.glob(f"{_SCRATCH}*"))
        for folder in {parent / name[1] for name in names if name}:
            # A timeout is an OSError too: the folder is in use, or another user's.
            with suppress(OSError), _lock_of(folder).acquire(timeout=0):
                _remove(folder)


@cache
def _remove_abandoned_once(parent: Path) -> None:
    remove_abandoned([parent])


def _lock_of(folder: Path) -> FileLock:
    return FileLock(f"{folder}.lock", mode=0o600, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.lock").unlink(missing_ok=True)


@contextmanager
def _explained(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise BadInput(target, cause, "Choose a writable place with free space") from error
