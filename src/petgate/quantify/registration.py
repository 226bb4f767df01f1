"""Finding a place in the body again at another visit, from the two PET images alone.

The couch has no zero, scans cover different lengths, and a patient never lies twice alike. So two visits are
first aligned as wholes, and then each place by the anatomy around it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage

from petgate.imaging.body import SKIN_SUV
from petgate.imaging.volume import Volume, resample
from petgate.quantify.outline import box_around

Points = NDArray[np.float64]

_VOXEL_MM = 8.0
#: Outline, lungs and liver align two visits. Heart, bowel and urine, which come and go, must not.
_CEILING_SUV = 2.5
_AIR_VOXELS = 4
#: How far the middles of two scans may lie apart across the body, and how much of the shorter they share.
_ACROSS_MM, _LEAST_SHARED = 80.0, 0.35
#: The half-width of the anatomy around a place, and how far posture may move it against the whole.
_AROUND_MM, _POSTURE_MM = 64.0, 48.0
#: In correlation: what it costs to use all of that play, or to leave a scan unshared. Along a thigh nothing
#: else decides.
_COST_OF_PLAY = 0.05
#: Of the voxels this near a place that are tissue at either visit, at least this share is so at both. An arm
#: that was matched with the flank falls short of it.
_NEAR_MM, _LEAST_SAME_OUTLINE = 40.0, 0.85


@dataclass(frozen=True, eq=False)
class BodyMap:
    """A visit's anatomy on a coarse, upright grid. Both arrays are (x, y, z)."""

    uptake: NDArray[np.float32]  # NaN in lesions, and where the scan does not reach
    tissue: NDArray[np.bool_]
    origin_mm: Points

    @classmethod
    def of(cls, pet: Volume, lesions: NDArray[Any]) -> "BodyMap":
        """From corrected PET in SUVbw, and a mask on its grid that is non-zero in lesions."""
        ends = [(side.start, side.stop - 1) for side in box_around(pet.array > SKIN_SUV)]
        corners_mm = apply_affine(pet.affine, np.stack(np.meshgrid(*ends), axis=-1).reshape(-1, 3))
        origin_mm = corners_mm.min(axis=0) - _AIR_VOXELS * _VOXEL_MM
        shape = np.ceil((corners_mm.max(axis=0) - origin_mm) / _VOXEL_MM).astype(int) + _AIR_VOXELS + 1
        grid = Volume(np.zeros(shape, np.uint8), from_matvec(np.eye(3) * _VOXEL_MM, origin_mm))
        suv = resample(pet.with_array(np.clip(pet.array, 0, _CEILING_SUV)), grid, outside=np.nan).array
        diseased = np.zeros(shape, bool)
        places = np.rint((apply_affine(pet.affine, np.argwhere(lesions)) - origin_mm) / _VOXEL_MM)
        diseased[tuple(np.clip(places, 0, shape - 1).astype(int).T)] = True
        blurred = ndimage.maximum_filter(diseased, 3)  # uptake spills out of a lesion's mask
        in_plane = ndimage.generate_binary_structure(2, 1)[:, :, None]
        tissue = ndimage.binary_fill_holes((suv > SKIN_SUV) | diseased, in_plane)
        return cls(np.where(blurred, np.float32(np.nan), np.sqrt(np.abs(suv))), tissue, origin_mm)

    def voxel_at(self, point_mm: Points) -> NDArray[np.intp]:
        return np.rint((point_mm - self.origin_mm) / _VOXEL_MM).astype(np.intp)


def whole_shift_mm(moving: BodyMap, fixed: BodyMap) -> Points:
    """What to add to a position in `moving` to reach the same anatomy in `fixed`, by the whole body."""
    halved = [_halved(one.uptake) for one in (fixed, moving)]
    middles = [
        np.argwhere(one.tissue).mean(axis=0) if one.tissue.any() else np.zeros(3) for one in (fixed, moving)
    ]
    across, play = np.rint((middles[0] - middles[1])[:2] / 2).astype(int), round(_ACROSS_MM / _VOXEL_MM / 2)
    low, high = [*(across - play), 1 - halved[1].shape[2]], [*(across + play), halved[0].shape[2] - 1]
    fit, shared = correlations(halved[0], halved[1], low, high)
    score = np.where(shared >= _LEAST_SHARED, fit - _COST_OF_PLAY * (1 - shared), -np.inf)
    best = np.add(np.unravel_index(score.argmax(), score.shape), low)
    return fixed.origin_mm - moving.origin_mm + 2 * _VOXEL_MM * best


