"""Regions above the threshold, and the right label of each according to a cohort's masks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import morphology, segmentation

from petgate.cohort.study import Study
from petgate.errors import BadInput
from petgate.imaging.labels import CLASSES, NEIGHBOURS, ORGANS, Label, connected_parts
from petgate.models.fepu.images import Bools, Images, Reals
from petgate.quantify.outline import Spacing
from petgate.quantify.percist import Voxels

BONE_HU = 150.0
#: A spot under this size is noise if the tissue around it is warm, or if slight smoothing cools it, each
#: as a share of the threshold. Otherwise it is the tip of a real focus.
_SPECK_ML, _WARM_SHARE, _COOLED_SHARE, _AROUND_SPECK_MM = 0.3, 0.65, 0.72, 10.0
#: Dividing by this power of a blurred copy deepens the valley between a lesion and a larger organ.
_SHARPEN, _SHARPEN_MM = 0.7, 9.0
#: Two peaks are two regions if, so sharpened, uptake between them falls to this share of the lower one.
_SADDLE = 0.86
#: Two lumps are two regions if the waist between them is this much thinner, in radius, than the smaller.
_WAIST_MM = 3.0
#: Beyond its half-maximum, a hot organ's blur is strong for the first distance and spent at the second.
_RIM_MM, _SPILL_MM = 5.6, 9.0
_SMALLEST_SPLIT_ML = 0.5


@dataclass(frozen=True, eq=False)
class Region:
    voxels: Voxels
    #: Regions of one cluster touch: the threshold alone would have made them one.
    cluster: int
    #: Regions of one focus are its parts inside and outside bone.
    focus: int
    in_bone: bool


def find_regions(images: Images, threshold_suv: float) -> list[Region]:
    clusters = connected_parts(images.pet >= threshold_suv)
    regions: list[Region] = []
    for cluster, tight in enumerate(ndimage.find_objects(clusters), 1):
        box = tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in tight)
        mask = clusters[box] == cluster
        if mask.sum() * images.voxel_ml < _SPECK_ML and _is_noise(images, tight, threshold_suv):
            continue
        bone = np.zeros_like(mask) if images.ct is None else images.ct[box] > BONE_HU
        for part in _split(mask, images.fine_pet[box], images.spacing_mm):
            focus = len(regions)
            for in_bone in (False, True):
                inside = np.nonzero(part & (bone == in_bone))
                if inside[0].size:
                    voxels = tuple(axis + span.start for axis, span in zip(inside, box, strict=True))
                    regions.append(Region(voxels, cluster, focus, in_bone))
    return regions


def _is_noise(images: Images, box: tuple[slice, ...], threshold_suv: float) -> bool:
    reach = [max(round(_AROUND_SPECK_MM / mm), 1) for mm in images.spacing_mm]
    wider = tuple(slice(max(span.start - n, 0), span.stop + n) for span, n in zip(box, reach, strict=True))
    around, smoothed = (
        np.median(images.pet[wider]) / threshold_suv,
        images.fine_pet[box].max() / threshold_suv,
    )
    return bool(around > _WARM_SHARE or smoothed < _COOLED_SHARE)


def _split(mask: Bools, suv: Reals, spacing_mm: Spacing) -> Iterator[Bools]:
    """Part what merely touches, so that a lesion on a kidney or the bladder is judged on its own."""
    least = _SMALLEST_SPLIT_ML * 1000 / np.prod(spacing_mm)
    wide = ndimage.gaussian_filter(suv, [_SHARPEN_MM / mm for mm in spacing_mm], mode="nearest")
    sharp = np.log(suv + 1e-6) - _SHARPEN * np.log(wide + 1e-6)
    for hill in _basins(sharp, mask, -np.log(_SADDLE), least):
        for piece in _shoulders(hill, suv, spacing_mm, least):
            depth_mm = ndimage.distance_transform_edt(ndimage.binary_fill_holes(piece), spacing_mm)
            yield from _basins(depth_mm, piece, _WAIST_MM, least)


def _basins(height: Reals, mask: Bools, prominence: float, least: float) -> list[Bools]:
    """The mask, shared among the summits that stand out by `prominence`."""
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
    seeds = connected_parts(mask & (away_mm > _SPILL_MM))
    seeds[mask & (away_mm <= _RIM_MM)] = seeds.max() + 1
    return _flood(np.zeros(mask.shape), seeds, mask, least)


def _flood(height: Reals, seeds: NDArray[np.int32], mask: Bools, least: float) -> list[Bools]:
    """Grow the seeds downhill over the mask. Those that gain fewer than `least` voxels give way."""
    while True:
        if np.unique(seeds[seeds > 0]).size < 2:
            return [mask]
        basins = segmentation.watershed(-height, seeds, mask=mask, connectivity=3)
        sizes = np.bincount(basins[mask])
        small = (sizes > 0) & (sizes < least)
        if not small[1:].any():
            return [mask & (basins == number) for number in np.flatnonzero(sizes)]
        seeds = np.where(small[seeds], 0, seeds)


@dataclass(frozen=True, eq=False)
class Truth:
    """Masks on the PET's grid."""

    labels: NDArray[np.uint8]  # a `Label`, or 0 where the masks name none
    lesions: NDArray[Any]

    @classmethod
    def of(cls, regions: NDArray[Any] | None, organs: NDArray[Any] | None, lesions: NDArray[Any]) -> "Truth":
        """From `regions` if there are any, else from `organs`. A lesion is `other` wherever it lies.

        Args:
            regions: (x, y, z) values of `Label`.
            organs: Values of `Organ`, on the same grid.
            lesions: Above 0 in a lesion, on the same grid.
        """
        known, wanted = (organs, ORGANS) if regions is None else (regions, tuple(Label))
        labels = np.zeros(lesions.shape, np.uint8)
        if known is not None:
            named = np.isin(known, wanted)
            labels[named] = known[named]
        labels[(lesions > 0) | (labels == Label.BONE)] = Label.OTHER
        return cls(labels, lesions)

    @classmethod
    def in_study(cls, study: Study) -> "Truth":
        """From a row's masks."""
        if study.regions is None and not np.isin(study.organs, ORGANS).any():
            raise BadInput(
                str(study.scan.organs),
                "it outlines no brain, heart, kidney or bladder, so their uptake would be taken for disease",
                "Add them, give `regions`, or take the fepu models out of params.yaml",
            )
        return cls.of(study.regions, study.organs, study.lesions)

    def cut(self, box: tuple[slice, ...]) -> "Truth":
        return Truth(self.labels[box], self.lesions[box])

    def label(self, voxels: tuple[NDArray[np.intp], ...], pet: NDArray[Any]) -> Label:
        """The label that holds most of the region's uptake.

        Blur makes a hot organ's region larger than the organ, so hot voxels count for more, and
        unnamed ones for half.

        Args:
            voxels: The region's indices along x, y and z.
            pet: SUVbw, on the grid of these masks.
        """
        votes = np.bincount(self.labels[voxels], pet[voxels].astype(np.float64) ** 2, max(Label) + 1)
        votes[Label.OTHER] += votes[0] / 2
        return CLASSES[int(votes[list(CLASSES)].argmax())]
