"""Histograms of oriented gradients (HOG) over a region, and their bag of words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.models.fepu.images import Floats, Images, lattice
from petgate.models.fepu.regions import Region

CELL, ORIENTATIONS = 8, 9
#: The paper's pixel. Patches are sampled at it on any scanner, so a word means the same on all.
_PIXEL_MM = 4.07
_REACH_MM = (CELL - 0.5) * _PIXEL_MM
_PATCH_MM = lattice([(-_REACH_MM, -_REACH_MM, 0), (_REACH_MM, _REACH_MM, 0)], _PIXEL_MM)[:, :, 0]
_MOST_PATCHES = 24
_CLIP = 0.2


def descriptors(images: Images, array: Floats, regions: Sequence[Region]) -> list[Floats]:
    """For each region, a row for each of the axial patches spread over it."""
    found = []
    for region in regions:
        size = region.voxels[0].size
        chosen = np.linspace(0, size - 1, min(size, _MOST_PATCHES)).astype(int)
        centres_mm = np.transpose(region.voxels)[chosen] * images.spacing_mm
        found.append(hog(images.sample(array, centres_mm[:, None, None] + _PATCH_MM)))
    return found


def hog(patches: Floats) -> Floats:
    """Dalal and Triggs's descriptor of (n, 16, 16) patches: one block of 2×2 cells, normalised by L2-Hys.

    It equals scikit-image's, which takes one patch a call and is too slow for tens of thousands.
    """
    down, across = np.zeros_like(patches), np.zeros_like(patches)
    down[:, 1:-1] = patches[:, 2:] - patches[:, :-2]
    across[:, :, 1:-1] = patches[:, :, 2:] - patches[:, :, :-2]
    bins = (np.arctan2(down, across) % np.pi / np.pi * ORIENTATIONS).astype(int) % ORIENTATIONS
    patch, row, column = np.ogrid[: len(patches), : 2 * CELL, : 2 * CELL]
    cells = 4 * patch + 2 * (row // CELL) + column // CELL
    sums = np.bincount(
        (ORIENTATIONS * cells + bins).ravel(), np.hypot(down, across).ravel(), len(patches) * 4 * ORIENTATIONS
    )
    return _unit_rows(np.minimum(_unit_rows(sums.reshape(len(patches), -1)), _CLIP)).astype(np.float32)


def bags(regions: Sequence[Floats], codebook: Floats) -> Floats:
    """Each region's share of descriptors nearest to each word. Its root suits an RBF kernel."""
    half_squares = (codebook**2).sum(axis=1) / 2
    counts = [
        np.bincount((rows @ codebook.T - half_squares).argmax(1), None, len(codebook)) for rows in regions
    ]
    return _unit_rows(np.sqrt(counts)).astype(np.float32)


def _unit_rows(rows: NDArray[Any]) -> Floats:
    return rows / np.sqrt((rows**2).sum(axis=1, keepdims=True) + 1e-10)
