"""The two ways in which petgate declines a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class BadInput(Exception):
    """Something that the user supplied cannot be used (exit status 2)."""

    def __init__(self, source: Path | str, cause: str, remedy: str) -> None:
        super().__init__(source, cause, remedy)
        self.source, self.cause, self.remedy = str(source), cause, remedy

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}. {self.remedy}."


class Refused(Exception):
    """The input is sound, but going on would give numbers that cannot be trusted (exit status 3)."""


def require_existing(source: Path) -> Path:
    if not source.exists():
        raise BadInput(source, "no such file or folder", "Check the path")
    return source


@contextmanager
def naming(file: object, placeholder: str) -> Iterator[None]:
    """Numerics know no files. This puts the file, if it is a path, into a `BadInput` about `placeholder`."""
    try:
        yield
    except BadInput as error:
        if error.source == placeholder and isinstance(file, Path):
            raise BadInput(file, error.cause, error.remedy) from error
        raise
