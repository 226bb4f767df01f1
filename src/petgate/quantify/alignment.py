"""Does a mask lie where the PET shows what it outlines?

A well-placed mask is never perfect: a CT's outline takes in the head rest and loses the arms, and the lungs
are caught at another breath. Each of those moves the edges on one side. Only a misplaced mask moves those on
both sides alike.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from petgate.imaging.labels import Organ
from petgate.quantify.lesion import STANDS_OUT, find_lesions
from petgate.quantify.outline import Spacing, box_around

_COARSEST_MM = 8.0
_SEARCH_MM = 60.0
_BLUR_MM = 5.0  # a sigma
#: Uptake is half saturated at this share of the body's median, so a tumour's edge counts less than the skin.
_HALF_SATURATED = 0.7
#: A higher median is the brain's, beside which the scalp would have no edge.
_MOST_FLESH_SUV = 2.0
#: On that scale, from 0 to 1, two labels that differ by less have no edge between them that a PET could show.
_LEAST_STEP = 0.01
#: As shares of the best fit: what a shift along an axis must gain, and the most that either side may lose.
_LEAST_GAIN, _MOST_LOSS = 0.03, 0.01
#: One side is no witness if its fit is under this share of the other's.
_LEAST_OTHER_SIDE = 0.1
#: Blur and breathing put a PET's edge between 0 and this far outside the skin.
_MOST_SPILL_MM = 6.0
#: An edge is seen in the PET if that has this share of the slope that the mask leads one to expect.
_LEAST_SLOPE = 0.2

_LESION_SURROUND_MM = 15.0
#: A focus has this mean at least, and is so many times as hot as the hotter part of its rim.
_LEAST_TUMOUR_SUV, _LEAST_OVER_RIM, _RIM_PERCENTILE = 3.0, 1.1, 90
#: These are hot in health, so a lesion's mask would stand out on them by chance.
_HOT_ORGANS = (Organ.BRAIN, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.BLADDER)

_Voxel = NDArray[np.intp]


@dataclass(frozen=True)
class Alignment:
    """How well the mask's edges match the image's (a correlation), as it lies and at its best."""

    as_given: float
    shifted: float
    mirrored: float  # the best of left-right, front-back and head-foot
    shift_mm: float  # to its best place, along the axes on which the edges of both sides agree
    edges_seen: float  # the share of its edges at which the PET has one too, in that place


@dataclass(frozen=True, eq=False)
class _Edges:
    """Along one axis, where a mask painted with its labels' mean uptake changes, and by how much."""

    before: _Voxel  # flat indices into the padded image
    stride: int  # from there to the next voxel
    steps: NDArray[np.float64]  # per mm

    def fits(self, image: NDArray[Any], offset: int = 0) -> NDArray[np.float64]:
        """Each edge's step times the image's, with the mask moved by this many flat indices."""
        at, flat = self.before + offset, image.ravel()
        return self.steps * (flat[at + self.stride] - flat[at])


def organ_alignment(pet: NDArray[Any], organs: NDArray[Any], spacing_mm: Spacing) -> Alignment:
    """Paints each label with its mean uptake, and looks for that picture's edges in the PET.

    Args:
        pet: (x, y, z), corrected, in SUVbw.
        organs: Labels on the same grid, 0 outside the body. It may cover only some of the slices.
        spacing_mm: Along those axes.
    """
    coarse, voxel_mm = _coarse(spacing_mm)
    uptake, labels = np.maximum(pet[coarse], 0, dtype=np.float32), organs[coarse]
    if not labels.any():
        return Alignment(0.0, 0.0, 0.0, 0.0, math.nan)
    uptake /= uptake + _HALF_SATURATED * float(np.clip(np.median(uptake[labels > 0]), 1e-12, _MOST_FLESH_SUV))
    reach = (_SEARCH_MM / voxel_mm).astype(int)
    image = ndimage.gaussian_filter(uptake, _BLUR_MM / voxel_mm, mode="nearest", truncate=2.5)
    scale = math.hypot(*(np.linalg.norm(np.diff(image, axis=a)) for a in range(3))) or 1.0
    image = np.ascontiguousarray(np.pad(image, np.c_[reach, reach], "edge"))

    def fit_of(edges: list[_Edges], total: float) -> float:
        return total / (math.hypot(*(np.linalg.norm(axis.steps) for axis in edges)) or 1.0) / scale

    def in_place(edges: list[_Edges]) -> float:
        return fit_of(edges, sum(float(axis.fits(image).sum()) for axis in edges))

    edges = _edges(labels, uptake, reach, voxel_mm)
    totals = _slide(edges, image, reach)
    shift = _agreed_shift(totals, edges, image)
    return Alignment(
        as_given=in_place(edges),
        shifted=fit_of(edges, float(totals.max())),
        mirrored=max(in_place(_edges(np.flip(organs, a)[coarse], uptake, reach, voxel_mm)) for a in range(3)),
        shift_mm=_certain_mm(shift, totals, edges, image, voxel_mm),
        edges_seen=_share_seen(edges, image, shift, voxel_mm),
    )


