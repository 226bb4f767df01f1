"""What the classifier is told of a region: statistics and spatial features (RSS), and a bag of HOG words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Label
from petgate.models.fepu.atlas import Placement
from petgate.models.fepu.images import Images, Reals, lattice
from petgate.models.fepu.regions import Region

#: Beyond the bladder and the skull base, further is no different.
_HEIGHTS_MM = (-480.0, 360.0)
#: A region's surroundings lie this far from it, which is past most of its blur.
_SHELL_MM = (6.0, 16.0)
_QUARTILES = (25, 50, 85)
_SIDES = np.concatenate([np.eye(3), -np.eye(3)])
_SIDE_MM, _NEIGHBOURHOOD_MM = 25.0, 70.0
#: Soft tissue's contrasts, with air and bone at the ends.
_WINDOW_HU = (-200.0, 300.0)

CELL, ORIENTATIONS = 8, 9
#: The paper's pixel. Patches are sampled at it on any scanner, so a word means the same on all.
_PIXEL_MM = 4.07
_REACH_MM = (CELL - 0.5) * _PIXEL_MM
_PATCH_MM = lattice([(-_REACH_MM, -_REACH_MM, 0), (_REACH_MM, _REACH_MM, 0)], _PIXEL_MM)[:, :, 0]
_MOST_PATCHES = 24
_CLIP = 0.2

#: The paper's sources, and the images that each one reads.
SOURCES = {"pet": ("pet",), "ct": ("ct",), "pet_ct": ("pet", "ct")}
FEATURE_KINDS = ("rss", "hog")
BASELINES = ("position", "atlas_position")
#: Beside statistics that have an SD of 1, this distance counts as 1.
POSITION_UNIT_MM = 20.0
_HOG_WINDOW_HU = (-200, 300)


def centres_mm(images: Images, regions: Sequence[Region]) -> Reals:
    """Each region's centroid, (region, 3), as a position in `Images`."""
    return np.array([np.mean(region.voxels, axis=1) for region in regions]).reshape(-1, 3) * images.spacing_mm


def positions_mm(images: Images, regions: Sequence[Region], frame: Placement) -> Reals:
    """In the atlases' frame. A share of the image, as in the paper, moves with the length of the scan."""
    positions = frame.to_frame(centres_mm(images, regions))
    positions[:, 2] = positions[:, 2].clip(*_HEIGHTS_MM)
    return positions


def region_statistics(images: Images, regions: Sequence[Region], liver_suv: float) -> dict[str, Reals]:
    """A row for each region: its `shape`, and its values and surroundings on `pet` and, if any, `ct`.

    Uptake is against the liver's, so it is the same in SUVbw and in SUL.
    """
    centres = centres_mm(images, regions)
    sizes = np.array([region.voxels[0].size for region in regions])
    peaks = np.array([images.fine_pet[region.voxels].max() for region in regions])
    clusters = np.array([region.cluster for region in regions])
    rows: dict[str, list[list[float]]] = {"shape": [], "pet": [], "ct": []}
    for region, centre_mm, size, peak in zip(regions, centres, sizes, peaks, strict=True):
        near = np.linalg.norm(centres - centre_mm, axis=1) <= _NEIGHBOURHOOD_MM
        spread_mm = np.sqrt(np.var(region.voxels, axis=1) * np.square(images.spacing_mm) + 4)
        cluster_size = sizes[clusters == region.cluster].sum()
        shape = [size * images.voxel_ml, *spread_mm, cluster_size / size, sizes[near].sum() / size]
        rows["shape"].append(np.log(shape).tolist())

        box, away_mm = _surroundings(images, region)
        shell = (away_mm >= _SHELL_MM[0]) & (away_mm <= _SHELL_MM[1]) | (away_mm == away_mm.max())
        suv = images.fine_pet[region.voxels] / liver_suv
        sides = images.sample(images.fine_pet, centre_mm + _SIDES * (_SIDE_MM + spread_mm))
        around = np.r_[np.percentile(images.fine_pet[box][shell], _QUARTILES), sides] / liver_suv
        ratios = [suv.mean(), peak / liver_suv, peaks[near].max() / peak, *around.clip(0.15, 3)]
        rows["pet"].append([*np.log(ratios), *_moments(suv / suv.mean())[1:]])
        if images.ct is not None:
            around_hu = np.percentile(images.ct[box][shell], _QUARTILES).clip(*_WINDOW_HU)
            rows["ct"].append([*_moments(images.ct[region.voxels].clip(*_WINDOW_HU)), *around_hu])
    return {name: np.array(table) for name, table in rows.items() if table}


