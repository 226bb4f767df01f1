"""A named mask on a grid of its own, and moving it onto another."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.volume import Volume

Box = tuple[slice, ...]
_MOST_SAMPLES_AN_AXIS = 5


@dataclass(frozen=True, eq=False)
class Patch:
    """A mask cut to its bounding box: a hundred lesions must not cost a hundred whole volumes."""

    array: NDArray[np.bool_]
    affine: NDArray[np.float64]

    @classmethod
    def cut(cls, array: NDArray[np.bool_], affine: NDArray[np.float64], box: Box) -> "Patch":
        return cls(array, affine @ from_matvec(np.eye(3), [side.start for side in box]))


@dataclass(frozen=True)
class Structure:
    name: str
    #: Called only for the structures that are used. None if it is empty.
    draw: Callable[[], Patch | None]


def patches_of(labels: NDArray[Any], affine: NDArray[np.float64]) -> dict[int, Patch]:
    return {
        number: Patch.cut(labels[box] == number, affine, box)
        for number, box in enumerate(ndimage.find_objects(labels), 1)
        if box
    }


def patch_of(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> Patch | None:
    return patches_of(mask.view(np.uint8), affine).get(1)


def place(patch: Patch, grid: Volume) -> tuple[Box, NDArray[np.bool_]] | None:
    """The grid's voxels that lie mostly inside the mask; None if it is outside the grid.

    A mask too small to fill half of any voxel keeps the one at its middle, so that it does not vanish.
    """
    to_grid = np.linalg.inv(grid.affine) @ patch.affine
    corners = apply_affine(to_grid, list(product(*((-0.5, size - 0.5) for size in patch.array.shape))))
    low = np.clip(np.floor(corners.min(axis=0)), 0, grid.array.shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, grid.array.shape).astype(int)
    if (high <= low).any():
        return None
    to_patch = np.linalg.inv(to_grid) @ from_matvec(np.eye(3), low)
    # As many samples as the mask has voxels across one of the grid's; an odd number, so never a tie.
    across = np.ceil(np.linalg.norm(to_patch[:3, :3], axis=0) - 0.05).astype(int) | 1
    offsets = [(np.arange(count) + 0.5) / count - 0.5 for count in np.minimum(across, _MOST_SAMPLES_AN_AXIS)]
    hits = np.zeros(high - low, np.uint8)
    samples = list(product(*offsets))
    for offset in samples:
        shifted = to_patch @ from_matvec(np.eye(3), offset)
        hits += ndimage.affine_transform(
            patch.array.view(np.uint8), shifted, output_shape=hits.shape, order=0, mode="grid-constant"
        )
    inside = hits > len(samples) // 2
    if not inside.any():
        voxels = np.argwhere(patch.array)
        middle = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
        index = np.rint(apply_affine(to_grid, middle)).astype(int)
        if (index < low).any() or (index >= high).any():
            return None
        inside[tuple(index - low)] = True
    return tuple(slice(*ends) for ends in zip(low, high, strict=True)), inside
