"""What a source holds, before anything is written. These records name patients: never print one."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydicom import Dataset, uid

from petgate import hashing
from petgate.cohort.importing.acquisition import Acquisition
from petgate.cohort.manifest import identity_of, voxel_text
from petgate.cohort.simulated import is_simulated
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import rough_uptake_min
from petgate.imaging.dicom.file import parsing
from petgate.imaging.dicom.folder import ct_volume, grid_of, pet_volume, plan_ct, plan_pet
from petgate.imaging.dicom.provenance import provenance_of
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack, stack_slices
from petgate.imaging.dicom.suv import Supplied, age_years, known_quantity, sex_of
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.structure import NameMap
from petgate.imaging.nifti import SUFFIXES
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Volume
from petgate.settings import Record

MASK_MODALITIES = ("RTSTRUCT", "SEG")
#: By a word in the name of a SOP class.
_IMAGE_KINDS = {"CT": "CT", "MR": "MR", "PET": "PET", "Positron": "PET"}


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
    age: float | None = None
    tracer: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None
    scanner: str | None = None
    reconstruction: str | None = None
    tof: bool | None = None
    voxel_mm: str | None = None
    exclude: str | None = None
    credit: str | None = None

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
    drawn_on: Volume | None = None  # the grid of the series that it refers to, if that is here


@dataclass(frozen=True, repr=False)
class Exam:
    person: Person
    key: str  # the same whenever this exam is met again
    origin: Path
    acquisition: Acquisition | None = None  # if its AC is DICOM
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
        age=age_years(series),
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


def nifti_image(path: Path, column: str) -> SourceImage:
    """A PET must be in SUVbw."""
    load = partial(read_ct if column == "ct" else read_pet, path)
    return SourceImage(load, hashing.of_path(path), is_simulated(path))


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
    drawn_on = None
    for image in images:
        if image.uid in referenced_series(series) and image.modality in ("PT", "CT", "MR"):
            with suppress(BadInput):
                drawn_on = grid_of(stack_slices(image))
    files = {piece.instance_uid: piece.path for piece in series.slices}  # a copy counts once
    return [
        MaskFile(path, "SEG" if series.modality == "SEG" else "RTSTRUCT", series.redact, drawn_on)
        for path in files.values()
    ]


def referenced_frames(series: Series) -> set[str]:
    with parsing(series.source):
        rois = series.header.get("StructureSetROISequence") or []
        return {tags.code(roi, "ReferencedFrameOfReferenceUID") for roi in rois} or {series.frame_uid}


def referenced_series(series: Series) -> set[str]:
    with parsing(series.source):
        return {tags.code(item, "SeriesInstanceUID") for item in _series_references(series)} - {""}


def referenced_studies(series: Series) -> set[str]:
    """A mask's own study, and those of the images that it was drawn on."""
    with parsing(series.source):
        others = series.header.get("StudiesContainingOtherReferencedInstancesSequence") or []
        return {
            *(tags.code(study, "StudyInstanceUID") for study in (series.header, *others)),
            *(tags.code(study, "ReferencedSOPInstanceUID") for study in _rt_studies(series)),
        }


def describe_reference(series: Series) -> str:
    """What a mask was drawn on, such as "a CT series of 135 images". Its UID could identify the patient."""
    with parsing(series.source):
        images = [
            image
            for item in _series_references(series)
            for image in item.get("ReferencedInstanceSequence") or item.get("ContourImageSequence") or []
        ]
        words = uid.UID(tags.code(images[0], "ReferencedSOPClassUID")).name.split() if images else []
    kind = next((_IMAGE_KINDS[word] for word in words if word in _IMAGE_KINDS), "image")
    count = f" of {len(images)} or more images" if len(images) > 1 else ""
    return f"{'a' if kind in ('CT', 'PET') else 'an'} {kind} series{count}"


def _rt_studies(series: Series) -> list[Dataset]:
    frames = series.header.get("ReferencedFrameOfReferenceSequence") or []
    return [study for frame in frames for study in frame.get("RTReferencedStudySequence") or []]


def _series_references(series: Series) -> list[Dataset]:
    others = series.header.get("StudiesContainingOtherReferencedInstancesSequence") or []
    return [
        item
        for holder in (series.header, *others, *_rt_studies(series))
        for item in holder.get("ReferencedSeriesSequence") or holder.get("RTReferencedSeriesSequence") or []
    ]
