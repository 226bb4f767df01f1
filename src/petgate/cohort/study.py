"""A row of the cohort, read into memory on the grid of its corrected PET."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.manifest import Scan, visits_by_patient
from petgate.errors import BadInput
from petgate.imaging.body import AIR_HU, organs_from_ct, outline, with_whole_body
from petgate.imaging.labels import Label, Organ, connected_parts, is_binary
from petgate.imaging.masks.anatomy import require_anatomy
from petgate.imaging.masks.structure import ORGAN_OF_ROLE
from petgate.imaging.read import on_grid, read_ct, read_labels, read_pet, require_suv
from petgate.imaging.units import sul_per_suv
from petgate.imaging.volume import Volume, resample
from petgate.quantify import percist
from petgate.quantify.diaphragm import diaphragm_offset_mm
from petgate.quantify.tracking import LesionMap, Site, follow
from petgate.quantify.vois import find_vois

MAX_LESIONS = 1_000


@dataclass(frozen=True, eq=False)
class Study:
    """The maps are (x, y, z) on the grid of `ac`. What was not asked for is None, or an empty map."""

    scan: Scan
    ac: Volume
    nac: Volume | None
    organs: NDArray[np.uint16]
    lesions: NDArray[np.uint16]
    lesions_drawn: bool = True  # an empty map says that there are no lesions; a missing one says nothing
    ct: Volume | None = None  # on its own grid
    regions: NDArray[np.uint16] | None = None
    #: The lesions of the patient's visits before this one, by visit. None for a patient who is seen once.
    earlier: Mapping[str, LesionMap] | None = None
    #: The VOIs that no mask gives, by name. The maps hold those that the AC and the CT show.
    automatic: frozenset[str] = frozenset()

    @property
    def simulated(self) -> bool:
        return any(image.provenance.simulated for image in (self.ac, self.nac) if image)

    @property
    def sul_per_suv(self) -> float | None:
        return sul_per_suv(self.scan.sex, self.scan.weight_kg, self.scan.height_cm)

    @property
    def conditions(self) -> percist.Conditions:
        scan, header = self.scan, self.ac.provenance
        return percist.Conditions(
            scan.uptake_min, scan.dose_mbq, header.tracer, header.scanner, header.reconstruction, header.tof
        )

    @cached_property
    def ct_hu(self) -> NDArray[np.float32] | None:
        """The CT on the grid of `ac`."""
        return resample(self.ct, self.ac, outside=AIR_HU).array if self.ct else None

    @cached_property
    def diaphragm_offset_mm(self) -> float:
        """How far it lies lower in the CT than in the PET. NaN without a NAC, a CT and the lungs' base."""
        if self.nac is None or self.ct_hu is None:
            return math.nan
        return diaphragm_offset_mm(self.nac.array, self.ct_hu, self.organs == Organ.LUNG, self.ac.spacing_mm)

    @cached_property
    def lesion_parts(self) -> NDArray[np.int32]:
        """The connected parts of `lesions`. These are what is followed, so a mask's numbers have no say."""
        return connected_parts(self.lesions)

    @cached_property
    def lesion_map(self) -> LesionMap:
        return LesionMap.of(self.ac, self.lesion_parts)

    @cached_property
    def sites(self) -> dict[str, list[Site]]:
        """By earlier visit, which of its `lesion_parts` are which of this one's."""
        return {visit: follow(before, self.lesion_map) for visit, before in (self.earlier or {}).items()}

    @cached_property
    def liver_sphere(self) -> percist.Voxels | None:
        return percist.liver_sphere((self.organs == Organ.LIVER) & (self.lesions == 0), self.ac.spacing_mm)

    @cached_property
    def threshold_suv(self) -> float | None:
        """PERCIST's, in SUVbw, from the reference within the cohort's own outline of the liver."""
        if self.liver_sphere is None:
            return None
        liver = self.ac.array[self.liver_sphere].astype(np.float64)
        return percist.liver_threshold(float(liver.mean()), float(liver.std(ddof=1)))


def read_studies(
    scans: Iterable[Scan], columns: Collection[str] = ("nac", "organs", "lesions"), automatic: bool = False
) -> Iterator[Study]:
    """Read rows one at a time, patient by patient and earliest visit first.

    Args:
        scans: Each needs `ac`.
        columns: The further images to read, where a row has them. Without a mask, `organs` is outlined on the
            CT, or else on the PET. It always holds the whole of the body that the PET shows.
        automatic: Whether to find the VOIs that the masks lack, if `columns` has `ct` and `lesions`. They
            are regions to measure in, and no truth to learn labels from.
    """
    for visits in visits_by_patient(scans).values():
        binary = _binary_masks(visits if "lesions" in columns else ())
        studies = (_read_study(scan, columns, scan in binary, automatic) for scan in visits)
        yield from as_visits(studies) if len(visits) > 1 and "lesions" in columns else studies


def as_visits(studies: Iterable[Study]) -> Iterator[Study]:
    """One patient's studies, earliest first, each with the lesions of those before it."""
    earlier: dict[str, LesionMap] = {}
    for study in studies:
        yield (study := replace(study, earlier=earlier if study.lesions_drawn else {}))
        if study.lesions_drawn:
            earlier = earlier | {study.scan.visit: study.lesion_map}


