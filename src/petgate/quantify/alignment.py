"""Does a mask lie where the PET shows what it outlines?"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from petgate.quantify.outline import Spacing

_COARSEST_MM = 8.0
_EDGE_MM = 15.0
_SEARCH_MM = 60.0


@dataclass(frozen=True)
class Alignment:
    """How well the mask's edges match the image's (a correlation), as it lies and at its best."""

    as_given: float
    shifted: float
    shift_mm: float
    mirrored: float  # the best of left-right, front-back and head-foot


def organ_alignment(pet: NDArray[Any], organs: NDArray[Any], spacing_mm: Spacing) -> Alignment:
    """Paints each label with its mean uptake, and looks for that picture in the PET."""
    steps = [max(int(_COARSEST_MM / mm), 1) for mm in spacing_mm]
    coarse = tuple(slice(None, None, step) for step in steps)
    voxel_mm = np.multiply(spacing_mm, steps)
    image = np.log1p(np.maximum(pet[coarse], 0))
    wanted = _edges(image, voxel_mm)

    def painted(labels: NDArray[Any]) -> NDArray[np.float32]:
        flat = labels[coarse].ravel()
        means = np.bincount(flat, image.ravel()) / np.maximum(np.bincount(flat), 1)
        return _edges(means.astype(np.float32)[labels[coarse]], voxel_mm)

    matches, shifts_mm = _slide(painted(organs), wanted, voxel_mm)
    return Alignment(
        as_given=float(matches[shifts_mm == 0][0]),
        shifted=float(matches.max()),
        shift_mm=float(shifts_mm.ravel()[matches.argmax()]),
        mirrored=max(float((painted(np.flip(organs, axis)) * wanted).sum()) for axis in range(3)),
    )


def lesion_contrast(pet: NDArray[Any], lesions: NDArray[Any], spacing_mm: Spacing) -> float:
    """The largest ratio of a lesion's mean to the median around it."""
    reach = [math.ceil(_EDGE_MM / mm) for mm in spacing_mm]
    best = 0.0
    for number, tight in enumerate(ndimage.find_objects(lesions), 1):
        if tight is not None:
            box = tuple(slice(max(s.start - n, 0), s.stop + n) for s, n in zip(tight, reach, strict=True))
            around = pet[box][lesions[box] == 0]
            if around.size and (background := np.median(around)) > 0:
                best = max(best, float(pet[box][lesions[box] == number].mean() / background))
    return best


def _edges(image: NDArray[Any], voxel_mm: NDArray[Any]) -> NDArray[np.float32]:
    detail = image - ndimage.uniform_filter(image, [2 * math.ceil(_EDGE_MM / mm) + 1 for mm in voxel_mm])
    return detail / max(float(np.linalg.norm(detail)), 1e-12)


def _slide(
    moving: NDArray[Any], fixed: NDArray[Any], voxel_mm: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The correlation at each shift within the search range, and each shift's length."""
    offsets = [np.arange(-int(_SEARCH_MM / mm), int(_SEARCH_MM / mm) + 1) for mm in voxel_mm]
    shape = [
        fft.next_fast_len(size + axis[-1], real=True) for size, axis in zip(fixed.shape, offsets, strict=True)
    ]
    matches = fft.irfftn(fft.rfftn(fixed, shape) * fft.rfftn(moving, shape).conj(), shape)
    shifts = np.stack(np.meshgrid(*offsets, indexing="ij"), axis=-1)
    return matches[np.ix_(*offsets)], np.linalg.norm(shifts * voxel_mm, axis=-1)
