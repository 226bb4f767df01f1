"""How much of the injected dose is left at the moment that each slice's values refer to."""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series, Slice, tracer_item
from petgate.imaging.dicom.tags import Moment
from petgate.imaging.dicom.timeline import (
    HOUR_S,
    MOST_HALF_LIVES,
    ROUNDING_S,
    SAME_MINUTE_S,
    Account,
    Timeline,
    later_by_s,
    zone_difference_s,
)

CORRECTIONS = ("START", "ADMIN", "NONE")
#: From rubidium-82 to germanium-68 phantoms.
_HALF_LIFE_RANGE_S = (60, 3e7)
#: Rubidium-82 and oxygen-15 are always injected with the scanner running.
_FLEETING_HALF_LIFE_S = 150
#: A Decay Factor up to this is a placeholder, or the scanner's record that it applied none.
_NO_FACTOR = 1.00001
_EXPORT_AGAIN = "Export it again from the scanner, with its PET tags"
_SUPPLY_UPTAKE = "Supply the minutes from injection to scan start with `petgate convert --uptake-min`"
_SAY_WHICH = "Find out which holds, and say so with `petgate convert --decay-correction`"
_SERIES_TIME, _BY_FRAMES = "the series time", "acquisition time and frame reference time"
_FIRST_FRAME = "the first frame's acquisition time"


@dataclass(frozen=True, eq=False)
class Decay:
    correction: str  # START, ADMIN or NONE
    half_life_s: float | None
    uptake_min: float | None  # from the injection to the start of this image's first frame
    start_origin: str  # where the scan's start was found
    dose_left: NDArray[np.float64]  # a share for each slice


def find_decay(
    series: Series,
    slices: tuple[Slice, ...],
    uptake_min: float | None = None,
    injection: Moment | None = None,
    correction: str | None = None,
) -> Decay:
    """The share of the dose that is left for each of `slices`, or `BadInput` if the header leaves a doubt.

    Args:
        series: PET.
        slices: Those of its slices to give a share for.
        uptake_min: From the injection to the scan's start, in place of the header's injection time.
        injection: On the scan's clock, likewise.
        correction: START, ADMIN or NONE, in place of the header's word and of its tags against that word.
    """
    trusted, correction = bool(correction), correction or tags.code(series.header, "DecayCorrection").upper()
    if correction not in CORRECTIONS:
        cause = "its decay correction is not stated as START, ADMIN or NONE"
        raise BadInput(series.source, cause, _EXPORT_AGAIN)
    if correction == "ADMIN":  # the scanner has done all the decaying
        if not trusted:
            _require_corrected_to_injection(series)
        half_life_s = tags.number(tracer_item(series.header), "RadionuclideHalfLife")
        uptake_min = uptake_min or rough_uptake_min(series, injection) or uptake_min
        return Decay(correction, half_life_s, uptake_min, "not needed", np.ones(len(slices)))
    line = timeline_of(series, injection)
    if correction == "NONE":
        if not trusted:
            _require_uncorrected(series)
        moments_s, start = _frame_moments_s(line, slices), Account(line.first_frame_s, _FIRST_FRAME)
        scan_s = next((one.at_s for one in _accounts_of_start(line) if one.origin != _BY_FRAMES), start.at_s)
    else:
        start = _corrected_to(line, uptake_min, trusted)
        if not trusted:
            _require_corrected(line, start.at_s)
        moments_s, scan_s = np.full(len(slices), start.at_s), start.at_s
    first_frame_s = line.first_frame_s if line.has_frames else start.at_s
    if uptake_min is None:
        # Minutes "to the scan's start" would be counted to a late frame by some, and to the first by others.
        remedy = _supply_injection(line) if first_frame_s - scan_s > line.late_s else _SUPPLY_UPTAKE
        injected_s = _injected_s(line, start.at_s, remedy)
    else:
        injected_s = _by_uptake_s(line, scan_s, uptake_min)
        if start.at_s - injected_s > MOST_HALF_LIVES * line.half_life_s:
            raise BadInput("--uptake-min", f"it is over {MOST_HALF_LIVES} half-lives", "Give it in minutes")
    return Decay(
        correction,
        line.half_life_s,
        max(first_frame_s - injected_s, 0) / 60,
        start.origin if uptake_min is None else "supplied",
        np.exp(-line.rate * (moments_s - injected_s)),
    )


