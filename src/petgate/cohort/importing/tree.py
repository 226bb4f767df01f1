"""The exams in a folder tree of DICOM."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os.path import commonpath
from pathlib import Path

from petgate.cohort.importing.pairing import Pairing, pair
from petgate.cohort.importing.source import (
    MASK_MODALITIES,
    Exam,
    ExamFacts,
    Inventory,
    MaskFile,
    Person,
    Skipped,
    acquisition_day,
    acquisition_key,
    dicom_masks,
    is_nifti,
    nifti_masks,
    referenced_frames,
    referenced_series,
)
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import first_acquired_s
from petgate.imaging.dicom.folder import kind_of
from petgate.imaging.dicom.provenance import is_from_petgate
from petgate.imaging.dicom.series import Contents, Series, find_series
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.structure import NameMap

#: Reconstructions of one acquisition begin together; a delayed or second scan begins minutes later.
_ONE_ACQUISITION_S = 120
_MASK_FOLDER = re.compile("mask|seg|label|contour|organ|lesion", re.IGNORECASE)


@dataclass(eq=False, repr=False)
class _Acquisition:
    person: Person
    pets: list[Series]
    pairing: Pairing = field(default_factory=Pairing)
    masks: list[MaskFile] = field(default_factory=list)

    @property
    def used(self) -> list[Series]:
        return [candidate.series for candidate in self.pairing.chosen.values()] or self.pets

    @property
    def folder(self) -> Path:
        return Path(commonpath([piece.path.parent for series in self.used for piece in series.slices]))


def tree_inventory(
    files: Sequence[Path], root: Path, names: NameMap, prefer: Sequence[str], advance: Callable[[], None]
) -> Inventory:
    contents = find_series(files, root, advance)
    unused: dict[Series, str] = {}
    by_patient: dict[str, list[Series]] = defaultdict(list)
    for series in contents.series:
        if reason := _of_no_use(series):
            unused[series] = reason
        else:
            by_patient[_person(series).identity].append(series)
    acquisitions = []
    for found in by_patient.values():
        acquisitions += _patients_acquisitions(found, prefer, _suspect(contents), unused)
    missed = {series for one in acquisitions for series in one.pairing.missed}
    skipped = [
        Skipped(
            f"{kind_of(series)} '{series.description}'",
            why,
            (series.slices[0].path,),
            _person(series),
            series in missed,
        )
        for series, why in unused.items()
    ]
    skipped += _attach_nifti([path for path in contents.others if is_nifti(path)], acquisitions, root, names)
    return Inventory(tuple(map(_exam, acquisitions)), (*skipped, *_other_files(contents)))


def _person(series: Series) -> Person:
    header = series.header
    name = tags.text(header, "PatientName").strip("^ ")
    return Person(tags.text(header, "PatientID"), name, tags.code(header, "PatientBirthDate"))


def _of_no_use(series: Series) -> str | None:
    if series.modality not in MASK_MODALITIES and (series.modality not in ("PT", "CT") or series.is_picture):
        return "it is not a PET or CT volume, RTSTRUCT or SEG."
    if is_from_petgate(series):
        return "it is a model's output, which is never a reference."
    if not (_person(series).id or _person(series).name):
        return "it has no patient ID or name, so it cannot be kept to one split. Export it with an ID."
    return None


def _suspect(contents: Contents) -> set[Series]:
    folders = {Path(error.source).parent for error in contents.damaged}
    return {
        series
        for series in contents.series
        if folders and tags.unsigned(series.header, "NumberOfSlices") != len(series.slices)
        if any(piece.path.parent in folders for piece in series.slices)
    }


def _study(series: Series) -> str:
    return tags.code(series.header, "StudyInstanceUID")


def _together(one: Series, other: Series) -> bool:
    if (_study(one), one.frame_uid) != (_study(other), other.frame_uid):
        return False
    first_s, second_s = first_acquired_s(one), first_acquired_s(other)
    apart_s = 0 if first_s is None or second_s is None else abs(first_s - second_s)
    return min(apart_s, 86_400 - apart_s) <= _ONE_ACQUISITION_S


def _registered(ct: Series, pet: Series) -> bool:
    """Some anonymisers give all of a patient's exams one frame of reference, so the study must fit too."""
    dates = {tags.code(series.header, "StudyDate") for series in (ct, pet)}
    same_day = len(dates) == 1 and "" not in dates and bool(pet.frame_uid)
    return ct.frame_uid == pet.frame_uid and (_study(ct) == _study(pet) or same_day)


