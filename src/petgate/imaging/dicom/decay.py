"""How much of the injected dose is left at the moment that each slice's values refer to.

Anonymisers shift dates, and not all by the same amount, so times are compared by the clock. Dates count
only for a nuclide that outlives a day.
"""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series, Slice, tracer_item

_DAY_S = 86_400
#: From rubidium-82 to germanium-68 phantoms.
_HALF_LIFE_RANGE_S = (60, 3e7)
#: Nobody is scanned when under 2% of the dose is left.
_MOST_HALF_LIVES = 6
#: Two accounts of one moment agree if the decay between them is under 1.5% (two minutes of fluorine-18).
_AGREEMENT = 0.015
_SAME_MINUTE_S = 60
_SUPPLY_UPTAKE = "Supply the minutes from injection to scan start with `petgate convert --uptake-min`"


@dataclass(frozen=True, eq=False)
class Decay:
    correction: str  # START, ADMIN or NONE
    half_life_s: float | None
    uptake_min: float | None  # from the injection to the start of the scan
    start_origin: str  # where the scan's start was found
    dose_left: NDArray[np.float64]  # a share for each slice


def find_decay(series: Series, slices: tuple[Slice, ...], uptake_min: float | None = None) -> Decay:
    correction = tags.code(series.header, "DecayCorrection").upper()
    if correction not in ("START", "ADMIN", "NONE"):
        cause = "its decay correction is not stated as START, ADMIN or NONE"
        raise BadInput(series.source, cause, "Export it again from the scanner, with its PET tags")
    if correction == "ADMIN":  # the scanner has done all the decaying
        half_life_s = tags.number(tracer_item(series.header), "RadionuclideHalfLife")
        uptake_min = uptake_min or rough_uptake_min(series)
        return Decay(correction, half_life_s, uptake_min, "not needed", np.ones(len(slices)))
    half_life_s = _half_life_s(series)
    rate = math.log(2) / half_life_s
    after_start_s = np.zeros(len(slices))
    if correction == "NONE":
        start_s, after_start_s = _frame_moments_s(series, slices, rate)
        origin = "the first frame's acquisition time"
    elif uptake_min is None:
        start_s, origin = _corrected_to_s(series, rate)
    if uptake_min is None:
        uptake_min = _since_injection_s(series, start_s, half_life_s) / 60
    else:
        origin = "supplied"
        if uptake_min * 60 > _MOST_HALF_LIVES * half_life_s:
            raise BadInput("--uptake-min", f"it is over {_MOST_HALF_LIVES} half-lives", "Give it in minutes")
    dose_left = np.exp(-rate * (uptake_min * 60 + after_start_s))
    return Decay(correction, half_life_s, uptake_min, origin, dose_left)


def rough_uptake_min(series: Series) -> float | None:
    """For the record, where no value depends on it."""
    start_s = first_acquired_s(series)
    try:
        return None if start_s is None else _since_injection_s(series, start_s, _half_life_s(series)) / 60
    except BadInput:
        return None


def _half_life_s(series: Series) -> float:
    half_life_s = tags.number(tracer_item(series.header), "RadionuclideHalfLife") or 0
    if not _HALF_LIFE_RANGE_S[0] <= half_life_s <= _HALF_LIFE_RANGE_S[1]:
        cause = "the radionuclide's half-life is missing or implausible"
        raise BadInput(series.source, cause, "Export it again from the scanner, with its PET tags")
    return half_life_s


def _later_by_s(clock_s: float, than_s: float) -> float:
    """The shorter way round the clock, so that midnight is nothing special."""
    return (clock_s - than_s + _DAY_S / 2) % _DAY_S - _DAY_S / 2


def first_acquired_s(series: Series) -> float | None:
    clocks = [piece.acquired_s for piece in series.slices if piece.acquired_s is not None]
    return min(clocks, key=lambda clock: _later_by_s(clock, clocks[0]), default=None)


def _mean_decay_time_s(piece: Slice, rate: float) -> float:
    """When in a frame the activity equals the frame's mean."""
    decays = rate * (piece.frame_duration_ms or 0) / 1000
    return math.log(decays / -math.expm1(-decays)) / rate if decays > 0 else 0.0


def _frame_starts_s(series: Series, slices: tuple[Slice, ...]) -> list[float] | None:
    """Older GE scanners give every bed the scan's acquisition time, and the bed's delay as its reference."""
    clocks = [piece.acquired_s for piece in slices if piece.acquired_s is not None]
    if len(clocks) < len(slices):
        return None
    delays = [(piece.frame_reference_ms or 0) / 1000 for piece in slices]
    if len(set(clocks)) > 1 or len(set(delays)) == 1:
        return clocks
    first = 0 if tags.made_by(series.header, tags.GE_SCAN_TIME) else min(delays)
    return [clocks[0] + delay - first for delay in delays]


