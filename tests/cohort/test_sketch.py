import numpy as np
import phantoms
import pytest
from scipy import ndimage

from petgate.cohort.sketch import repeats, sketch
from petgate.simulation.exam import simulate_exam
from petgate.simulation.scanner import Scanner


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
    found = repeats(enumerate([sketch(image)] for image in [*images, disguise(images[4])]))
    assert found == {len(images): 4}


def test_images_without_noise_are_copies_only_if_identical():
    flat = np.ones((8, 8, 60))
    assert repeats(enumerate([sketch(image)] for image in (flat, 2 * flat, flat))) == {2: 0}


def test_one_anatomy_under_different_noise_is_no_copy():
    studies = phantoms.holdout(100)
    assert repeats(enumerate([sketch(study.ac.array), sketch(study.nac.array)] for study in studies)) == {}
