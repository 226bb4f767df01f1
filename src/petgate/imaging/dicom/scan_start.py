"""The moment that a series' decay is corrected to, out of the several accounts that its header gives."""

import math
from statistics import median

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series, Slice
from petgate.imaging.dicom.timeline import (
    HOUR_S,
    ROUNDING_S,
    SAME_MINUTE_S,
    Account,
    Timeline,
    later_by_s,
    zone_difference_s,
)

#: A Decay Factor up to this is a placeholder, or the scanner's record that it applied none.
_NO_FACTOR = 1.00001
EXPORT_AGAIN = "Export it again from the scanner, with its PET tags"
SUPPLY_UPTAKE = "Supply the minutes from injection to scan start with `petgate convert --uptake-min`"
SAY_WHICH = "Find out which holds, and say so with `petgate convert --decay-correction`"
_SERIES_TIME, _BY_FRAMES = "the series time", "acquisition time and frame reference time"
FIRST_FRAME = "the first frame's acquisition time"


def corrected_to(line: Timeline, uptake_min: float | None, trusted: bool) -> Account:
    """The moment that a START image is corrected to: the best account that the scanner bears out.

    Args:
        line: Of the series.
        uptake_min: If the user supplied one.
        trusted: Whether the user has confirmed START, against any tag that speaks for an earlier moment.

    Raises:
        BadInput: If two accounts stay possible, or none is.
    """
    accounts = accounts_of_start(line)
    candidates = accounts or [Account(line.first_frame_s, FIRST_FRAME)]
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
        fitting = [one for one in (*candidates, *unproven) if factor_fits(line, one.at_s)]
        best, rival = (fitting[0], None) if fitting else (best, Account(applied_s, "its decay factor"))
        is_known = best in accounts or all(piece.frame_duration_ms for piece in line.series.slices)
    if not (rival or trusted or line.has_frames):
        rival = _untimed_start(line, best)
    if rival and uptake_min == 0:  # the scan began with the injection, so either way no dose has decayed
        return min(best, rival, key=lambda account: account.at_s)
    if rival:
        raise _two_starts(line, best, rival, injections_s)
    if not is_known and uptake_min is None:
        cause = "its series, acquisition and frame times are missing or do not agree on when the scan began"
        raise BadInput(line.series.source, cause, SUPPLY_UPTAKE)
    return best


def _earlier_start(line: Timeline, best: Account, injections_s: list[float]) -> Account | None:
    """Where the image may be a late frame of a scan that began before `best`, and be corrected to that."""
    earlier = []
    if line.series_s is not None and best.origin in (FIRST_FRAME, _BY_FRAMES):
        # Against the frames' own times it counts only if it is the injection's, and not by a time zone.
        at_injection = any(abs(line.series_s - at_s) < line.agreement_s for at_s in injections_s)
        if best.origin == FIRST_FRAME or (at_injection and not zone_difference_s(line.series_s)):
            earlier.append(Account(line.series_s, "its series time"))
    if best.origin in (_SERIES_TIME, FIRST_FRAME) and line.delay_s > line.late_s:
        by_frames_s = _start_by_frames_s(line)
        at_s = line.first_frame_s - line.delay_s if by_frames_s is None else by_frames_s
        earlier.append(Account(at_s, "its frame reference time"))
    soonest_s = min(injections_s, default=-math.inf) - line.early_s
    return next((one for one in earlier if soonest_s <= one.at_s < best.at_s - line.late_s), None)


def _untimed_start(line: Timeline, best: Account) -> Account | None:
    """Where frames have no acquisition time, and their Decay Factor makes up for more than their delay."""
    if (least := _least_scaled(line)) is None:
        return None
    piece, span_s = least
    into_s = line.mean_decay_time_s(piece)
    over_s = span_s - into_s - max((piece.frame_reference_ms or 0) / 1000 - line.into_frame_s(piece), 0)
    unknown_s = 0 if piece.frame_duration_ms else line.longest_half_frame_s
    return Account(best.at_s - over_s, "its decay factor") if over_s > line.late_s + unknown_s else None


def _two_starts(line: Timeline, best: Account, rival: Account, injections_s: list[float]) -> BadInput:
    apart_s = best.at_s - rival.at_s
    at_injection = any(abs(rival.at_s - at_s) < line.agreement_s for at_s in injections_s)
    moment = "the injection," if at_injection else "a moment"
    cause = (
        f"it says that decay is corrected to when the scan began, as given by {best.origin}, but by "
        f"{rival.origin} it is corrected to {moment} {span_text(apart_s)} "
        f"{'earlier' if apart_s > 0 else 'later'}, so decay might count twice"
    )
    if at_injection and abs(best.at_s - line.first_frame_s) < line.agreement_s:
        remedy = f"{SAY_WHICH}: admin for the injection, start for this image's own first frame"
        return BadInput(line.series.source, cause, remedy)
    return BadInput(line.series.source, cause, EXPORT_AGAIN)


def accounts_of_start(line: Timeline) -> list[Account]:
    """The credible ones, best first."""
    if tags.code(line.series.header, "DecayCorrectionDateTime"):
        if line.corrected_to_s is None:
            cause = "its Decay Correction DateTime lacks a time, or a date that fits the scan's"
            raise BadInput(line.series.source, cause, EXPORT_AGAIN)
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
        if within_the_hour or (at_s < 0 and has_decay_factor(line.series) and factor_fits(line, at_s)):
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
    return min(abs(into_s), abs(into_s - (piece.frame_duration_ms or 0) / 2000)) < max(
        ROUNDING_S, line.agreement_s / 15
    )


def _frames_count_from(line: Timeline, start_s: float) -> bool:
    return all(
        piece.frame_reference_ms is not None
        and _runs_exactly(line, piece, start_s, piece.frame_reference_ms / 1000)
        for piece in line.series.slices
    )


def _least_scaled(line: Timeline) -> tuple[Slice, float] | None:
    """The slice with the smallest real Decay Factor, and the seconds of decay that it makes up for."""
    scaled = [piece for piece in line.series.slices if (piece.decay_factor or 0) > _NO_FACTOR]
    if not scaled:
        return None
    piece = min(scaled, key=lambda piece: piece.decay_factor or 0)
    return piece, math.log(piece.decay_factor or 1) / line.rate


def _start_by_decay_factor_s(line: Timeline) -> float | None:
    """The scanner's own record of what it applied."""
    if not line.has_frames or (least := _least_scaled(line)) is None:
        return None
    piece, span_s = least
    return line.start_s(piece) + line.mean_decay_time_s(piece) - span_s


def factor_fits(line: Timeline, start_s: float) -> bool:
    """Whether the series has a Decay Factor, and that is for a correction to `start_s`."""
    if not line.has_frames or (least := _least_scaled(line)) is None:
        return False
    piece, span_s = least
    over_s = start_s + span_s - line.start_s(piece) - line.mean_decay_time_s(piece)
    unknown_s = 0 if piece.frame_duration_ms else line.longest_half_frame_s
    return -line.agreement_s < over_s < line.agreement_s + unknown_s or _runs_exactly(
        line, piece, start_s, span_s
    )


def span_text(seconds: float) -> str:
    """Such as "60 min" or "45 s", without a sign."""
    return f"{abs(seconds) / 60:.0f} min" if abs(seconds) >= 120 or not seconds else f"{abs(seconds):.0f} s"


def has_decay_factor(series: Series) -> bool:
    return any((piece.decay_factor or 0) > _NO_FACTOR for piece in series.slices)
