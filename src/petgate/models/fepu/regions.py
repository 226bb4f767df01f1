"""Regions above the threshold, and the right label of each according to a cohort's masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.study import Study
from petgate.errors import BadInput
from petgate.imaging.labels import CLASSES, ORGANS, Label
from petgate.models.fepu.images import Images
from petgate.quantify.clusters import box_of, clusters_above, indices_of, split_cluster
from petgate.quantify.percist import Voxels

BONE_HU = 150.0
#: A spot under this size is noise if the tissue around it is warm, or if slight smoothing cools it, each
#: as a share of the threshold. Otherwise it is the tip of a real focus.
_SPECK_ML, _WARM_SHARE, _COOLED_SHARE, _AROUND_SPECK_MM = 0.3, 0.65, 0.72, 10.0


@dataclass(frozen=True, eq=False)
class Region:
    voxels: Voxels
    #: Regions of one cluster touch: the threshold alone would have made them one.
    cluster: int
    #: Regions of one focus are its parts inside and outside bone.
    focus: int
    in_bone: bool


def find_regions(images: Images, threshold_suv: float) -> list[Region]:
    regions: list[Region] = []
    for cluster, (box, mask) in enumerate(clusters_above(images.pet, threshold_suv), 1):
        if mask.sum() * images.voxel_ml < _SPECK_ML and _is_noise(
            images, indices_of(mask, box), threshold_suv
        ):
            continue
        bone = np.zeros_like(mask) if images.ct is None else images.ct[box] > BONE_HU
        for part in split_cluster(mask, images.fine_pet[box], images.spacing_mm):
            focus = len(regions)
            for in_bone in (False, True):
                voxels = indices_of(part & (bone == in_bone), box)
                if voxels[0].size:
                    regions.append(Region(voxels, cluster, focus, in_bone))
    return regions


def _is_noise(images: Images, voxels: Voxels, threshold_suv: float) -> bool:
    box = box_of(voxels)
    reach = [max(round(_AROUND_SPECK_MM / mm), 1) for mm in images.spacing_mm]
    wider = tuple(slice(max(span.start - n, 0), span.stop + n) for span, n in zip(box, reach, strict=True))
    around, smoothed = (
        np.median(images.pet[wider]) / threshold_suv,
        images.fine_pet[box].max() / threshold_suv,
    )
    return bool(around > _WARM_SHARE or smoothed < _COOLED_SHARE)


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
        labels[(lesions > 0) | (labels == Label.BONE) | (labels == Label.NORMAL)] = Label.OTHER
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
