"""Clusters of uptake above a threshold, and the parts of one that merely touch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import NEIGHBOURS, connected_parts
from petgate.quantify.outline import Spacing
from petgate.quantify.percist import Voxels

Reals = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

#: Dividing by this power of a blurred copy deepens the valley between a lesion and a larger organ.
_SHARPEN, _SHARPEN_MM = 0.7, 9.0
#: Two peaks are two regions if, so sharpened, uptake between them falls to this share of the lower one.
_SADDLE = 0.86
#: Two lumps are two regions if the waist between them is this much thinner, in radius, than the smaller.
_WAIST_MM = 3.0
#: Beyond its half-maximum, a hot organ's blur is strong for the first distance and spent at the second.
_RIM_MM, _SPILL_MM, _USUAL_EDGE_MM = 5.6, 9.0, 6.5
_SMALLEST_SPLIT_ML = 0.5
#: Urine is as strong in every part of a bladder, within this factor.
SAME_URINE = 1.3


def clusters_above(pet: Reals, threshold_suv: float) -> Iterator[tuple[tuple[slice, ...], Bools]]:
    """Each connected set of voxels of an (x, y, z) image, as a mask in a box with a voxel to spare."""
    clusters = connected_parts(pet >= threshold_suv)
    for number, tight in enumerate(ndimage.find_objects(clusters), 1):
        box = tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in tight)
        yield box, clusters[box] == number


def box_of(voxels: Voxels, room: Sequence[int] = (0, 0, 0)) -> tuple[slice, ...]:
    """With so many voxels to spare along each axis. It may reach past the image's far ends."""
    return tuple(
        slice(max(axis.min() - n, 0), axis.max() + n + 1) for axis, n in zip(voxels, room, strict=True)
    )


def indices_of(mask: Bools, box: tuple[slice, ...]) -> Voxels:
    """In the whole image, of a mask that is cut to `box`."""
    return tuple(axis + (span.start or 0) for axis, span in zip(np.nonzero(mask), box, strict=True))


def split_cluster(mask: Bools, suv: Reals, spacing_mm: Spacing) -> Iterator[Bools]:
    """Part what merely touches, so that a lesion on a kidney or the bladder is judged on its own.

    Args:
        mask: A cluster, in its box.
        suv: The slightly smoothed image in that box.
        spacing_mm: Along its axes.
    """
    least = _SMALLEST_SPLIT_ML * 1000 / np.prod(spacing_mm)
    wide = ndimage.gaussian_filter(suv, [_SHARPEN_MM / mm for mm in spacing_mm], mode="nearest")
    sharp = np.log(suv + 1e-6) - _SHARPEN * np.log(wide + 1e-6)
    for hill in _basins(sharp, mask, -np.log(_SADDLE), least):
        for piece in _shoulders(hill, suv, spacing_mm, least):
            depth_mm = ndimage.distance_transform_edt(ndimage.binary_fill_holes(piece), spacing_mm)
            yield from _basins(depth_mm, piece, _WAIST_MM, least)


def _basins(height: Reals, mask: Bools, prominence: float, least: float) -> list[Bools]:
    """The mask, shared among the summits that stand out by `prominence`."""
    from skimage import morphology  # slow to import, and a scan with masks does not need it

    if mask.sum() < 2 * least:
        return [mask]
    height = np.where(mask, height, height[mask].min() - 2 * prominence)
    levelled = morphology.reconstruction(height - prominence, height, footprint=NEIGHBOURS)
    return _flood(height, connected_parts(morphology.local_maxima(levelled) & mask), mask, least)


def _shoulders(mask: Bools, suv: Reals, spacing_mm: Spacing, least: float) -> list[Bools]:
    """A warm lump on a far hotter one has no summit of its own, but reaches beyond the other's blur."""
    core = mask & (suv >= suv[mask].max() / 2)
    if (mask & ~core).sum() < least:
        return [mask]
    away_mm = ndimage.distance_transform_edt(~core, spacing_mm)
    # Very strong urine, or a smooth reconstruction, puts the whole of the edge further out.
    further_mm = max(float(np.median(away_mm[mask & ~ndimage.binary_erosion(mask)])) - _USUAL_EDGE_MM, 0)
    seeds = connected_parts(mask & (away_mm > _SPILL_MM + 2 * further_mm))
    seeds[mask & (away_mm <= _RIM_MM + further_mm)] = seeds.max() + 1
    return _flood(np.zeros(mask.shape), seeds, mask, least)


def _flood(height: Reals, seeds: NDArray[np.int32], mask: Bools, least: float) -> list[Bools]:
    """Grow the seeds downhill over the mask. Those that gain fewer than `least` voxels give way."""
    from skimage import segmentation

    while True:
        if np.unique(seeds[seeds > 0]).size < 2:
            return [mask]
        basins = segmentation.watershed(-height, seeds, mask=mask, connectivity=3)
        sizes = np.bincount(basins[mask])
        small = (sizes > 0) & (sizes < least)
        if not small[1:].any():
            return [mask & (basins == number) for number in np.flatnonzero(sizes)]
        seeds = np.where(small[seeds], 0, seeds)
