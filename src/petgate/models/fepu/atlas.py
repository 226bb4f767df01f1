"""Training patients' trunks, and where they place the trunk and the liver in a scan.

An atlas is coarse, ends below the shoulders and is in no physical unit: it holds no face and no header.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from petgate.models.fepu.images import Bools, Images, Reals, lattice

STEP_MM = 8.0
#: The frame's origin is the top of the liver, on the trunk's long axis. The chin is over 220 mm above it.
LOW_MM, HIGH_MM = np.array([-168.0, -136.0, -400.0]), np.array([168.0, 136.0, 168.0])
POINTS_MM = lattice((LOW_MM, HIGH_MM), STEP_MM)
#: The trunk's axis is the middle of the body over this length below the origin.
_AXIS_OVER_MM = 150.0
#: Wide enough to hold the liver's edges and what lies beyond them.
_LIVER_MARGIN_MM = 32.0
_SMALLEST_LIVER_ML = 600.0
_FULL = 255

_SEARCH_STEP_MM = 16.0
_SEARCH_SAMPLES, _FIT_SAMPLES = 1000, 2000
#: The liver's top may lie this far outside the scan, or outside the lungs' range of heights.
_BEYOND_MM = 48.0
#: With less of an atlas in view, anything matches it.
_LEAST_IN_VIEW = 0.3
#: A trunk correlates with an atlas at 0.7 to 0.85; legs or a head reach about 0.5. Between these two
#: limits a placement stands only if there is a liver where it says.
_LEAST_MATCH, _SURE_MATCH = 0.5, 0.65
#: A step of the optimiser, and also the shift and change of scale that cost `_STIFFNESS` of correlation.
_USUAL_MM, _USUAL_LOG_SCALE = 30.0, 0.1
_STIFFNESS = 0.005
_MOST_STEPS = 7


@dataclass(frozen=True, eq=False)
class Atlas:
    """Arrays on `POINTS_MM`."""

    likeness: NDArray[np.uint8]  # a channel for the PET, and one for the CT if there was one
    liver: Bools
    seen: Bools

    @cached_property
    def trunk(self) -> Bools:
        """Leaves out the corners, where arms may or may not be."""
        return self.seen & (np.linalg.norm(POINTS_MM[..., :2] / HIGH_MM[:2], axis=-1) <= 1)

    @cached_property
    def around_liver(self) -> Bools:
        return self.trunk & (ndimage.distance_transform_edt(~self.liver, STEP_MM) <= _LIVER_MARGIN_MM)

    def samples(self, where: Bools, count: int) -> tuple[Reals, Reals]:
        """Points (n, 3) scattered over a part, always the same ones, and their likeness (channel, n)."""
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(where))[:count]
        chosen.sort()
        return POINTS_MM.reshape(-1, 3)[chosen], self.likeness.reshape(-1, where.size)[:, chosen] / _FULL

    def liver_at(self, points_mm: Reals) -> Reals:
        """From 0 to 1, at points (..., 3) in the atlas's frame."""
        indices = np.moveaxis((points_mm - LOW_MM) / STEP_MM, -1, 0)
        return ndimage.map_coordinates(self.liver.astype(np.float32), indices, order=1)


def build_atlas(images: Images, liver: Bools, lungs: Bools) -> Atlas | None:
    """None unless the whole liver is in view. The two masks are (x, y, z), cut to `images.box`."""
    slices = np.flatnonzero(liver.any(axis=(0, 1)))
    if liver.sum() * images.voxel_ml < _SMALLEST_LIVER_ML or liver[:, :, [0, -1]].any():
        return None
    points_mm = POINTS_MM + trunk_origins(images, np.array([slices[-1] * images.spacing_mm[2]]))[0]
    seen = images.in_view(points_mm)
    if lungs.any():  # in a child the lattice would reach the face
        seen &= points_mm[..., 2] <= np.flatnonzero(lungs.any(axis=(0, 1)))[-1] * images.spacing_mm[2]
    likeness = np.stack([images.sample(channel, points_mm) * seen for channel in images.likeness])
    return Atlas(
        np.rint(_FULL * likeness).astype(np.uint8),
        images.sample(liver.view(np.uint8), points_mm) >= 0.5,
        seen,
    )


def trunk_origins(images: Images, heights_mm: Reals) -> Reals:
    """Where the frame's origin would be, (n, 3) in mm, if the liver's top were at each of n heights."""
    slices_mm = np.arange(images.pet.shape[2]) * images.spacing_mm[2]
    middles_mm = np.clip(heights_mm - _AXIS_OVER_MM / 2, 0, images.length_mm)
    windows = np.abs(slices_mm - middles_mm[:, None]) <= _AXIS_OVER_MM / 2
    centres = []
    for axis in (0, 1):
        # Weighting by uptake discounts fat, which would pull the axis into the belly.
        profile = (images.tissue * np.minimum(images.likeness[0], 0.3)).sum(axis=1 - axis) @ windows.T + 1e-9
        centres.append(np.arange(len(profile)) @ profile / profile.sum(axis=0) * images.spacing_mm[axis])
    return np.column_stack([*centres, heights_mm])