def _frame_moments_s(
    series: Series, slices: tuple[Slice, ...], rate: float
) -> tuple[float, NDArray[np.float64]]:
    """For uncorrected decay: the scan's start, and how long after it each slice had its mean activity."""
    factors = [piece.decay_factor for piece in slices if piece.decay_factor]
    if "DECY" in tags.codes(series.header, "CorrectedImage") or max(factors, default=1) > 1.001:
        cause = "its decay correction is NONE, yet other tags say that decay was corrected"
        raise BadInput(series.source, cause, "Export it again from the scanner, or decay may count twice")
    starts = _frame_starts_s(series, slices)
    if starts is None or not all(piece.frame_duration_ms for piece in slices):
        cause = "it is not corrected for decay, and a frame lacks its acquisition time or duration"
        raise BadInput(series.source, cause, "Reconstruct it with decay correction")
    first_s = min(starts, key=lambda clock: _later_by_s(clock, starts[0]))
    delays = [_later_by_s(start, first_s) for start in starts]
    return first_s, np.add(delays, [_mean_decay_time_s(piece, rate) for piece in slices])


def _corrected_to_s(series: Series, rate: float) -> tuple[float, str]:
    """The time of day that a START image is corrected to: the best account that the scanner bears out."""
    accounts = _accounts_of_start(series, rate)
    applied_s = _start_by_decay_factor_s(series, rate)
    for clock_s, origin in accounts:
        if applied_s is None or abs(_later_by_s(clock_s, applied_s)) * rate < _AGREEMENT:
            return clock_s, origin
    if accounts:
        cause = "its decay factor was not worked out for the scan's start, so decay might count twice"
    else:
        cause = "its series, acquisition and frame times are missing or do not agree on when the scan began"
    raise BadInput(series.source, cause, _SUPPLY_UPTAKE)


def _accounts_of_start(series: Series, rate: float) -> list[tuple[float, str]]:
    """The credible ones, best first."""
    acquired_s = first_acquired_s(series)
    series_s = tags.to_clock_s(tags.code(series.header, "SeriesTime"))
    by_frames_s = _start_by_frames_s(series, rate)
    accounts = _vendor_account(series, acquired_s)
    if series_s is not None:
        early_s = 0 if acquired_s is None else _later_by_s(acquired_s, series_s)
        borne_out = by_frames_s is not None and abs(_later_by_s(by_frames_s, series_s)) * rate < _AGREEMENT
        if early_s > -1 and (early_s * rate < _AGREEMENT or borne_out):
            accounts.append((series_s, "the series time"))
    has_frames = any(piece.frame_reference_ms is not None for piece in series.slices)
    if by_frames_s is not None:
        accounts.append((by_frames_s, "acquisition time and frame reference time"))
    # A series time that is earlier may be the true start of a scan whose first beds were left out.
    elif (
        acquired_s is not None
        and not has_frames
        and (series_s is None or _later_by_s(series_s, acquired_s) > 0)
    ):
        accounts.append((acquired_s, "the earliest acquisition time"))
    return accounts


def _vendor_account(series: Series, acquired_s: float | None) -> list[tuple[float, str]]:
    header = series.header
    for tag, name in (
        (tags.GE_SCAN_TIME, "GE's scan time"),
        (tags.SIEMENS_DECAY_TIME, "Siemens' decay time"),
    ):
        clock_s = tags.to_clock_s(tags.private(header, tag)[8:])
        if clock_s is None:
            continue
        # An anonymiser that shifts the clock leaves private tags alone. GE's private injection time shows
        # the shift, unless it was the injection time alone that somebody put right.
        injected_s, public_s = (
            tags.to_clock_s(tags.private(header, tags.GE_INJECTION_TIME)[8:]),
            _injected_s(series),
        )
        if injected_s is not None and public_s is not None and acquired_s is not None:
            shifted_s = clock_s + _later_by_s(public_s, injected_s)
            if abs(_later_by_s(shifted_s, acquired_s)) < abs(_later_by_s(clock_s, acquired_s)):
                clock_s = shifted_s
        before_injection = public_s is not None and -7200 < _later_by_s(clock_s, public_s) < 0
        if acquired_s is None or (
            -_SAME_MINUTE_S < _later_by_s(acquired_s, clock_s) < 3600 and not before_injection
        ):
            return [(clock_s, name)]
    return []