def _patients_acquisitions(
    found: list[Series], prefer: Sequence[str], suspect: set[Series], unused: dict[Series, str]
) -> list[_Acquisition]:
    acquisitions: list[_Acquisition] = []
    for pet in (series for series in found if series.modality == "PT"):
        if same := next((one for one in acquisitions if _together(one.pets[0], pet)), None):
            same.pets.append(pet)
        else:
            acquisitions.append(_Acquisition(_person(pet), [pet]))
    cts = [series for series in found if series.modality == "CT"]
    unused |= dict.fromkeys(cts, "no usable PET shares its frame of reference.")
    for one in acquisitions:
        registered = [ct for ct in cts if _registered(ct, one.pets[0])]
        own = [ct for ct in registered if _study(ct) == _study(one.pets[0])]
        one.pairing = pair(one.pets, own or registered, prefer, suspect)
        unused |= one.pairing.unused
    for one in acquisitions:
        for candidate in one.pairing.chosen.values():
            unused.pop(candidate.series, None)
    for series in found:
        if series.modality in MASK_MODALITIES and (reason := _attach_dicom(series, acquisitions, found)):
            unused[series] = reason
    return acquisitions


def _attach_dicom(mask: Series, acquisitions: list[_Acquisition], found: list[Series]) -> str | None:
    try:
        frames, drawn_on = referenced_frames(mask), referenced_series(mask)
    except BadInput as error:
        return f"{error.cause}. {error.remedy}."
    fitting = [one for one in acquisitions if frames == {one.pets[0].frame_uid}]
    if not fitting:
        return "no PET here shares its frame of reference. Import it together with its PET."
    by_series = [one for one in fitting if drawn_on & {series.uid for series in (*one.pets, *one.used)}]
    fitting = by_series or [one for one in fitting if _study(one.pets[0]) == _study(mask)] or fitting
    if len(fitting) > 1:
        return "it fits several exams. Name it in a CSV instead."
    fitting[0].masks += dicom_masks(mask, found)
    return None


def _attach_nifti(
    files: list[Path], acquisitions: list[_Acquisition], root: Path, names: NameMap
) -> list[Skipped]:
    """A NIfTI names no patient, so it goes to the exam nearest it in the tree, if there is only one."""
    below: dict[Path, list[_Acquisition]] = defaultdict(list)
    for one in acquisitions:
        for folder in (one.folder, *one.folder.parents):
            below[folder].append(one)
    owned: dict[_Acquisition | None, list[Path]] = defaultdict(list)
    for file in files:
        nearest = next((folder for folder in file.parents if folder in below), root)
        # Any other folder on the way may be that of a patient whose scans are not here.
        is_near = all(map(_MASK_FOLDER.search, file.relative_to(nearest).parts[:-1]))
        owned[below[nearest][0] if len(below.get(nearest, [])) == 1 and is_near else None].append(file)
    strays = owned.pop(None, [])
    for owner, own in owned.items():
        if owner and len({stem_of(file).casefold() for file in own}) == len(own):
            owner.masks += nifti_masks(own, names)
        else:
            strays += own
    why = "their exam is unclear. Put masks in their exam's folder, or import a CSV that names them."
    return [Skipped(f"NIfTI files: {len(strays)}", why, tuple(strays))] if strays else []


def _other_files(contents: Contents) -> list[Skipped]:
    damaged: dict[str, list[Path]] = defaultdict(list)
    for error in contents.damaged:
        damaged[f"{error.cause}. {error.remedy}."].append(Path(error.source))
    zips = [path for path in contents.others if path.suffix.lower() == ".zip"]
    rest = [path for path in contents.others if path.suffix.lower() != ".zip" and not is_nifti(path)]
    skipped = [
        Skipped(f"damaged files: {len(paths)}", why, tuple(paths), is_fault=True)
        for why, paths in damaged.items()
    ]
    skipped.append(Skipped(f"zip files: {len(zips)}", "import each one by itself.", tuple(zips)))
    skipped.append(Skipped(f"other files: {len(rest)}", "they are not DICOM images.", tuple(rest)))
    return [one for one in skipped if one.paths]


def _exam(acquisition: _Acquisition) -> Exam:
    chosen, pet = acquisition.pairing.chosen, acquisition.used[0]
    first = chosen.get("ac") or chosen.get("nac")
    return Exam(
        acquisition.person,
        key=acquisition_key(pet),
        origin=acquisition.folder,
        day=acquisition_day(pet),
        images={column: candidate.image for column, candidate in chosen.items()},
        masks=tuple(acquisition.masks),
        facts=first.facts if first else ExamFacts(),
        notes=tuple(
            f"Its {column.upper()} lacks {missing} of the slices that its header counts, at an end."
            for column, candidate in chosen.items()
            if (missing := candidate.stack.slices_missing_at_ends)
        ),
        fault=acquisition.pairing.fault,
    )
