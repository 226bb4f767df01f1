"""Whether the scans that a model serves are still like its evidence: a change-point chart for each figure.

A hold-out has too few patients for fixed control limits. So the newest scans are tested against all that came
before them, the evidence included, at whichever point splits the two best (Hawkins, Qiu and Kang 2003).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from petgate.evaluation.statistics import Values, interval
from petgate.models.controls import Controls, Use

#: Fat takes up little FDG, so the liver's SUVbw goes about as the root of the trunk's cross-section.
_USUAL_TRUNK_CM2 = 700.0
#: A change is not called on fewer scans since it, or with fewer before it.
FEWEST = 5
#: Of a scanner's newest scans, half may be turned away.
_NEWEST = 10


@dataclass(frozen=True)
class Measure:
    field: str  # of `Controls`
    title: str
    alarm_z: float  # how surely a change must show, in a normal's SDs; set by `benchmarks/monitor.py`
    least_change: float  # that matters: in per cent, or for an error in points

    @property
    def is_error(self) -> bool:
        return self.field.endswith("_me")

    def value(self, controls: Controls) -> float:
        """NaN where the scan lacks it."""
        value = getattr(controls, self.field)
        if value is None or not (self.is_error or value > 0):
            return math.nan
        build = (controls.trunk_cm2 or _USUAL_TRUNK_CM2) / _USUAL_TRUNK_CM2
        return value / math.sqrt(build) if self.field == "liver_suv" else value


MEASURES = (
    Measure("liver_suv", "Liver SUV, adjusted for build", 3.3, 5),
    Measure("tissue_suv", "The input's tissue SUV", 4.2, 5),
    Measure("depth_ratio", "The input's depth ratio", 4.2, 5),
    Measure("variation", "The input's variation", 4.2, 5),
    Measure("body_me", "ME in the body, % (positive reads low)", 4.2, 2),
    Measure("liver_me", "ME in the liver, % (positive reads low)", 4.2, 2),
)


@dataclass(frozen=True, eq=False)
class ControlChart:
    measure: Measure
    holdout: Values  # a value a patient
    values: Values  # of the served scans, oldest first
    since: int = 0  # how many of the newest differ most from all before them
    change: float = math.nan  # of those, in the unit of `least_change`
    alarm: str = ""

    @classmethod
    def of(
        cls,
        measure: Measure,
        holdout: Sequence[Controls],
        training: Sequence[Controls],
        uses: Sequence[Use],
        max_me: float,
    ) -> "ControlChart":
        """`training` adds to what the scans are tested against. `max_me` is the gate's limit, in per cent."""
        held, learned, values = (
            np.array([value for one in group if not math.isnan(value := measure.value(one))])
            for group in (holdout, training, [use.controls for use in uses])
        )
        series = np.concatenate([learned, held, values])
        since, shift, z = change_point(series if measure.is_error else np.log(series), len(values))
        change, alarm = shift if measure.is_error else 100 * math.expm1(shift), ""
        if z > measure.alarm_z and abs(change) >= measure.least_change:
            alarm = f"{change:+.1f}{' points' if measure.is_error else '%'} over the last {since} scans"
        if measure.is_error and len(values) >= FEWEST:
            low, high = interval(newest := values[-2 * _NEWEST :], 99)
            if low > max_me or high < -max_me:
                alarm = (
                    f"{newest.mean():+.1f}% over the last {len(newest)} scans, beyond the gate's ±{max_me:g}%"
                )
        return cls(measure, held, values, since, change, alarm)

    @property
    def outside(self) -> int:
        """How many of the served scans lie beyond the hold-out's range."""
        low, high = (self.holdout.min(), self.holdout.max()) if self.holdout.size else (-math.inf, math.inf)
        return int(((self.values < low) | (self.values > high)).sum())


def change_point(series: Values, newest: int) -> tuple[int, float, float]:
    """The split, within the `newest` values of a series, with the largest two-sample t.

    Returns:
        How many values follow it; their mean less that of the others; and that t as a normal's z.
    """
    count = len(series)
    after = np.arange(FEWEST, min(newest, count - FEWEST) + 1)
    if not after.size:
        return 0, math.nan, 0.0
    centred = series - series.mean()
    sums = np.cumsum(centred[::-1])[after - 1]
    shifts = sums * count / (after * (count - after))
    best = int((sums * shifts).argmax())
    between = sums[best] * shifts[best]
    t = math.sqrt(between * (count - 2) / max(centred @ centred - between, 1e-12))
    return int(after[best]), float(shifts[best]), float(-special.ndtri(special.stdtr(count - 2, -t)))


@dataclass(frozen=True, eq=False)
class ScannerRecord:
    """What one scanner has sent a model. A scan that was sent again counts once."""

    scanner: str | None
    uses: Sequence[Use]  # oldest first
    charts: Sequence[ControlChart]  # of the scans that the model was fit for

    @classmethod
    def of(
        cls, uses: Sequence[Use], holdout: Sequence[Controls], training: Sequence[Controls], max_me: float
    ) -> "ScannerRecord":
        scanner, served = uses[0].controls.scanner, [use for use in uses if use.outcome == "served"]
        if len(own := [one for one in holdout if one.scanner == scanner]) >= FEWEST:
            holdout, training = own, [one for one in training if one.scanner == scanner]
        charts = (ControlChart.of(measure, holdout, training, served, max_me) for measure in MEASURES)
        return cls(scanner, uses, [chart for chart in charts if chart.values.size])

    @property
    def name(self) -> str:
        return self.scanner or "Scanner not stated"

    def count(self, outcome: str) -> int:
        return sum(use.outcome == outcome for use in self.uses)

    @property
    def alarms(self) -> list[str]:
        found = [
            f"{chart.measure.title.partition(',')[0]}: {chart.alarm}" for chart in self.charts if chart.alarm
        ]
        newest = self.uses[-_NEWEST:]
        if (unfit := sum(use.outcome != "served" for use in newest)) >= FEWEST:
            found.append(f"{unfit} of the last {len(newest)} scans were refused, or unlike the evidence")
        return found


def by_scanner(
    uses: Sequence[Use], holdout: Sequence[Controls], training: Sequence[Controls], max_me: float
) -> list[ScannerRecord]:
    """Of a scan that was sent again, the last use counts, unless only an earlier one had its reference."""
    scans: dict[str, Use] = {}
    for use in uses:
        if use.controls.body_me is not None or scans.get(use.scan, use).controls.body_me is None:
            scans[use.scan] = use
    groups: dict[str | None, list[Use]] = {}
    for use in scans.values():
        groups.setdefault(use.controls.scanner, []).append(use)
    return [ScannerRecord.of(group, holdout, training, max_me) for group in groups.values()]