def timeline_of(series: Series, injection: Moment | None = None) -> Timeline:
    """`BadInput` if the series gives no half-life to decay by."""
    half_life_s = tags.number(tracer_item(series.header), "RadionuclideHalfLife") or 0
    if not _HALF_LIFE_RANGE_S[0] <= half_life_s <= _HALF_LIFE_RANGE_S[1]:
        raise BadInput(series.source, "the radionuclide's half-life is missing or implausible", _EXPORT_AGAIN)
    return Timeline(series, half_life_s, injection)


def rough_uptake_min(series: Series, injection: Moment | None = None) -> float | None:
    """From the injection to the first frame, where no SUV depends on it. None if that is in doubt."""
    try:
        line = timeline_of(series, injection)
        injected_s = _injected_s(line, line.first_frame_s, _SUPPLY_UPTAKE)
    except BadInput:
        return None
    return max(line.first_frame_s - injected_s, 0) / 60 if line.has_frames else None


def _minutes(seconds: float) -> str:
    return f"{abs(seconds) / 60:.0f} min" if abs(seconds) >= 120 or not seconds else f"{abs(seconds):.0f} s"


def _is_scaled(series: Series) -> bool:
    return any((piece.decay_factor or 0) > _NO_FACTOR for piece in series.slices)


def _denies_decay(series: Series) -> bool:
    corrections = tags.codes(series.header, "CorrectedImage")
    return bool(corrections) and "DECY" not in corrections and not _is_scaled(series)


def _require_uncorrected(series: Series) -> None:
    if "DECY" in tags.codes(series.header, "CorrectedImage") or _is_scaled(series):
        cause = "its decay correction is NONE, yet other tags say that decay was corrected"
        raise BadInput(series.source, cause, "Export it again from the scanner, or decay may count twice")


def _require_corrected(line: Timeline, start_s: float) -> None:
    series = line.series
    if _denies_decay(series) and line.has_frames:
        last_s = max(line.start_s(piece) + line.mean_decay_time_s(piece) for piece in series.slices)
        if last_s - start_s > line.agreement_s:
            cause = (
                "its decay correction is START, yet it lists no DECY and has no decay factor: if it is not "
                f"corrected at all, SUVs are up to {math.expm1(line.rate * (last_s - start_s)):.0%} higher"
            )
            raise BadInput(series.source, cause, f"{_SAY_WHICH} start or none")


def _require_corrected_to_injection(series: Series) -> None:
    if _denies_decay(series):
        cause = "its decay correction is ADMIN, yet it lists no DECY and has no decay factor"
        raise BadInput(series.source, cause, f"{_SAY_WHICH} admin or none")
    if not _is_scaled(series) or rough_uptake_min(series) is None:
        return
    line = timeline_of(series)
    if not _factor_fits(line, line.injections[0].at_s) and any(
        _factor_fits(line, start.at_s) for start in _accounts_of_start(line)
    ):
        cause = (
            "its decay correction is ADMIN, to the injection, but its decay factor is for the scan's start, "
            f"{_minutes(line.injections[0].at_s)} later"
        )
        raise BadInput(series.source, cause, f"{_SAY_WHICH} admin or start")


def _frame_moments_s(line: Timeline, slices: tuple[Slice, ...]) -> NDArray[np.float64]:
    """For uncorrected decay: when each slice had its mean activity."""
    moments_s = []
    for piece in slices:
        if piece.referred_to_s is not None:
            moments_s.append(line.of_clock(piece.referred_to_s))
        elif line.has_frames and (piece.frame_duration_ms or 0) > 0:
            moments_s.append(line.start_s(piece) + line.mean_decay_time_s(piece))
        else:
            cause = "it is not corrected for decay, and a frame lacks its acquisition time or duration"
            raise BadInput(line.series.source, cause, "Reconstruct it with decay correction")
    return np.array(moments_s)


