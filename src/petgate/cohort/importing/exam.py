"""What a source holds, before anything is written. These records name patients: never print one."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from petgate.cohort.manifest import identity_of
from petgate.imaging.dicom import patient, tags
from petgate.imaging.dicom.decay import first_acquired_s, rough_uptake_min
from petgate.imaging.dicom.images import ct_volume, pet_volume, plan_ct, plan_pet
from petgate.imaging.dicom.patient import Supplied
from petgate.imaging.dicom.provenance import provenance_of
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack
from petgate.imaging.volume import Volume
from petgate.settings import Record


@dataclass(frozen=True, repr=False)
class Person:
    id: str
    name: str = ""
    born: str = ""

    @property
    def identity(self) -> str:
        return identity_of(self.id or f"{self.name}|{self.born}")


class Facts(Record):
    """The cohort's columns that describe an exam."""

    sex: str | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    tracer: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None

    def filled_from(self, other: "Facts") -> "Facts":
        return other.model_copy(update=self.model_dump(exclude_none=True))


@dataclass(frozen=True, repr=False)
class Image:
    load: Callable[[], Volume]
    digest: str  # changes when the image does
    simulated: bool = False


@dataclass(frozen=True, repr=False)
class MaskFile:
    path: Path
    #: "named" is a NIfTI of one structure; "organs", "lesions" and "regions" are label maps.
    kind: Literal["RTSTRUCT", "SEG", "named", "organs", "lesions", "regions"]
    #: Takes the patient's name out of a structure's name.
    printable: Callable[[str], str] | None = None
    drawn_every_mm: float | None = None


@dataclass(frozen=True, repr=False)
class Exam:
    person: Person
    key: str  # the same whenever this exam is met again
    origin: Path
    day: float | None = None  # from any zero that all the patient's exams share
    label: str = ""  # the source's own name for the visit
    line: int | None = None  # in a table
    split: str | None = None
    images: dict[str, Image] = field(default_factory=dict)  # by column: nac, ac, ct
    masks: tuple[MaskFile, ...] = ()
    facts: Facts = field(default_factory=Facts)
    notes: tuple[str, ...] = ()
    fault: str | None = None  # why it cannot be imported, with the remedy


@dataclass(frozen=True, repr=False)
class Skipped:
    what: str
    why: str
    paths: tuple[Path, ...]
    person: Person | None = None
    is_fault: bool = False


@dataclass(frozen=True, repr=False)
class Survey:
    exams: tuple[Exam, ...]
    skipped: tuple[Skipped, ...] = ()


def acquisition_key(pet: Series) -> str:
    """The same whether the exam is found in a tree or named in a table."""
    return f"{tags.code(pet.header, 'StudyInstanceUID')} {pet.frame_uid} {first_acquired_s(pet) or 0:.0f}"


def acquisition_day(series: Series) -> float | None:
    dates = (
        tags.to_date(tags.code(series.header, f"{name}Date")) for name in ("Acquisition", "Series", "Study")
    )
    date = next(filter(None, dates), None)
    clock_s = tags.to_clock_s(tags.code(series.header, "AcquisitionTime")) or 0
    return date.toordinal() + clock_s / 86_400 if date else None


def pet_image(series: Series, supplied: Supplied) -> tuple[Image, Stack, Facts]:
    stack, scaling = plan_pet(series, supplied=supplied)
    found = {name: patient.known(series, supplied, name) for name in ("weight_kg", "height_cm", "dose_mbq")}
    sex = patient.sex_of(series, supplied)
    facts = Facts(
        sex=sex if sex != "O" else None,
        tracer=provenance_of(series).tracer,
        uptake_min=scaling.decay.uptake_min if scaling.decay else rough_uptake_min(series),
        **{name: quantity.value if quantity else None for name, quantity in found.items()},
    )
    return Image(partial(pet_volume, stack, scaling), _digest(stack, scaling.factors.tolist())), stack, facts


def ct_image(series: Series) -> tuple[Image, Stack]:
    stack = plan_ct(series)
    return Image(partial(ct_volume, stack), _digest(stack, [])), stack


def _digest(stack: Stack, factors: list[float]) -> str:
    slices = [(piece.instance_uid, piece.position_mm, piece.slope) for piece in stack.slices]
    return hashlib.sha256(repr((stack.series.uid, slices, factors)).encode()).hexdigest()
