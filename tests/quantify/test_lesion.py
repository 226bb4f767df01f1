import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.quantify.lesion import find_lesions, peak_kernel

SPACING = (4.0, 4.0, 4.0)


def bar():
    """Three voxels of 4, 6 and 8 in a background of 1: mean 6, SD 2."""
    image, lesions = np.ones((9, 9, 9)), np.zeros((9, 9, 9), int)
    image[3:6, 4, 4], lesions[3:6, 4, 4] = (4, 6, 8), 1
    return image, lesions, np.ones_like(lesions)


def test_snr_and_cnr_match_a_case_worked_on_paper():
    image, lesions, body = bar()
    lesion = find_lesions(lesions, body, SPACING)[1]
    assert lesion.margin.sum() == 14
    assert (lesion.measure(image).snr, lesion.measure(image).cnr) == pytest.approx((3, 2.5))


def test_the_margin_leaves_out_air_and_other_lesions():
    image, lesions, body = bar()
    image[6, 4, 4], lesions[6, 4, 4] = 50, 2
    image[2, 4, 4], body[2, 4, 4] = 0, 0
    assert find_lesions(lesions, body, SPACING)[1].measure(image).cnr == pytest.approx(2.5)


def test_the_margin_is_two_millimetres_where_voxels_are_smaller():
    _, lesions, body = bar()
    lesion = find_lesions(lesions, body, (1.0, 4.0, 4.0))[1]
    assert lesion.margin.sum() == 16


def test_a_lesion_of_one_voxel_has_no_snr():
    image, lesions, body = bar()
    lesions[4:] = 0
    assert math.isnan(find_lesions(lesions, body, SPACING)[1].measure(image).snr)


@given(st.tuples(*[st.floats(1, 12)] * 3))
def test_the_peak_sphere_holds_one_millilitre_on_any_grid(spacing):
    assert peak_kernel(spacing).sum() * math.prod(spacing) == pytest.approx(1000, rel=0.002)


def test_one_hot_voxel_counts_by_its_share_of_the_sphere():
    image, lesions, body = bar()
    image[3:6, 4, 4] = 1, 101, 1
    # The voxel lies wholly inside, and is 64 of the 1,000 mm³.
    assert find_lesions(lesions, body, SPACING)[1].measure(image).suvpeak == pytest.approx(7.4, abs=0.01)


def test_suvpeak_matches_sampling_the_sphere_at_random():
    random = np.random.default_rng(0)
    image, lesions, body = bar()
    image, spacing = random.gamma(2, size=image.shape), (3.65, 3.65, 3.27)
    points = random.uniform(-6.204, 6.204, (400_000, 3))
    offsets = np.rint(points[np.linalg.norm(points, axis=1) <= 6.204] / spacing).astype(int)
    expected = max(image[tuple((offsets + centre).T)].mean() for centre in np.argwhere(lesions))
    assert find_lesions(lesions, body, spacing)[1].measure(image).suvpeak == pytest.approx(
        expected, rel=0.005
    )


def test_suvpeak_is_not_diluted_at_the_edge_of_the_field_of_view():
    lesions = np.zeros((5, 5, 5), int)
    lesions[0, 0, :2] = 1
    peak = find_lesions(lesions, lesions + 1, SPACING)[1].measure(np.full(lesions.shape, 7.0)).suvpeak
    assert peak == pytest.approx(7)