def _start_by_frames_s(series: Series, rate: float) -> float | None:
    """Frame Reference Time runs from the start to a frame's mean decay time; GE's, to the frame's start."""
    starts = _frame_starts_s(series, series.slices)
    delays = [
        piece.frame_reference_ms / 1000 for piece in series.slices if piece.frame_reference_ms is not None
    ]
    if starts is None or len(delays) < len(starts):
        return None
    to_frame_start = min(delays) == 0 or tags.made_by(series.header, tags.GE_SCAN_TIME)
    moments = [
        _later_by_s(start - delay + (0 if to_frame_start else _mean_decay_time_s(piece, rate)), starts[0])
        for piece, start, delay in zip(series.slices, starts, delays, strict=True)
    ]
    return starts[0] + median(moments) if (max(moments) - min(moments)) * rate < _AGREEMENT else None


def _start_by_decay_factor_s(series: Series, rate: float) -> float | None:
    """The scanner's own record of what it applied. A factor of exactly 1 is a placeholder."""
    starts = _frame_starts_s(series, series.slices)
    factors = [piece.decay_factor or 0 for piece in series.slices]
    if starts is None or min(factors) <= 1:
        return None
    first = int(np.argmin(factors))
    return starts[first] + _mean_decay_time_s(series.slices[first], rate) - math.log(factors[first]) / rate


def _injected_s(series: Series) -> float | None:
    tracer = tracer_item(series.header)
    clock_s = tags.to_clock_s(tags.code(tracer, "RadiopharmaceuticalStartTime"))
    written = tags.code(tracer, "RadiopharmaceuticalStartDateTime")
    dated_s = tags.to_clock_s(written[8:])
    if dated_s is None:
        return clock_s
    dated_s += _zone_shift_s(written, tags.code(series.header, "TimezoneOffsetFromUTC"))
    if clock_s is not None and abs(_later_by_s(clock_s, dated_s)) > _SAME_MINUTE_S:
        raise BadInput(series.source, "its two injection times (Time and DateTime) disagree", _SUPPLY_UPTAKE)
    return dated_s


def _zone_shift_s(written: str, local: str) -> float:
    """A DateTime may carry a zone of its own; every other time is in the file's."""
    zones = (local, written[-5:])
    if not all(len(zone) == 5 and zone[0] in "+-" and zone[1:].isdecimal() for zone in zones):
        return 0
    local_s, own_s = (int(f"{zone[0]}1") * (int(zone[1:3]) * 3600 + int(zone[3:]) * 60) for zone in zones)
    return local_s - own_s


def _since_injection_s(series: Series, start_s: float, half_life_s: float) -> float:
    injected_s = _injected_s(series)
    if injected_s is None:
        raise BadInput(series.source, "the injection time is missing", _SUPPLY_UPTAKE)
    if _MOST_HALF_LIVES * half_life_s < _DAY_S:
        elapsed_s = _later_by_s(start_s, injected_s)
    else:
        elapsed_s = _by_calendar_s(series, start_s, injected_s)
    # Times that were blanked, or filled in with the scan's, give an uptake of zero.
    if not _SAME_MINUTE_S / 2 <= elapsed_s <= _MOST_HALF_LIVES * half_life_s:
        side = "before" if elapsed_s < 0 else "after"
        cause = (
            f"by its times the scan began {abs(elapsed_s) / 60:.0f} min {side} "
            f"the injection, which is implausible at a half-life of {half_life_s / 60:.4g} min"
        )
        raise BadInput(series.source, cause, _SUPPLY_UPTAKE)
    return elapsed_s


def _by_calendar_s(series: Series, start_s: float, injected_s: float) -> float:
    header = series.header
    injected_on = tags.to_date(tags.code(tracer_item(header), "RadiopharmaceuticalStartDateTime"))
    moments = [
        (day - injected_on).days * _DAY_S + clock_s + _later_by_s(start_s, clock_s) - injected_s
        for name in ("Acquisition", "Series")
        if injected_on and (day := tags.to_date(tags.code(header, f"{name}Date")))
        if (clock_s := tags.to_clock_s(tags.code(header, f"{name}Time"))) is not None
    ]
    if not moments or max(moments) - min(moments) > _SAME_MINUTE_S:
        cause = "its nuclide lasts for days, and the dates of injection and scan are missing or at odds"
        raise BadInput(series.source, cause, _SUPPLY_UPTAKE)
    return moments[0]
