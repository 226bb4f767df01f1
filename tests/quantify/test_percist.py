import numpy as np
import pytest

from petgate.quantify.percist import Burden, Response, liver_sphere, response, why_not_comparable


def burden(peaks, glycolysis=100.0, liver=(1.0, 0.1)):
    return Burden(*liver, peaks, glycolysis)


@pytest.mark.parametrize(
    ("baseline", "later", "expected"),
    [
        ({1: 10}, burden({1: 7}), Response.PARTIAL),
        ({1: 10}, burden({1: 7.1}), Response.STABLE),
        ({1: 2}, burden({1: 1.3}), Response.STABLE),  # 35%, but not 0.8 SUL
        ({1: 10}, burden({1: 13}), Response.PROGRESSION),
        ({1: 2}, burden({1: 2.7}), Response.STABLE),
        ({1: 10}, burden({1: 3, 2: 4}), Response.PROGRESSION),  # a new lesion
        ({1: 10, 2: 3}, burden({1: 2, 2: 9}), Response.STABLE),  # the hottest need not be the same one
        ({1: 10}, burden({1: 10}, 175), Response.PROGRESSION),
        ({1: 10}, burden({1: 9}, 175), Response.STABLE),
        ({1: 10}, burden({1: 0.9}), Response.COMPLETE),
        ({1: 10}, burden({}), Response.COMPLETE),
        ({1: 1.69}, burden({1: 9}), Response.NOT_ASSESSABLE),  # under 1.5 × 1 + 2 × 0.1
    ],
)
def test_categories_follow_percist(baseline, later, expected):
    assert response(burden(baseline), later) == expected


def test_unmatched_lesions_are_new_only_if_there_are_more():
    assert response(burden({1: 10}), burden({2: 10}), lesions_matched=False) == Response.STABLE
    assert response(burden({1: 10}), burden({1: 9, 2: 5}), lesions_matched=False) == Response.PROGRESSION


def test_the_sphere_is_three_centimetres_wide_and_inside_the_thickest_part():
    liver = np.zeros((60, 30, 30), bool)
    liver[30:55, 3:27, 3:27] = liver[5:30, 10:18, 10:18] = True
    sphere = liver_sphere(liver, (2.0, 2.0, 2.0))
    assert liver[sphere].all()
    assert sphere[0].min() >= 30
    assert sphere[0].size * 8 / 1000 == pytest.approx(14.1, rel=0.03)
    assert liver_sphere(liver[:30], (2.0, 2.0, 2.0)) is None


@pytest.mark.parametrize(
    ("liver", "uptake", "dose", "named"),
    [
        ((2.0, 2.29), (60, 75), (300, 359), []),
        ((2.0, 2.35), (None, 60), (None, None), ["liver"]),
        ((1.0, 1.25), (60, 76), (300, 361), ["liver", "uptake", "dose"]),
        ((None, None), (45, 50), (300, 300), ["uptake"]),
    ],
)
def test_visits_are_comparable_only_within_percists_limits(liver, uptake, dose, named):
    assert [reason.split()[0] for reason in why_not_comparable(liver, uptake, dose)] == named
