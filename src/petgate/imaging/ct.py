"""Body and lungs from a CT, for scans that come without organ masks."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Organ
from petgate.imaging.volume import Volume

AIR_HU = -1000.0
_TISSUE_HU = -350.0
#: Anything thinner is couch, mattress or cable.
_THINNEST_LIMB_MM = 14.0
#: Parts under this share of the largest are not the body (arms that never touch the trunk are above it).
_SMALLEST_PART = 0.03
_SMALLEST_LUNG_ML = 150.0
#: Gas in the gut is darker than this on average; lung has tissue in it.
_GAS_HU = -950.0


def body_mask(ct: Volume) -> NDArray[np.bool_]:
    """The patient, air-filled parts included, without the couch."""
    filled = _fill_slices(ct.array > _TISSUE_HU)
    # The couch is a thin shell, which filling would make solid: open the tissue, then fill that.
    width = [2 * round(_THINNEST_LIMB_MM / 2 / mm) + 1 for mm in ct.spacing_mm[:2]] + [1]
    air = filled & (ct.array <= _TISSUE_HU)
    solid = (ct.array > _TISSUE_HU) | _lung_like(ct, air)
    core = ndimage.maximum_filter(ndimage.minimum_filter(solid, width), width)
    parts, _ = ndimage.label(core)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    core = (sizes > _SMALLEST_PART * sizes.max())[parts]
    return _fill_slices(ndimage.maximum_filter(core, (3, 3, 1)) & solid)


def organs_from_ct(ct: Volume) -> NDArray[np.uint8]:
    """An organ map that holds only the lungs and the rest of the body."""
    body = body_mask(ct)
    organs = body.astype(np.uint8) * np.uint8(Organ.REST)
    organs[_lung_like(ct, body & (ct.array <= _TISSUE_HU))] = Organ.LUNG
    return organs


def _lung_like(ct: Volume, air: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The large enclosed spaces that are denser than gas."""
    parts, _ = ndimage.label(air)
    sizes = np.bincount(parts[air], minlength=1)
    mean_hu = np.bincount(parts[air], ct.array[air], minlength=1) / np.maximum(sizes, 1)
    sizes[mean_hu < _GAS_HU] = 0
    return ((sizes * ct.voxel_ml >= _SMALLEST_LUNG_ML) & (sizes >= 0.2 * sizes.max()))[parts]


def _fill_slices(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    in_plane = ndimage.generate_binary_structure(2, 1)[:, :, None]
    return ndimage.binary_fill_holes(mask, in_plane)
