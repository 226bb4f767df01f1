"""When a series was acquired and its tracer injected, on one clock.

Anonymisers shift dates, and not all by the same amount, so times are compared by the clock. Dates count
only for a nuclide that outlives a day.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from petgate.imaging.dicom import tags
from petgate.imaging.dicom.provenance import tracer_of
from petgate.imaging.dicom.series import Series, Slice, tracer_item
from petgate.imaging.dicom.tags import DAY_S, Moment

HOUR_S = 3600
SAME_MINUTE_S = 60
#: Nobody is scanned when under 2% of the dose is left.
MOST_HALF_LIVES = 6
#: Two accounts of one moment agree if the decay between them is under 1.5% (two minutes of fluorine-18).
_AGREEMENT = 0.015
#: A frame is late in its scan after 3.5% of decay, which is more than a bed that was left out.
_LATE = 0.035
#: Times are written to the second, in which rubidium-82 decays by 0.9%.
ROUNDING_S = 2
#: A dynamic scan is started just before the injection, so as not to miss the bolus.
_EARLIEST_START_S = 300
#: Nobody chooses a shorter uptake for a static FDG scan, so a time zone cannot explain one.
_SHORTEST_UPTAKE_S = 1800
_LONGEST_BOLUS_S = 300
_FARTHEST_ZONE_H = 14
_LONGEST_SCAN_S = 3 * HOUR_S


@dataclass(frozen=True)
class Account:
    """What one part of the header says of a moment."""

    at_s: float  # on the timeline
    origin: str


def later_by_s(clock_s: float, than_s: float) -> float:
    """The shorter way round the clock, so that midnight is nothing special."""
    return (clock_s - than_s + DAY_S / 2) % DAY_S - DAY_S / 2


def first_acquired_s(series: Series) -> float | None:
    """The time of day at which its first frame began."""
    clocks = [piece.acquired_s for piece in series.slices if piece.acquired_s is not None]
    return min(clocks, key=lambda clock: later_by_s(clock, clocks[0]), default=None)


def zone_difference_s(apart_s: float, within_s: float = SAME_MINUTE_S) -> int:
    """The difference between two time zones that `apart_s` amounts to; 0 if it is no such difference."""
    step_s = HOUR_S if abs(apart_s) < 3 * HOUR_S else HOUR_S // 4  # only far zones are off the whole hour
    nearest_s = round(apart_s / step_s) * step_s
    return nearest_s if abs(apart_s - nearest_s) <= within_s else 0


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Counts seconds from the series' earliest acquisition time."""

    series: Series
    half_life_s: float
    supplied_injection: Moment | None = None

    @property
    def rate(self) -> float:
        """The decay constant, per second."""
        return math.log(2) / self.half_life_s

    @property
    def agreement_s(self) -> float:
        return max(_AGREEMENT / self.rate, ROUNDING_S)

    @property
    def late_s(self) -> float:
        return _LATE / self.rate

    @property
    def early_s(self) -> float:
        """By how much a scan may begin before its injection."""
        return min(_EARLIEST_START_S, self.half_life_s)

    @property
    def is_dynamic(self) -> bool:
        return "DYNAMIC" in tags.codes(self.series.header, "SeriesType")

    @property
    def needs_dates(self) -> bool:
        return MOST_HALF_LIVES * self.half_life_s >= DAY_S

    @cached_property
    def zero_clock_s(self) -> float:
        header = self.series.header
        clocks = (
            first_acquired_s(self.series),
            self.series.slices[0].referred_to_s,
            tags.to_clock_s(tags.code(header, "SeriesTime")),
            tags.to_clock_s(tags.code(header, "DecayCorrectionDateTime")[8:]),
            *(self._private_clock_s(tag) for tag in (tags.GE_SCAN_TIME, tags.SIEMENS_DECAY_TIME)),
        )
        return next((clock_s for clock_s in clocks if clock_s is not None), 0.0)

    @cached_property
    def zero(self) -> Moment:
        """With its date, unless the header's dates are missing or, where they count, at odds."""
        header, zeros = self.series.header, []
        for name in ("Acquisition", "Series"):
            written = tags.code(header, f"{name}Date").replace(".", "") + tags.code(header, f"{name}Time")
            moment = tags.to_moment(written)
            if name == "Acquisition":
                moment = moment or tags.local_moment(header, "AcquisitionDateTime")
            if moment and moment.day:
                zeros.append(moment.after(1e-3 - self.of_clock(moment.clock_s)))  # not a hair before midnight
        at_odds = self.needs_dates and len({moment.day for moment in zeros}) > 1
        return Moment(zeros[0].day if zeros and not at_odds else None, self.zero_clock_s)

    def of_clock(self, clock_s: float) -> float:
        return later_by_s(clock_s, self.zero_clock_s)

    def of_moment(self, moment: Moment) -> float | None:
        """For a moment on the scan's clock. None if it takes dates that are not there."""
        if not self.needs_dates:
            return self.of_clock(moment.clock_s)
        if moment.day is None or self.zero.day is None:
            return None
        return (moment.day - self.zero.day).days * DAY_S + moment.clock_s - self.zero_clock_s

    @cached_property
    def series_s(self) -> float | None:
        clock_s = tags.to_clock_s(tags.code(self.series.header, "SeriesTime"))
        return None if clock_s is None else self.of_clock(clock_s)

    def private_s(self, tag: tags.PrivateTag) -> float | None:
        clock_s = self._private_clock_s(tag)
        return None if clock_s is None else self.of_clock(clock_s)

    def _private_clock_s(self, tag: tags.PrivateTag) -> float | None:
        return tags.to_clock_s(tags.private(self.series.header, tag)[8:])

    @cached_property
    def has_frames(self) -> bool:
        """Whether every slice says when it was acquired."""
        return all(piece.acquired_s is not None for piece in self.series.slices)

    @cached_property
    def first_frame_s(self) -> float:
        return min(map(self.start_s, self.series.slices)) if self.has_frames else 0.0

    def start_s(self, piece: Slice) -> float:
        """When a slice's frame began."""
        start_s = self.of_clock(self.zero_clock_s if piece.acquired_s is None else piece.acquired_s)
        if self._delay_of_zero_s is None:
            return start_s
        return start_s + (piece.frame_reference_ms or 0) / 1000 - self._delay_of_zero_s

    def mean_decay_time_s(self, piece: Slice) -> float:
        """How far into a frame the activity equals the frame's mean."""
        decays = self.rate * (piece.frame_duration_ms or 0) / 1000
        return math.log(decays / -math.expm1(-decays)) / self.rate if decays > 0 else 0.0

    def into_frame_s(self, piece: Slice) -> float:
        """Frame Reference Time runs to a frame's mean decay time; GE's, to the frame's start."""
        return 0.0 if self.refers_to_frame_start else self.mean_decay_time_s(piece)

    @cached_property
    def refers_to_frame_start(self) -> bool:
        delays = [piece.frame_reference_ms for piece in self.series.slices]
        return 0 in delays or tags.made_by(self.series.header, tags.GE_SCAN_TIME)

    @cached_property
    def delay_s(self) -> float:
        """How long after the start of the scan Frame Reference Time alone puts the first frame, at least."""
        first = min(self.series.slices, key=lambda piece: piece.frame_reference_ms or 0)
        lasted_s = (first.frame_duration_ms or 0) / 1000 or self.longest_half_frame_s
        return max((first.frame_reference_ms or 0) / 1000 - lasted_s, 0)

    @property
    def longest_half_frame_s(self) -> float:
        """To allow for where a frame does not give its duration."""
        return self.half_life_s / 10

    @cached_property
    def _delay_of_zero_s(self) -> float | None:
        """Some scanners give every frame the scan's acquisition time, and its delay as its reference time.

        For such a series, this is the reference time of a frame that begins with the scan.
        """
        slices = self.series.slices
        if not self.has_frames or len({piece.acquired_s for piece in slices}) > 1:
            return None
        delays_s = {(piece.frame_reference_ms or 0) / 1000 for piece in slices}
        if len(delays_s) > 1:
            return 0.0 if self.refers_to_frame_start else min(delays_s)
        scan_s = self.private_s(tags.GE_SCAN_TIME)
        if scan_s is not None:
            is_the_scans = abs(scan_s) < ROUNDING_S
        else:  # it is the injection's too, so as the frame's own it would leave no time for the delay
            is_the_scans = abs(self.series_s or 0) < ROUNDING_S and len(self.injections) == 1
            is_the_scans = is_the_scans and abs(self.injections[0].at_s) < min(self.early_s, self.delay_s / 2)
        is_the_scans = is_the_scans and self.delay_s < _LONGEST_SCAN_S
        return self.into_frame_s(slices[0]) if is_the_scans and self.delay_s else None

    @cached_property
    def corrected_to_s(self) -> float | None:
        """The moment that an enhanced image names for its decay correction."""
        moment = tags.to_moment(tags.code(self.series.header, "DecayCorrectionDateTime"))
        return self.of_moment(self._on_scans_clock(moment)[0]) if moment else None

    @cached_property
    def injections(self) -> list[Account]:
        """Each time that the header may mean for it; an impossible one only if there is no other."""
        found = [
            Account(at_s, origin)
            for moment, origin in self.written_injections
            if (at_s := self.of_moment(moment)) is not None
        ]
        if len(found) == 1 and not self.supplied_injection:
            found += self._other_clocks(found[0])
        return [one for one in found if self.could_be_injection(one.at_s)] or found[:1]

    def could_be_injection(self, at_s: float) -> bool:
        return -self.early_s <= -at_s <= MOST_HALF_LIVES * self.half_life_s

    @cached_property
    def written_injections(self) -> list[tuple[Moment, str]]:
        """On the scan's clock: one, unless Start Time and Start DateTime cannot be reconciled."""
        if self.supplied_injection:
            return [(self.supplied_injection, "the supplied time")]
        tracer = tracer_item(self.series.header)
        written = tags.code(tracer, "RadiopharmaceuticalStartDateTime")
        dated = tags.to_moment(written)
        timed = tags.to_moment("0" * 8 + tags.code(tracer, "RadiopharmaceuticalStartTime"))
        if dated is None:
            if timed is None:
                return []
            return self._named(Moment(tags.to_date(written), timed.clock_s, timed.zone_s), "Start Time")
        by_date = self._named(dated, "Start DateTime")
        if timed is None:
            return by_date
        timed = self._on_scans_clock(timed)[0]
        for moment, origin in by_date:
            if abs(later_by_s(timed.clock_s, moment.clock_s)) <= SAME_MINUTE_S:
                return [(moment, origin)]
        apart_s = later_by_s(timed.clock_s, by_date[0][0].clock_s)
        by_time = [(by_date[0][0].after(apart_s), "its Start Time")]
        # A field that was written in UTC is behind the other by the zone's offset.
        zone_s = self._scan_zones_s[0] if self._scan_zones_s else dated.zone_s
        if offset_s := zone_difference_s(apart_s):
            if (offset_s == zone_s and dated.zone_s is None) or (zone_s == 0 and not self._scan_zones_s):
                return by_time
            if -offset_s == zone_s and dated.zone_s != 0:
                return by_date[:1]
        return by_time + by_date

    def _named(self, moment: Moment, name: str) -> list[tuple[Moment, str]]:
        first, *others = self._on_scans_clock(moment)
        named = [(first, f"its {name}"), *((one, f"its {name} in the file's stated zone") for one in others)]
        both_unzoned = moment.zone_s is None and self._acquired and self._acquired.zone_s is None
        if name == "Start DateTime" and both_unzoned and self._date_time_behind_s:
            named.append((moment.after(self._date_time_behind_s), "the clock of its Acquisition DateTime"))
        return named

    def _other_clocks(self, injection: Account) -> list[Account]:
        """Signs that the injection and the scan were timed in different zones."""
        header, tracer = self.series.header, tracer_item(self.series.header)
        shifts_s: dict[str, float] = {}
        # This reading is a guess. It may cast doubt on the written one, but never take its place.
        if self.lacks_scans_zone and self.could_be_injection(injection.at_s):
            hours = self._hours_ahead(-injection.at_s)
            shifts_s[f"a scanner's clock that is {hours} h ahead of the injection's UTC"] = hours * HOUR_S
        is_zoned = self._injection_zones_s or tags.code(header, "TimezoneOffsetFromUTC")
        if self._scan_zones_s == [0] and not is_zoned:
            shifts_s["its series time, as its acquisition time is in UTC"] = -zone_difference_s(
                self.series_s or 0, self.agreement_s
            )
        scan_s, injected_s = self.private_s(tags.GE_SCAN_TIME), self.private_s(tags.GE_INJECTION_TIME)
        if scan_s is not None and injected_s is not None and abs(scan_s) < _SHORTEST_UPTAKE_S:
            shifts_s["GE's injection time"] = zone_difference_s(later_by_s(injected_s, injection.at_s))
        stopped = tags.to_moment(tags.code(tracer, "RadiopharmaceuticalStopDateTime"))
        stopped = tags.to_moment("0" * 8 + tags.code(tracer, "RadiopharmaceuticalStopTime")) or stopped
        if stopped and stopped.clock_s:  # midnight is a blank
            stop_s = self.of_clock(self._on_scans_clock(stopped)[0].clock_s)
            lasted_s = later_by_s(stop_s, injection.at_s)
            # An infusion of whole hours would run on into the scan.
            if stop_s < -self.late_s and abs(math.remainder(lasted_s, HOUR_S)) < _LONGEST_BOLUS_S:
                shifts_s["its Stop Time"] = round(lasted_s / HOUR_S) * HOUR_S
        return [Account(injection.at_s + shift_s, origin) for origin, shift_s in shifts_s.items() if shift_s]

    @cached_property
    def _injection_zones_s(self) -> set[int | None]:
        tracer = tracer_item(self.series.header)
        written = (tags.code(tracer, f"RadiopharmaceuticalStart{kind}") for kind in ("DateTime", "Time"))
        return {tags.to_zone_s(one) for one in written} - {None}

    @property
    def lacks_scans_zone(self) -> bool:
        """Whether the injection is timed in UTC alone, and nothing says what zone the scan is timed in."""
        zones_s = [moment.zone_s for moment, _ in self.written_injections]
        return zones_s == [0] and self._injection_zones_s == {0} and not self._scan_zones_s

    def _hours_ahead(self, uptake_s: float) -> int:
        """How many whole hours of an apparent uptake time may be the offset of the scanner's zone."""
        hours = min(int((uptake_s - _SHORTEST_UPTAKE_S) // HOUR_S), _FARTHEST_ZONE_H)
        is_static = self.delay_s <= self.late_s and not self.is_dynamic
        if hours > 0 or (is_static and tracer_of(self.series) in ("FDG", None)):
            return max(hours, 0)
        return int(uptake_s - self.delay_s + self.early_s >= HOUR_S)

    def _on_scans_clock(self, moment: Moment) -> list[Moment]:
        """Two, where the moment names its zone and the header gives the scan's in two ways."""
        if moment.zone_s is None or not self._scan_zones_s:
            return [moment]
        like_the_scans = self._acquired and self._acquired.zone_s == moment.zone_s
        return [moment.in_zone(zone_s) for zone_s in self._scan_zones_s[: 1 if like_the_scans else None]]

    @cached_property
    def _scan_zones_s(self) -> list[int]:
        """The offset from UTC of the clock that the frames were timed by."""
        header, acquired = self.series.header, self._acquired
        zones_s = [
            acquired.zone_s + self._date_time_behind_s if acquired and acquired.zone_s is not None else None,
            tags.to_zone_s(tags.code(header, "TimezoneOffsetFromUTC")),
        ]
        if zones_s == [None, None]:
            zones_s = [tags.to_zone_s(tags.code(header, "DecayCorrectionDateTime"))]
        return list(dict.fromkeys(zone_s for zone_s in zones_s if zone_s is not None))

    @cached_property
    def _acquired(self) -> Moment | None:
        return tags.to_moment(tags.code(self.series.header, "AcquisitionDateTime"))

    @cached_property
    def _date_time_behind_s(self) -> int:
        """By how many hours Acquisition DateTime is written behind Acquisition Time."""
        clock_s = self.series.slices[0].acquired_s
        if clock_s is None or self._acquired is None:
            return 0
        return zone_difference_s(later_by_s(clock_s, self._acquired.clock_s))
