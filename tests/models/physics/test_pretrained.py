"""The shipped weights, with no fine-tuning."""

import numpy as np
import pytest
from commands import petgate
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from petgate.cohort.leakage import TrainingRecord, find_overlap
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.imaging.body import body_mask
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample
from petgate.models.physics.kind import SHIPPED_WEIGHTS, PhysicsRecipe
from petgate.models.physics.model import Calibration, PhysicsModel
from petgate.models.physics.training import new_network, read_patients
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner


@pytest.fixture(scope="module")
def model():
    return PhysicsModel(new_network(0, SHIPPED_WEIGHTS), PhysicsRecipe("physics", True), Calibration())


@pytest.fixture(scope="module")
def exam():
    return simulate_exam((12,), 1, Scanner(128, 4.4, 7.0))


def test_the_file_is_at_most_5_mb():
    assert SHIPPED_WEIGHTS.stat().st_size <= 5_000_000


def test_a_new_patient_on_a_finer_grid_is_corrected_down_to_the_noise(model, exam):
    found = model.correct(exam.nac, exam.spacing_mm)
    assert (found.shape, found.dtype) == (exam.nac.shape, np.float32)
    for organ in (1, 3, 7):
        assert found[exam.organs == organ].sum() == pytest.approx(
            exam.ac[exam.organs == organ].sum(), rel=0.2
        )
    liver = exam.organs[1:] == 7
    assert np.corrcoef(*(np.diff(image, axis=0)[liver] for image in (found, exam.ac)))[0, 1] > 0.9


def test_the_output_scales_with_the_input_so_a_low_uptake_is_never_pulled_to_the_usual(model, exam):
    nac = exam.nac[:, :, 70:86]
    usual = model.correct(nac, exam.spacing_mm)
    np.testing.assert_allclose(1000 * model.correct(nac / 1000, exam.spacing_mm), usual, rtol=0.01, atol=0.01)


@settings(max_examples=8)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 5)),
    st.tuples(*[st.floats(0.5, 30)] * 3),
    st.sampled_from([0.0, 1.0, 500.0]),
)
def test_any_matrix_and_voxel_size_gives_finite_voxels_on_that_grid(model, shape, spacing_mm, level):
    nac = level * np.random.default_rng(0).uniform(-0.1, 1, shape).astype(np.float32)
    found = model.correct(nac, spacing_mm)
    assert found.shape == shape
    assert np.isfinite(found).all()
    assert found.min() >= 0
    assert level or found.max() < 1e-4


def test_the_real_exam_is_corrected_as_well_as_the_manual_says(model, real_data):
    folder = real_data("acrin-042")
    nac, ac = read_pet(folder / "PET_NAC"), read_pet(folder / "PET_AC")
    body = body_mask(resample(read_ct(folder / "CT"), ac, outside=-1000.0))
    found = model.correct(nac.array, nac.spacing_mm)
    assert np.corrcoef(found[body], ac.array[body])[0, 1] == pytest.approx(0.960, abs=0.005)
    assert 100 * (1 - found[body].sum() / ac.array[body].sum()) == pytest.approx(7.4, abs=1)


def test_the_leakage_check_knows_a_pretraining_patient_by_id():
    record = TrainingRecord.of([], read_patients(SHIPPED_WEIGHTS))
    holdout = [(Scan(name, line=line), []) for line, name in enumerate(["new", "SIM0-P07", "sim0-p2700"], 2)]
    overlap = find_overlap(holdout, TrainingRecord.model_validate_json(record.model_dump_json()))
    assert overlap.shared_patients == (3, 4)


def test_weights_of_the_earlier_design_are_refused_with_the_remedy(tmp_path):
    save_file({}, tmp_path / "earlier.safetensors", {"petgate": '{"format": 1, "patients": ["sim0-p01"]}'})
    with pytest.raises(BadInput, match=r"earlier design.*petgate pretrain"):
        read_patients(tmp_path / "earlier.safetensors")


def test_pretrain_writes_weights_that_a_recipe_can_start_from(tmp_path):
    budget = "--patients", 2, "--anatomy-iterations", 1, "--iterations", 1
    assert petgate("pretrain", "mine.pt", *budget, cwd=tmp_path).status == 2
    assert petgate("pretrain", "mine.safetensors", *budget, cwd=tmp_path).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["mine.safetensors"]
    assert read_patients(tmp_path / "mine.safetensors") == ["sim0-p01", "sim0-p02"]
    assert new_network(0, tmp_path / "mine.safetensors").unet.head.weight.abs().sum() > 0
