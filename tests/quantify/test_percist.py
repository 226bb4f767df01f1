import numpy as np
import pytest

from petgate.quantify.percist import Burden, Conditions, Response, assess, liver_sphere, why_not_comparable
from petgate.quantify.tracking import Site


def burden(peaks, glycolysis=100.0, distinct=(), liver=1.0):
    return Burden(liver, 0.1, peaks, glycolysis, frozenset(distinct))


def response(baseline, later, beyond=()):
    """A number is one lesion at both visits. The other scan does not reach those `beyond`."""
    sites = [
        Site((n,) * (n in baseline), (n,) * (n in later.peaks), n not in beyond)
        for n in {*baseline, *later.peaks}
    ]
    return assess(burden(baseline), later, sites).response


@pytest.mark.parametrize(
    ("baseline", "later", "expected"),
    [
        ({1: 10}, burden({1: 7}), Response.PARTIAL),
        ({1: 10}, burden({1: 7.1}), Response.STABLE),
        ({1: 2}, burden({1: 1.3}), Response.STABLE),  # 35%, but not 0.8 SUL
        ({1: 10}, burden({1: 13}), Response.PROGRESSION),
        ({1: 2}, burden({1: 2.7}), Response.STABLE),
        ({1: 10}, burden({1: 3, 2: 4}), Response.PROGRESSION),  # a new lesion
        ({1: 10}, burden({2: 0.8}, distinct=[2]), Response.PROGRESSION),  # a faint one, as in a lung
        ({1: 10}, burden({1: 3, 2: 0.8}), Response.PARTIAL),  # drawn, but not to be seen
        ({1: 10, 2: 8}, burden({1: 2, 2: 9}), Response.STABLE),  # the hottest need not be the same one
        ({1: 10, 2: 3.5}, burden({1: 5, 2: 6.5}), Response.STABLE),  # another lesion is up by 86%
        ({1: 10, 2: 3}, burden({1: 5, 2: 3.95}), Response.STABLE),
        ({1: 10, 2: 3}, burden({1: 5, 2: 3.9}), Response.PARTIAL),  # by 30%, and no more
        ({1: 10, 2: 3}, burden({2: 4}), Response.STABLE),
        ({1: 10}, burden({1: 10}, 175), Response.PROGRESSION),
        ({1: 10}, burden({1: 9}, 175), Response.STABLE),
        ({1: 10}, burden({1: 0.9}), Response.COMPLETE),
        ({1: 10}, burden({1: 0.9}, distinct=[1]), Response.PARTIAL),  # under the liver, over the blood
        ({1: 10}, burden({1: 0.6}, distinct=[1]), Response.COMPLETE),
        ({1: 10}, burden({}), Response.COMPLETE),
        ({1: 1.69}, burden({1: 9}), Response.NOT_ASSESSABLE),  # under 1.5 × 1 + 2 × 0.1
        ({}, burden({1: 9}), Response.NOT_ASSESSABLE),
        ({1: 10}, burden({1: 5}, liver=0.7), Response.NOT_ASSESSABLE),
    ],
)
def test_categories_follow_percist(baseline, later, expected):
    assert response(baseline, later) == expected


@pytest.mark.parametrize(
    ("baseline", "later", "expected"),
    [
        ({1: 5, 9: 10}, {1: 5}, Response.NOT_ASSESSABLE),
        ({1: 5}, {1: 5, 9: 10}, Response.NOT_ASSESSABLE),
        ({1: 5, 9: 10}, {1: 5, 2: 4}, Response.PROGRESSION),
    ],
)
def test_a_lesion_beyond_the_other_scan_has_neither_gone_nor_appeared(baseline, later, expected):
    assert response(baseline, burden(later), beyond=[9]) == expected


def test_the_sphere_is_three_centimetres_wide_and_inside_the_thickest_part():
    liver = np.zeros((60, 30, 30), bool)
    liver[30:55, 3:27, 3:27] = liver[5:30, 10:18, 10:18] = True
    sphere = liver_sphere(liver, (2.0, 2.0, 2.0))
    assert liver[sphere].all()
    assert sphere[0].min() >= 30
    assert sphere[0].size * 8 / 1000 == pytest.approx(14.1, rel=0.03)
    assert liver_sphere(liver[:30], (2.0, 2.0, 2.0)) is None


@pytest.mark.parametrize(
    ("fact", "comparable", "not_comparable"),
    [
        ("liver", [(2.0, 2.3), (1.0, 1.25), (1.25, 1.0), (None, 9)], [(2.0, 2.31), (1.0, 1.26), (1.26, 1.0)]),
        (
            "uptake_min",
            [(50, 65), (70, 85), (65, 50), (None, 110), (60, None)],
            [(60, 76), (71, 71), (49, 55), (55, 49), (90, None), (None, 45)],
        ),
        ("dose_mbq", [(300, 360), (300, 240), (None, 900)], [(300, 361), (300, 239)]),
        ("tracer", [("FDG", None)], [("FDG", "PSMA"), ("PSMA", "PSMA")]),
        ("scanner", [("GE 690", "ge 690"), ("GE 690", None)], [("GE 690", "Siemens mCT")]),
        ("reconstruction", [("OSEM 2i", "OSEM 2i")], [("OSEM 2i", "QCFX")]),
        ("tof", [(True, True), (False, None)], [(True, False)]),
    ],
)
def test_visits_are_comparable_only_within_percists_limits(fact, comparable, not_comparable):
    def why(pair):
        if fact == "liver":
            return why_not_comparable(pair, (Conditions(), Conditions()))
        return why_not_comparable((None, None), tuple(Conditions(**{fact: value}) for value in pair))

    assert [why(pair) for pair in comparable] == [""] * len(comparable)
    word = "time of flight" if fact == "tof" else fact.split("_")[0]
    assert [pair for pair in not_comparable if word not in why(pair)] == []
