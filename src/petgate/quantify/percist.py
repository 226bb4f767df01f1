"""PERCIST 1.0 (Wahl et al. 2009; O, Lodge and Wahl 2016). Uptake is in SUL throughout."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.quantify.lesion import STANDS_OUT, Lesion
from petgate.quantify.outline import Spacing
from petgate.quantify.tracking import Site

LIVER_SPHERE_RADIUS_MM = 15.0
#: An hour after the injection, the liver reads about this many times the blood pool.
USUAL_LIVER_OVER_BLOOD = 1.4
_CHANGE_SHARE, _CHANGE_SUL = 0.30, 0.8
_GLYCOLYSIS_RISE = 0.75
_LIVER_SHARE, _LIVER_SUL = 0.20, 0.3
_EARLIEST_MIN, _LATEST_BASELINE_MIN, _UPTAKE_APART_MIN = 50, 70, 15
_DOSE_SHARE = 0.20
#: A value that lies on a limit must not fall to either side of it by rounding.
_ROUNDING = 1e-9

Voxels = tuple[NDArray[np.intp], ...]


class Response(StrEnum):
    COMPLETE = "complete response"
    PARTIAL = "partial response"
    STABLE = "stable"
    PROGRESSION = "progression"
    NOT_ASSESSABLE = "not assessable"


@dataclass(frozen=True)
class Assessment:
    response: Response
    reason: str  # what decided it


@dataclass(frozen=True)
class Conditions:
    """How a scan was made. None is unknown."""

    uptake_min: float | None = None
    dose_mbq: float | None = None
    tracer: str | None = None
    scanner: str | None = None
    reconstruction: str | None = None
    tof: bool | None = None


@dataclass(frozen=True)
class Burden:
    """What PERCIST reads from one image."""

    liver_mean: float
    liver_sd: float
    peaks: Mapping[int, float]  # SULpeak by lesion number
    glycolysis: float  # SUL × mL, of lesion voxels above liver mean + 2 SD
    distinct: frozenset[int] = frozenset()  # the lesions that stand out from their surroundings
    conditions: Conditions = Conditions()

    def hottest(self, among: Iterable[int] | None = None) -> float:
        return max((self.peaks[number] for number in (self.peaks if among is None else among)), default=0.0)

    def is_avid(self, number: int) -> bool:
        return self.peaks[number] >= self.liver_mean or number in self.distinct

    def has_resolved(self, number: int) -> bool:
        """Below the liver, and like the blood pool or its own surroundings."""
        return not self.is_avid(number) or self.peaks[number] <= self.liver_mean / USUAL_LIVER_OVER_BLOOD


def liver_sphere(liver: NDArray[np.bool_], spacing_mm: Spacing) -> Voxels | None:
    """A 3 cm sphere where the liver is thickest, which is its right lobe; None if none fits."""
    boxes = ndimage.find_objects(liver.view(np.uint8))
    if not boxes:
        return None
    depth_mm = ndimage.distance_transform_edt(np.pad(liver[boxes[0]], 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    if depth_mm.max() <= LIVER_SPHERE_RADIUS_MM:
        return None
    offsets = np.moveaxis(np.indices(depth_mm.shape), 0, -1) - np.unravel_index(
        depth_mm.argmax(), depth_mm.shape
    )
    voxels = np.nonzero(np.linalg.norm(offsets * spacing_mm, axis=-1) <= LIVER_SPHERE_RADIUS_MM)
    if voxels[0].size < 2:
        return None
    return tuple(axis + span.start for axis, span in zip(voxels, boxes[0], strict=True))


def liver_threshold(mean: float, sd: float) -> float:
    """The uptake that a lesion must reach, from the liver sphere's mean and SD, in their unit."""
    return 1.5 * mean + 2 * sd


def measure_burden(
    suv: NDArray[Any],
    sul_per_suv: float,
    sphere: Voxels,
    lesions: Mapping[int, Lesion],
    voxel_ml: float,
    conditions: Conditions,
) -> Burden:
    """From an (x, y, z) image in SUVbw, and its `liver_sphere`."""
    liver = suv[sphere].astype(np.float64) * sul_per_suv
    mean, sd = float(liver.mean()), float(liver.std(ddof=1))
    values = [lesion.values(suv) * sul_per_suv for lesion in lesions.values()]
    return Burden(
        liver_mean=mean,
        liver_sd=sd,
        peaks={number: lesion.measure(suv).suvpeak * sul_per_suv for number, lesion in lesions.items()},
        glycolysis=voxel_ml * sum(float(sul[sul > mean + 2 * sd].sum()) for sul in values),
        distinct=frozenset(number for number, one in lesions.items() if one.contrast(suv) >= STANDS_OUT),
        conditions=conditions,
    )


