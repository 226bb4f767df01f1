"""Where the patient is, and what kind of image this is, from a PET image alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petgate.imaging.labels import fill_slices

_SMOOTHING_MM = 14.0
_ROUNDS = 3
#: Scatter outside the body stays under this share of the typical tissue value; skin is well above it.
_TISSUE_SHARE = 0.5
_MARGIN_MM = 16.0

Spacing = tuple[float, float, float]

_RIM_MM = (5.0, 25.0)
_DEEP_MM = 50.0
_HALO_MM = (15.0, 60.0)
_SLICES = 40

_MIDLINE_MM, _HEAD_LENGTH_MM, _BACK_TO_EARS_MM = 40.0, 260.0, 60.0
#: A head is deeper than this, and forearms that cross above it are not, even when blurred.
_HEAD_DEPTH_MM = 140.0
_LUNG_APEX_SHARE = 0.2


def tissue_mask(pet: NDArray[Any], spacing_mm: Spacing) -> NDArray[np.bool_]:
    """Voxels that stand out from the air, whatever the image's scale. Cold insides may be left as holes.

    Args:
        pet: (x, y, z), with z along the patient; corrected or not, on any scale.
        spacing_mm: Along those axes.
    """
    widths = [2 * round(_SMOOTHING_MM / 2 / mm) + 1 for mm in spacing_mm]
    smooth = ndimage.uniform_filter(pet, widths, np.empty_like(pet))  # in its layout, which is faster
    values = np.sort(smooth[::2, ::2, ::2], axis=None)
    values = values[values > 0]
    if not values.size:
        return smooth > 0
    # Start above the halo of scatter, which may fill more voxels than the patient, and settle downwards.
    # The square root keeps a bladder that holds most of the activity from setting the start.
    weights = np.cumsum(np.sqrt(values), dtype=np.float64)
    tissue = values[np.searchsorted(weights, 0.7 * weights[-1])]
    for _ in range(_ROUNDS):
        tissue = np.median(values[np.searchsorted(values, _TISSUE_SHARE * tissue) :])
    return smooth > _TISSUE_SHARE * tissue


def box_around(mask: NDArray[np.bool_], margin: ArrayLike = 0) -> tuple[slice, ...]:
    """The box that holds a 3D mask, with a margin in voxels on each axis; the first voxel if it is empty."""
    filled = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(
        slice(max(at[0] - more, 0), at[-1] + more + 1) if at.size else slice(0, 1)
        for at, more in zip(filled, np.broadcast_to(margin, 3), strict=True)
    )


def body_box(pet: NDArray[Any], spacing_mm: Spacing) -> tuple[slice, slice, slice]:
    """The columns and rows that hold the patient, with a margin, through every slice.

    Args:
        pet, spacing_mm: As for `tissue_mask`.
    """
    tissue = tissue_mask(pet, spacing_mm)
    spans = []
    for axis in (0, 1):
        filled = np.flatnonzero(tissue.any(axis=(1 - axis, 2))).tolist()
        margin = round(_MARGIN_MM / spacing_mm[axis])
        spans.append(slice(max(filled[0] - margin, 0), filled[-1] + margin + 1) if filled else slice(None))
    return spans[0], spans[1], slice(None)


@dataclass(frozen=True)
class Appearance:
    tissue_suv: float  # the body's median; it follows the calibration
    depth_ratio: float  # deep tissue over tissue under the skin; attenuation lowers it, whatever the scale
    variation: float  # the body's interquartile range over its median; 0 in a uniform phantom
    halo: float  # the air just outside the body, over the body's median


def appearance(pet: NDArray[Any], spacing_mm: Spacing) -> Appearance:
    """Each figure is NaN where the image holds no body to take it from.

    Args:
        pet: (x, y, z) in SUVbw, with z along the patient; corrected or not.
        spacing_mm: Along those axes.
    """
    slices = _sampled(pet)
    depth_mm = _depth_mm(slices, spacing_mm)

    def median(where: NDArray[np.bool_]) -> float:
        return float(np.median(slices[where])) if where.any() else math.nan

    deep, under_skin = _deep_and_rim(depth_mm)
    rim = median(under_skin)
    body_suv = median(depth_mm > 0)
    quartiles = np.percentile(slices[depth_mm > 0], (25, 75)) if body_suv > 0 else (math.nan, math.nan)
    depth_ratio = median(deep) / rim if rim > 0 else math.nan
    clear, reached = (
        ndimage.maximum_filter(
            depth_mm > 0, [2 * round(mm / step_mm) + 1 for step_mm in spacing_mm[:2]], axes=(0, 1)
        )
        for mm in _HALO_MM
    )
    air = slices[reached & ~clear]
    halo = float(air.mean()) / body_suv if air.size and body_suv > 0 else math.nan
    return Appearance(body_suv, depth_ratio, float(np.ptp(quartiles) / (body_suv or 1)), halo)


def deepening(ac: NDArray[Any], nac: NDArray[Any], spacing_mm: Spacing) -> float:
    """How much more a correction raises deep tissue than tissue under the skin; NaN without a body.

    Both are measured within one outline, since a dim inside would give the NAC another of its own.

    Args:
        ac, nac: (x, y, z) on one grid, each on any scale.
        spacing_mm: Along those axes.
    """
    ac, nac = _sampled(ac), _sampled(nac)
    deep, rim = _deep_and_rim(_depth_mm(ac, spacing_mm))
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(ac[deep].sum() / nac[deep].sum() * nac[rim].sum() / ac[rim].sum())


def _deep_and_rim(depth_mm: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    return depth_mm > _DEEP_MM, (depth_mm > _RIM_MM[0]) & (depth_mm <= _RIM_MM[1])


def _sampled(pet: NDArray[Any]) -> NDArray[Any]:
    return pet[:, :, :: math.ceil(pet.shape[2] / _SLICES)]


def _depth_mm(slices: NDArray[Any], spacing_mm: Spacing) -> NDArray[np.float64]:
    """Under the skin, within each slice; 0 outside the body."""
    body = fill_slices(tissue_mask(slices, (*spacing_mm[:2], math.inf)))
    depth_mm, (x, y, _) = np.zeros(body.shape), box_around(body)
    for z in range(body.shape[2]):
        depth_mm[x, y, z] = ndimage.distance_transform_edt(np.pad(body[x, y, z], 1), spacing_mm[:2])[
            1:-1, 1:-1
        ]
    return depth_mm


def face_mask(pet: NDArray[Any], spacing_mm: Spacing, lungs: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    """All that may be the face, for pictures to leave out. It errs towards too much.

    That is everything in front of the ears, from the top of the lungs up. Where no lungs are known, it
    reaches a head's length below the top of the patient, even if the scan starts below the head.

    Args:
        pet: (x, y, z), with axes to the patient's right, front and head; corrected or not, on any scale.
        spacing_mm: Along those axes.
        lungs: On the same grid, if known.
    """
    tissue, mask = tissue_mask(pet, spacing_mm), np.zeros(pet.shape, bool)
    if not tissue.any():
        return mask
    # In the midline, so that raised arms do not count.
    x_mm = np.arange(len(pet)) * spacing_mm[0]
    middle_mm = np.average(x_mm, weights=tissue.sum(axis=(1, 2)))
    side_view = tissue[np.abs(x_mm - middle_mm) <= max(_MIDLINE_MM, spacing_mm[0])].any(axis=0)
    depths_mm = side_view.sum(axis=0) * spacing_mm[1]
    if lungs is not None and lungs.any():
        areas = lungs.sum(axis=(0, 1))  # a CT's lungs may include the airway up to the nose
        lowest = np.flatnonzero(areas >= _LUNG_APEX_SHARE * areas.max())[-1]
    else:
        top = np.flatnonzero(depths_mm >= min(_HEAD_DEPTH_MM, depths_mm.max()))[-1]
        lowest = max(top - round(_HEAD_LENGTH_MM / spacing_mm[2]), 0)
    # From the back of the neck, or of the head, to the ears.
    backs = side_view.argmax(axis=0)[lowest:][side_view[:, lowest:].any(axis=0)]
    ears = int(np.median(backs) + _BACK_TO_EARS_MM / spacing_mm[1]) if backs.size else 0
    mask[:, ears:, lowest:] = True
    return mask
