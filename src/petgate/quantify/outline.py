"""Where the patient is, from a PET image alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_SMOOTHING_MM = 14.0
_ROUNDS = 3
#: Scatter outside the body stays under this share of the typical tissue value; skin is well above it.
_TISSUE_SHARE = 0.5
_MARGIN_MM = 16.0

Spacing = tuple[float, float, float]


def tissue_mask(pet: NDArray[Any], spacing_mm: Spacing) -> NDArray[np.bool_]:
    """Voxels that stand out from the air, whatever the image's scale. Cold insides may be left as holes."""
    smooth = ndimage.uniform_filter(pet, [2 * round(_SMOOTHING_MM / 2 / mm) + 1 for mm in spacing_mm])
    values = np.sort(smooth[::2, ::2, ::2], axis=None)
    values = values[values > 0]
    if not values.size:
        return smooth > 0
    # Start above the halo of scatter, which may fill more voxels than the patient, and settle downwards.
    # The square root keeps a bladder that holds most of the activity from setting the start.
    weights = np.cumsum(np.sqrt(values), dtype=np.float64)
    tissue = values[np.searchsorted(weights, 0.7 * weights[-1])]
    for _ in range(_ROUNDS):
        tissue = np.median(values[np.searchsorted(values, _TISSUE_SHARE * tissue) :])
    return smooth > _TISSUE_SHARE * tissue


def body_box(pet: NDArray[Any], spacing_mm: Spacing) -> tuple[slice, slice, slice]:
    """The columns and rows that hold the patient, with a margin, through every slice."""
    tissue = tissue_mask(pet, spacing_mm)
    spans = []
    for axis in (0, 1):
        filled = np.flatnonzero(tissue.any(axis=(1 - axis, 2))).tolist()
        margin = round(_MARGIN_MM / spacing_mm[axis])
        spans.append(slice(max(filled[0] - margin, 0), filled[-1] + margin + 1) if filled else slice(None))
    return spans[0], spans[1], slice(None)
