"""Telling a second reconstruction of one scan from a second scan."""

import math

from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.timeline import first_acquired_s
from petgate.settings import Record

_DAY_S = 86_400
#: Reconstructions of the whole scan begin together; a delayed or second scan begins minutes later.
_TOGETHER_S = 120
#: Times are written to the second, and cut or rounded.
_ROUNDING_S = 2
#: A scan that begins this near midnight may have slices of two dates.
_LONGEST_SCAN_S = 3 * 3600


class Acquisition(Record):
    """When a PET series' counts were acquired. Reconstructing them again can change any UID, but not this."""

    study_uid: str
    frame_uid: str
    date: int | None  # as an ordinal
    start_s: float | None  # time of day
    length_s: float = 0.0

    @classmethod
    def of(cls, pet: Series) -> "Acquisition":
        # Series Date may be that of the reconstruction.
        dates = (tags.to_date(tags.code(pet.header, name)) for name in ("AcquisitionDate", "StudyDate"))
        date, start_s = next(filter(None, dates), None), first_acquired_s(pet)
        ends_s = [
            (piece.acquired_s - start_s) % _DAY_S + (piece.frame_duration_ms or 0) / 1000
            for piece in pet.slices
            if piece.acquired_s is not None and start_s is not None
        ]
        return cls(
            study_uid=tags.code(pet.header, "StudyInstanceUID"),
            frame_uid=pet.frame_uid,
            date=date.toordinal() if date else None,
            start_s=start_s,
            length_s=min(max(ends_s, default=0.0), _LONGEST_SCAN_S),
        )

    @property
    def key(self) -> str:
        """Of the exam, whether it is found in a tree or named in a table."""
        return f"{self.study_uid} {self.frame_uid} {self.start_s or 0:.0f}"

    @classmethod
    def from_key(cls, key: str, day: float | None) -> "Acquisition | None":
        """As much as a key tells; None for that of a NIfTI exam. `day` is the date's ordinal."""
        parts = key.split(" ")
        if len(parts) != 3 or parts[0] == "visit" or not parts[2].isdigit():
            return None
        date = math.floor(day) if day else None
        return cls(study_uid=parts[0], frame_uid=parts[1], date=date, start_s=int(parts[2]) or None)

    def is_same(self, other: "Acquisition", across_studies: bool) -> bool:
        """Whether two series of one patient are made from the same counts, or from a part of them.

        `across_studies`: a workstation may file its reconstruction as a new study. Anonymisers give many
        studies one date, so those must then begin in the same second.
        """
        same_study = self.study_uid == other.study_uid
        dated = self.date is not None and other.date is not None
        days_apart = abs((self.date or 0) - (other.date or 0)) if dated else 0
        if self.start_s is None or other.start_s is None:
            return same_study and not days_apart
        at_midnight = abs(math.remainder(self.start_s, _DAY_S)) < _LONGEST_SCAN_S
        if days_apart > at_midnight:
            return False
        later_s = math.remainder(other.start_s - self.start_s, _DAY_S)
        if not same_study:
            return across_studies and dated and not days_apart and abs(later_s) < _ROUNDING_S
        # One of fewer beds or a shorter time begins while the other is being acquired.
        running_s = (self if later_s > 0 else other).length_s - _ROUNDING_S
        return abs(later_s) <= max(_TOGETHER_S, running_s)
