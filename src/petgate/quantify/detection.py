"""A reader that is the same for every image: it marks each local maximum of the 1 mL sphere's mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.quantify.lesion import about_hottest, peak_kernel
from petgate.quantify.outline import Spacing

#: Of two maxima as close as this, only the higher is marked.
APART_MM = 12.0
_SIZE_REACH_MM = 30.0


@dataclass(frozen=True, eq=False)
class Marks:
    """The highest first."""

    voxels: NDArray[np.intp]  # (n, 3)
    suvpeak: NDArray[np.float64]

    def __getitem__(self, which: Any) -> "Marks":
        return Marks(self.voxels[which], self.suvpeak[which])


def find_marks(image: NDArray[Any], spacing_mm: Spacing, least_suv: float, where: NDArray[np.bool_]) -> Marks:
    """Sphere means are worked out only about the few voxels that reach `least_suv`.

    Args:
        image: (x, y, z) in SUV. Beyond its edges there is no uptake.
        spacing_mm: Along those axes.
        least_suv: Both a mark's voxel and its sphere's mean reach this.
        where: On the same grid: the voxels that may be marked.
    """
    sphere = peak_kernel(spacing_mm)
    reach = np.maximum(APART_MM // np.array(spacing_mm), 1).astype(int)
    padded = np.pad(image, [(n, n) for n in reach])
    places = np.flatnonzero(np.pad((image >= least_suv) & where, [(n, n) for n in reach]))
    strides = np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
    values, peaks = padded.ravel(), np.zeros(places.size)
    for offset in np.argwhere(sphere):
        peaks += sphere[*offset] * values[places + (offset - np.array(sphere.shape) // 2) @ strides]
    peaks /= sphere.sum()
    field = np.zeros(padded.size)
    field[places] = peaks
    places = places[peaks >= least_suv]
    offsets = np.argwhere(np.ones(2 * reach + 1)) - reach
    distances_mm = np.linalg.norm(offsets * spacing_mm, axis=1)
    near = (distances_mm <= APART_MM) | (np.abs(offsets).max(axis=1) == 1)
    # The nearest neighbours leave few to try against the others. On a plateau the first voxel wins.
    for step in offsets[near][np.argsort(distances_mm[near])[1:]] @ strides:
        own, other = field[places], field[places + step]
        places = places[own >= other if step > 0 else own > other]
    places = places[np.argsort(-field[places], kind="stable")]
    return Marks(np.transpose(np.unravel_index(places, padded.shape)) - reach, field[places])


def marked_volume_ml(image: NDArray[Any], spacing_mm: Spacing, voxel: NDArray[np.intp]) -> float:
    """Of the uptake that is joined to a mark and reaches 41% of it, up to 3 cm away."""
    reach = np.ceil(_SIZE_REACH_MM / np.array(spacing_mm)).astype(int)
    start = np.maximum(voxel - reach, 0)
    region = image[tuple(map(slice, start, voxel + reach + 1))]
    mark = np.zeros(region.shape, bool)
    mark[*(voxel - start)] = True
    return float(about_hottest(region, mark).sum() * np.prod(spacing_mm) / 1000)
