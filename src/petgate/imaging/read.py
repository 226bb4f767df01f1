"""One reader for each kind of image, whether it is NIfTI or DICOM."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.dicom.folder import (
    choose_pet,
    pet_volume,
    plan_pet,
    read_ct_folder,
    redact_paths,
    series_in,
)
from petgate.imaging.dicom.provenance import is_corrected
from petgate.imaging.dicom.suv import Supplied, known_quantity, sex_of
from petgate.imaging.nifti import read_nifti
from petgate.imaging.sidecar import with_sidecar
from petgate.imaging.units import MAX_PLAUSIBLE_SUV, MU_NOTE, Gives, Units, sul_per_suv
from petgate.imaging.volume import Volume

#: Reconstructed labels are whole numbers to this tolerance; anything further off was interpolated.
_LABEL_TOLERANCE = 0.01
MAX_LABEL = 65_535
#: Air and lung lie below this. A hundredth of a PET's voxels lie above the next only in Bq/mL.
_AIR_BELOW_HU, _MOST_USUAL_SUV = -300.0, 200.0
#: Of the highest voxel: an attenuation map's lies between the first two per mm, and under the third per cm.
_DENSEST = 0.004, 0.08, 0.5
_UNITS = {"ac": "SUVbw", "ct": "Hounsfield units", "mu": "attenuation per mm"}


def read_pet(path: Path, corrected: bool | None = None) -> Volume:
    """A PET image in SUVbw, as float32.

    `corrected` only chooses among a folder's several PET series; what was read is in the provenance.
    """
    if is_dicom(path):
        return read_patient_pet(path, corrected, Supplied())[0]
    volume = read_nifti(path)
    if MU_NOTE in volume.provenance.notes:
        raise BadInput(path, "it is an attenuation map, not a PET image", "Name the PET")
    for units in Units:
        if set(units.notes) & set(volume.provenance.notes):
            raise BadInput(path, f"it is in {units.name}, not SUVbw", "Convert it again with --units suvbw")
    return volume.with_array(volume.array.astype(np.float32, copy=False))


def read_patient_pet(path: Path, corrected: bool | None, supplied: Supplied) -> tuple[Volume, float | None]:
    """As `read_pet`, with any sidecar's facts; and the factor from SUVbw to SUL, if it is known."""
    if not is_dicom(path):
        pet = read_pet(path)
        pet = replace(pet, provenance=with_sidecar(pet.provenance, path))
        return pet, sul_per_suv(supplied.sex, supplied.weight_kg, supplied.height_cm)
    series = choose_pet(series_in(path), corrected)
    with redact_paths(path, [series]):
        known = [known_quantity(series, supplied, field) for field in ("weight_kg", "height_cm")]
        weight_kg, height_cm = (quantity.value if quantity else None for quantity in known)
        return pet_volume(*plan_pet(series, supplied=supplied)), sul_per_suv(
            sex_of(series, supplied), weight_kg, height_cm
        )


def read_reference(path: Path, nac: Volume) -> Volume:
    """The scanner's own corrected PET of a NAC, on its grid: a file, or the one among an exam's DICOM."""
    if is_dicom(path) and not is_corrected(choose_pet(series_in(path), corrected=True)):
        raise BadInput(path, "it holds no corrected PET", "Name the exam's AC")
    ac = on_grid(require_suv(read_pet(path, corrected=True), path), nac, path)
    if ac.provenance.made_by or ac.provenance.corrected is False:
        raise BadInput(path, "it is not the scanner's own corrected PET", "Name the exam's AC")
    return ac


def read_ct(path: Path) -> Volume:
    """A CT image in Hounsfield units."""
    if is_dicom(path):
        return read_ct_folder(path)
    return read_nifti(path)


def read_prediction(path: Path, nac: Volume, gives: Gives) -> Volume:
    """Another tool's image of a scan, refused unless it is on that scan's grid and in the unit of `gives`."""
    volume = on_grid(read_pet(path) if gives == "ac" else read_nifti(path), nac, path)
    require_units(volume.array, gives, path)
    return volume.with_array(volume.array.astype(np.float32, copy=False))


def require_units(voxels: NDArray[Any], gives: Gives, source: Path | str) -> None:
    """By the bulk of the voxels, so that a wild, empty or broken image in the right unit is still scored."""
    (low, high), top = np.percentile(voxels[::2, ::2, ::2], (1, 99)), float(voxels.max())
    if not np.isfinite(voxels).all() or not voxels.any():
        return
    if low < _AIR_BELOW_HU:
        seems = _UNITS["ct"]
    elif high > _MOST_USUAL_SUV:
        seems = "Bq/mL, or shifted CT numbers"
    elif _DENSEST[0] < top < _DENSEST[2]:
        seems = _UNITS["mu"] if top < _DENSEST[1] else "attenuation per cm"
    else:
        seems = _UNITS["ac"] if gives == "ac" else "another unit"
    if seems != _UNITS[gives]:
        cause = f"its values, {voxels.min():.4g} to {top:.4g}, look like {seems}, not {_UNITS[gives]}"
        raise BadInput(
            source, cause, "Convert its unit; or for a pseudo-CT or a map, say that it `gives` ct or mu"
        )


def read_labels(path: Path) -> Volume:
    """A NIfTI label map as uint16, also where it was stored as floats."""
    return as_labels(read_nifti(path), path)


def as_labels(volume: Volume, path: Path) -> Volume:
    labels = volume.array
    if labels.dtype.kind == "f":
        labels = np.rint(labels)
        if not np.abs(volume.array - labels).max() <= _LABEL_TOLERANCE:
            raise BadInput(
                path,
                "it holds values that are not whole numbers, so it is no label map",
                "Resample masks by nearest neighbour, or threshold a probability map",
            )
    if labels.min() < 0 or labels.max() > MAX_LABEL:
        raise BadInput(path, f"it holds labels outside 0 to {MAX_LABEL}", "Renumber them, with 0 for none")
    return volume.with_array(labels.astype(np.uint16))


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
