"""The patient's outline, for organ masks that come without one."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.ct import AIR_HU, organs_from_ct
from petgate.imaging.labels import Organ
from petgate.imaging.resample import resample
from petgate.imaging.volume import Volume

#: About half the SUV of fat and resting muscle, so the edge falls at the skin.
_SKIN_SUV = 0.15
_SMOOTHING_MM = 4.0
_SMALLEST_PART = 0.03


def outline(ac: Volume, ct: Volume | None) -> NDArray[np.uint8]:
    """An organ map on the PET's grid: body and lung from the CT, and the body alone where there is no CT."""
    organs = body_from_pet(ac).astype(np.uint8) * np.uint8(Organ.REST)
    if ct is not None:
        on_pet = resample(ct, ac, outside=np.nan)
        covered = np.isfinite(on_pet.array)
        if covered.any():
            from_ct = organs_from_ct(on_pet.with_array(np.where(covered, on_pet.array, AIR_HU)))
            organs[covered] = from_ct[covered]
    return organs


def body_from_pet(ac: Volume) -> NDArray[np.bool_]:
    smooth = ndimage.gaussian_filter(ac.array, [_SMOOTHING_MM / mm for mm in ac.spacing_mm])
    parts, _ = ndimage.label(smooth > _SKIN_SUV)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    body = (sizes > _SMALLEST_PART * sizes.max())[parts]
    return ndimage.binary_fill_holes(body, ndimage.generate_binary_structure(2, 1)[:, :, None])