def _moments(values: Reals) -> list[float]:
    """Mean, SD, skewness and excess kurtosis; the last two bounded, since a few voxels make them wild."""
    mean, sd = float(values.mean()), float(values.std())
    scores = (values - mean) / max(sd, 1e-6)
    return [mean, sd, float(np.mean(scores**3).clip(-2, 2)), float(np.mean(scores**4).clip(1, 6) - 3)]


def _surroundings(images: Images, region: Region) -> tuple[tuple[slice, ...], Reals]:
    """A box around the region, and each of its voxels' distance from the region."""
    box = tuple(
        slice(max(axis.min() - reach, 0), min(axis.max() + reach + 1, size))
        for axis, mm, size in zip(region.voxels, images.spacing_mm, images.pet.shape, strict=True)
        for reach in [int(_SHELL_MM[1] / mm) + 1]
    )
    outside = np.ones(images.pet[box].shape, bool)
    outside[tuple(axis - span.start for axis, span in zip(region.voxels, box, strict=True))] = False
    return box, ndimage.distance_transform_edt(outside, images.spacing_mm)


def hog_descriptors(images: Images, array: Reals, regions: Sequence[Region]) -> list[Reals]:
    """For each region, a row for each axial patch spread over it. `array` is on the grid of `images`."""
    found = []
    for region in regions:
        size = region.voxels[0].size
        chosen = np.linspace(0, size - 1, min(size, _MOST_PATCHES)).astype(int)
        centres_mm = np.transpose(region.voxels)[chosen] * images.spacing_mm
        found.append(hog(images.sample(array, centres_mm[:, None, None] + _PATCH_MM)))
    return found


def hog(patches: Reals) -> Reals:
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


def bags(regions: Sequence[Reals], codebook: Reals) -> Reals:
    """Each region's share of descriptors nearest to each word. Its root suits an RBF kernel.

    Args:
        regions: For each, its descriptors as (patch, feature).
        codebook: (word, feature).
    """
    half_squares = (codebook**2).sum(axis=1) / 2
    counts = [
        np.bincount((rows @ codebook.T - half_squares).argmax(1), None, len(codebook)) for rows in regions
    ]
    return _unit_rows(np.sqrt(counts)).astype(np.float32)


def _unit_rows(rows: NDArray[Any]) -> Reals:
    return rows / np.sqrt((rows**2).sum(axis=1, keepdims=True) + 1e-10)


@dataclass(frozen=True, eq=False)
class Features:
    """A row, or an item, for each region."""

    position_mm: Reals  # in the atlases' frame
    position_share: Reals  # of the image's width, depth and length, as the paper has it
    statistics: Mapping[str, Reals]
    descriptors: Mapping[str, Sequence[Reals]]

    def baselines(self) -> dict[str, Reals]:
        """Position alone. These decide nothing: they show how much the rest adds."""
        return dict(zip(BASELINES, (self.position_share, self.position_mm), strict=True))

    def has(self, source: str) -> bool:
        return all(image in self.descriptors for image in SOURCES[source])

    def table(self, source: str, kind: str, codebooks: Mapping[str, Reals]) -> Reals:
        """What one SVM reads. Position comes first in RSS."""
        images = SOURCES[source]
        if kind == "hog":
            return np.hstack([bags(self.descriptors[image], codebooks[image]) for image in images])
        return np.hstack([self.position_mm, *(self.statistics[name] for name in ("shape", *images))])


def describe(images: Images, regions: Sequence[Region], frame: Placement, liver_suv: float) -> Features:
    descriptors = {"pet": hog_descriptors(images, images.fine_pet, regions)}
    if images.ct is not None:
        descriptors["ct"] = hog_descriptors(images, images.ct.clip(*_HOG_WINDOW_HU), regions)
    shares = centres_mm(images, regions) / np.multiply(images.pet.shape, images.spacing_mm)
    statistics = region_statistics(images, regions, liver_suv)
    return Features(positions_mm(images, regions, frame), shares, statistics, descriptors)


@dataclass(frozen=True, eq=False)
class Example:
    """The regions of one scan at one threshold, with their true labels."""

    patient: int | str
    features: Features
    labels: Sequence[Label]
