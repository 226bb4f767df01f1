"""The exams in a folder tree of DICOM."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from os.path import commonpath
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from petgate.cohort.importing.acquisition import Acquisition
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
    describe_reference,
    dicom_masks,
    is_nifti,
    nifti_masks,
    referenced_frames,
    referenced_series,
    referenced_studies,
)
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.folder import kind_of
from petgate.imaging.dicom.provenance import is_from_petgate
from petgate.imaging.dicom.series import Contents, Series, find_series
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.structure import NameMap

_MASK_FOLDER = re.compile("mask|seg|label|contour|organ|lesion", re.IGNORECASE)


@dataclass(eq=False, repr=False)
class _Reconstructions:
    """Those of one acquisition."""

    person: Person
    pets: list[Series]
    pairing: Pairing = field(default_factory=Pairing)
    masks: list[MaskFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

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


def _by_acquisition(pets: Sequence[Series]) -> list[_Reconstructions]:
    acquired = {pet: Acquisition.of(pet) for pet in pets}
    groups = DisjointSet(pets)
    for one, other in combinations(pets, 2):
        if acquired[one].is_same(acquired[other], across_studies=_person(one) == _person(other)):
            groups.merge(one, other)
    own = {groups[pet]: [other for other in pets if groups.connected(pet, other)] for pet in pets}
    return [_Reconstructions(_person(group[0]), group) for group in own.values()]


def _registered(cts: Sequence[Series], pets: Sequence[Series], frames: set[str]) -> list[Series]:
    """Some anonymisers give all of a patient's exams one frame of reference, so the study must fit too."""
    in_frame = [ct for ct in cts if ct.frame_uid in frames]
    own = [ct for ct in in_frame if _study(ct) in map(_study, pets)]
    return own or [ct for ct in in_frame if ct.frame_uid and _same_day(ct, pets)]


def _same_day(series: Series, pets: Sequence[Series]) -> bool:
    return tags.code(series.header, "StudyDate") in {tags.code(pet.header, "StudyDate") for pet in pets} - {
        ""
    }


def _patients_acquisitions(
    found: list[Series], prefer: Sequence[str], suspect: set[Series], unused: dict[Series, str]
) -> list[_Reconstructions]:
    acquisitions = _by_acquisition([series for series in found if series.modality == "PT"])
    cts = [series for series in found if series.modality == "CT"]
    unused |= dict.fromkeys(cts, "no usable PET shares its frame of reference.")
    for one in acquisitions:
        one.pairing = pair(one.pets, partial(_registered, cts, one.pets), prefer, suspect)
        unused |= one.pairing.unused
    for one in acquisitions:
        for candidate in one.pairing.chosen.values():
            unused.pop(candidate.series, None)
    for series in found:
        if series.modality in MASK_MODALITIES and (reason := _attach_dicom(series, acquisitions, found)):
            unused[series] = reason
    return acquisitions


def _attach_dicom(mask: Series, acquisitions: list[_Reconstructions], found: list[Series]) -> str | None:
    """Give a mask to its exam, or say why not."""
    try:
        frames, drawn_on, studies = referenced_frames(mask), referenced_series(mask), referenced_studies(mask)
        source = describe_reference(mask)
    except BadInput as error:
        return f"{error.cause}. {error.remedy}."
    here = [series for series in found if series.uid in drawn_on]
    fitting = [one for one in acquisitions if frames <= one.pairing.frames]
    if not fitting:
        if any(pet.frame_uid in frames for one in acquisitions for pet in one.pets):
            return (
                "it was drawn on a reconstruction in another frame of reference. Pick that one with --prefer."
            )
        missing = "" if here else " that is not here"
        return (
            f"it was drawn on {source}{missing}, and no PET here shares its frame of reference. "
            "Export it together with that series and the PET of the same exam, "
            "or register it to a PET and export it again."
        )
    by_series = [one for one in fitting if drawn_on & {series.uid for series in (*one.pets, *one.used)}]
    studies |= set(map(_study, here))
    by_study = [one for one in fitting if studies & set(map(_study, one.pets))]
    if drawn_on and not (by_series or by_study):  # a shared frame alone may be an anonymiser's work
        fitting = [one for one in fitting if any(_same_day(series, one.pets) for series in here or [mask])]
    fitting = by_series or by_study or fitting
    if not fitting:
        return (
            f"it was drawn on {source} of another study, whose PET is not here. Export that study with it, "
            "or name the mask beside its PET in a CSV."
        )
    if len(fitting) > 1:
        return "it fits several exams. Export the series that it was drawn on, or name it in a CSV instead."
    fitting[0].masks += dicom_masks(mask, found)
    if drawn_on and not here:
        fitting[0].notes.append(
            f"Its {mask.modality} was drawn on {source} that is not here, and is placed by its coordinates. "
            "Export that series too, for the thickness of its slices."
        )
    return None


def _attach_nifti(
    files: list[Path], acquisitions: list[_Reconstructions], root: Path, names: NameMap
) -> list[Skipped]:
    """A NIfTI names no patient, so it goes to the exam nearest it in the tree, if there is only one."""
    below: dict[Path, list[_Reconstructions]] = defaultdict(list)
    for one in acquisitions:
        for folder in (one.folder, *one.folder.parents):
            below[folder].append(one)
    owned: dict[_Reconstructions | None, list[Path]] = defaultdict(list)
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


def _exam(acquisition: _Reconstructions) -> Exam:
    chosen, pet = acquisition.pairing.chosen, acquisition.used[0]
    first, acquired = chosen.get("ac") or chosen.get("nac"), Acquisition.of(pet)
    short = [
        f"Its {column.upper()} lacks {missing} of the slices that its header counts, at an end."
        for column, candidate in chosen.items()
        if (missing := candidate.stack.slices_missing_at_ends)
    ]
    return Exam(
        acquisition.person,
        key=acquired.key,
        acquisition=acquired,
        origin=acquisition.folder,
        day=acquisition_day(pet),
        images={column: candidate.image for column, candidate in chosen.items()},
        masks=tuple(acquisition.masks),
        facts=first.facts if first else ExamFacts(),
        notes=(*short, *acquisition.notes),
        fault=acquisition.pairing.fault,
    )
