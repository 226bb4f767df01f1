from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.simulation.lesions import draw_lesions
from petgate.simulation.patient import MAX_REACH_MM, draw_patient, draw_visit

seeds = st.tuples(st.integers(0, 2**32), st.integers(0, 500))


@pytest.fixture(scope="module")
def patients():
    return [draw_patient((n,)) for n in range(60)]


def test_a_trailing_zero_makes_another_patient():
    assert draw_patient((1,)) != draw_patient((1, 0))


def test_a_belly_too_deep_for_the_bore_is_flattened_since_no_narrowing_would_fit_it():
    habitus = draw_patient((0, 3, 1296)).habitus
    assert habitus.survey()[1] <= MAX_REACH_MM
    assert habitus.breadth > 0.75


def test_patients_have_the_build_of_adults(patients):
    bmi = np.array([p.weight_kg / (p.habitus.height_cm / 100) ** 2 for p in patients])
    assert 16 < bmi.min() < 21
    assert 29 < bmi.max() < 42
    assert np.corrcoef(bmi, [p.habitus.fat_mm for p in patients])[0, 1] > 0.7


def test_both_sexes_arm_positions_and_scan_ranges_occur(patients):
    assert len({(p.habitus.sex, p.habitus.arms_up, p.scan_range[1] > 0) for p in patients}) == 8


def test_scans_run_from_half_a_metre_to_over_a_metre(patients):
    lengths_mm = [top - bottom for bottom, top in (p.scan_range for p in patients)]
    assert min(lengths_mm) < 700
    assert max(lengths_mm) > 1100


@given(seeds)
def test_any_two_visits_are_comparable_by_percist(seed):
    patient = draw_patient(seed)
    for earlier, later in combinations([draw_visit(seed, patient, v) for v in range(1, 6)], 2):
        assert earlier.day < later.day
        assert 50 <= earlier.uptake_min <= 70
        assert later.uptake_min >= 50
        assert later.uptake_min == pytest.approx(earlier.uptake_min, abs=15)
        assert later.dose_mbq == pytest.approx(earlier.dose_mbq, rel=0.2)
        assert later.liver_suv == pytest.approx(earlier.liver_suv, abs=0.3)  # SUL is lower still


@given(seeds, st.integers(1, 40))
def test_the_first_lesion_lasts_and_all_are_of_clinical_size(seed, visit):
    lesions = draw_lesions(draw_patient(seed), np.random.default_rng(seed))
    assert 3 <= len(lesions) <= 8
    assert lesions[0].at(visit)[0] >= 20
    assert all(10 <= state[0] <= 100 for lesion in lesions if (state := lesion.at(visit)))


def test_some_patients_have_a_mass_in_the_lung_or_a_raised_dome(patients):
    rng = np.random.default_rng(0)
    firsts = [draw_lesions(patient, rng)[0] for patient in patients]
    assert 3 <= sum(first.site == "lung" and first.diameter_mm > 50 for first in firsts) <= 18
    assert 2 <= sum(abs(patient.layout.raised_dome_mm) > 20 for patient in patients) <= 12


def test_lesions_grow_shrink_vanish_and_appear_at_every_site(patients):
    rng = np.random.default_rng(0)
    lesions = [lesion for p in patients for lesion in draw_lesions(p, rng)]
    courses = [(lesion.at(1), lesion.at(3)) for lesion in lesions]
    assert {lesion.site for lesion in lesions} == {
        "lung",
        "liver",
        "bone",
        "mediastinum",
        "heart",
        "nodes",
        "muscle",
        "kidney",
        "bladder",
    }
    assert any(first and not last for first, last in courses)
    assert any(last and not first for first, last in courses)
    assert any(first and last and last[0] > 1.3 * first[0] for first, last in courses)
    assert any(first and last and last[0] < 0.7 * first[0] for first, last in courses)