def _corrected_to(line: Timeline, uptake_min: float | None, trusted: bool) -> Account:
    """The moment that a START image is corrected to: the best account that the scanner bears out."""
    accounts = _accounts_of_start(line)
    candidates = accounts or [Account(line.first_frame_s, _FIRST_FRAME)]
    injections_s = [one.at_s for one in line.injections]
    if uptake_min is not None:
        injections_s = [line.first_frame_s - 60 * uptake_min]
    best, is_known = candidates[0], bool(accounts)
    rival = _earlier_start(line, best, injections_s)
    applied_s = _start_by_decay_factor_s(line)
    # GE's factor is the same whether the acquisition time is the frame's or the scan's.
    undecided = rival and best.origin == _SERIES_TIME and tags.made_by(line.series.header, tags.GE_SCAN_TIME)
    if trusted and rival and abs(best.at_s - line.first_frame_s) < line.agreement_s:
        rival, is_known = None, True
    elif applied_s is not None and not trusted and not undecided:
        unproven = [] if line.series_s is None else [Account(line.series_s, _SERIES_TIME)]
        fitting = [one for one in (*candidates, *unproven) if _factor_fits(line, one.at_s)]
        best, rival = (fitting[0], None) if fitting else (best, Account(applied_s, "its decay factor"))
        is_known = best in accounts or all(piece.frame_duration_ms for piece in line.series.slices)
    if rival and uptake_min == 0:  # the scan began with the injection, so either way no dose has decayed
        return min(best, rival, key=lambda account: account.at_s)
    if rival:
        raise _two_starts(line, best, rival, injections_s)
    if not is_known and uptake_min is None:
        cause = "its series, acquisition and frame times are missing or do not agree on when the scan began"
        raise BadInput(line.series.source, cause, _SUPPLY_UPTAKE)
    return best


def _earlier_start(line: Timeline, best: Account, injections_s: list[float]) -> Account | None:
    """Where the image may be a late frame of a scan that began before `best`, and be corrected to that."""
    earlier = []
    if line.series_s is not None and best.origin in (_FIRST_FRAME, _BY_FRAMES):
        # Against the frames' own times it counts only if it is the injection's, and not by a time zone.
        at_injection = any(abs(line.series_s - at_s) < line.agreement_s for at_s in injections_s)
        if best.origin == _FIRST_FRAME or (at_injection and not zone_difference_s(line.series_s)):
            earlier.append(Account(line.series_s, "its series time"))
    if best.origin in (_SERIES_TIME, _FIRST_FRAME) and line.delay_s > line.late_s:
        by_frames_s = _start_by_frames_s(line)
        at_s = line.first_frame_s - line.delay_s if by_frames_s is None else by_frames_s
        earlier.append(Account(at_s, "its frame reference time"))
    soonest_s = min(injections_s, default=-math.inf) - line.early_s
    return next((one for one in earlier if soonest_s <= one.at_s < best.at_s - line.late_s), None)


def _two_starts(line: Timeline, best: Account, rival: Account, injections_s: list[float]) -> BadInput:
    apart_s = best.at_s - rival.at_s
    at_injection = any(abs(rival.at_s - at_s) < line.agreement_s for at_s in injections_s)
    moment = "the injection," if at_injection else "a moment"
    cause = (
        f"it says that decay is corrected to when the scan began, as given by {best.origin}, but by "
        f"{rival.origin} it is corrected to {moment} {_minutes(apart_s)} "
        f"{'earlier' if apart_s > 0 else 'later'}, so decay might count twice"
    )
    if at_injection and abs(best.at_s - line.first_frame_s) < line.agreement_s:
        remedy = f"{_SAY_WHICH}: admin for the injection, start for this image's own first frame"
        return BadInput(line.series.source, cause, remedy)
    return BadInput(line.series.source, cause, _EXPORT_AGAIN)


