"""The exams in a user's table, which has the columns of `cohort.csv`."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Literal

from petgate.cohort.importing.acquisition import Acquisition
from petgate.cohort.importing.source import (
    MASK_MODALITIES,
    Exam,
    ExamFacts,
    Inventory,
    MaskFile,
    Person,
    SourceImage,
    acquisition_day,
    ct_image,
    describe_reference,
    dicom_masks,
    is_nifti,
    nifti_image,
    nifti_masks,
    pet_image,
    referenced_frames,
)
from petgate.cohort.manifest import OLDEST_AGE, Scan, in_time_order, read_cohort, visits_by_patient
from petgate.errors import BadInput
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.dicom.folder import choose_ct, choose_pet, series_in
from petgate.imaging.dicom.series import Series, list_files
from petgate.imaging.dicom.suv import Supplied, from_header
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.structure import NameMap

_ROUNDING = 0.02
_MASK_COLUMNS: tuple[Literal["organs", "lesions", "regions"], ...] = ("organs", "lesions", "regions")


def table_inventory(path: Path, names: NameMap) -> Inventory:
    exams = []
    for visits in visits_by_patient(read_cohort(path).scans).values():
        if len({scan.split for scan in visits}) > 1:
            lines = ", ".join(str(scan.line) for scan in visits)
            raise BadInput(path, f"lines {lines} put one patient in several splits", "Give them one split")
        own = [_exam(scan, path, names) for scan in visits]
        days = [exam.day for exam in own if exam.day is not None]
        if in_time_order(visits) and days != sorted(days):  # an anonymiser has shifted the headers' dates
            own = [replace(exam, day=_day(scan)) for exam, scan in zip(own, visits, strict=True)]
        exams += own
    return Inventory(tuple(exams))


def _exam(scan: Scan, table: Path, names: NameMap) -> Exam:
    exam = Exam(
        Person(scan.patient),
        key=f"visit {scan.visit.casefold()}",
        origin=scan.ac or scan.nac or table,
        day=_day(scan),
        label=scan.visit,
        line=scan.line,
        split=scan.split,
    )
    facts = ExamFacts(**{name: getattr(scan, name) for name in ExamFacts.model_fields})
    facts = facts.model_copy(update={"age": scan.age and min(scan.age, OLDEST_AGE)})
    images: dict[str, SourceImage] = {}
    series: list[Series] = []
    masks: dict[Path, MaskFile] = {}
    try:
        for column in ("ac", "nac", "ct"):
            path = getattr(scan, column)
            if path and not is_dicom(_existing(path)):
                images[column] = nifti_image(path, column)
            elif path and column == "ct":
                series.append(choose_ct(series_in(path)))
                images[column], _ = ct_image(series[-1])
            elif path:
                series.append(choose_pet(series_in(path), column == "ac"))
                images[column], _, found = pet_image(series[-1], _what_the_header_lacks(series[-1], scan))
                _require_agreement(found, scan, table)
                facts = found.filled_from(facts)
                if column == "ac":
                    day = acquisition_day(series[-1]) if exam.day is None else exam.day
                    acquisition = Acquisition.of(series[-1])
                    exam = replace(exam, key=acquisition.key, acquisition=acquisition, day=day)
        if len({one.frame_uid for one in series}) > 1:
            raise BadInput(table, "the row's series are in different frames of reference", "Name one exam's")
        for column in _MASK_COLUMNS:
            if path := getattr(scan, column):
                masks |= {mask.path: mask for mask in _masks(_existing(path), column, series, names)}
    except BadInput as error:
        return replace(exam, fault=f"its {column} is refused: {error.cause}. {error.remedy}.")
    except OSError as error:
        return replace(exam, fault=f"its {column} cannot be read ({error.strerror}). Check the path.")
    return replace(exam, images=images, masks=tuple(masks.values()), facts=facts)


def _day(scan: Scan) -> float | None:
    try:
        return scan.day if scan.day is not None else date.fromisoformat(scan.visit).toordinal()
    except ValueError:
        return None


def _existing(path: Path) -> Path:
    if not (path.is_file() or path.is_dir()):
        raise BadInput(path, "there is no such file", "Give its path from the table's folder")
    return path


def _require_agreement(header: ExamFacts, scan: Scan, table: Path) -> None:
    """Either may be the wrong one, and the SUV depends on which."""
    for name in ("weight_kg", "dose_mbq"):
        typed, found = getattr(scan, name), getattr(header, name)
        if typed and found and abs(typed / found - 1) > _ROUNDING:
            remedy = "Empty the cell to trust the header, or use `petgate convert` with the right value"
            raise BadInput(table, f"{name} is {typed:g} in the table and {found:g} in the header", remedy)


def _what_the_header_lacks(series: Series, scan: Scan) -> Supplied:
    fields = ("weight_kg", "height_cm", "dose_mbq")
    lacking = {name: getattr(scan, name) for name in fields if not from_header(series, name)}
    return Supplied(sex=scan.sex, **lacking)


def _masks(
    path: Path, column: Literal["organs", "lesions", "regions"], images: list[Series], names: NameMap
) -> list[MaskFile]:
    if is_nifti(path) and path.is_file():
        one_organ = column == "organs" and names.role_of(stem_of(path)) not in (None, "lesion")
        return [MaskFile(path, "named" if one_organ else column)]
    if column == "regions":
        raise BadInput(path, "it is not a NIfTI label map", "Name a .nii or .nii.gz file")
    if niftis := [file for file in list_files(path) if is_nifti(file)]:
        if len({file.parent for file in niftis}) > 1:
            raise BadInput(path, "it holds NIfTI files in several folders", "Name the folder of this exam's")
        return nifti_masks(niftis, names)
    found = [series for series in series_in(path) if series.modality in MASK_MODALITIES]
    if not found:
        raise BadInput(path, "it holds no NIfTI, RTSTRUCT or SEG", "Name a mask or a folder of masks")
    for series in found:
        if images and referenced_frames(series) != {images[0].frame_uid}:
            cause = f"it was drawn on {describe_reference(series)} in another frame of reference"
            raise BadInput(
                path, cause, "Name this exam's mask, or register it to this PET and export it again"
            )
    return [mask for series in found for mask in dicom_masks(series, images)]
