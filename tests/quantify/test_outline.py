import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from mannequin import SEEDS, mannequin
from scipy import ndimage

from petgate.quantify.outline import deepening, face_mask
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner


@given(SEEDS, st.booleans(), st.booleans(), st.sampled_from([1e-3, 1, 5e3]))
@example(768055, False, False, 1)  # thick forearms above the head, which blur makes over 10 cm deep
def test_the_face_is_masked_and_the_abdomen_is_not_in_any_build_and_unit(seed, with_lungs, corrected, scale):
    one = mannequin(seed)
    pet, spacing_mm = scale * one.ac.array, one.ac.spacing_mm
    if not corrected:
        pet = pet * np.exp(-0.02 * ndimage.distance_transform_edt(one.body, spacing_mm))
    mask = face_mask(pet, spacing_mm, one.lungs if with_lungs else None)
    assert mask[one.face].all()
    assert not mask[one.abdomen].any()


@given(SEEDS, st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_so_is_what_a_shorter_scan_shows_of_the_face(seed, bottom, top, with_lungs):
    one = mannequin(seed)
    chin, *_, crown = np.flatnonzero(one.face.any(axis=(0, 1)))
    kept = np.s_[:, :, round(bottom * chin) : round(chin + 1 + top * (crown - chin))]
    mask = face_mask(one.ac.array[kept], one.ac.spacing_mm, one.lungs[kept] if with_lungs else None)
    assert mask[one.face[kept]].all()


def test_an_airway_that_a_ct_takes_for_lung_does_not_unmask_the_face():
    one = mannequin(0)
    x, y, nose = np.argwhere(one.face).mean(axis=0).round().astype(int)
    lungs = one.lungs.copy()
    lungs[x : x + 2, y : y + 2, np.argwhere(lungs)[:, 2].max() : nose] = True
    assert face_mask(one.ac.array, one.ac.spacing_mm, lungs)[one.face].all()


def test_an_empty_image_has_no_face():
    assert not face_mask(np.zeros((8, 8, 8)), (4.0, 4.0, 4.0), None).any()


def test_a_correction_deepens_a_scan_with_time_of_flight_whose_nac_has_another_outline():
    exam = simulate_exam((0, 2, 1), 1, Scanner(96, 5.5, 26.0, tof_ps=380))
    assert deepening(exam.ac, exam.nac, exam.spacing_mm) > 1.3
    assert deepening(exam.nac, 100 * exam.ac, exam.spacing_mm) < 0.8
