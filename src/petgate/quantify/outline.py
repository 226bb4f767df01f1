"""Where the patient is, from a PET image alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_SMOOTHING_MM = 20.0
#: Scatter outside the body stays under this share of the typical tissue value; skin is well above it.
_TISSUE_SHARE = 0.4
_MARGIN_MM = 12.0

Spacing = tuple[float, float, float]


def tissue_mask(pet: NDArray[Any], spacing_mm: Spacing) -> NDArray[np.bool_]:
    """Voxels that stand out from the air, whatever the image's scale. Cold insides may be left as holes."""
    smooth = ndimage.uniform_filter(pet, [2 * round(_SMOOTHING_MM / 2 / mm) + 1 for mm in spacing_mm])
    # A bladder can hold most of the activity, so cap the values before taking their mean.
    sample = smooth[::2, ::2, ::2]
    bright = sample[sample > np.minimum(sample, np.percentile(sample, 97)).mean()]
    return smooth > _TISSUE_SHARE * np.median(bright) if bright.size else smooth > 0


def body_box(pet: NDArray[Any], spacing_mm: Spacing) -> tuple[slice, slice, slice]:
    """The columns and rows that hold the patient, with a margin, through every slice."""
    tissue = tissue_mask(pet, spacing_mm)
    spans = []
    for axis in (0, 1):
        filled = np.flatnonzero(tissue.any(axis=(1 - axis, 2)))
        margin = round(_MARGIN_MM / spacing_mm[axis])
        spans.append(
            slice(max(filled[0] - margin, 0), filled[-1] + margin + 1) if filled.size else slice(None)
        )
    return spans[0], spans[1], slice(None)
