"""PERCIST's threshold, from a sphere in the liver or a cylinder in the descending aorta.

SUL is SUVbw times a constant of the patient, so a threshold in either gives the same voxels.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage

from petgate.models.fepu.atlas import Anatomy
from petgate.models.fepu.images import Images, Reals, lattice
from petgate.quantify.percist import LIVER_SPHERE_RADIUS_MM, USUAL_LIVER_OVER_BLOOD, Voxels, liver_threshold

#: Where to look, in the atlases' frame: the right lobe, and left of the spine behind the heart.
_LIVER_BOX_MM = ((-10, -125, -215), (175, 130, 25))
_RIGHT_LOBE_FROM_MM = 40.0
_AORTA_BOX_MM = ((-75, -95, 15), (25, 25, 75))
_AORTA_AT_MM, _AORTA_WITHIN_MM = (-24, -32), (17, 28)
_LIVER_STEP_MM, _AORTA_STEP_MM = 5.0, 2.5

#: Tissue must be liver this far around the sphere too, which allows for breathing and for blur.
_CLEARANCE_MM = 8.0
#: What a millimetre further from the liver's surface is worth, in unevenness.
_DEPTH_REWARD = 0.002
#: A liver is diseased if its evenest part departs from its median by this share (RMS), ...
_MOST_UNEVENNESS = 0.2
#: ... if this share of its inside is half again as hot as the sphere, ...
_MOST_HOT_SHARE = 0.3
#: ... or if all of it is this hot, both against the body's median and against what the blood predicts.
_HOT_OVER_TISSUE, _HOT_OVER_USUAL = 5.0, 1.8
#: Against the body's median, a cooler site is neither liver nor blood.
_LEAST_OVER_TISSUE = 1.3
#: Where the atlases fit poorly the liver has to prove the placement, and muscle must not do for it.
_LEAST_IF_UNSURE = 2.0
#: With no aorta to compare, a liver that is hot against the body must also be hot in SUV to be diseased.
_HOT_SUV = 3.5

_CYLINDER_RADIUS_MM, _CYLINDER_LENGTH_MM = 5.0, 20.0
_LUMEN_MM, _OUTSIDE_MM = 8.0, (16.0, 24.0)
#: How like blood a CT number is rises, stays and falls over these. Contrast agent raises it.
_BLOOD_HU = (-40, 20, 150, 300)
_LEAST_BLOOD_SHARE, _LEAST_AORTA_CONTRAST = 0.5, 0.15

#: The usual ratio, to express uptake against the liver where it was not measured.
_USUAL_THRESHOLD_OVER_LIVER = 1.8


@dataclass(frozen=True, eq=False)
class Reference:
    site: Literal["liver", "aorta", "given"]
    threshold_suv: float
    liver_suv: float  # measured, or what it would usually be
    liver_found: bool = False
    voxels: Voxels | None = None
    mean_suv: float | None = None
    sd_suv: float | None = None


def find_reference(images: Images, anatomy: Anatomy | None, threshold_suv: float | None) -> Reference | None:
    """The liver if it is healthy, else the aorta. A given threshold replaces either's."""
    found = None
    if anatomy:
        found = _liver(images, anatomy)
        if found is None:
            found = _aorta(images, anatomy) if anatomy.sure else None
        elif found.liver_suv > _HOT_OVER_TISSUE * images.tissue_suv:
            aorta = _aorta(images, anatomy)
            if found.liver_suv > (_HOT_OVER_USUAL * aorta.liver_suv if aorta else _HOT_SUV):
                found = aorta
    if threshold_suv is None:
        return found
    given = Reference("given", threshold_suv, threshold_suv / _USUAL_THRESHOLD_OVER_LIVER)
    return replace(given, liver_suv=found.liver_suv, liver_found=found.liver_found) if found else given


