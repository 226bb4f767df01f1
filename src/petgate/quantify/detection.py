"""A reader that is the same for every image: it marks each local maximum of the 1 mL sphere's mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.quantify.lesion import about_hottest, peak_kernel
from petgate.quantify.outline import Spacing

#: Of two maxima as close as this, only the higher is marked.
APART_MM = 12.0
_SIZE_REACH_MM = 30.0


class Detector:
    """Reads one image. Sphere means are worked out only about the few voxels that reach `least_suv`."""

    def __init__(self, image: NDArray[Any], spacing_mm: Spacing, least_suv: float) -> None:
        """`image` is (x, y, z) in SUV. Both a mark's voxel and its sphere's mean reach `least_suv`."""
        self._reach = np.maximum(APART_MM // np.array(spacing_mm), 1).astype(int)
        padded, sphere = np.pad(image, [(n, n) for n in self._reach]), peak_kernel(spacing_mm)
        self._strides = np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
        values = padded.ravel()
        places = np.flatnonzero(values >= least_suv)
        peaks = np.zeros(places.size)
        for offset in np.argwhere(sphere):
            peaks += sphere[*offset] * values[places + (offset - np.array(sphere.shape) // 2) @ self._strides]
        self._peaks = np.zeros(padded.size, np.float32)
        self._peaks[places] = peaks / sphere.sum()
        offsets = np.argwhere(np.ones(2 * self._reach + 1)) - self._reach
        distances_mm = np.linalg.norm(offsets * spacing_mm, axis=1)
        near = (distances_mm <= APART_MM) | (np.abs(offsets).max(axis=1) == 1)
        self._steps = offsets[near][np.argsort(distances_mm[near])] @ self._strides
        places = places[self._peaks[places] >= least_suv]
        # The nearest neighbours leave few to try against the others. On a plateau the first voxel wins.
        for step in self._steps[1:]:
            own, other = self._peaks[places], self._peaks[places + step]
            places = places[own >= other if step > 0 else own > other]
        places = places[np.argsort(-self._peaks[places], kind="stable")]
        #: (n, 3), the highest first; and the SUVpeak at each.
        self.marks = np.transpose(np.unravel_index(places, padded.shape)) - self._reach
        self.suvpeak = self._peaks[places].astype(np.float64)

    def highest_near(self, voxel: NDArray[np.intp]) -> float:
        """The highest SUVpeak within `APART_MM`; 0 if no voxel there reaches `least_suv`."""
        return float(self._peaks[(voxel + self._reach) @ self._strides + self._steps].max())


def marked_volume_ml(image: NDArray[Any], spacing_mm: Spacing, voxel: NDArray[np.intp]) -> float:
    """Of the uptake that is joined to a mark and reaches 41% of it, up to 3 cm away."""
    reach = np.ceil(_SIZE_REACH_MM / np.array(spacing_mm)).astype(int)
    start = np.maximum(voxel - reach, 0)
    region = image[tuple(map(slice, start, voxel + reach + 1))]
    mark = np.zeros(region.shape, bool)
    mark[*(voxel - start)] = True
    return float(about_hottest(region, mark).sum() * np.prod(spacing_mm) / 1000)
