"""What anatomy says of a classifier's labels, which were given to each region by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from petgate.imaging.labels import Label
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.features import centres_mm
from petgate.models.fepu.images import Images
from petgate.models.fepu.regions import Region
from petgate.quantify.clusters import SAME_URINE, box_of

#: A brain smaller than this is cut by the top of the scan, and there it is wider than a 5 cm node.
_WHOLE_BRAIN_ML, _TOP_MM, _LEAST_CUT_CM2 = 400.0, 10.0, 20.0
#: The heart takes up FDG in its wall. A solid ball of over this radius is a mass.
_MOST_WALL_DEPTH_MM = 20.0

#: A brain reaches this near to the back of the head; and from here forward, it is no lower than at the back.
_TO_OCCIPUT_MM, _CEREBELLUM_MM = 50.0, 70.0
#: No two pieces of one kidney lie further apart, to the side, to the front and along the body.
_KIDNEY_SPAN_MM = (65.0, 70.0, 125.0)
#: Few tumours are this many times as hot as the liver.
_URINE_OVER_LIVER = 10.0

Claims = dict[int, tuple[Region, Classification]]


def held_to_anatomy(
    regions: Sequence[Region], classifications: Sequence[Classification], images: Images, liver_suv: float
) -> list[Classification]:
    """An organ that cannot lie where it is claimed becomes `other`; a bladder in two parts becomes whole."""
    checked = list(classifications)

    def claims(label: Label) -> Claims:
        return {
            number: pair
            for number, pair in enumerate(zip(regions, checked, strict=True))
            if pair[1].label == label
        }

    for number in {
        *_second_bladders(claims(Label.BLADDER)),
        *_stray_brain(claims(Label.BRAIN), images),
        *_mouth_and_throat(claims(Label.BRAIN), images),
        *(
            number
            for side in (Label.KIDNEY_LEFT, Label.KIDNEY_RIGHT)
            for number in _stray_kidney(claims(side), images)
        ),
        *(number for number, (region, _) in claims(Label.HEART).items() if _is_solid(region, images)),
    }:
        one = checked[number]
        checked[number] = replace(one, label=Label.OTHER, probability=1 - one.probability, doubted=one.label)
    for number in list(_same_urine(claims(Label.OTHER), claims(Label.BLADDER), images, liver_suv)):
        one = checked[number]
        checked[number] = replace(one, label=Label.BLADDER, probability=1 - one.probability, doubted=None)
    return checked


def _same_urine(others: Claims, bladder: Claims, images: Images, liver_suv: float) -> Iterator[int]:
    """A bent bladder has a waist. Beyond it the urine is as strong, and no dip parts the two."""
    if not bladder:
        return
    urine = np.zeros(images.pet.shape, bool)
    for region, _ in bladder.values():
        urine[region.voxels] = True
    cluster, peak = next(iter(bladder.values()))[0].cluster, images.fine_pet[urine].max()
    for number, (region, given) in others.items():
        own_peak = images.fine_pet[region.voxels].max()
        likely = given.doubted == Label.BLADDER or own_peak > _URINE_OVER_LIVER * liver_suv
        if likely and region.cluster == cluster and 1 / SAME_URINE < own_peak / peak < SAME_URINE:
            box = box_of(region.voxels, (1, 1, 1))
            beside = ndimage.binary_dilation(urine[box])[
                *(axis - side.start for axis, side in zip(region.voxels, box, strict=True))
            ]
            if images.fine_pet[region.voxels][beside].max(initial=0) * SAME_URINE > own_peak:
                yield number


def _mouth_and_throat(claims: Claims, images: Images) -> Iterator[int]:
    """They lie in front of the cerebellum and below it, or make a brain that has no back."""
    if not claims:
        return
    x, y, z = np.concatenate([region.voxels for region, _ in claims.values()], axis=1)
    _, y_mm, z_mm = images.spacing_mm
    back = y.argmin()
    backless = (y[back] - images.tissue[x[back], :, z[back]].argmax()) * y_mm > _TO_OCCIPUT_MM
    front_mm = y[back] * y_mm + _CEREBELLUM_MM
    lowest_mm = z[y * y_mm <= front_mm].min() * z_mm
    for number, (_, ahead_mm, up_mm) in zip(
        claims, centres_mm(images, [r for r, _ in claims.values()]), strict=True
    ):
        if backless or (ahead_mm > front_mm and up_mm < lowest_mm):
            yield number


def _stray_kidney(claims: Claims, images: Images) -> Iterator[int]:
    """Such as a caecum. The piece with the most belief about it stands for the kidney."""
    centres = centres_mm(images, [region for region, _ in claims.values()])
    near = np.linalg.norm((centres[:, None] - centres) / _KIDNEY_SPAN_MM, axis=2) <= 1
    if claims:
        belief = near @ [given.probability**4 for _, given in claims.values()]
        yield from (
            number for number, beside in zip(claims, near[belief.argmax()], strict=True) if not beside
        )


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
