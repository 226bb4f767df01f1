"""The patient's outline and lungs, for scans whose masks do not give them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Organ, fill_slices
from petgate.imaging.volume import Volume, resample

AIR_HU = -1000.0
TISSUE_HU = -350.0
#: Anything thinner is couch, mattress or cable.
_THINNEST_LIMB_MM = 14.0
#: Parts under this share of the largest are not the body (arms that never touch the trunk are above it).
_SMALLEST_PART = 0.03
_SMALLEST_LUNG_ML = 150.0
#: Gas in the gut is darker than this on average; lung has tissue in it.
_GAS_HU = -950.0

#: About half the SUV of fat and resting muscle, so the edge falls at the skin.
SKIN_SUV = 0.15
_SMOOTHING_MM = 4.0
#: The PET's outline lies up to this far outside the skin. What it shows further from a mask's body is missing
#: from that mask, if there is this much of it.
_BLUR_MM, _LEAST_MISSING_ML = 20.0, 50.0


def body_mask(ct: Volume) -> NDArray[np.bool_]:
    """The patient, air-filled parts included, without the couch, on the grid of a CT in HU."""
    filled = fill_slices(ct.array > TISSUE_HU)
    # The couch is a thin shell, which filling would make solid: open the tissue, then fill that.
    width = [2 * round(_THINNEST_LIMB_MM / 2 / mm) + 1 for mm in ct.spacing_mm[:2]] + [1]
    air = filled & (ct.array <= TISSUE_HU)
    solid = (ct.array > TISSUE_HU) | _lung_like(ct, air)
    core = ndimage.maximum_filter(ndimage.minimum_filter(solid, width), width)
    parts, _ = ndimage.label(core)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    core = (sizes > _SMALLEST_PART * sizes.max())[parts]
    return fill_slices(ndimage.maximum_filter(core, (3, 3, 1)) & solid)


def organs_from_ct(ct: Volume) -> NDArray[np.uint8]:
    """An organ map that holds only the lungs and the rest of the body, on the grid of a CT in HU."""
    body = body_mask(ct)
    organs = body.astype(np.uint8) * np.uint8(Organ.REST)
    organs[_lung_like(ct, body & (ct.array <= TISSUE_HU))] = Organ.LUNG
    return organs


def _lung_like(ct: Volume, air: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The large enclosed spaces that are denser than gas."""
    parts, _ = ndimage.label(air)
    sizes = np.bincount(parts[air], minlength=1)
    mean_hu = np.bincount(parts[air], ct.array[air], minlength=1) / np.maximum(sizes, 1)
    sizes[mean_hu < _GAS_HU] = 0
    return ((sizes * ct.voxel_ml >= _SMALLEST_LUNG_ML) & (sizes >= 0.2 * sizes.max()))[parts]


def outline(ac: Volume, ct: Volume | None) -> NDArray[np.uint8]:
    """An organ map on the PET's grid: body and lung from the CT, and the body alone where there is no CT.

    Args:
        ac: Corrected PET in SUVbw.
        ct: In Hounsfield units, on any grid.
    """
    if ct is None:
        return body_from_pet(ac).astype(np.uint8) * np.uint8(Organ.REST)
    return with_whole_body(organs_from_ct(resample(ct, ac, outside=AIR_HU)), ac)


def with_whole_body(organs: NDArray[Any], ac: Volume) -> NDArray[Any]:
    """An organ map, with the rest of the body added where the PET shows the patient and the map does not.

    A CT may be shorter or narrower than its PET, and so is then any mask drawn on it. An error outside the
    body would not be scored.

    Args:
        organs: (x, y, z) on the grid of `ac`. It is returned as it is if nothing is missing.
        ac: Corrected PET in SUVbw.
    """
    in_plane = [2 * math.ceil(_BLUR_MM / mm) + 1 for mm in ac.spacing_mm[:2]] + [1]
    far = ~ndimage.maximum_filter(organs > 0, in_plane)
    if np.count_nonzero(far & (ac.array > SKIN_SUV)) * ac.voxel_ml < _LEAST_MISSING_ML:
        return organs
    body = body_from_pet(ac)
    # Streaks and noise in the air are thinner than any limb.
    missing = (
        ndimage.minimum_filter(
            body, [2 * round(_THINNEST_LIMB_MM / mm) + 1 for mm in ac.spacing_mm[:2]] + [1]
        )
        & far
    )
    added = ndimage.maximum_filter(missing, [2 * side - 1 for side in in_plane]) & body & (organs == 0)
    return np.where(added, organs.dtype.type(Organ.REST), organs)


def body_from_pet(ac: Volume) -> NDArray[np.bool_]:
    """The patient and the blur about the skin, on the grid of a corrected PET in SUVbw."""
    smooth = ndimage.gaussian_filter(ac.array, [_SMOOTHING_MM / mm for mm in ac.spacing_mm])
    parts, _ = ndimage.label(smooth > SKIN_SUV)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    body = (sizes > _SMALLEST_PART * sizes.max())[parts]
    return fill_slices(body)
