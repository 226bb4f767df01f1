from dataclasses import replace

import numpy as np
import phantoms
import pytest
from scipy import ndimage

from petgate.cohort.leakage import (
    Overlap,
    TrainingRecord,
    find_overlap,
    image_signature,
    repeats,
    signatures_of,
)
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

TRAINED = [phantoms.study(patient, line=patient) for patient in (50, 51)]
RECORD = TrainingRecord.of([signatures_of(one) for one in TRAINED])


def overlap_of(*studies):
    return find_overlap([signatures_of(one) for one in studies], RECORD)


def test_new_patients_share_nothing():
    assert overlap_of(*phantoms.holdout(3, 2)) == Overlap((), (), ())


def test_another_visit_of_a_training_patient_is_found_in_any_letter_case():
    later = phantoms.study(50, visit=2, line=7)
    assert overlap_of(replace(later, scan=replace(later.scan, patient="p50"))) == Overlap((7,), (), ())


def test_a_renamed_and_rescaled_copy_is_found_by_its_content():
    copy = replace(phantoms.study(1, line=7), ac=TRAINED[0].ac.with_array(TRAINED[0].ac.array * 1.1))
    assert overlap_of(copy) == Overlap((), (7,), ())


def test_one_scan_under_two_names_is_not_two_patients():
    first = phantoms.study(1, line=2)
    assert overlap_of(first, replace(first, scan=replace(first.scan, patient="twin", line=3))).repeated == (
        3,
    )


def test_the_record_holds_no_id_and_differs_between_cohorts():
    assert "p50" not in RECORD.model_dump_json().lower()
    assert not set(TrainingRecord.of([signatures_of(TRAINED[0])]).patients) & set(RECORD.patients)


@pytest.fixture(scope="module")
def images():
    scanner = Scanner(48, 11.0, 12.0)
    return [simulate_exam((patient,), visit, scanner).ac for patient in range(3) for visit in (1, 2, 3)]


@pytest.mark.parametrize(
    "disguise",
    [
        lambda image: image,
        lambda image: image * 2374.0,
        lambda image: np.round(image, 2),
        lambda image: image[::-1],
        lambda image: image[1:-1, 2:-2, 7:-5],
        lambda image: np.pad(image, 4),
        lambda image: ndimage.zoom(image, (1.5, 1.5, 1), order=1),
        lambda image: image * np.random.default_rng(0).normal(1, 0.005, image.shape),
    ],
)
def test_a_disguised_copy_is_recognised_and_other_visits_are_not(images, disguise):
    found = repeats(enumerate([image_signature(image)] for image in [*images, disguise(images[4])]))
    assert found == {len(images): 4}


def test_images_without_noise_are_copies_only_if_identical():
    flat = np.ones((8, 8, 60))
    assert repeats(enumerate([image_signature(image)] for image in (flat, 2 * flat, flat))) == {2: 0}


def test_one_anatomy_under_different_noise_is_no_copy():
    studies = phantoms.holdout(100)
    assert (
        repeats(
            enumerate(
                [image_signature(study.ac.array), image_signature(study.nac.array)] for study in studies
            )
        )
        == {}
    )
