"""Does a mask lie where the PET shows what it outlines?"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from petgate.quantify.lesion import find_lesions
from petgate.quantify.outline import Spacing

_COARSEST_MM = 8.0
_EDGE_MM = 15.0
_SEARCH_MM = 60.0
_STANDS_OUT = 1.25


@dataclass(frozen=True)
class Alignment:
    """How well the mask's edges match the image's (a correlation), as it lies and at its best."""

    as_given: float
    shifted: float
    shift_mm: float
    mirrored: float  # the best of left-right, front-back and head-foot


def organ_alignment(pet: NDArray[Any], organs: NDArray[Any], spacing_mm: Spacing) -> Alignment:
    """Paints each label with its mean uptake, and looks for that picture in the PET."""
    coarse, voxel_mm = _coarse(spacing_mm)
    image = np.log1p(np.maximum(pet[coarse], 0))
    wanted = _edges(image, voxel_mm)

    def painted(labels: NDArray[Any]) -> NDArray[np.float32]:
        flat = labels[coarse].ravel()
        means = np.bincount(flat, image.ravel()) / np.maximum(np.bincount(flat), 1)
        return _edges(means.astype(np.float32)[labels[coarse]], voxel_mm)

    matches, shifts = _slide(painted(organs), wanted, voxel_mm)
    return Alignment(
        as_given=float(matches[~shifts.any(axis=1)][0]),
        shifted=float(matches.max()),
        shift_mm=float(np.linalg.norm(shifts[matches.argmax()] * voxel_mm)),
        mirrored=max(float((painted(np.flip(organs, axis)) * wanted).sum()) for axis in range(3)),
    )


def lesion_misfit(pet: NDArray[Any], lesions: NDArray[Any], spacing_mm: Spacing) -> float:
    """For lesions that do not stand out where they lie, how much more they would if mirrored or shifted.

    It is 1 for lesions that do stand out, and near 1 for ones that have merely resolved.
    """
    as_given = _contrast(pet, lesions, spacing_mm)
    if as_given >= _STANDS_OUT:
        return 1.0
    coarse, voxel_mm = _coarse(spacing_mm)
    image, mask = np.log1p(np.maximum(pet[coarse], 0)), (lesions[coarse] > 0).astype(np.float32)
    matches, shifts = _slide(mask, _edges(image, voxel_mm), voxel_mm)
    shifted = np.roll(
        lesions, np.rint(shifts[matches.argmax()] * voxel_mm / spacing_mm).astype(int), (0, 1, 2)
    )
    others = [shifted, *(np.flip(lesions, axis) for axis in range(3))]
    return max(_contrast(pet, other, spacing_mm) for other in others) / max(as_given, 1.0)


def _contrast(pet: NDArray[Any], lesions: NDArray[Any], spacing_mm: Spacing) -> float:
    """The typical ratio of a lesion's mean to that of the voxels that touch it."""
    found = find_lesions(lesions, np.ones_like(lesions), spacing_mm).values()
    rings = [(lesion.values(pet).mean(), pet[lesion.box][lesion.margin]) for lesion in found]
    ratios = [inside / ring.mean() for inside, ring in rings if ring.sum() > 0]
    return float(np.median(ratios)) if ratios else 0.0


def _coarse(spacing_mm: Spacing) -> tuple[tuple[slice, ...], NDArray[np.float64]]:
    steps = [max(int(_COARSEST_MM / mm), 1) for mm in spacing_mm]
    return tuple(slice(None, None, step) for step in steps), np.multiply(spacing_mm, steps)


def _edges(image: NDArray[Any], voxel_mm: NDArray[Any]) -> NDArray[np.float32]:
    detail = image - ndimage.uniform_filter(image, [2 * math.ceil(_EDGE_MM / mm) + 1 for mm in voxel_mm])
    return detail / max(float(np.linalg.norm(detail)), 1e-12)


def _slide(
    moving: NDArray[Any], fixed: NDArray[Any], voxel_mm: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The correlation at each shift within the search range, and each shift in voxels."""
    offsets = [np.arange(-int(_SEARCH_MM / mm), int(_SEARCH_MM / mm) + 1) for mm in voxel_mm]
    shape = [
        fft.next_fast_len(size + axis[-1], real=True) for size, axis in zip(fixed.shape, offsets, strict=True)
    ]
    matches = fft.irfftn(fft.rfftn(fixed, shape) * fft.rfftn(moving, shape).conj(), shape)
    shifts = np.stack(np.meshgrid(*offsets, indexing="ij"), axis=-1)
    return matches[np.ix_(*offsets)].ravel(), shifts.reshape(-1, 3)