def assess(baseline: Burden, later: Burden, sites: Sequence[Site]) -> Assessment:
    """The category of a follow-up scan. `sites` says which of the two scans' lesions are the same."""
    before, after = baseline.hottest(), later.hottest()
    if reasons := why_not_comparable(
        (baseline.liver_mean, later.liver_mean), (baseline.conditions, later.conditions)
    ):
        return Assessment(Response.NOT_ASSESSABLE, reasons)
    if not baseline.peaks or before < liver_threshold(baseline.liver_mean, baseline.liver_sd):
        return Assessment(Response.NOT_ASSESSABLE, "no lesion at baseline reaches 1.5 × liver mean + 2 SD")
    appeared = [site for site in sites if not site.earlier and any(map(later.is_avid, site.later))]
    if any(site.in_view for site in appeared):
        return Assessment(Response.PROGRESSION, "a new lesion")
    # Such a lesion has not gone, nor is it new: nothing is known of it.
    if appeared or any(site.earlier and not site.in_view for site in sites):
        return Assessment(
            Response.NOT_ASSESSABLE, "a lesion lies where the other scan does not show the body"
        )
    change = f"the hottest SULpeak went from {before:.2f} to {after:.2f}"
    marked = abs(after - before) >= max(_CHANGE_SHARE * before, _CHANGE_SUL) - _ROUNDING
    if marked and after > before:
        return Assessment(Response.PROGRESSION, change)
    if after >= before and later.glycolysis >= (1 + _GLYCOLYSIS_RISE) * baseline.glycolysis > 0:
        rise = later.glycolysis / baseline.glycolysis - 1
        return Assessment(Response.PROGRESSION, f"total lesion glycolysis rose by {rise:.0%}")
    if all(map(later.has_resolved, later.peaks)):
        return Assessment(Response.COMPLETE, "every lesion has resolved")
    for site in sites if marked else ():
        was, now = baseline.hottest(site.earlier), later.hottest(site.later)
        if site.earlier and now > (1 + _CHANGE_SHARE) * was + _ROUNDING:
            return Assessment(Response.STABLE, f"{change}, but a lesion rose from {was:.2f} to {now:.2f}")
    return Assessment(Response.PARTIAL if marked else Response.STABLE, change)


def why_not_comparable(
    liver_sul: tuple[float | None, float | None], conditions: tuple[Conditions, Conditions]
) -> str:
    """Every reason, or an empty text. Each pair is (baseline, later); what is unknown is no reason."""
    return "; ".join([*_liver_faults(*liver_sul), *_protocol_faults(*conditions)])


def _liver_faults(first: float | None, later: float | None) -> Iterator[str]:
    if first is None or later is None:
        return
    if abs(later - first) > min(_LIVER_SHARE * max(first, later), _LIVER_SUL) + _ROUNDING:
        yield f"liver SUL {first:.2f} and {later:.2f}, over {_LIVER_SHARE:.0%} or {_LIVER_SUL} apart"


def _protocol_faults(first: Conditions, later: Conditions) -> Iterator[str]:
    a, b = first.uptake_min, later.uptake_min
    if a is not None and not _EARLIEST_MIN <= a <= _LATEST_BASELINE_MIN:
        yield f"uptake time {a:g} min at baseline, outside {_EARLIEST_MIN} to {_LATEST_BASELINE_MIN}"
    if b is not None and b < _EARLIEST_MIN:
        yield f"uptake time {b:g} min at follow-up, under {_EARLIEST_MIN}"
    if a is not None and b is not None and abs(b - a) > _UPTAKE_APART_MIN + _ROUNDING:
        yield f"uptake times {a:g} and {b:g} min, over {_UPTAKE_APART_MIN} apart"
    a, b = first.dose_mbq, later.dose_mbq
    if a is not None and b is not None and abs(b - a) > _DOSE_SHARE * a + _ROUNDING:
        yield f"doses {a:g} and {b:g} MBq, over {_DOSE_SHARE:.0%} apart"
    for tracer in sorted({first.tracer or "FDG", later.tracer or "FDG"} - {"FDG"}):
        yield f"tracer {tracer}, not FDG"
    for name, one, other in (
        ("scanners", first.scanner, later.scanner),
        ("reconstructions", first.reconstruction, later.reconstruction),
    ):
        if one and other and one.casefold() != other.casefold():
            yield f"{name} {one} and {other}"
    if {first.tof, later.tof} == {True, False}:
        yield "time of flight in only one scan"
