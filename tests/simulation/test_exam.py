from collections import Counter
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from petgate.imaging.labels import Organ
from petgate.simulation.chest import paint_lung_disease
from petgate.simulation.exam import Pose, build_phantom, paint_body, position, simulate_exam
from petgate.simulation.patient import draw_patient
from petgate.tomography.scanner import Scanner

SMOKE, DEMO = Scanner(48, 11.0, 12.0), Scanner(96, 5.5, 6.5)
#: Scanned from the top of the head.
SEED = (3,)


@pytest.fixture(scope="module")
def exam():
    return simulate_exam(SEED, 1, DEMO)


def centre(exam, organ):
    return np.array(ndimage.center_of_mass(exam.organs == organ))


def healthy(exam, organ):
    return ndimage.binary_erosion((exam.organs == organ) & (exam.lesions == 0), iterations=2)


def test_the_same_arguments_give_the_same_exam():
    first, second = simulate_exam(SEED, 2, SMOKE), simulate_exam(SEED, 2, SMOKE)
    for name, value in vars(first).items():
        np.testing.assert_array_equal(value, getattr(second, name))


def test_organs_lie_where_they_do_in_a_person(exam):
    x, y, z = ({organ: centre(exam, organ)[axis] for organ in Organ} for axis in range(3))
    assert x[Organ.KIDNEY_LEFT] < x[Organ.HEART] < x[Organ.REST] < x[Organ.LIVER]
    assert x[Organ.REST] < x[Organ.KIDNEY_RIGHT]
    assert y[Organ.KIDNEY_LEFT] < y[Organ.HEART]
    assert z[Organ.BLADDER] < z[Organ.KIDNEY_RIGHT] < z[Organ.LIVER] < z[Organ.LUNG] < z[Organ.BRAIN]


@pytest.mark.parametrize(
    ("organ", "least_ml", "most_ml"),
    [
        (Organ.BRAIN, 1000, 1800),
        (Organ.LUNG, 1963, 5598),
        (Organ.HEART, 350, 1000),
        (Organ.KIDNEY_LEFT, 90, 250),
        (Organ.LIVER, 1047, 2409),
    ],
)
def test_organs_have_an_adults_volume(exam, organ, least_ml, most_ml):
    assert least_ml < (exam.organs == organ).sum() * np.prod(exam.spacing_mm) / 1000 < most_ml


def test_the_median_patient_has_the_measured_lungs_liver_and_bladder():
    """The medians of 150 patients of autoPET."""
    rows = []
    for number in range(40):
        patient = replace(draw_patient((number,)), scan_range=(-900, 20))
        organs = build_phantom((number,), patient, 1, 2.2, SMOKE).organs
        brain, lung, bladder = (
            np.nonzero(organs == o)[2].mean() for o in (Organ.BRAIN, Organ.LUNG, Organ.BLADDER)
        )
        volumes_ml = np.bincount(organs.ravel())[[Organ.LUNG, Organ.LIVER, Organ.BLADDER]] * 1.452
        rows.append([*volumes_ml, 12 * (brain - lung), 12 * (lung - bladder)])
    medians = np.median(rows, axis=0)
    assert medians[:3] == pytest.approx([3258, 1601, 123], rel=0.15)
    assert medians[3:] == pytest.approx([297, 415], rel=0.04)


def test_collapse_and_effusion_fill_some_lungs_and_only_lungs():
    patient, random = replace(draw_patient(SEED), scan_range=(-560, -300)), np.random.default_rng(0)
    healthy = position(patient, Pose(), SMOKE, random, random)
    paint_body(healthy, patient, 2.2, random, random)
    kinds = Counter()
    for _ in range(100):
        canvas = deepcopy(healthy)
        paint_lung_disease(canvas, patient, random, random)
        filled = canvas.hu > healthy.hu + 500
        assert ndimage.binary_dilation(healthy.organs == Organ.LUNG)[filled].all()
        kinds[
            "effusion" if (canvas.organs != healthy.organs).any() else "collapse" if filled.any() else "none"
        ] += 1
    assert 4 < min(kinds["effusion"], kinds["collapse"]) < 20
    assert kinds["none"] > 65


def test_the_liver_has_clinical_uptake_and_noise(exam):
    liver = exam.ac[healthy(exam, Organ.LIVER)]
    assert 1.7 < liver.mean() < 3
    assert 0.1 < liver.std() / liver.mean() < 0.2


def test_the_ct_shows_lung_liver_bone_and_a_bed_behind_the_patient(exam):
    assert -880 < np.median(exam.ct[healthy(exam, Organ.LUNG)]) < -650
    assert 35 < np.median(exam.ct[healthy(exam, Organ.LIVER)]) < 70
    assert 0.03 < np.mean(exam.ct[exam.organs > 0] > 150) < 0.15
    bed = (exam.ct > -900) & ~ndimage.binary_dilation(exam.organs > 0, iterations=2)
    assert bed.any(axis=(0, 1)).all()
    assert np.nonzero(bed)[1].max() < centre(exam, Organ.REST)[1]


def test_nac_has_hot_lungs_and_hot_skin_that_ac_lacks(exam):
    body = exam.organs > 0
    skin = body & ~ndimage.binary_erosion(body, border_value=1)
    lung, rest = healthy(exam, Organ.LUNG), healthy(exam, Organ.REST)
    for region in (lung, skin):
        assert np.median(exam.nac[region]) > np.median(exam.nac[rest])
        assert np.median(exam.ac[region]) < np.median(exam.ac[rest])


def test_a_patient_is_the_same_on_another_scanner_and_at_another_visit(exam):
    coarse, later = simulate_exam(SEED, 1, SMOKE), simulate_exam(SEED, 2, SMOKE)
    assert (coarse.sex, coarse.weight_kg, coarse.dose_mbq) == (exam.sex, exam.weight_kg, exam.dose_mbq)
    assert (later.sex, later.height_cm) == (exam.sex, exam.height_cm)
    assert exam.day == 0 < later.day
    places_mm = [
        (np.array(ndimage.center_of_mass(e.lesions == 1)) - (np.array(e.ac.shape) - 1) / 2) * e.spacing_mm
        for e in (exam, coarse, later)
    ]
    assert np.linalg.norm(places_mm[0] - places_mm[1]) < 8
    assert 0 < np.linalg.norm(places_mm[1] - places_mm[2]) < 35


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_every_exam_is_whole_finite_and_has_a_lesion_to_follow(patient, visit):
    exam = simulate_exam((patient,), visit, SMOKE)
    arrays = (exam.nac, exam.ac, exam.ct, exam.organs, exam.lesions)
    assert [array.dtype.name for array in arrays] == ["float32", "float32", "int16", "uint8", "uint8"]
    assert len({array.shape for array in arrays}) == 1
    assert all(0 <= pet.min() < pet.max() < 150 for pet in (exam.nac, exam.ac))
    assert set(np.unique(exam.organs)) >= set(Organ) - {Organ.BRAIN, Organ.BLADDER}
    x, y, _ = np.nonzero(exam.organs)
    assert np.hypot(x - 23.5, y - 23.5).max() <= 23.5
    assert (exam.lesions == 1).sum() >= 2
    assert exam.organs[exam.lesions > 0].all()


def test_visit_zero_and_a_narrow_field_of_view_are_refused():
    with pytest.raises(ValueError, match="count from 1"):
        simulate_exam(SEED, 0, SMOKE)
    with pytest.raises(ValueError, match="raise matrix or pixel_mm"):
        simulate_exam(SEED, 1, Scanner(32, 11.0, 12.0))
