"""Uptake that one image shows and the other does not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import connected_parts
from petgate.quantify.lesion import peak_kernel, sphere_means
from petgate.quantify.outline import Spacing

#: Sphere means are worked out in boxes of this many slices, and only about voxels that differ enough.
_SLAB = 16


@dataclass(frozen=True)
class Foci:
    """The connected parts of a set of voxels."""

    count: int = 0
    largest_voxels: int = 0
    largest_centre: tuple[int, ...] = ()  # its voxel nearest to its centroid


def excess_foci(hot: NDArray[Any], cold: NDArray[Any], suv: float, factor: float) -> Foci:
    """The connected parts in which one image is over another.

    Args:
        hot, cold: (x, y, z) in SUV, on one grid. Air counts too.
        suv: A voxel must be over by more than this,
        factor: and by more than this factor, for which a negative value counts as 0.
    """
    apart = np.nonzero(hot - cold > suv)
    high, low = hot[apart].astype(np.float64), cold[apart].astype(np.float64)
    both = (high > factor * low) | (low <= 0)
    return _connected(np.transpose(apart)[both])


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
    # Such a sphere holds a voxel that differs by at least as much as the means must.
    seeds = hot - cold >= threshold_suv * (1 - 1 / factor)
    reach = [side // 2 for side in peak_kernel(spacing_mm).shape]
    found = [np.zeros((0, 3), np.intp)]
    for first in np.unique(np.flatnonzero(seeds.any(axis=(0, 1))) // _SLAB) * _SLAB:
        x, y, _ = ndimage.find_objects(seeds[:, :, first : first + _SLAB].view(np.uint8))[0]
        spans = list(zip((x, y, slice(first, first + _SLAB)), reach, strict=True))
        # Spheres about the centres within reach of a seed need as much room again.
        box = tuple(slice(max(span.start - 2 * n, 0), span.stop + 2 * n) for span, n in spans)
        if hot[box].max() > threshold_suv:
            high, low = (sphere_means(image[box], spacing_mm) for image in (hot, cold))
            places = np.argwhere((high > threshold_suv) & (low < threshold_suv) & (high >= factor * low))
            places += [side.start for side in box]
            least, most = np.transpose([(span.start - n, span.stop + n) for span, n in spans])
            found.append(places[((places >= least) & (places < most)).all(axis=1)])
    return _connected(np.unique(np.concatenate(found), axis=0))


def middle_voxel(voxels: NDArray[np.intp]) -> tuple[int, ...]:
    """Of indices (n, 3), the one nearest to their centroid, which for the lungs lies outside them."""
    return tuple(voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()].tolist())


def _connected(voxels: NDArray[np.intp]) -> Foci:
    if not len(voxels):
        return Foci()
    inside = tuple((voxels - voxels.min(axis=0)).T)
    mask = np.zeros([axis.max() + 1 for axis in inside], bool)
    mask[inside] = True
    parts = connected_parts(mask)[inside]
    largest = voxels[parts == np.bincount(parts).argmax()]
    return Foci(int(parts.max()), len(largest), middle_voxel(largest))
