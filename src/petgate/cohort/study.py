"""A row of the cohort, read into memory on the grid of its corrected PET."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate import hashing
from petgate.cohort.manifest import Scan, visits_by_patient
from petgate.errors import BadInput
from petgate.imaging.ct import AIR_HU, organs_from_ct
from petgate.imaging.labels import Organ, connected_parts, is_binary
from petgate.imaging.lean_mass import sul_per_suv
from petgate.imaging.read import read_ct, read_labels, read_pet
from petgate.imaging.resample import resample
from petgate.imaging.volume import Volume
from petgate.quantify import percist

#: Urine can reach several hundred. Bq/mL taken for SUV is in the tens of thousands.
MAX_PLAUSIBLE_SUV = 2_000.0
MAX_LESIONS = 1_000


@dataclass(frozen=True, eq=False)
class Study:
    scan: Scan
    ac: Volume
    nac: Volume | None
    organs: NDArray[np.uint16]
    lesions: NDArray[np.uint16]
    lesions_matched: bool = True  # whether a number means the same lesion at each of the patient's visits
    lesions_drawn: bool = True  # an empty map says that there are no lesions; a missing one says nothing

    @property
    def simulated(self) -> bool:
        return any(image.provenance.simulated for image in (self.ac, self.nac) if image)

    @property
    def sul_per_suv(self) -> float | None:
        return sul_per_suv(self.scan.sex, self.scan.weight_kg, self.scan.height_cm)

    @cached_property
    def liver_sphere(self) -> percist.Voxels | None:
        return percist.liver_sphere((self.organs == Organ.LIVER) & (self.lesions == 0), self.ac.spacing_mm)


def read_studies(scans: Iterable[Scan]) -> Iterator[Study]:
    """One at a time, patient by patient and earliest visit first. Each needs `ac`, and `organs` or `ct`."""
    for visits in visits_by_patient(scans).values():
        binary, matched = _lesion_numbering(visits)
        for scan in visits:
            ac = read_suv(scan, "ac")
            nac = on_grid(read_suv(scan, "nac"), ac, scan.nac) if scan.nac else None
            organs, lesions = read_organs(scan, ac), read_lesions(scan, ac, scan in binary)
            yield Study(scan, ac, nac, organs, lesions, matched, lesions_drawn=scan.lesions is not None)


def read_suv(scan: Scan, column: str) -> Volume:
    """The row's `nac` or `ac`, refused unless it can be an image of that kind in SUV."""
    path, corrected = getattr(scan, column), column == "ac"
    volume = require_suv(read_pet(path, corrected), path)
    if volume.provenance.corrected not in (None, corrected):
        state = "uncorrected" if corrected else "corrected for attenuation"
        raise BadInput(path, f"it is listed as {column}, but its header says {state}", "Swap nac and ac")
    if volume.provenance.made_by_model:
        cause = f"it is the output of {volume.provenance.notes[0]}, not a scanner's reconstruction"
        raise BadInput(path, cause, "Restore the original (dvc checkout)")
    tracer = scan.tracer or volume.provenance.tracer
    return replace(
        volume, array=np.ascontiguousarray(volume.array), provenance=replace(volume.provenance, tracer=tracer)
    )


def require_suv(pet: Volume, source: Path) -> Volume:
    low, high = float(pet.array.min()), float(pet.array.max())
    if not np.isfinite([low, high]).all():
        count = int((~np.isfinite(pet.array)).sum())
        raise BadInput(source, f"{count} of its voxels are not finite (NaN or infinite)", "Export it again")
    # Filtered back-projection leaves small negative values; air in a CT leaves large ones.
    if high <= 0 or high > MAX_PLAUSIBLE_SUV or low < -0.25 * high:
        raise BadInput(
            source,
            f"its values run from {low:.4g} to {high:.4g}, which is implausible for PET in SUV",
            "Give a PET image in SUVbw (petgate convert makes one from DICOM)",
        )
    return pet


def on_grid(volume: Volume, reference: Volume, source: Path) -> Volume:
    if not volume.same_grid(reference):
        raise BadInput(
            source,
            f"its grid ({volume.describe_grid()}) differs from the AC's ({reference.describe_grid()})",
            "Resample it to that grid (petgate import does so for masks)",
        )
    return volume


def read_organs(scan: Scan, ac: Volume) -> NDArray[np.uint16]:
    if scan.organs:
        source, organs = scan.organs, on_grid(read_labels(scan.organs), ac, scan.organs).array
    else:
        assert scan.ct
        source, organs = scan.ct, organs_from_ct(resample(read_ct(scan.ct), ac, outside=AIR_HU))
    return require_organs(organs, source)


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


def content_sha256(scans: Iterable[Scan], columns: Sequence[str]) -> str:
    """A hash of these cells of these rows, with each file's bytes in place of its name."""

    def content(value: object) -> object:
        return hashing.of_path(value) if isinstance(value, Path) else value

    return hashing.of_record([[content(getattr(scan, column)) for column in columns] for scan in scans])


def _lesion_numbering(visits: Sequence[Scan]) -> tuple[set[Scan], bool]:
    """The visits whose masks are binary, and whether lesions can be followed across visits."""
    masks = {}
    for scan in visits:
        if scan.lesions:
            mask = read_labels(scan.lesions).array
            values = tuple(np.unique(mask[mask > 0]).tolist())
            masks[scan] = values, int(connected_parts(mask).max()) if len(values) == 1 else len(values)
    all_values = [values for values, _ in masks.values() if values]
    binary = {scan for scan, (values, parts) in masks.items() if is_binary(values, parts, all_values)}
    # One lesion at each visit is taken to be the same one.
    return binary, not binary or all(parts <= 1 for _, parts in masks.values())
