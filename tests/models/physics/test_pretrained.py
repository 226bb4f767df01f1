"""The shipped weights, with no fine-tuning."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petgate.models.physics.model import PhysicsModel
from petgate.models.weights import SHIPPED_PHYSICS
from petgate.simulation.exam import build_phantom, examine
from petgate.simulation.patient import draw_patient
from petgate.tomography.reconstruction import ScannerHeader
from petgate.tomography.scanner import Scanner

SCANNER = Scanner(128, 4.4, 7.0, iterations=2, subsets=10, tof_ps=380)
HEADER = ScannerHeader(reconstruction=str(SCANNER.nac))


@pytest.fixture(scope="module")
def model():
    return PhysicsModel.pretrained(SHIPPED_PHYSICS)


@pytest.fixture(scope="module")
def exam():
    patient = replace(draw_patient((12,)), scan_range=(-600, -380))
    return examine((12,), patient, 1, build_phantom((12,), patient, 1, 2.2, SCANNER), SCANNER)


def test_a_new_patient_on_a_finer_grid_is_corrected_down_to_the_noise(model, exam):
    found = model.correct(exam.nac, exam.spacing_mm, HEADER)
    assert (found.shape, found.dtype) == (exam.nac.shape, np.float32)
    for organ in (1, 3, 7):
        assert found[exam.organs == organ].sum() == pytest.approx(
            exam.ac[exam.organs == organ].sum(), rel=0.2
        )
    liver = exam.organs[1:] == 7
    assert np.corrcoef(*(np.diff(image, axis=0)[liver] for image in (found, exam.ac)))[0, 1] > 0.9


def test_the_output_scales_with_the_input_so_a_low_uptake_is_never_pulled_to_the_usual(model, exam):
    nac = exam.nac[:, :, 8:20]
    usual = model.correct(nac, exam.spacing_mm, HEADER)
    np.testing.assert_allclose(
        1000 * model.correct(nac / 1000, exam.spacing_mm, HEADER), usual, rtol=0.01, atol=0.01
    )


@settings(max_examples=3)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 5)),
    st.tuples(*[st.floats(0.5, 30)] * 3),
    st.sampled_from([0.0, 1.0, 500.0]),
)
def test_any_matrix_and_voxel_size_gives_finite_voxels_on_that_grid(model, shape, spacing_mm, level):
    nac = level * np.random.default_rng(0).uniform(-0.1, 1, shape).astype(np.float32)
    quick = replace(model, recipe=replace(model.recipe, readings=2))
    found = quick.correct(nac, spacing_mm, ScannerHeader(None, "1i 4s", tof=shape[0] % 2 == 1))
    assert found.shape == shape
    assert np.isfinite(found).all()
    assert found.min() >= 0
    assert level or found.max() < 1e-4
