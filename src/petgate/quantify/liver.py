"""The liver's uptake, from a corrected PET alone and on any scale: the usual check of calibration."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import fill_slices
from petgate.quantify.outline import Spacing, tissue_mask

_BLOCK_MM, _RIGHT_OF_MIDLINE_MM = 10.0, 20.0
#: Of a liver over the body's median; and of the highest over the lowest of 27 neighbouring blocks in it.
_OVER_TISSUE, _EVEN_WITHIN = (1.5, 6.0), 1.6
_SKIN_SHARE = 0.3
#: Of the slices' areas: above the neck and the legs, and below the shoulders.
_TRUNK_PERCENTILE = 65


@dataclass(frozen=True, eq=False)
class Liver:
    block: tuple[int, ...]  # voxels along each axis
    blocks: NDArray[np.bool_]  # those of the liver's inside; none if it was not found
    trunk_cm2: float  # the patient's cross-section, with which SUVbw rises

    def suv_in(self, pet: NDArray[Any]) -> float:
        """Its median in an image on the grid that it was found on, or NaN."""
        return float(np.median(_block_means(pet, self.block)[self.blocks])) if self.blocks.any() else math.nan


def find_liver(pet: NDArray[Any], spacing_mm: Spacing) -> Liver:
    """The largest even, warm region in the patient's right side.

    Args:
        pet: Corrected FDG PET, (x, y, z) with axes to the patient's right, front and head.
        spacing_mm: Along those axes.
    """
    block = tuple(min(max(round(_BLOCK_MM / mm), 1), n) for mm, n in zip(spacing_mm, pet.shape, strict=True))
    coarse, (x_mm, y_mm, z_mm) = _block_means(pet, block), np.multiply(spacing_mm, block)
    if not (tissue := tissue_mask(coarse, (x_mm, y_mm, z_mm))).any():
        return Liver(block, tissue, math.nan)
    level, across_mm = np.median(coarse[tissue]), np.arange(len(coarse)) * x_mm
    low, high = ndimage.minimum_filter(coarse, 3, mode="constant"), ndimage.maximum_filter(coarse, 3)
    right = across_mm > np.average(across_mm, weights=tissue.sum(axis=(1, 2))) + _RIGHT_OF_MIDLINE_MM
    warm = (low > _OVER_TISSUE[0] * level) & (low < _OVER_TISSUE[1] * level)
    parts, _ = ndimage.label(even := warm & (high < _EVEN_WITHIN * low) & right[:, None, None])
    areas = fill_slices(coarse > _SKIN_SHARE * level).sum(axis=(0, 1))
    trunk_cm2 = float(np.percentile(areas[areas > 0], _TRUNK_PERCENTILE) * x_mm * y_mm / 100)
    return Liver(block, even & (parts == np.bincount(parts[even], minlength=1).argmax()), trunk_cm2)


def _block_means(image: NDArray[Any], block: tuple[int, ...]) -> NDArray[np.float32]:
    for axis, size in enumerate(block):  # by slices, which is several times as fast as a mean over a reshape
        whole = np.moveaxis(image, axis, 0)[: image.shape[axis] // size * size]
        image = np.moveaxis(sum((whole[first::size] for first in range(1, size)), whole[::size]), 0, axis)
    return (image / math.prod(block)).astype(np.float32)