def _read_study(scan: Scan, columns: Collection[str], binary: bool, automatic: bool) -> Study:
    ac = read_suv(scan, "ac")
    nac = on_grid(read_suv(scan, "nac"), ac, scan.nac) if scan.nac and "nac" in columns else None
    ct = read_ct(scan.ct) if scan.ct and "ct" in columns else None
    if automatic := automatic and "lesions" in columns:
        ct = ct and resample(ct, ac, outside=AIR_HU)  # once, for all that needs it
    organs = lesions = np.zeros(ac.array.shape, np.uint16)
    if "organs" in columns or (automatic and not scan.lesions):
        organs = with_whole_body(read_organs(scan, ac, ct), ac)
    if "lesions" in columns:
        lesions = read_lesions(scan, ac, binary)
    regions = read_regions(scan.regions, ac) if scan.regions and "regions" in columns else None
    study = Study(scan, ac, nac, organs, lesions, scan.lesions is not None, ct, regions)
    return _with_automatic_vois(study) if automatic and organs.any() else study


def _with_automatic_vois(study: Study) -> Study:
    """From the reference and the CT alone, so that no prediction can move them."""
    ac, organs, lesions = study.ac, study.organs, study.lesions
    drawn = {organ for organ in Organ if study.scan.organs and organ in organs}
    if study.ct:
        if study.scan.organs and Organ.LUNG not in drawn:
            organs = organs.copy()
            organs[(organs_from_ct(study.ct) == Organ.LUNG) & (organs == Organ.REST)] = Organ.LUNG
        if ac.provenance.tracer in (None, "FDG"):
            given = lesions if study.lesions_drawn else None
            vois = find_vois(ac.array, study.ct.array, organs, given, ac.spacing_mm, Organ.LUNG in drawn)
            organs, lesions = vois.organs, vois.lesions
    automatic = {name for name, organ in ORGAN_OF_ROLE.items() if organ not in drawn and organ in organs}
    automatic |= {"lesion"} if lesions.any() and not study.lesions_drawn else set()
    return replace(study, organs=organs, lesions=lesions, automatic=frozenset(automatic))


def read_suv(scan: Scan, column: str) -> Volume:
    """The row's `nac` or `ac`, refused unless it can be an image of that kind in SUV."""
    path, corrected = getattr(scan, column), column == "ac"
    volume = require_suv(read_pet(path, corrected), path)
    if volume.provenance.corrected not in (None, corrected):
        state = "uncorrected" if corrected else "corrected for attenuation"
        raise BadInput(path, f"it is listed as {column}, but its header says {state}", "Swap nac and ac")
    if volume.provenance.made_by:
        cause = f"it is the output of {volume.provenance.notes[0]}, not a scanner's reconstruction"
        raise BadInput(path, cause, "Restore the original (dvc checkout)")
    # A row has one cell for both images, which may be reconstructed differently: their headers come first.
    header = volume.provenance
    provenance = replace(
        header,
        tracer=scan.tracer or header.tracer,
        scanner=header.scanner or scan.scanner,
        reconstruction=header.reconstruction or scan.reconstruction,
        tof=scan.tof if header.tof is None else header.tof,
    )
    return replace(volume, array=np.ascontiguousarray(volume.array), provenance=provenance)


def read_organs(scan: Scan, ac: Volume, ct: Volume | None = None) -> NDArray[np.uint16]:
    """The row's mask as it was drawn; or else body and lungs from its CT, which `ct` spares reading again."""
    if scan.organs:
        organs = require_organs(on_grid(read_labels(scan.organs), ac, scan.organs).array, scan.organs)
        require_anatomy(organs, ac, scan.organs)
        return organs
    if scan.ct:
        return require_organs(organs_from_ct(resample(ct or read_ct(scan.ct), ac, outside=AIR_HU)), scan.ct)
    return outline(ac, None).astype(np.uint16)


def read_regions(path: Path, ac: Volume) -> NDArray[np.uint16]:
    """A map of FEPU's labels, which must be on the grid of `ac`."""
    regions = on_grid(read_labels(path), ac, path).array
    if (unknown := np.setdiff1d(regions, [0, *Label])).size:
        names = ", ".join(f"{label.value} {label.word}" for label in Label)
        raise BadInput(path, f"it holds the label {unknown[0]}", f"Use 0 for none, {names}")
    return regions


def require_organs(organs: NDArray[Any], source: Path) -> NDArray[np.uint16]:
    if not organs.any():
        raise BadInput(source, "it shows no body within the PET's field of view", "Give the one of this exam")
    if organs.max() > max(Organ):
        names = ", ".join(f"{organ.value} {organ.name.lower()}" for organ in Organ)
        raise BadInput(source, f"it holds the label {organs.max()}", f"Use 0 outside the body, {names}")
    return np.ascontiguousarray(organs, np.uint16)


def read_lesions(scan: Scan, ac: Volume, binary: bool = False) -> NDArray[np.uint16]:
    if scan.lesions is None:
        return np.zeros(ac.array.shape, np.uint16)
    return numbered_lesions(on_grid(read_labels(scan.lesions), ac, scan.lesions).array, binary, scan.lesions)


def numbered_lesions(lesions: NDArray[Any], binary: bool, source: Path) -> NDArray[np.uint16]:
    if binary:
        lesions = connected_parts(lesions)
    if np.unique(lesions[lesions > 0]).size > MAX_LESIONS:
        raise BadInput(source, f"it holds over {MAX_LESIONS} lesions", "Remove the specks from the mask")
    return np.ascontiguousarray(lesions, np.uint16)


def _binary_masks(visits: Sequence[Scan]) -> set[Scan]:
    """Those of a patient's visits whose lesion masks are binary."""
    masks = {}
    for scan in visits:
        if scan.lesions:
            mask = read_labels(scan.lesions).array
            values = tuple(np.unique(mask[mask > 0]).tolist())
            masks[scan] = values, int(connected_parts(mask).max()) if len(values) == 1 else len(values)
    all_values = [values for values, _ in masks.values() if values]
    return {scan for scan, (values, parts) in masks.items() if is_binary(values, parts, all_values)}
