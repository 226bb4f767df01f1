"""Statistics over patients, whose visits and lesions are not independent and so are averaged first.

Nothing here skips a NaN: it spreads to the result, and no limit accepts it.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

Values = NDArray[np.float64]
#: By the name of an error: its value in per cent for each patient, under one model and under another.
Pairs = Mapping[str, tuple[Values, Values]]
Counts = tuple[int | None, ...]

#: Differences under this share of the reference are what saving an image as float32 leaves.
_ROUNDING = 1e-5
_MOST_PATIENTS = 10_000
_POWER = 0.8


class Estimate(NamedTuple):
    """A figure and its interval, which is NaN where there are too few patients for one."""

    value: float
    low: float = math.nan
    high: float = math.nan


def by_patient(patients: Any, values: ArrayLike) -> Values:
    """Each patient's mean, in the order of first appearance.

    Args:
        patients: (n,): the patient of each row, which is a scan or a lesion.
        values: (n,): that row's figure.
    """
    codes, _ = pd.factorize(np.asarray(patients))
    return np.bincount(codes, np.asarray(values, np.float64)) / np.bincount(codes)


def mean(values: Values) -> float:
    """Of a value for each patient; NaN for none."""
    with np.errstate(invalid="ignore"):
        return float(values.mean()) if values.size else math.nan


def sd(values: Values) -> float:
    """The sample SD of a value for each patient; NaN for fewer than two, or if one is not finite."""
    return float(values.std(ddof=1)) if values.size > 1 and np.isfinite(values).all() else math.nan


def interval(values: Values, confidence_percent: float = 95.0) -> tuple[float, float]:
    """Student's interval of the mean of each patient's value; NaN for fewer than two."""
    half = float(_half_width(sd(values), max(values.size, 2), confidence_percent))
    return mean(values) - half, mean(values) + half


def paired_p(
    reference: Values, prediction: Values, *, alternative: Literal["two-sided", "greater"] = "two-sided"
) -> float:
    """The paired t-test's p, over patients; 1 where there is no difference beyond rounding.

    Args:
        reference, prediction: A value for each patient.
        alternative: `greater` asks whether the prediction's are.
    """
    difference = prediction - reference
    if math.isnan(sd(difference)):
        return math.nan
    if np.abs(difference).max() <= _ROUNDING * np.abs(reference).mean():
        return 1.0
    with np.errstate(divide="ignore"):  # a difference may be the same in every patient
        t = difference.mean() * math.sqrt(difference.size) / sd(difference)
    p = float(special.stdtr(difference.size - 1, -t if alternative == "greater" else -abs(t)))
    return p if alternative == "greater" else 2 * p


def patients_to_fit(values: Values, margin: float, confidence_percent: float) -> int | None:
    """How many patients would bring the interval within ±margin, were the mean and SD to stay as they are.

    Args:
        values: A difference for each patient.
        margin: In the same unit.
        confidence_percent: Of Student's interval.

    Returns:
        None if no number below 10,000 would.
    """
    counts = np.arange(2, _MOST_PATIENTS)
    fits = abs(mean(values)) + _half_width(sd(values), counts, confidence_percent) < margin
    return int(counts[fits.argmax()]) if fits.any() else None


def significantly_larger(errors: Pairs) -> list[str]:
    """Each named error in which the first of a pair exceeds the second.

    One-sided paired t-tests at 0.05, with Holm's correction for their number.
    """
    findings, p_values = [], []
    for name, (new, old) in errors.items():
        if new.size > 1:
            # Adding the whole makes float32 rounding of the uptake count as no difference.
            p_values.append(paired_p(100 + old, 100 + new, alternative="greater"))
            findings.append(f"{name} is {new.mean():.3g}% against {old.mean():.3g}%")
    adjusted = holm(np.array(p_values))
    return [f"{finding} (p = {p:.2g})" for finding, p in zip(findings, adjusted, strict=True) if p < 0.05]


def holm(p_values: Values) -> Values:
    """P-values adjusted for being many, by Holm's step-down method. A NaN stays, and does not count."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = p_values.copy()
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(order.size, 0, -1)), 1)
    return adjusted


def patients_to_clear(
    estimate: Estimate, patients: int, limit: float, confidence_percent: float = 95.0
) -> Counts:
    """How many patients would narrow an interval until it leaves out a limit that it now holds.

    Args:
        estimate: From `patients`, with an interval of that confidence.

    Returns:
        The number if mean and SD stay as they are; and the number with which a new sample has an 80% chance.
        None where no number below 10,000 would do.
    """
    reach = estimate.high - estimate.value if limit > estimate.value else estimate.value - estimate.low
    spread, counts = reach / _half_width(1, patients, confidence_percent), np.arange(patients, _MOST_PATIENTS)
    half = _half_width(spread, counts, confidence_percent)
    by_chance = special.ndtri(_POWER) * spread / np.sqrt(counts)
    steady, likely = (needs < abs(limit - estimate.value) for needs in (half, half + by_chance))
    return tuple(int(counts[fits.argmax()]) if fits.any() else None for fits in (steady, likely))


def _half_width(spread: float, count: Any, confidence_percent: float) -> Any:
    return special.stdtrit(count - 1, 0.5 + confidence_percent / 200) * spread / np.sqrt(count)
