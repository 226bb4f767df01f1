"""95% intervals in which the patient is the unit, made to hold their level with as few as ten.

A plain percentile bootstrap does not: `benchmarks/report_statistics.py` measures both.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from petgate.evaluation import statistics
from petgate.evaluation.statistics import Estimate, Values

FEWEST_PATIENTS = 5
#: With fewer, resamples of one or two patients make the interval far too wide, so Student's stands in.
_FEWEST_RESAMPLED = 10
_RESAMPLES, _Z = 1999, 1.959964


@dataclass(frozen=True)
class LimitsOfAgreement:
    """Where 95% of single differences lie, and their mean over patients."""

    patients: int
    bias: Estimate
    lower: Estimate
    upper: Estimate


def mean_over(patients: Any, values: ArrayLike) -> Estimate:
    """The mean of the patients' means, with a symmetric studentised bootstrap of the patients (Hall 1988).

    Args:
        patients: (n,): the patient of each row, which is a scan or a lesion.
        values: (n,): that row's figure.
    """
    means = np.sort(statistics.by_patient(patients, values))
    centre, spread, count = statistics.mean(means), statistics.sd(means), means.size
    if count < FEWEST_PATIENTS or math.isnan(spread):
        return Estimate(centre)
    if count < _FEWEST_RESAMPLED or spread == 0:
        return Estimate(centre, *statistics.interval(means))
    scaled, shares = (means - centre) / spread, _resamples(count)
    shifts = shares @ scaled
    variances = np.maximum(shares @ scaled**2 - shifts**2, 1e-12) / (count - 1)
    t = np.quantile(np.abs(shifts) / np.sqrt(variances), 0.95)
    # Where nearly all patients have one value, many resamples have no spread, and t no bound.
    half = min(float(t) * spread / math.sqrt(count), float(np.ptp(means)))
    return Estimate(centre, centre - half, centre + half)


def share_over(patients: Any, counts: ArrayLike, totals: ArrayLike = 1) -> Estimate:
    """A share of all rows, in per cent. It has an interval even at 0% or 100%, where a bootstrap has none.

    That is Wilson's, for the number of independent rows that would vary as much as the share does when
    each patient is left out in turn (Korn and Graubard 1998).

    Args:
        patients: (n,): the patient of each row.
        counts, totals: (n,): so many of so many, in that row.
    """
    codes, _ = pd.factorize(np.asarray(patients))
    hits, sizes = (
        np.bincount(codes, np.broadcast_to(np.asarray(v, float), codes.shape)) for v in (counts, totals)
    )
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    if not sizes.size:
        return Estimate(math.nan)
    share, rows, count = hits.sum() / sizes.sum(), sizes.sum(), sizes.size
    if count < FEWEST_PATIENTS:
        return Estimate(100 * share)
    variance = (count - 1) * ((hits.sum() - hits) / (rows - sizes)).var()
    if variance > 0:
        rows = min(rows, share * (1 - share) / variance * (_Z / special.stdtrit(count - 1, 0.975)) ** 2)
    centre = (share + _Z**2 / (2 * rows)) / (1 + _Z**2 / rows)
    half = _Z * math.sqrt(share * (1 - share) / rows + _Z**2 / (4 * rows**2)) / (1 + _Z**2 / rows)
    return Estimate(
        100 * share, 100 * min(max(centre - half, 0), share), 100 * max(min(centre + half, 1), share)
    )


def kappa(patients: Any, first: ArrayLike, second: ArrayLike) -> Estimate:
    """Cohen's, of two readings of each row; NaN if both use a single category.

    It is 1 less the share of disagreements over that which chance gives, and has that share's interval.
    """
    first, second = np.asarray(first), np.asarray(second)
    by_chance = 100 - 100 * sum((first == one).mean() * (second == one).mean() for one in set(first))
    if not first.size or by_chance < 1e-9:
        return Estimate(math.nan)
    share, low, high = share_over(patients, first != second)
    return Estimate(*np.maximum(1 - np.array([share, high, low]) / by_chance, -1).tolist())


def limits_of_agreement(patients: Any, differences: ArrayLike) -> LimitsOfAgreement:
    """Bland and Altman's, for several differences a patient.

    A single difference varies between patients and within them. The estimate of that sum, and the limits'
    intervals, are Zou's (2013).
    """
    codes, values = pd.factorize(np.asarray(patients))[0], np.asarray(differences, np.float64)
    means, bias = statistics.by_patient(codes, values), mean_over(codes, values)
    count, repeats = means.size, values.size - means.size
    between = statistics.sd(means) ** 2
    if math.isnan(between):
        return LimitsOfAgreement(count, bias, Estimate(math.nan), Estimate(math.nan))
    within = np.square(values - means[codes]).sum() / max(repeats, 1) * (1 - np.mean(1 / np.bincount(codes)))
    parts, freedom = np.array([between, within]), np.array([count - 1, max(repeats, 1)])
    least, most = (np.linalg.norm(parts * (1 - freedom / special.chdtri(freedom, p))) for p in (0.025, 0.975))
    reach, shortest, longest = _Z * np.sqrt(np.maximum(parts.sum() + np.array([0, -least, most]), 0))
    inwards, outwards = np.hypot(_Z * math.sqrt(between / count), [reach - shortest, longest - reach])
    if count < FEWEST_PATIENTS:
        inwards = outwards = math.nan
    lower, upper = bias.value - reach, bias.value + reach
    return LimitsOfAgreement(
        count,
        bias,
        Estimate(lower, lower - outwards, lower + inwards),
        Estimate(upper, upper - inwards, upper + outwards),
    )


@lru_cache(maxsize=16)
def _resamples(patients: int) -> Values:
    """(resamples, patients): each patient's share of each. They are fixed, so that a report is repeatable."""
    return (
        np.random.default_rng(0).multinomial(patients, np.full(patients, 1 / patients), _RESAMPLES) / patients
    )
