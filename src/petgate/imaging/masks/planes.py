"""The slices on which a mask was drawn. Contours and frames give their heights, but seldom their spacing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.dicom.stack import ROUNDING_MM
from petgate.imaging.volume import Volume

Heights = NDArray[np.float64]

#: Some exporters write whole millimetres.
COARSE_ROUNDING_MM = 0.55
#: Planes further apart than the thickest slices, as rounded, are not neighbours.
THICKEST_SLICE_MM = 6.0 + ROUNDING_MM
_PARALLEL = 0.9999


@dataclass(frozen=True, eq=False)
class Planes:
    """Evenly spaced planes: the nth height lies on the one at `first_mm + index[n] * step_mm`."""

    first_mm: float
    step_mm: float
    index: NDArray[np.int64]

    @property
    def neighbours(self) -> int:
        """How many pairs of heights are one step apart. Each bears the step out."""
        return int((np.diff(np.unique(self.index)) == 1).sum())

    @property
    def gaps(self) -> int:
        return len(np.unique(self.index)) - 1 - self.neighbours


def slice_normal(image: Volume, near: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of the image's three families of planes, the unit normal that is nearest to `near`."""
    normals = np.linalg.inv(image.affine)[:3, :3]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    nearest = normals[np.abs(normals @ near).argmax()]
    return nearest if nearest @ near > 0 else -nearest


def nearest_slices(heights_mm: Heights, normal: NDArray[np.float64], image: Volume) -> Planes:
    """Planes of the image's own spacing, through its voxel centres. Heights are along the unit `normal`."""
    along = image.affine[:3, :3].T @ normal
    step_mm = float(abs(along[np.abs(along / image.spacing_mm).argmax()]))
    first_mm = float(image.affine[:3, 3] @ normal)
    return Planes(first_mm, step_mm, np.rint((heights_mm - first_mm) / step_mm).astype(np.int64))


def on_slices(heights_mm: Heights, normal: NDArray[np.float64], image: Volume) -> Planes | None:
    """The image's slices, if the heights lie on them but for rounding."""
    if slice_normal(image, normal) @ normal < _PARALLEL:
        return None
    planes = nearest_slices(heights_mm, normal, image)
    astray_mm = heights_mm - planes.first_mm - planes.index * planes.step_mm
    tolerance_mm = COARSE_ROUNDING_MM * np.abs(normal).sum()
    if any(np.ptp(astray_mm[planes.index == index]) > tolerance_mm for index in np.unique(planes.index)):
        return None  # thinner slices than the image's
    if planes.neighbours and np.allclose(heights_mm, np.rint(heights_mm), 0, 1e-6):
        tolerance_mm = 1.0  # whole millimetres may have been cut, not rounded
    if planes.step_mm < 2 * COARSE_ROUNDING_MM:  # any height is that near to a slice so thin
        tolerance_mm = ROUNDING_MM / 2
    return planes if np.abs(astray_mm).max() <= min(tolerance_mm, 0.45 * planes.step_mm) else None


def at_spacing(heights_mm: Heights, step_mm: float) -> Planes | None:
    """Planes about `step_mm` apart, if the heights lie on such."""
    levels, level_of = _levels(heights_mm)
    planes = _fitted(levels, level_of, np.maximum(np.rint(np.diff(levels) / step_mm), 1), step_mm)
    if planes is None:
        return None
    # A stated spacing is rounded too, but a fit to a few far heights can stretch it to anything.
    drift_mm = abs(planes.step_mm - step_mm) * np.ptp(planes.index)
    return planes if drift_mm <= 2 * COARSE_ROUNDING_MM + 0.01 * np.ptp(levels) else None


def closest_mm(heights_mm: Heights) -> float:
    """The least distance between two planes; infinite if there is only one."""
    return float(np.diff(_levels(heights_mm)[0]).min(initial=np.inf))


def at_own_spacing(heights_mm: Heights) -> Planes | None:
    """Planes on which the closest of two or more heights are neighbours; None if they are uneven."""
    levels, level_of = _levels(heights_mm)
    apart_mm = np.diff(levels)
    # Rounded to whole millimetres, slices of 2.4 mm are now 2 and now 3 apart.
    neighbours = apart_mm <= apart_mm.min() + 2 * COARSE_ROUNDING_MM
    step_mm = float(apart_mm[neighbours].mean())
    steps = np.where(neighbours, 1, np.maximum(np.rint(apart_mm / step_mm), 1))
    return _fitted(levels, level_of, steps, step_mm) or at_spacing(heights_mm, float(apart_mm.min()))


def _levels(heights_mm: Heights) -> tuple[Heights, NDArray[np.int64]]:
    """The distinct heights in rising order, and which of them each given one is."""
    rising = np.sort(heights_mm)
    levels = rising[np.r_[True, np.diff(rising) > ROUNDING_MM]]
    return levels, np.searchsorted(levels, heights_mm, side="right") - 1


def _fitted(
    levels: Heights, level_of: NDArray[np.int64], steps: NDArray[np.float64], step_mm: float
) -> Planes | None:
    """By least squares, since a rounded step would add up over a long structure."""
    index = np.r_[0, steps.cumsum()].astype(np.int64)
    step_mm, first_mm = np.polyfit(index, levels, 1) if steps.size else (step_mm, levels[0])
    if np.abs(first_mm + index * step_mm - levels).max() > max(0.2 * step_mm, 1.5 * COARSE_ROUNDING_MM):
        return None
    return Planes(float(first_mm), float(step_mm), index[level_of])
