import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from petgate.evaluation import statistics


@given(st.integers(0, 2**32 - 1), st.integers(2, 40))
def test_p_values_and_intervals_are_scipys(seed, count):
    reference, prediction = np.random.default_rng(seed).normal(4, 1, (2, count))
    expected = stats.ttest_rel(prediction, reference)
    assert statistics.paired_p(reference, prediction) == pytest.approx(expected.pvalue)
    assert statistics.interval(prediction - reference, 90) == pytest.approx(
        tuple(expected.confidence_interval(0.9))
    )


def test_rounding_is_no_difference_but_a_steady_small_one_is():
    reference = np.linspace(2, 6, 10)
    assert statistics.paired_p(reference, reference * (1 + 1e-7)) == 1
    assert statistics.paired_p(reference, reference + 1e-3) < 1e-9


def test_a_patient_counts_once_and_a_nan_is_not_skipped():
    means = statistics.by_patient(["b", "a", "b", "b", "c", "c"], [1, 10, 2, 6, 1, math.nan])
    np.testing.assert_array_equal(means, [3, 10, math.nan])


def test_holm_matches_a_case_worked_on_paper():
    np.testing.assert_allclose(statistics.holm(np.array([0.04, 0.01, 0.03, 0.5])), [0.09, 0.04, 0.09, 0.5])


def test_the_patients_needed_are_the_fewest_whose_interval_fits():
    values = np.array([-18.0, 2, 22])  # mean 2, SD 20: t(18) × 20 / √19 = 7.96, and t(17) × 20 / √18 = 8.20
    assert statistics.patients_to_fit(values, 10, 90) == 19
    assert statistics.patients_to_fit(values + 9, 10, 90) is None