def _accounts_of_start(line: Timeline) -> list[Account]:
    """The credible ones, best first."""
    if tags.code(line.series.header, "DecayCorrectionDateTime"):
        if line.corrected_to_s is None:
            cause = "its Decay Correction DateTime lacks a time, or a date that fits the scan's"
            raise BadInput(line.series.source, cause, _EXPORT_AGAIN)
        return [Account(line.corrected_to_s, "Decay Correction DateTime")]
    series_s, by_frames_s = line.series_s, _start_by_frames_s(line)
    accounts = _vendor_account(line)
    if series_s is not None and (not line.has_frames or _is_start(line, series_s, by_frames_s)):
        accounts.append(Account(series_s, _SERIES_TIME))
    untimed = all(piece.frame_reference_ms is None for piece in line.series.slices)
    if by_frames_s is not None:
        accounts.append(Account(by_frames_s, _BY_FRAMES))
    # A series time that is earlier may be the true start of a scan whose first frames were left out.
    elif line.has_frames and untimed and (series_s is None or series_s > 0):
        accounts.append(Account(0.0, "the earliest acquisition time"))
    return accounts


def _is_start(line: Timeline, series_s: float, by_frames_s: float | None) -> bool:
    """Whether the frames bear the series time out. Many tools overwrite it with the time of their work."""
    borne_out = by_frames_s is not None and abs(by_frames_s - series_s) < line.agreement_s
    return series_s < 1 and (-series_s < line.agreement_s or borne_out or _frames_count_from(line, series_s))


def _vendor_account(line: Timeline) -> list[Account]:
    public_s = line.injections[0].at_s if line.injections else None
    for tag, name in (
        (tags.GE_SCAN_TIME, "GE's scan time"),
        (tags.SIEMENS_DECAY_TIME, "Siemens' decay time"),
    ):
        at_s = line.private_s(tag)
        if at_s is None:
            continue
        if not line.has_frames:
            return [Account(at_s, name)]
        # An anonymiser that shifts the clock leaves private tags alone. GE's private injection time shows
        # the shift, unless it was the injection time alone that somebody put right.
        injected_s = line.private_s(tags.GE_INJECTION_TIME)
        if injected_s is not None and public_s is not None:
            at_s = min(at_s, later_by_s(at_s + public_s, injected_s), key=abs)
        if public_s is not None and at_s < public_s - line.early_s:
            continue
        # A private time that is whole hours off is more likely in UTC than the start of a long scan.
        within_the_hour = -HOUR_S < at_s < SAME_MINUTE_S and not zone_difference_s(at_s)
        if within_the_hour or (at_s < 0 and _is_scaled(line.series) and _factor_fits(line, at_s)):
            return [Account(at_s, name)]
    return []


def _start_by_frames_s(line: Timeline) -> float | None:
    slices = line.series.slices
    if not line.has_frames or any(piece.frame_reference_ms is None for piece in slices):
        return None
    if not line.refers_to_frame_start and not all((piece.frame_duration_ms or 0) > 0 for piece in slices):
        return None
    starts_s = [
        line.start_s(piece) + line.into_frame_s(piece) - (piece.frame_reference_ms or 0) / 1000
        for piece in slices
    ]
    return median(starts_s) if max(starts_s) - min(starts_s) < line.agreement_s else None


def _runs_exactly(line: Timeline, piece: Slice, from_s: float, span_s: float) -> bool:
    """DICOM lets a scanner refer to any moment of a frame. Some take its start, and some its middle."""
    into_s = from_s + span_s - line.start_s(piece)
    return min(abs(into_s), abs(into_s - (piece.frame_duration_ms or 0) / 2000)) < ROUNDING_S


def _frames_count_from(line: Timeline, start_s: float) -> bool:
    return all(
        piece.frame_reference_ms is not None
        and _runs_exactly(line, piece, start_s, piece.frame_reference_ms / 1000)
        for piece in line.series.slices
    )


def _least_scaled(line: Timeline) -> tuple[Slice, float] | None:
    """The slice with the smallest real Decay Factor, and the seconds of decay that it makes up for."""
    scaled = [piece for piece in line.series.slices if (piece.decay_factor or 0) > _NO_FACTOR]
    if not scaled or not line.has_frames:
        return None
    piece = min(scaled, key=lambda piece: piece.decay_factor or 0)
    return piece, math.log(piece.decay_factor or 1) / line.rate


