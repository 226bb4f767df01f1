"""The shipped weights, with no fine-tuning."""

from dataclasses import astuple

import numpy as np
import pytest
from commands import petgate
from hypothesis import given, settings
from hypothesis import strategies as st

from petgate.cohort.manifest import SPLITS, Scan
from petgate.cohort.sketch import sketch
from petgate.evaluation.leakage import Seen, find_overlap
from petgate.imaging.ct import body_mask
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.resample import resample
from petgate.models.attenuation.physics.model import Calibration, PhysicsModel
from petgate.models.attenuation.physics.pretrained import read_population
from petgate.models.attenuation.physics.recipe import SHIPPED_WEIGHTS, PhysicsRecipe
from petgate.models.attenuation.physics.training import new_networks
from petgate.simulation.exam import simulate_exam
from petgate.simulation.scanner import Scanner
from petgate.simulation.variety import draw_scanner, pretraining_exam, pretraining_seed


@pytest.fixture(scope="module")
def model():
    return PhysicsModel(PhysicsRecipe("physics", True), Calibration(), new_networks(0, SHIPPED_WEIGHTS))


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


@settings(max_examples=12)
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
    assert np.corrcoef(found[body], ac.array[body])[0, 1] == pytest.approx(0.935, abs=0.005)
    assert 100 * (1 - found[body].sum() / ac.array[body].sum()) == pytest.approx(16.5, abs=1)


def test_no_cohort_can_hold_a_pretraining_patients_seed():
    assert pretraining_seed(1)[1] not in range(len(SPLITS))


def test_the_scanners_cover_low_scatter_and_fine_and_coarse_voxels():
    scanners = [draw_scanner(np.random.default_rng(seed)) for seed in range(200)]
    assert len(set(map(astuple, scanners))) == 200
    assert min(scanner.scatter_fraction[0] for scanner in scanners) < 0.11
    assert min(s.pixel_mm for s in scanners) < 4 < 6.5 < max(s.pixel_mm for s in scanners)


def test_the_leakage_check_knows_a_pretraining_patient_by_id_and_by_image(exam):
    population = read_population(SHIPPED_WEIGHTS)
    seen = Seen.of([]).after_pretraining(population.patients, population.images)
    holdout = [
        (Scan("new", line=2), [sketch(exam.ac)]),
        (Scan("SIM0-P07", line=3), []),
        (Scan("renamed", line=4), [sketch(2 * pretraining_exam(5)[0].ac)]),
    ]
    overlap = find_overlap(holdout, Seen.model_validate_json(seen.model_dump_json()))
    assert (overlap.shared_patients, overlap.shared_images) == ((3,), (4,))


def test_pretrain_writes_weights_that_a_recipe_can_start_from(tmp_path):
    budget = "--patients", 2, "--anatomy-iterations", 1, "--iterations", 1
    assert petgate("pretrain", "mine.pt", *budget, cwd=tmp_path).status == 2
    assert petgate("pretrain", "mine.safetensors", *budget, cwd=tmp_path).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["mine.safetensors"]
    assert read_population(tmp_path / "mine.safetensors").patients == ["sim0-p01", "sim0-p02"]
    assert new_networks(0, tmp_path / "mine.safetensors").anatomist.net.head.weight.abs().sum() > 0
