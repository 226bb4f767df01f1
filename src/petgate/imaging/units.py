"""The units that a PET image can be converted to."""

from enum import StrEnum


class Units(StrEnum):
    SUVBW = "suvbw"
    SUL = "sul"
    BQML = "bqml"

    @property
    def notes(self) -> tuple[str, ...]:
        """The mark in an image's provenance. SUVbw, which every command expects, has none."""
        return () if self is Units.SUVBW else (self.name,)
