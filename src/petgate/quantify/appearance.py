"""Two figures that tell what kind of PET image this is, when its header does not."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.quantify.outline import Spacing, tissue_mask

_RIM_MM = (5.0, 25.0)
_DEEP_MM = 50.0
_SLICES = 40


@dataclass(frozen=True)
class Appearance:
    tissue_suv: float  # the body's median; it follows the calibration
    depth_ratio: float  # deep tissue over tissue under the skin; attenuation lowers it, whatever the scale


def appearance(pet: NDArray[Any], spacing_mm: Spacing) -> Appearance:
    """Either figure is NaN where the image holds no body to take it from."""
    step = math.ceil(pet.shape[2] / _SLICES)
    slices = pet[:, :, ::step]
    tissue = tissue_mask(slices, (*spacing_mm[:2], math.inf))
    depths = [
        ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(plane), 1), spacing_mm[:2])[
            1:-1, 1:-1
        ]
        for plane in np.moveaxis(tissue, 2, 0)
    ]
    depth_mm = np.stack(depths, axis=2)

    def median(where: NDArray[np.bool_]) -> float:
        return float(np.median(slices[where])) if where.any() else math.nan

    rim = median((depth_mm > _RIM_MM[0]) & (depth_mm <= _RIM_MM[1]))
    return Appearance(median(depth_mm > 0), median(depth_mm > _DEEP_MM) / rim if rim > 0 else math.nan)
