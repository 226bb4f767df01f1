"""PERCIST 1.0 (Wahl et al. 2009). Uptake is in SUL throughout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.quantify.lesion import Lesion
from petgate.quantify.outline import Spacing

LIVER_SPHERE_RADIUS_MM = 15.0
_CHANGE_SHARE, _CHANGE_SUL = 0.30, 0.8
_GLYCOLYSIS_RISE = 0.75

Voxels = tuple[NDArray[np.intp], ...]


class Response(StrEnum):
    COMPLETE = "complete response"
    PARTIAL = "partial response"
    STABLE = "stable"
    PROGRESSION = "progression"
    NOT_ASSESSABLE = "not assessable"


@dataclass(frozen=True)
class Burden:
    """What PERCIST reads from one image."""

    liver_mean: float
    liver_sd: float
    peaks: Mapping[int, float]  # SULpeak by lesion number
    glycolysis: float  # SUL × mL, of lesion voxels above liver mean + 2 SD

    @property
    def hottest(self) -> float:
        return max(self.peaks.values(), default=0.0)

    @property
    def visible(self) -> set[int]:
        return {number for number, peak in self.peaks.items() if peak >= self.liver_mean}


def liver_sphere(liver: NDArray[np.bool_], spacing_mm: Spacing) -> Voxels | None:
    """A 3 cm sphere where the liver is thickest, which is its right lobe; None if none fits."""
    boxes = ndimage.find_objects(liver.view(np.uint8))
    if not boxes:
        return None
    depth_mm = ndimage.distance_transform_edt(np.pad(liver[boxes[0]], 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    if depth_mm.max() <= LIVER_SPHERE_RADIUS_MM:
        return None
    offsets = np.moveaxis(np.indices(depth_mm.shape), 0, -1) - np.unravel_index(
        depth_mm.argmax(), depth_mm.shape
    )
    voxels = np.nonzero(np.linalg.norm(offsets * spacing_mm, axis=-1) <= LIVER_SPHERE_RADIUS_MM)
    if voxels[0].size < 2:
        return None
    return tuple(axis + span.start for axis, span in zip(voxels, boxes[0], strict=True))


def liver_threshold(mean: float, sd: float) -> float:
    """The uptake that a lesion must reach, from the liver sphere's mean and SD, in their unit."""
    return 1.5 * mean + 2 * sd


def measure_burden(
    suv: NDArray[Any], sul_per_suv: float, sphere: Voxels, lesions: Mapping[int, Lesion], voxel_ml: float
) -> Burden:
    liver = suv[sphere].astype(np.float64) * sul_per_suv
    mean, sd = float(liver.mean()), float(liver.std(ddof=1))
    values = [lesion.values(suv) * sul_per_suv for lesion in lesions.values()]
    return Burden(
        liver_mean=mean,
        liver_sd=sd,
        peaks={number: lesion.measure(suv).suvpeak * sul_per_suv for number, lesion in lesions.items()},
        glycolysis=voxel_ml * sum(float(sul[sul > mean + 2 * sd].sum()) for sul in values),
    )


def response(baseline: Burden, later: Burden, lesions_matched: bool = True) -> Response:
    """Where lesions carry no common numbers, a new one shows only as a rise in their count."""
    if baseline.hottest < liver_threshold(baseline.liver_mean, baseline.liver_sd):
        return Response.NOT_ASSESSABLE
    rise = later.hottest - baseline.hottest
    marked = abs(rise) >= max(_CHANGE_SHARE * baseline.hottest, _CHANGE_SUL) - 1e-9
    new = later.visible - set(baseline.peaks) if lesions_matched else len(later.visible) > len(baseline.peaks)
    spread = rise >= 0 and later.glycolysis >= (1 + _GLYCOLYSIS_RISE) * baseline.glycolysis > 0
    if new or spread or (marked and rise > 0):
        return Response.PROGRESSION
    if not later.visible:
        return Response.COMPLETE
    return Response.PARTIAL if marked else Response.STABLE


_Two = tuple[float | None, float | None]


def why_not_comparable(liver_sul: _Two, uptake_min: _Two, dose_mbq: _Two) -> list[str]:
    """Each is (baseline, later). What is unknown is not held against the scans."""
    tests: list[tuple[str, _Two, Callable[[float, float], bool]]] = [
        ("liver SUL", liver_sul, lambda a, b: abs(b - a) <= min(0.2 * a, 0.3)),
        ("uptake time (min)", uptake_min, lambda a, b: abs(b - a) <= 15 and min(a, b) >= 50),
        ("dose (MBq)", dose_mbq, lambda a, b: abs(b - a) <= 0.2 * a),
    ]
    return [
        f"{name} {first:.3g} and {later:.3g}"
        for name, (first, later), alike in tests
        if first is not None and later is not None and not alike(first, later)
    ]