def find_again(point_mm: Points, moving: BodyMap, fixed: BodyMap, shift_mm: Points) -> tuple[Points, bool]:
    """What to add to a point of `moving` to reach its place in `fixed`, and whether `fixed` shows that place.

    It does not if the place is beyond its scan, or on a limb that lies elsewhere.

    Args:
        point_mm: RAS, in `moving`.
        moving, fixed: Two visits of one patient.
        shift_mm: From `whole_shift_mm`.
    """
    around, play = round(_AROUND_MM / _VOXEL_MM), round(_POSTURE_MM / _VOXEL_MM)
    here = moving.voxel_at(point_mm)
    here_mm = moving.origin_mm + _VOXEL_MM * here
    expected = fixed.voxel_at(here_mm + shift_mm)
    window, patch = (
        _cube(fixed.uptake, expected, around + play, np.nan),
        _cube(moving.uptake, here, around, np.nan),
    )
    fit, shared = correlations(window, patch, [0] * 3, [2 * play] * 3)
    moves = np.moveaxis(np.indices(fit.shape), 0, -1) - play
    score = np.where(shared >= _LEAST_SHARED, fit, -1) - _COST_OF_PLAY * np.sum((moves / play) ** 2, axis=-1)
    there = expected + moves[np.unravel_index(score.argmax(), score.shape)]
    near = round(_NEAR_MM / _VOXEL_MM)
    ours, theirs = _cube(moving.tissue, here, near, False), _cube(fixed.tissue, there, near, False)
    known = np.isfinite(_cube(moving.uptake, here, near, np.nan) + _cube(fixed.uptake, there, near, np.nan))
    same_outline = (ours & theirs)[known].sum() >= _LEAST_SAME_OUTLINE * (ours | theirs)[known].sum()
    return fixed.origin_mm + _VOXEL_MM * there - here_mm, bool(theirs[near, near, near] and same_outline)


def correlations(
    fixed: NDArray[Any], moving: NDArray[Any], low: ArrayLike, high: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Pearson's correlation of two images at every shift, over the voxels that are NaN in neither.

    Args:
        fixed, moving: 3D, of any shapes.
        low, high: The least and the greatest shift of `moving` along each axis, in voxels.

    Returns:
        The correlations, 0 where an image is flat; and the voxels compared, as a share of those of the image
        that has fewer. In both, index 0 is the shift `low`.
    """
    low, high = np.asarray(low), np.asarray(high)
    sizes = np.max([fixed.shape - low, moving.shape + high, fixed.shape, moving.shape], axis=0)
    shape = [fft.next_fast_len(int(size), real=True) for size in sizes]
    shifts = np.ix_(*(np.arange(a, b + 1) % size for a, b, size in zip(low, high, shape, strict=True)))
    f, m = (
        [
            fft.rfftn(np.nan_to_num(image.astype(np.float64)) ** power * np.isfinite(image), shape)
            for power in range(3)
        ]
        for image in (fixed, moving)
    )

    def total(fixed_power: int, moving_power: int) -> NDArray[np.float64]:
        return fft.irfftn(f[fixed_power] * m[moving_power].conj(), shape)[shifts]

    count, f_sum, m_sum = np.rint(total(0, 0)), total(1, 0), total(0, 1)
    n = np.maximum(count, 1)
    f_squares, m_squares = total(2, 0) - f_sum**2 / n, total(0, 2) - m_sum**2 / n
    varied = np.minimum(f_squares, m_squares) > 1e-6
    fit = (total(1, 1) - f_sum * m_sum / n) / np.sqrt(np.where(varied, f_squares * m_squares, np.inf))
    return fit, count / max(min(np.isfinite(fixed).sum(), np.isfinite(moving).sum()), 1)


def _halved(image: NDArray[Any]) -> NDArray[Any]:
    x, y, z = (size // 2 for size in image.shape)
    return image[: 2 * x, : 2 * y, : 2 * z].reshape(x, 2, y, 2, z, 2).mean(axis=(1, 3, 5))


def _cube(array: NDArray[Any], centre: NDArray[np.intp], reach: int, outside: float) -> NDArray[Any]:
    return ndimage.affine_transform(
        array, np.ones(3), centre - reach, (2 * reach + 1,) * 3, order=0, cval=outside
    )
