"""`benchmarks/report_statistics.py` has the long simulations."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from petgate.evaluation import intervals, statistics
from petgate.evaluation.statistics import Estimate


def clustered(random, patients, most=6):
    """Differences of mean 2, with an SD of 3 between patients and of 4 within: 5 in all."""
    owner = np.repeat(np.arange(patients), random.integers(1, most + 1, patients))
    return owner, 2 + random.normal(0, 3, patients)[owner] + random.normal(0, 4, owner.size)


@pytest.mark.parametrize("patients", [10, 30])
def test_intervals_cover_the_truth_95_times_in_100(patients):
    random, hits = np.random.default_rng(patients), []
    for _ in range(700):
        owner, values = clustered(random, patients)
        limits, share = intervals.limits_of_agreement(owner, values), intervals.share_over(owner, values > 7)
        truths = (limits.bias, 2), (limits.upper, 2 + 1.96 * 5), (share, 100 * stats.norm.sf(1))
        hits.append([one.low <= truth <= one.high for one, truth in truths])
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 3, abs=0.02)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_repeating_or_shuffling_rows_does_not_change_a_means_interval(seed):
    owner, values = clustered(random := np.random.default_rng(seed), 12)
    rows = random.permutation(np.tile(np.arange(owner.size), 5))
    assert intervals.mean_over(owner[rows], values[rows]) == pytest.approx(intervals.mean_over(owner, values))


def test_limits_of_agreement_are_those_of_an_analysis_of_variance_worked_on_paper():
    # Means 2, 5 and 11: the mean squares are 42 between and 2 within, so the variance is 2 + (42 - 2) / 2.
    limits = intervals.limits_of_agreement(list("aabbcc"), [1, 3, 4, 6, 10, 12])
    assert (limits.lower.value, limits.upper.value) == pytest.approx(
        6 + 1.96 * np.sqrt(22) * np.array([-1, 1]), 1e-3
    )
    assert math.isnan(limits.upper.high)


def test_limits_of_agreement_are_a_mixed_models_with_unequal_numbers_of_lesions():
    from statsmodels.regression.mixed_linear_model import MixedLM

    owner, values = clustered(np.random.default_rng(0), 120)
    fit = MixedLM(values, np.ones(owner.size), owner).fit()
    expected = fit.fe_params[0] + 1.96 * np.sqrt(fit.cov_re[0, 0] + fit.scale) * np.array([-1, 1])
    limits = intervals.limits_of_agreement(owner, values)
    # The model weighs patients by their lesions, and the limits weigh them alike.
    assert [limits.lower.value, limits.upper.value] == pytest.approx(
        list(expected), abs=0.03 * np.ptp(expected)
    )


def test_a_share_of_none_has_wilsons_interval_and_one_patients_errors_widen_it():
    owner = np.repeat(np.arange(10), 4)
    wilson = stats.binomtest(0, 40).proportion_ci(method="wilson")
    assert intervals.share_over(owner, np.zeros(40)) == pytest.approx((0, 0, 100 * wilson.high))
    together, apart = (intervals.share_over(owner, wrong) for wrong in (owner == 0, np.arange(40) % 10 == 0))
    assert (together.value, apart.value, together.high > apart.high + 10) == (10, 10, True)


def test_kappa_is_scikit_learns_and_perfect_agreement_still_has_an_interval():
    first, second = np.random.default_rng(0).choice(list("abc"), (2, 30))
    owner = pd.Series(np.arange(30) // 2)
    assert intervals.kappa(owner, first, second).value == pytest.approx(cohen_kappa_score(first, second))
    assert intervals.kappa(owner, first, first) == pytest.approx((1, 0.83, 1), abs=0.02)
    assert math.isnan(intervals.kappa(owner, ["a"] * 30, ["a"] * 30).value)


def test_the_patients_that_clear_a_limit_are_worked_on_paper():
    # Mean 3 and SD 2: t(17) × 2 / √18 = 0.995, and (t(33) + 0.842) × 2 / √34 = 0.987.
    half = stats.t.ppf(0.975, 9) * 2 / 10**0.5
    assert statistics.patients_to_clear(Estimate(3, 3 - half, 3 + half), 10, 4) == (18, 34)
    assert statistics.patients_to_clear(Estimate(4, 4 - half, 4 + half), 10, 4) == (None, None)