def _start_by_decay_factor_s(line: Timeline) -> float | None:
    """The scanner's own record of what it applied."""
    if (least := _least_scaled(line)) is None:
        return None
    piece, span_s = least
    return line.start_s(piece) + line.mean_decay_time_s(piece) - span_s


def _factor_fits(line: Timeline, start_s: float) -> bool:
    if (least := _least_scaled(line)) is None:
        return False
    piece, span_s = least
    over_s = start_s + span_s - line.start_s(piece) - line.mean_decay_time_s(piece)
    unknown_s = 0 if piece.frame_duration_ms else line.longest_half_frame_s
    return -line.agreement_s < over_s < line.agreement_s + unknown_s or _runs_exactly(
        line, piece, start_s, span_s
    )


def _injected_s(line: Timeline, start_s: float, remedy: str) -> float:
    """By the header. `start_s` is the earliest moment that the values refer to."""
    series, first_frame_s = line.series, line.first_frame_s if line.has_frames else start_s
    if not line.injections:
        cause = "its nuclide lasts for days, and the dates of injection and scan are missing or at odds"
        raise BadInput(
            series.source, cause if line.written_injections else "the injection time is missing", remedy
        )
    if len(line.injections) > 1:
        uptakes = " or ".join(
            f"{_minutes(first_frame_s - one.at_s)} by {one.origin}" for one in line.injections
        )
        raise BadInput(
            series.source, f"its clocks disagree on the injection time: the uptake is {uptakes}", remedy
        )
    injected_s = line.injections[0].at_s
    elapsed_s = start_s - injected_s
    # Times that were blanked, or filled in with the scan's, also give an uptake of zero.
    runs_on = "DYNAMIC" in tags.codes(series.header, "SeriesType") or line.half_life_s < _FLEETING_HALF_LIFE_S
    at_once = (runs_on or first_frame_s - injected_s > line.late_s) and (line.zero_clock_s, injected_s) != (
        0,
        0,
    )
    if (
        not (-line.early_s if at_once else SAME_MINUTE_S / 2)
        <= elapsed_s
        <= MOST_HALF_LIVES * line.half_life_s
    ):
        side = "before" if elapsed_s < 0 else "after"
        began = f"by its times the scan began {_minutes(elapsed_s)} {side} the injection"
        if -line.early_s <= elapsed_s < SAME_MINUTE_S:
            cause = f"{began}: either it did, or the injection time was never entered"
            raise BadInput(series.source, cause, remedy + ", 0 if it did" * (remedy == _SUPPLY_UPTAKE))
        cause = f"{began}, which is implausible at a half-life of {line.half_life_s / 60:.4g} min"
        raise BadInput(series.source, cause, remedy)
    return injected_s


def _supply_injection(line: Timeline) -> str:
    began = line.zero.after(line.first_frame_s).to_datetime()
    return (
        f"Supply the {'date and ' * line.needs_dates}time of injection with "
        f"`petgate convert --injection-time`, by the clock on which this image begins at {began:%H:%M:%S}"
    )


def _by_uptake_s(line: Timeline, start_s: float, uptake_min: float) -> float:
    """When the injection was, if a user says that the scan began `uptake_min` after it."""
    first_frame_s = line.first_frame_s if line.has_frames else start_s
    to_start_s, to_frame_s = min(start_s, first_frame_s) - 60 * uptake_min, first_frame_s - 60 * uptake_min
    lag_s = to_frame_s - to_start_s
    # Counted to a late frame, few minutes would have the scan begin well before the injection.
    if lag_s < line.agreement_s or to_frame_s > start_s + min(line.early_s, lag_s / 4):
        return to_start_s
    within_s = min(SAME_MINUTE_S, lag_s / 4)
    for at_s in (to_start_s, to_frame_s):
        if any(abs(one.at_s - at_s) < within_s for one in line.injections):
            return at_s
    if lag_s <= line.late_s:
        return to_start_s
    cause = (
        f"this image begins {_minutes(lag_s)} into its scan, and the decay depends on which of the two "
        "--uptake-min was counted to"
    )
    raise BadInput(line.series.source, cause, _supply_injection(line))