def _liver(images: Images, anatomy: Anatomy) -> Reference | None:
    points_mm = lattice(anatomy.frame.to_scan(np.array(_LIVER_BOX_MM)), _LIVER_STEP_MM)
    liver = (anatomy.liver_votes(points_mm) >= 0.5) & images.in_view(points_mm)
    if images.lungs is not None:
        liver &= images.sample(images.lungs.view(np.uint8), points_mm, order=0) == 0
    depth_mm = ndimage.distance_transform_edt(np.pad(liver, 1), _LIVER_STEP_MM)[1:-1, 1:-1, 1:-1]
    reach_mm = LIVER_SPHERE_RADIUS_MM + _CLEARANCE_MM
    room = (depth_mm > reach_mm) & (anatomy.frame.to_frame(points_mm)[..., 0] >= _RIGHT_LOBE_FROM_MM)
    if not room.any():
        return None
    suv = images.sample(images.fine_pet, points_mm)
    inside = suv[depth_mm > LIVER_SPHERE_RADIUS_MM]
    usual_suv = float(np.median(inside))
    if usual_suv < (_LEAST_OVER_TISSUE if anatomy.sure else _LEAST_IF_UNSURE) * images.tissue_suv:
        return None
    squares = _mean_within((suv / usual_suv - 1) ** 2, _LIVER_STEP_MM, 0, reach_mm)
    unevenness = np.sqrt(np.maximum(squares[room], 0))
    best = (unevenness - _DEPTH_REWARD * depth_mm[room]).argmin()
    if unevenness[best] > _MOST_UNEVENNESS or np.mean(inside > 1.5 * usual_suv) > _MOST_HOT_SHARE:
        return None
    x, y, z = _offsets_mm(images, points_mm[room][best])
    voxels = np.nonzero(x**2 + y**2 + z**2 <= LIVER_SPHERE_RADIUS_MM**2)
    if voxels[0].size < 2:
        return None
    mean, sd = _statistics(images, voxels)
    return Reference("liver", liver_threshold(mean, sd), mean, True, voxels, mean, sd)


def _aorta(images: Images, anatomy: Anatomy) -> Reference | None:
    """An upright tube of blood on the CT. On PET alone it cannot be told from the spine and the gullet."""
    points_mm = lattice(anatomy.frame.to_scan(np.array(_AORTA_BOX_MM)), _AORTA_STEP_MM)
    if images.ct is None or not images.in_view(points_mm).all():
        return None
    column = images.sample(images.fine_pet, points_mm)
    suv = np.median(column, axis=2)  # a node beside the aorta is shorter than it
    blood = np.interp(images.sample(images.ct, points_mm), _BLOOD_HU, (0, 1, 1, 0)).mean(axis=2)
    lumen = _mean_within(blood, _AORTA_STEP_MM, 0, _LUMEN_MM)
    contrast = lumen - _mean_within(blood, _AORTA_STEP_MM, *_OUTSIDE_MM)
    place_mm = anatomy.frame.to_frame(points_mm.mean(axis=2))[..., :2]
    astray = np.linalg.norm((place_mm - _AORTA_AT_MM) / _AORTA_WITHIN_MM, axis=-1)
    possible = (astray <= 1) & (contrast >= _LEAST_AORTA_CONTRAST) & (lumen >= _LEAST_BLOOD_SHARE)
    possible &= suv >= _LEAST_OVER_TISSUE * images.tissue_suv
    if not possible.any():
        return None
    best = np.unravel_index(
        np.where(possible, lumen + contrast - 0.1 * astray**2, -np.inf).argmax(), suv.shape
    )
    # Along the tube, take the stretch most like the whole.
    span = round(_CYLINDER_LENGTH_MM / _AORTA_STEP_MM)
    level = np.convolve((column[best] - suv[best]) ** 2, np.ones(span), "valid").argmin() + span // 2
    x, y, z = _offsets_mm(images, points_mm[best][level])
    across = x**2 + y**2
    voxels = np.nonzero(
        (across <= max(_CYLINDER_RADIUS_MM**2, across.min())) & (np.abs(z) <= _CYLINDER_LENGTH_MM / 2)
    )
    if voxels[0].size < 2:
        return None
    mean, sd = _statistics(images, voxels)
    return Reference("aorta", 2 * mean + 2 * sd, USUAL_LIVER_OVER_BLOOD * mean, False, voxels, mean, sd)


def _mean_within(array: Reals, step_mm: float, nearest_mm: float, furthest_mm: float) -> Reals:
    """Around each point of a lattice, the mean over a ball or a shell."""
    steps = int(furthest_mm / step_mm)
    distance_mm = step_mm * np.linalg.norm(np.indices((2 * steps + 1,) * array.ndim) - steps, axis=0)
    kernel = (distance_mm >= nearest_mm) & (distance_mm <= furthest_mm)
    return ndimage.correlate(array, kernel / kernel.sum(), mode="nearest")


def _offsets_mm(images: Images, centre_mm: Reals) -> tuple[Reals, ...]:
    axes = zip(images.pet.shape, images.spacing_mm, centre_mm, strict=True)
    return tuple(np.ix_(*(np.arange(size) * mm - middle for size, mm, middle in axes)))


def _statistics(images: Images, voxels: Voxels) -> tuple[float, float]:
    values = images.pet[voxels].astype(np.float64)
    return float(values.mean()), float(values.std(ddof=1))
