"""What anatomy rules out, whatever the classifier says. Such a region stays `other`, flagged as doubtful.

An SVM gives some label to anything, also to a tumour unlike any that it has seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from petgate.models.fepu.classifier import Decision
from petgate.models.fepu.images import Images
from petgate.models.fepu.labels import Label
from petgate.models.fepu.regions import Region
from petgate.models.fepu.survey import Survey

#: A brain smaller than this is cut by the top of the scan, and there it is wider than a 5 cm node.
_WHOLE_BRAIN_ML, _TOP_MM, _LEAST_CUT_CM2 = 400.0, 10.0, 20.0
#: The heart takes up FDG in its wall. A solid ball of over this radius is a mass.
_MOST_WALL_DEPTH_MM = 20.0

Claims = dict[int, tuple[Region, Decision]]


def without_implausible(found: Survey, decisions: Sequence[Decision]) -> list[Decision]:
    def claims(label: Label) -> Claims:
        pairs = enumerate(zip(found.regions, decisions, strict=True))
        return {number: pair for number, pair in pairs if pair[1].label == label}

    doubted = {
        *_second_bladders(claims(Label.BLADDER)),
        *_stray_brain(claims(Label.BRAIN), found.images),
        *(number for number, (region, _) in claims(Label.HEART).items() if _is_solid(region, found.images)),
    }
    return [
        replace(d, label=Label.OTHER, probability=1 - d.probability, doubted=d.label)
        if number in doubted
        else d
        for number, d in enumerate(decisions)
    ]


def _second_bladders(claims: Claims) -> Iterator[int]:
    """A bladder is in one piece. Of several that do not touch, only the likeliest stands."""
    _, likeliest = max(((d.probability, region.cluster) for region, d in claims.values()), default=(0, 0))
    return (number for number, (region, _) in claims.items() if region.cluster != likeliest)


def _stray_brain(claims: Claims, images: Images) -> Iterator[int]:
    """Where there is too little for a whole brain, what the top of the scan does not cut is not one."""
    if sum(region.voxels[0].size for region, _ in claims.values()) * images.voxel_ml >= _WHOLE_BRAIN_ML:
        return
    first_top_slice = images.pet.shape[2] - max(round(_TOP_MM / images.spacing_mm[2]), 1)
    cut = np.zeros(images.pet.shape[:2], bool)
    for region, _ in claims.values():
        x, y, z = region.voxels
        cut[x[z >= first_top_slice], y[z >= first_top_slice]] = True
    wide = cut.sum() * images.spacing_mm[0] * images.spacing_mm[1] / 100 >= _LEAST_CUT_CM2
    for number, (region, _) in claims.items():
        if not wide or region.voxels[2].max() < first_top_slice:
            yield number


def _is_solid(region: Region, images: Images) -> bool:
    suv = images.fine_pet[region.voxels]
    voxels = tuple(axis - axis.min() + 1 for axis in region.voxels)
    hot = np.zeros([axis.max() + 2 for axis in voxels], bool)
    hot[voxels] = suv >= 0.6 * np.percentile(suv, 95)
    return bool(ndimage.distance_transform_edt(hot, images.spacing_mm).max() > _MOST_WALL_DEPTH_MM)
