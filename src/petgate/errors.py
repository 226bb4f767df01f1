"""The two ways in which petgate declines a job."""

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
