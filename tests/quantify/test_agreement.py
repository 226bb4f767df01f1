import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from petgate.quantify.agreement import agreement

seeds = st.integers(0, 2**32 - 1)


def test_metrics_match_a_case_worked_on_paper():
    # Errors 0, 1, -1, 2: their sum is 2 and their squares 6. Σr = 10, Σr² = 30, and the peak is 4.
    found = agreement(np.array([1, 2, 3, 4]), np.array([1, 1, 4, 2]))
    assert found.me == pytest.approx(20)
    assert found.nmse == pytest.approx(20)
    assert found.psnr == pytest.approx(10.2803, abs=1e-4)  # 10 log10(16 / 1.5)
    assert found.ncc == pytest.approx(3 / math.sqrt(5 * 6))


def test_identical_images_have_infinite_psnr():
    image = np.array([1.0, 2.0, 5.0])
    assert agreement(image, image).psnr == math.inf


def test_one_hot_predicted_voxel_lowers_the_psnr():
    reference = np.linspace(1, 2, 1000)
    spiked = reference * 1.01
    spiked[0] = 1e4
    assert agreement(reference, spiked).psnr < 0 < agreement(reference, reference * 1.01).psnr


def test_sums_over_millions_of_float32_voxels_stay_exact():
    reference = np.full(5_000_000, 0.1, np.float32)
    assert agreement(reference, reference / 2).me == pytest.approx(50, abs=1e-9)


@given(seeds, st.floats(1e-3, 1e5))
def test_no_metric_depends_on_the_unit_and_ncc_is_scipys(seed, unit):
    reference, prediction = np.random.default_rng(seed).gamma(2, size=(2, 50))
    found = agreement(reference, prediction)
    assert vars(agreement(unit * reference, unit * prediction)) == pytest.approx(vars(found))
    assert found.ncc == pytest.approx(stats.pearsonr(reference, prediction).statistic)
