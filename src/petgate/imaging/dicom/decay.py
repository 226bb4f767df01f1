"""How much of the injected dose is left at the moment that each slice's values refer to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.scan_start import (
    EXPORT_AGAIN,
    FIRST_FRAME,
    SAY_WHICH,
    SUPPLY_UPTAKE,
    accounts_of_start,
    corrected_to,
    factor_fits,
    has_decay_factor,
    span_text,
)
from petgate.imaging.dicom.series import Series, Slice, tracer_item
from petgate.imaging.dicom.tags import Moment
from petgate.imaging.dicom.timeline import MOST_HALF_LIVES, SAME_MINUTE_S, Account, Timeline

CORRECTIONS = ("START", "ADMIN", "NONE")
#: From rubidium-82 to germanium-68 phantoms.
_HALF_LIFE_RANGE_S = (60, 3e7)
#: Those of fluorine-18 and gallium-68 in minutes, which lie in that range and are no nuclide's in seconds.
_HALF_LIVES_MIN = (109.77, 67.7)
#: Rubidium-82 and oxygen-15 are always injected with the scanner running.
_FLEETING_HALF_LIFE_S = 150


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
        cause = (
            "its decay correction is not stated as START, ADMIN or NONE, nor by a Decay Correction DateTime"
        )
        raise BadInput(series.source, cause, EXPORT_AGAIN)
    if correction == "ADMIN":  # the scanner has done all the decaying
        if not trusted:
            _require_corrected_to_injection(series, injection)
        half_life_s = tags.number(tracer_item(series.header), "RadionuclideHalfLife")
        uptake_min = uptake_min or rough_uptake_min(series, injection) or uptake_min
        return Decay(correction, half_life_s, uptake_min, "not needed", np.ones(len(slices)))
    line = timeline_of(series, injection)
    if correction == "NONE":
        if not trusted:
            _require_uncorrected(series)
        moments_s, start = _frame_moments_s(line, slices), Account(line.first_frame_s, FIRST_FRAME)
        scan_s = next(iter(accounts_of_start(line)), start).at_s
    else:
        start = corrected_to(line, uptake_min, trusted)
        if not trusted:
            _require_corrected(line, start.at_s)
        moments_s, scan_s = np.full(len(slices), start.at_s), start.at_s
    first_frame_s = line.first_frame_s if line.has_frames else start.at_s
    if uptake_min is None:
        # Minutes "to the scan's start" would be counted to a late frame by some, and to the first by others.
        is_late = first_frame_s - scan_s > line.late_s
        remedy = _supply_injection(line) if is_late or correction == "NONE" else SUPPLY_UPTAKE
        injected_s = _injected_s(line, start.at_s if is_late else min(scan_s, start.at_s), remedy)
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
        raise BadInput(series.source, "the radionuclide's half-life is missing or implausible", EXPORT_AGAIN)
    if any(abs(half_life_s / minutes - 1) < 0.01 for minutes in _HALF_LIVES_MIN):
        cause = f"the radionuclide's half-life of {half_life_s:g} is in minutes, where DICOM has seconds"
        raise BadInput(series.source, cause, EXPORT_AGAIN)
    return Timeline(series, half_life_s, injection)


def rough_uptake_min(series: Series, injection: Moment | None = None) -> float | None:
    """From the injection to the first frame, where no SUV depends on it. None if that is in doubt."""
    try:
        line = timeline_of(series, injection)
        injected_s = _injected_s(line, line.first_frame_s, SUPPLY_UPTAKE)
    except BadInput:
        return None
    return max(line.first_frame_s - injected_s, 0) / 60 if line.has_frames else None


def _denies_decay(series: Series) -> bool:
    corrections = tags.codes(series.header, "CorrectedImage")
    return bool(corrections) and "DECY" not in corrections and not has_decay_factor(series)


def _require_uncorrected(series: Series) -> None:
    if "DECY" in tags.codes(series.header, "CorrectedImage") or has_decay_factor(series):
        cause = "its decay correction is NONE, yet other tags say that decay was corrected"
        raise BadInput(series.source, cause, "Export it again from the scanner, or decay may count twice")


def _require_corrected(line: Timeline, start_s: float) -> None:
    series = line.series
    if _denies_decay(series) and line.has_frames:
        last_s = max(line.start_s(piece) + line.mean_decay_time_s(piece) for piece in series.slices)
        if last_s - start_s > line.agreement_s:
            cause = (
                "its decay correction is START, yet it lists no DECY and has no decay factor: if it is not "
                f"corrected at all, its last frame has decayed for {span_text(last_s - start_s)}"
            )
            raise BadInput(series.source, cause, f"{SAY_WHICH} start or none")


def _require_corrected_to_injection(series: Series, injection: Moment | None) -> None:
    if _denies_decay(series):
        cause = "its decay correction is ADMIN, yet it lists no DECY and has no decay factor"
        raise BadInput(series.source, cause, f"{SAY_WHICH} admin or none")
    try:
        line = timeline_of(series, injection)
    except BadInput:  # without a half-life the factor says nothing
        return
    at_injection = any(factor_fits(line, one.at_s) for one in line.injections)
    starts_s = [one.at_s for one in accounts_of_start(line)] if line.injections else []
    if not at_injection and any(factor_fits(line, at_s) for at_s in (line.first_frame_s, *starts_s)):
        cause = "its decay correction is ADMIN, but its decay factor is for the scan's start"
        raise BadInput(series.source, cause, f"{SAY_WHICH} admin or start")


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


def _injected_s(line: Timeline, start_s: float, remedy: str) -> float:
    """By the header. `start_s` is the earliest moment that the values refer to."""
    series, first_frame_s = line.series, line.first_frame_s if line.has_frames else start_s
    if not line.injections:
        undated = "its nuclide lasts for days, and the dates of injection and scan are missing or at odds"
        cause = undated if line.written_injections else "the injection time is missing"
        raise BadInput(series.source, cause, remedy)
    if len(line.injections) > 1:
        uptakes = (f"{span_text(first_frame_s - one.at_s)} by {one.origin}" for one in line.injections)
        cause = f"its clocks disagree on the injection time: the uptake is {' or '.join(uptakes)}"
        raise BadInput(series.source, cause, remedy)
    injected_s = line.injections[0].at_s
    elapsed_s = start_s - injected_s
    least_s = -line.early_s if _may_begin_at_injection(line, first_frame_s) else SAME_MINUTE_S / 2
    if not least_s <= elapsed_s <= MOST_HALF_LIVES * line.half_life_s:
        side = "before" if elapsed_s < 0 else "after"
        began = f"by its times the scan began {span_text(elapsed_s)} {side} the injection"
        if -line.early_s <= elapsed_s < SAME_MINUTE_S:
            cause = f"{began}: either it did, or the injection time was never entered"
            raise BadInput(series.source, cause, remedy + ", 0 if it did" * (remedy == SUPPLY_UPTAKE))
        cause = f"{began}, which is implausible at a half-life of {line.half_life_s / 60:.4g} min"
        cause += "; the injection is timed in UTC, and the scan's zone is not given" * line.lacks_scans_zone
        raise BadInput(series.source, cause, remedy)
    return injected_s


def _may_begin_at_injection(line: Timeline, first_frame_s: float) -> bool:
    """Times that were blanked, or filled in with the scan's, also give an uptake of zero."""
    injected_s = line.injections[0].at_s
    if line.supplied_injection:
        return True
    if line.zero_clock_s == injected_s == 0:
        return False
    is_fleeting = line.half_life_s < _FLEETING_HALF_LIFE_S
    return line.is_dynamic or is_fleeting or first_frame_s - injected_s > line.late_s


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
        f"this image begins {span_text(lag_s)} into its scan, and the decay depends on which of the two "
        "--uptake-min was counted to"
    )
    raise BadInput(line.series.source, cause, _supply_injection(line))
