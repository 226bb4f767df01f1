"""Uptake that one image shows and the other does not."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.labels import connected_parts
from petgate.quantify.lesion import peak_kernel, sphere_means
from petgate.quantify.outline import Spacing

#: Sphere means are worked out in boxes of this many slices, and only about voxels that differ enough.
_SLAB = 16
MOST_LISTED = 100
#: Images are subtracted in parts of about this size, which stay in the processor's cache.
_VOXELS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Foci:
    """The connected parts of a set of voxels."""

    count: int = 0
    largest_voxels: int = 0
    largest_centre: tuple[int, ...] = ()  # its voxel nearest to its centroid
    #: The voxels and the centre of each of the `MOST_LISTED` largest, the largest first.
    parts: tuple[tuple[int, tuple[int, ...]], ...] = field(default=(), compare=False)


def excess_foci(hot: NDArray[Any], cold: NDArray[Any], suv: float, factor: float) -> Foci:
    """The connected parts in which one image is over another.

    Args:
        hot, cold: (x, y, z) in SUV, on one grid. Air counts too.
        suv: A voxel must be over by more than this,
        factor: and by more than this factor, for which a negative value counts as 0.
    """
    apart = _over_by(hot, cold, suv)
    high, low = (image[*apart.T].astype(np.float64) for image in (hot, cold))
    return _connected(apart[(high > factor * low) | (low <= 0)])


def excess_lesions(
    hot: NDArray[Any], cold: NDArray[Any], spacing_mm: Spacing, threshold_suv: float, factor: float
) -> Foci:
    """The places that would be read as a lesion in one image and not in another.

    Args:
        hot, cold: (x, y, z) in SUV, on one grid.
        spacing_mm: Along those axes.
        threshold_suv: The mean of a 1 mL sphere is above this in `hot`, and below it in `cold`,
        factor: and the two means differ by at least this factor.
    """
    # Such a sphere holds a voxel that differs by as much as the means must.
    seeds = _over_by(hot, cold, threshold_suv * (1 - 1 / factor))
    slabs = seeds[:, 2] // _SLAB
    reach = [side // 2 for side in peak_kernel(spacing_mm).shape]
    found = [np.zeros((0, 3), np.intp)]
    for slab in np.unique(slabs):
        own = seeds[slabs == slab]
        least, most = own.min(axis=0) - reach, own.max(axis=0) + 1 + reach
        # Spheres about the centres within reach of a seed need as much room again.
        box = tuple(map(slice, np.maximum(least - reach, 0), most + reach))
        if hot[box].max() > threshold_suv:
            high, low = (sphere_means(image[box], spacing_mm) for image in (hot, cold))
            places = np.argwhere((high > threshold_suv) & (low < threshold_suv) & (high >= factor * low))
            places += [side.start for side in box]
            found.append(places[((places >= least) & (places < most)).all(axis=1)])
    return _connected(np.unique(np.concatenate(found), axis=0))


def middle_voxel(voxels: NDArray[np.intp]) -> tuple[int, ...]:
    """Of indices (n, 3), the one nearest to their centroid, which for the lungs lies outside them."""
    return tuple(voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()].tolist())


def _over_by(hot: NDArray[Any], cold: NDArray[Any], suv: float) -> NDArray[np.intp]:
    """The indices (n, 3) at which `hot - cold > suv`, several times as fast as `np.argwhere` of that."""
    plane = hot[0].size
    step = max(_VOXELS_AT_ONCE // plane, 1)
    flat = [
        x * plane + np.flatnonzero(hot[x : x + step] - cold[x : x + step] > suv)
        for x in range(0, len(hot), step)
    ]
    return np.transpose(np.unravel_index(np.concatenate(flat), hot.shape))


def _connected(voxels: NDArray[np.intp]) -> Foci:
    if not len(voxels):
        return Foci()
    inside = tuple((voxels - voxels.min(axis=0)).T)
    mask = np.zeros([axis.max() + 1 for axis in inside], bool)
    mask[inside] = True
    parts = connected_parts(mask)[inside]
    sizes, in_order = np.bincount(parts), voxels[np.argsort(parts, kind="stable")]
    ends = np.cumsum(sizes)
    listed = tuple(
        (int(sizes[part]), middle_voxel(in_order[ends[part - 1] : ends[part]]))
        for part in 1 + np.argsort(-sizes[1:], kind="stable")[:MOST_LISTED]
    )
    return Foci(int(parts.max()), *listed[0], listed)
