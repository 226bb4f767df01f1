"""Giving a lesion the same number at every visit, by where it lies in the body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from skimage.registration import phase_cross_correlation

from petgate.imaging.masks.structure import patches_of
from petgate.imaging.volume import Volume, resample

#: Breathing and posture move a lesion by about this much, beyond its own radius.
REACH_MM = 20.0
_COARSE_MM = 8.0
#: The body's outline and organs align two visits; hot lesions, which come and go, must not.
_CEILING_SUV = 2.5
_BODY_SUV = 0.15


@dataclass(frozen=True, eq=False)
class PlacedLesion:
    centre_mm: NDArray[np.float64]
    radius_mm: float


@dataclass(frozen=True)
class VisitLesions:
    lesions: dict[int, PlacedLesion]  # by its number in this visit's mask, placed as at the first visit
    numbered: bool  # the mask's numbers already hold across visits


def locate(mask: Volume, shift_mm: NDArray[np.float64]) -> dict[int, PlacedLesion]:
    return {
        number: PlacedLesion(
            apply_affine(patch.affine, np.argwhere(patch.array).mean(axis=0)) + shift_mm,
            float(np.cbrt(3 * 1000 * patch.array.sum() * mask.voxel_ml / (4 * np.pi))),
        )
        for number, patch in patches_of(mask.array, mask.affine).items()
    }


def shift_between(moving: Volume, fixed: Volume) -> NDArray[np.float64]:
    """What to add to a position in `moving` to reach the same anatomy in `fixed`: the couch has no zero."""
    coarse_fixed, coarse_moving = _coarse(fixed), _coarse(moving)
    shape = np.maximum(coarse_fixed.array.shape, coarse_moving.array.shape)
    # Padded, with a mask of what was scanned, since the fields of view may differ.
    padded = [
        np.pad(volume.array, [(0, more) for more in shape - volume.array.shape], constant_values=-1)
        for volume in (coarse_fixed, coarse_moving)
    ]
    shift, _, _ = phase_cross_correlation(
        padded[0], padded[1], reference_mask=padded[0] >= 0, moving_mask=padded[1] >= 0, overlap_ratio=0.5
    )
    return coarse_fixed.affine[:3, 3] - coarse_moving.affine[:3, 3] + _COARSE_MM * shift


def match(visits: Sequence[VisitLesions]) -> list[dict[int, int]]:
    """For each visit, earliest first, the lasting number of each of its lesions."""
    last_seen: dict[int, PlacedLesion] = {}
    for visit in reversed(visits):
        last_seen |= visit.lesions if visit.numbered else {}
    result = []
    for visit in visits:
        numbers = {number: number for number in visit.lesions}
        if not visit.numbered:
            numbers = _nearest(visit.lesions, last_seen)
            for number in visit.lesions:
                numbers.setdefault(number, max([0, *last_seen, *numbers.values()]) + 1)
        last_seen |= {numbers[number]: lesion for number, lesion in visit.lesions.items()}
        result.append(numbers)
    return result


def _nearest(new: dict[int, PlacedLesion], known: dict[int, PlacedLesion]) -> dict[int, int]:
    """The one-to-one pairing that leaves the most reach to spare; a pair out of reach is none."""
    spare = np.zeros((len(new), len(known)))
    for row, one in enumerate(new.values()):
        for column, other in enumerate(known.values()):
            reach_mm = REACH_MM + max(one.radius_mm, other.radius_mm)
            apart_mm = np.linalg.norm(one.centre_mm - other.centre_mm)
            spare[row, column] = max(1 - (apart_mm / reach_mm) ** 2, 0)
    pairs = zip(*linear_sum_assignment(spare, maximize=True), strict=True)
    return {list(new)[row]: list(known)[column] for row, column in pairs if spare[row, column] > 0}


def _coarse(pet: Volume) -> Volume:
    """On a coarse upright grid around the body."""
    body = np.nonzero(pet.array > _BODY_SUV)
    ends = [(axis.min(), axis.max()) if axis.size else (0, 0) for axis in body]
    corners = apply_affine(pet.affine, np.stack(np.meshgrid(*ends), axis=-1).reshape(-1, 3))
    low = corners.min(axis=0) - 2 * _COARSE_MM
    shape = np.ceil((corners.max(axis=0) - low) / _COARSE_MM).astype(int) + 3
    grid = Volume(np.zeros(shape, np.uint8), from_matvec(np.eye(3) * _COARSE_MM, low))
    return resample(pet.with_array(np.clip(pet.array, 0, _CEILING_SUV)), grid, outside=-1)