@dataclass(frozen=True, eq=False)
class Placement:
    """An atlas's frame within a scan: a shift, and a scale on each axis."""

    origin_mm: Reals
    scale: Reals

    def to_scan(self, points_mm: Reals) -> Reals:
        """Points (..., 3) of the atlas's frame, as positions in `Images`."""
        return self.origin_mm + self.scale * points_mm

    def to_frame(self, points_mm: Reals) -> Reals:
        """Positions (..., 3) in `Images`, as points of the atlas's frame."""
        return (points_mm - self.origin_mm) / self.scale


@dataclass(frozen=True, eq=False)
class Anatomy:
    frame: Placement  # gives positions that mean the same in a short scan and a long one
    livers: Sequence[tuple[Atlas, Placement]]
    match: float

    @property
    def sure(self) -> bool:
        return self.match >= _SURE_MATCH

    def liver_votes(self, points_mm: Reals) -> Reals:
        """The share of the atlases that have liver at each position (..., 3) in `Images`."""
        return np.mean([atlas.liver_at(place.to_frame(points_mm)) for atlas, place in self.livers], axis=0)


def locate(images: Images, atlases: Sequence[Atlas]) -> Anatomy | None:
    """Slide the atlases along the scan, fit each to the trunk, then to the liver. None if none is like it."""
    start = _search(images, atlases)
    if start is None:
        return None
    trunks, matches = zip(
        *(_fit(images, *a.samples(a.trunk, _FIT_SAMPLES), start) for a in atlases), strict=True
    )
    match = float(np.median(matches))
    if match < _LEAST_MATCH:
        return None
    livers = [
        (atlas, _fit(images, *atlas.samples(atlas.around_liver, _FIT_SAMPLES), trunk)[0])
        for atlas, trunk in zip(atlases, trunks, strict=True)
    ]
    frame = Placement(np.mean([t.origin_mm for t in trunks], 0), np.mean([t.scale for t in trunks], 0))
    return Anatomy(frame, livers, match)


def _search(images: Images, atlases: Sequence[Atlas]) -> Placement | None:
    low_mm, high_mm = 0.0, images.length_mm
    if images.lungs is not None and images.lungs.any():
        low_mm, high_mm = np.flatnonzero(images.lungs.any(axis=(0, 1)))[[0, -1]] * images.spacing_mm[2]
    origins_mm = trunk_origins(images, np.arange(low_mm - _BEYOND_MM, high_mm + _BEYOND_MM, _SEARCH_STEP_MM))
    scores = np.zeros(len(origins_mm))
    for atlas in atlases:
        points_mm, values = atlas.samples(atlas.trunk, _SEARCH_SAMPLES)
        for number, origin_mm in enumerate(origins_mm):
            seen = images.in_view(points_mm + origin_mm)
            if seen.mean() >= _LEAST_IN_VIEW:
                scores[number] += _match(_mismatch(images, points_mm[seen] + origin_mm, values[:, seen]))
    return Placement(origins_mm[scores.argmax()], np.ones(3)) if scores.max() > 0 else None


def _fit(images: Images, points_mm: Reals, values: Reals, start: Placement) -> tuple[Placement, float]:
    """The best placement near `start`, and its correlation.

    A restrained fit of six numbers cannot fold or run away, as a free one does on a scan unlike the atlas.
    """
    seen = images.in_view(start.to_scan(points_mm))
    if seen.mean() < _LEAST_IN_VIEW / 2:
        return start, 0.0
    points_mm, values = points_mm[seen], values[:, seen]
    pivot_mm = points_mm.mean(axis=0)

    def placed(steps: Reals) -> Placement:
        scale = start.scale * np.exp(_USUAL_LOG_SCALE * steps[3:])
        return Placement(start.to_scan(pivot_mm) + _USUAL_MM * steps[:3] - scale * pivot_mm, scale)

    def residuals(steps: Reals) -> Reals:
        mismatch = _mismatch(images, placed(steps).to_scan(points_mm), values)
        return np.concatenate([mismatch, np.sqrt(2 * _STIFFNESS) * steps])

    best = optimize.least_squares(residuals, np.zeros(6), max_nfev=_MOST_STEPS, ftol=3e-3)
    return placed(best.x), _match(best.fun[:-6])


def _mismatch(images: Images, points_mm: Reals, values: Reals) -> Reals:
    """Differences whose squares sum to 2 × (1 − correlation), averaged over the channels that both have."""
    pairs = zip(images.likeness, values, strict=False)
    parts = [_unit(images.sample(channel, points_mm)) - _unit(wanted) for channel, wanted in pairs]
    return np.concatenate(parts) / np.sqrt(len(parts))


def _match(mismatch: Reals) -> float:
    return 1 - float(mismatch @ mismatch) / 2


def _unit(values: Reals) -> Reals:
    centred = values - values.mean()
    return centred / (np.sqrt(centred @ centred) + 1e-9)
