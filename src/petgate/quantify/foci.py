"""Foci that one image shows and the other does not."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def largest_excess_voxels(
    hot: NDArray[Any],
    cold: NDArray[Any],
    places: NDArray[np.intp],
    shape: tuple[int, ...],
    suv: float,
    factor: float,
) -> int:
    """The size of the largest connected part in which `hot` is over `cold` by both `suv` and `factor`.

    `hot` and `cold` hold the voxels at the flat indices `places` of an image of `shape`.
    """
    apart = np.flatnonzero(hot - cold > suv)
    apart = apart[hot[apart] > factor * cold[apart]]
    if not apart.size:
        return 0
    voxels = tuple(axis - axis.min() for axis in np.unravel_index(places[apart], shape))
    mask = np.zeros([axis.max() + 1 for axis in voxels], bool)
    mask[voxels] = True
    return int(np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0][voxels]).max())
