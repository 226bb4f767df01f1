"""What a source holds, before anything is written. These records name patients: never print one."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from petgate.cohort.manifest import identity_of, voxel_text
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import first_acquired_s, rough_uptake_min
from petgate.imaging.dicom.file import parsing
from petgate.imaging.dicom.folder import ct_volume, pet_volume, plan_ct, plan_pet
from petgate.imaging.dicom.provenance import provenance_of
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack, stack_slices
from petgate.imaging.dicom.suv import Supplied, age_years, known_quantity, sex_of
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.structure import NameMap
from petgate.imaging.nifti import SUFFIXES
from petgate.imaging.volume import Volume
from petgate.settings import Record

MASK_MODALITIES = ("RTSTRUCT", "SEG")


@dataclass(frozen=True, repr=False)
class Person:
    id: str
    name: str = ""
    born: str = ""

    @property
    def identity(self) -> str:
        return identity_of(self.id or f"{self.name}|{self.born}")


class ExamFacts(Record):
    """The cohort's columns that describe an exam."""

    sex: str | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    age_years: float | None = None
    tracer: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None
    scanner: str | None = None
    reconstruction: str | None = None
    tof: bool | None = None
    voxel_mm: str | None = None

    @classmethod
    def of(cls, pet: Volume) -> "ExamFacts":
        """What the image itself says."""
        said = pet.provenance
        return cls(
            tracer=said.tracer,
            scanner=said.scanner,
            reconstruction=said.reconstruction,
            tof=said.tof,
            voxel_mm=voxel_text(pet.spacing_mm),
        )

    def filled_from(self, other: "ExamFacts") -> "ExamFacts":
        return other.model_copy(update=self.model_dump(exclude_none=True))


@dataclass(frozen=True, repr=False)
class SourceImage:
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
    images: dict[str, SourceImage] = field(default_factory=dict)  # by column: nac, ac, ct
    masks: tuple[MaskFile, ...] = ()
    facts: ExamFacts = field(default_factory=ExamFacts)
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
class Inventory:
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


def pet_image(series: Series, supplied: Supplied) -> tuple[SourceImage, Stack, ExamFacts]:
    stack, scaling = plan_pet(series, supplied=supplied)
    found: dict[str, Any] = {
        name: known_quantity(series, supplied, name) for name in ("weight_kg", "height_cm", "dose_mbq")
    }
    sex = sex_of(series, supplied)
    facts = ExamFacts(
        sex=sex if sex != "O" else None,
        age_years=age_years(series),
        tracer=provenance_of(series).tracer,
        uptake_min=scaling.decay.uptake_min if scaling.decay else rough_uptake_min(series),
        **{name: quantity.value if quantity else None for name, quantity in found.items()},
    )
    return (
        SourceImage(partial(pet_volume, stack, scaling), _digest(stack, scaling.factors.tolist())),
        stack,
        facts,
    )


def ct_image(series: Series) -> tuple[SourceImage, Stack]:
    stack = plan_ct(series)
    return SourceImage(partial(ct_volume, stack), _digest(stack, [])), stack


def _digest(stack: Stack, factors: list[float]) -> str:
    slices = [(piece.instance_uid, piece.position_mm, piece.slope) for piece in stack.slices]
    return hashlib.sha256(repr((stack.series.uid, slices, factors)).encode()).hexdigest()


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def nifti_masks(files: Sequence[Path], names: NameMap) -> list[MaskFile]:
    """By file name. A lone lesion file may number its lesions; several files hold one kind each."""
    lesions = [file for file in files if names.role_of(stem_of(file)) == "lesion"]
    masks = []
    for file in files:
        if stem_of(file).casefold() == "organs":
            masks.append(MaskFile(file, "organs"))
        else:
            masks.append(MaskFile(file, "lesions" if lesions == [file] else "named"))
    return masks


def dicom_masks(series: Series, images: Sequence[Series]) -> list[MaskFile]:
    every_mm = None
    for image in images:
        if image.uid in referenced_series(series) and image.modality in ("PT", "CT", "MR"):
            try:
                every_mm = float(np.linalg.norm(stack_slices(image).affine[:3, 2]))
            except BadInput:
                continue
    files = {piece.instance_uid: piece.path for piece in series.slices}  # a copy counts once
    return [
        MaskFile(path, "SEG" if series.modality == "SEG" else "RTSTRUCT", series.redact, every_mm)
        for path in files.values()
    ]


def referenced_frames(series: Series) -> set[str]:
    with parsing(series.source):
        rois = series.header.get("StructureSetROISequence") or []
        return {tags.code(roi, "ReferencedFrameOfReferenceUID") for roi in rois} or {series.frame_uid}


def referenced_series(series: Series) -> set[str]:
    with parsing(series.source):
        items = list(series.header.get("ReferencedSeriesSequence") or [])
        for frame in series.header.get("ReferencedFrameOfReferenceSequence") or []:
            for study in frame.get("RTReferencedStudySequence") or []:
                items += study.get("RTReferencedSeriesSequence") or []
        return {tags.code(item, "SeriesInstanceUID") for item in items}