def _edges(labels: NDArray[Any], uptake: NDArray[Any], reach: _Voxel, voxel_mm: NDArray[Any]) -> list[_Edges]:
    """Where a mask stops short of the scan's ends there is no edge: its CT may just be shorter."""
    box = box_around(labels > 0, (2, 2, 0))
    labels, shape = labels[box], np.add(uptake.shape, 2 * reach)
    means = np.bincount(labels.ravel(), uptake[box].ravel()) / np.maximum(np.bincount(labels.ravel()), 1)
    strides, corner = _strides(shape), reach + [side.start for side in box]
    edges = []
    for axis in range(3):
        first, second = (labels[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
        at = np.nonzero(first != second)
        before, steps = (np.transpose(at) + corner) @ strides, means[second[at]] - means[first[at]]
        clear = np.abs(steps) >= _LEAST_STEP
        edges.append(_Edges(before[clear], int(strides[axis]), steps[clear] / voxel_mm[axis]))
    return edges


def _slide(edges: list[_Edges], image: NDArray[Any], reach: _Voxel) -> NDArray[Any]:
    """The sum of the edges' `fits` at every shift from -reach to reach."""
    weights = np.zeros(image.size, np.float32)
    for axis in edges:
        weights[axis.before + axis.stride] += axis.steps
        weights[axis.before] -= axis.steps
    return _products(image, weights.reshape(image.shape), reach)


def _products(image: NDArray[Any], weights: NDArray[Any], reach: _Voxel) -> NDArray[Any]:
    """Σ image × weights at every shift of those from -reach to reach. They are 0 that near to the border."""
    if not weights.any():
        return np.zeros(2 * reach + 1)
    inner, outer = weights[box_around(weights != 0)], image[box_around(weights != 0, reach)]
    shape = [fft.next_fast_len(size, real=True) for size in outer.shape]
    products = fft.irfftn(fft.rfftn(outer, shape) * fft.rfftn(inner, shape).conj(), shape)
    return products[tuple(slice(2 * n + 1) for n in reach)]


def _agreed_shift(totals: NDArray[Any], edges: list[_Edges], image: NDArray[Any]) -> _Voxel:
    """The best shift in voxels. An axis on which it gains little, or the sides disagree, is held still."""
    reach, free = np.array(totals.shape) // 2, np.ones(3, bool)
    while True:
        allowed = totals[
            tuple(slice(None) if on else slice(n, n + 1) for on, n in zip(free, reach, strict=True))
        ]
        shift = (np.unravel_index(allowed.argmax(), allowed.shape) - reach) * free
        offset, highest, doubted = int(shift @ _strides(image.shape)), allowed.max(), np.zeros(3, bool)
        for axis in np.flatnonzero(shift):
            own = edges[axis]
            sides = np.array([own.steps > 0, own.steps < 0])
            there, held = (sides @ own.fits(image, offset - back * own.stride) for back in (0, shift[axis]))
            gain = highest - totals[tuple(reach + shift * (np.arange(3) != axis))]
            doubted[axis] = (
                gain <= _LEAST_GAIN * highest
                or (held - there).max() > _MOST_LOSS * highest
                or there.min() < _LEAST_OTHER_SIDE * there.max()
            )
        if not doubted.any():
            return shift
        free &= ~doubted


def _certain_mm(
    shift: _Voxel, totals: NDArray[Any], edges: list[_Edges], image: NDArray[Any], voxel_mm: NDArray[Any]
) -> float:
    """The length of a shift, less what may come from a mask that is too thick or too thin on one side.

    A layer on the back moves the best fit by half its thickness, even if the front gains a little too.
    """
    reach, parts_mm, doubt_mm = np.array(totals.shape) // 2, [], 0.0
    for axis in np.flatnonzero(shift):
        own, others, start = edges[axis], shift * (np.arange(3) != axis), reach[axis] + shift[axis]
        profile = totals[tuple(slice(None) if a == axis else reach[a] + shift[a] for a in range(3))]
        parts_mm.append((_summit(profile, start) - reach[axis]) * voxel_mm[axis])
        if axis < 2:  # few edges face the head or the feet
            offsets = others @ _strides(image.shape) + own.stride * np.arange(-reach[axis], reach[axis] + 1)
            fits = np.array([own.fits(image, offset) for offset in offsets])
            rising, falling = (_summit(fits @ side, start) for side in (own.steps > 0, own.steps < 0))
            spill_mm = (falling - rising) / 2 * voxel_mm[axis]
            doubt_mm = max(doubt_mm, -spill_mm, spill_mm - _MOST_SPILL_MM)
    return max(math.hypot(*parts_mm) - float(doubt_mm), 0.0)


def _summit(profile: NDArray[Any], start: int) -> float:
    """Uphill from a sample, and between the samples by a parabola."""
    while 0 < start < len(profile) - 1:
        below, here, above = profile[start - 1 : start + 2]
        if here >= max(below, above):
            return float(start + (above - below) / max(2 * (2 * here - below - above), 1e-12))
        start += 1 if above > below else -1
    return start


def _share_seen(edges: list[_Edges], image: NDArray[Any], shift: _Voxel, voxel_mm: NDArray[Any]) -> float:
    """Each edge counts by the square of its step. NaN if there is none."""
    offset, seen, total = int(shift @ _strides(image.shape)), 0.0, 0.0
    for axis, mm in zip(edges, voxel_mm, strict=True):
        weights = axis.steps**2
        if_sharp = weights * mm**2 / (_BLUR_MM * math.sqrt(2 * math.pi))
        seen += weights[axis.fits(image, offset) > _LEAST_SLOPE * if_sharp].sum()
        total += weights.sum()
    return float(seen / total) if total else math.nan


def lesion_misfit(
    pet: NDArray[Any], lesions: NDArray[Any], organs: NDArray[Any], spacing_mm: Spacing
) -> float:
    """For lesions that do not stand out where they lie, how much more they would if mirrored or shifted.

    It is 1 for lesions that do stand out, and near 1 for ones that have merely resolved.

    Args:
        pet: (x, y, z), corrected, in SUVbw.
        lesions, organs: Labels on the same grid. `organs` may be all 0.
        spacing_mm: Along those axes.
    """
    as_given = _contrast(pet, lesions, spacing_mm)
    if as_given >= STANDS_OUT:
        return 1.0
    coarse, voxel_mm = _coarse(spacing_mm)
    reach, healthy = (_SEARCH_MM / voxel_mm).astype(int), np.isin(organs, _HOT_ORGANS)
    image = np.log1p(np.maximum(pet[coarse], 0))
    image -= ndimage.uniform_filter(image, [2 * math.ceil(_LESION_SURROUND_MM / mm) + 1 for mm in voxel_mm])
    image[healthy[coarse]] = 0
    mask = (lesions[coarse] > 0).astype(np.float32)
    totals = _products(np.pad(image, np.c_[reach, reach]), np.pad(mask, np.c_[reach, reach]), reach)
    shift = (np.unravel_index(totals.argmax(), totals.shape) - reach) * voxel_mm / spacing_mm
    others = [
        np.roll(lesions, np.rint(shift).astype(int), (0, 1, 2)),
        *(np.flip(lesions, a) for a in range(3)),
    ]
    return max(1.0, *(_contrast(pet, other, spacing_mm, healthy) / max(as_given, 1.0) for other in others))


def _contrast(
    pet: NDArray[Any], lesions: NDArray[Any], spacing_mm: Spacing, healthy: NDArray[np.bool_] | None = None
) -> float:
    """The typical ratio of a lesion's mean to that of the voxels that touch it.

    With `healthy`, the mask is on trial in another place. A lesion then counts only if it could be a tumour
    there: hot, outside those organs, and no mere corner of something larger.
    """
    ratios = []
    for lesion in find_lesions(lesions, np.broadcast_to(1, lesions.shape), spacing_mm).values():
        if math.isfinite(ratio := lesion.contrast(pet)):
            rim = np.percentile(pet[lesion.box][lesion.margin], _RIM_PERCENTILE)
            focal = lesion.values(pet).mean() >= max(_LEAST_TUMOUR_SUV, _LEAST_OVER_RIM * rim)
            ratios.append(
                ratio if healthy is None or (focal and lesion.values(healthy).mean() < 0.5) else 1.0
            )
    return float(np.median(ratios)) if ratios else 0.0


def _coarse(spacing_mm: Spacing) -> tuple[tuple[slice, ...], NDArray[np.float64]]:
    steps = [max(int(_COARSEST_MM / mm), 1) for mm in spacing_mm]
    return tuple(slice(None, None, step) for step in steps), np.multiply(spacing_mm, steps)


def _strides(shape: Any) -> _Voxel:
    return np.array([shape[1] * shape[2], shape[2], 1])
