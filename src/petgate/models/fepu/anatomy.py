"""Where the trunk and the liver lie in a scan, by registering several atlases to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from petgate.models.fepu.atlas import Atlas, trunk_origins
from petgate.models.fepu.images import Floats, Images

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
class Placement:
    """An atlas's frame within a scan: a shift, and a scale on each axis."""

    origin_mm: Floats
    scale: Floats

    def to_scan(self, points_mm: Floats) -> Floats:
        return self.origin_mm + self.scale * points_mm

    def to_frame(self, points_mm: Floats) -> Floats:
        return (points_mm - self.origin_mm) / self.scale


@dataclass(frozen=True, eq=False)
class Anatomy:
    frame: Placement  # gives positions that mean the same in a short scan and a long one
    livers: Sequence[tuple[Atlas, Placement]]
    match: float

    @property
    def sure(self) -> bool:
        return self.match >= _SURE_MATCH

    def liver_votes(self, points_mm: Floats) -> Floats:
        """The share of the atlases that have liver at each point."""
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


def _fit(images: Images, points_mm: Floats, values: Floats, start: Placement) -> tuple[Placement, float]:
    """The best placement near `start`, and its correlation.

    A restrained fit of six numbers cannot fold or run away, as a free one does on a scan unlike the atlas.
    """
    seen = images.in_view(start.to_scan(points_mm))
    if seen.mean() < _LEAST_IN_VIEW / 2:
        return start, 0.0
    points_mm, values = points_mm[seen], values[:, seen]
    pivot_mm = points_mm.mean(axis=0)

    def placed(steps: Floats) -> Placement:
        scale = start.scale * np.exp(_USUAL_LOG_SCALE * steps[3:])
        return Placement(start.to_scan(pivot_mm) + _USUAL_MM * steps[:3] - scale * pivot_mm, scale)

    def residuals(steps: Floats) -> Floats:
        mismatch = _mismatch(images, placed(steps).to_scan(points_mm), values)
        return np.concatenate([mismatch, np.sqrt(2 * _STIFFNESS) * steps])

    best = optimize.least_squares(residuals, np.zeros(6), max_nfev=_MOST_STEPS, ftol=3e-3)
    return placed(best.x), _match(best.fun[:-6])


def _mismatch(images: Images, points_mm: Floats, values: Floats) -> Floats:
    """Differences whose squares sum to 2 × (1 − correlation), averaged over the channels that both have."""
    pairs = zip(images.likeness, values, strict=False)
    parts = [_unit(images.sample(channel, points_mm)) - _unit(wanted) for channel, wanted in pairs]
    return np.concatenate(parts) / np.sqrt(len(parts))


def _match(mismatch: Floats) -> float:
    return 1 - float(mismatch @ mismatch) / 2


def _unit(values: Floats) -> Floats:
    centred = values - values.mean()
    return centred / (np.sqrt(centred @ centred) + 1e-9)
