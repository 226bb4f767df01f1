from dataclasses import replace

import numpy as np
import pytest
import torch

from petgate.errors import BadInput
from petgate.models.physics.kind import KIND, PhysicsRecipe
from petgate.models.physics.model import PhysicsModel
from petgate.models.physics.training import train_physics
from petgate.models.training import Pair
from petgate.models.weights import SHIPPED_PHYSICS
from petgate.simulation.exam import build_phantom, examine, simulate_exam
from petgate.simulation.patient import draw_patient
from petgate.tomography.reconstruction import ScannerHeader
from petgate.tomography.scanner import Scanner

pytestmark = pytest.mark.usefixtures("thin_slabs")
SCANNER = Scanner(48, 11.0, 12.0, iterations=1, subsets=8, tof_ps=550)
HEADER = ScannerHeader("Ours", "OSEM 1i 8s 6mm TOF 550ps")
RECIPE = PhysicsRecipe("physics", True, anatomy_iterations=2, iterations=3, checkpoint_every=2, readings=2)


@pytest.fixture(scope="module")
def pairs():
    """Eight slices each, from the chest down."""
    exams = [simulate_exam((20, number), 1, SCANNER) for number in range(3)]
    tops = [int(np.flatnonzero((exam.organs == 7).any((0, 1)))[-1]) + 3 for exam in exams]
    images = [
        [a[:, :, top - 8 : top] for a in (e.nac, e.ac, e.ct)] for e, top in zip(exams, tops, strict=True)
    ]
    return [
        Pair(nac, ac, exams[0].spacing_mm, ct.astype(np.float32), None, HEADER, HEADER)
        for nac, ac, ct in images
    ]


def tuned(recipe, pairs, folder, **options):
    weights = next(iter(KIND.named_files(recipe, folder)), None)
    return train_physics(recipe, pairs, [], 0, folder / "checkpoint.safetensors", weights, **options)


def corrected(model, pair):
    return model.correct(pair.nac, pair.spacing_mm)


def test_a_run_stopped_in_its_second_round_resumes_to_the_same_model_which_saves_whole(pairs, tmp_path):
    def stop_at_the_end(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    whole, whole_curves = tuned(RECIPE, pairs[:1], tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        tuned(RECIPE, pairs[:1], tmp_path, report=stop_at_the_end)
    steps = []
    resumed, curves = tuned(RECIPE, pairs[:1], tmp_path, report=lambda done, total: steps.append(done))
    assert (steps, curves) == ([4, 5], whole_curves)
    resumed.save(tmp_path)
    loaded = PhysicsModel.load(tmp_path)
    image = corrected(loaded, pairs[2])
    np.testing.assert_array_equal(image, corrected(whole, pairs[2]))

    # What it learned of its site's bed would mislead it on another scanner.
    nac, spacing_mm, other = pairs[2].nac, pairs[2].spacing_mm, replace(HEADER, scanner="Theirs")
    shipped = replace(PhysicsModel.pretrained(SHIPPED_PHYSICS), recipe=RECIPE).correct(nac, spacing_mm, other)
    np.testing.assert_array_equal(loaded.correct(nac, spacing_mm, other), shipped)
    assert np.abs(image - shipped).max() > 0.01


def test_settings_that_no_header_states_are_found_from_the_pairs(tmp_path):
    scanner = Scanner(96, 5.5, 6.5, tof_ps=380)
    patient = replace(draw_patient((3,)), scan_range=(-600, -420))
    exam = examine((3,), patient, 1, build_phantom((3,), patient, 1, 2.2, scanner), scanner)
    header = ScannerHeader(reconstruction="2 iterations, 16 subsets, 6 mm")
    pair = Pair(exam.nac, exam.ac, exam.spacing_mm, exam.ct.astype(np.float32), None, header, header)
    model, _ = tuned(replace(RECIPE, anatomy_iterations=0, iterations=0), [pair], tmp_path)
    assert model.site.nac == model.site.ac == scanner.nac


def test_without_a_ct_it_still_learns_a_sites_own_scale_and_contrast(pairs, tmp_path):
    site = [replace(pair, nac=pair.nac / 5000, ac=pair.ac**0.8, ct_hu=None) for pair in pairs]
    errors = []
    for iterations in (0, 9):
        recipe = replace(RECIPE, iterations=iterations, anatomy_iterations=0, learning_rate=2e-3)
        model, _ = tuned(recipe, site[:1], tmp_path / str(iterations))
        body = site[2].ac > 0.3
        errors.append(np.abs(corrected(model, site[2]) - site[2].ac)[body].sum() / site[2].ac[body].sum())
    assert errors[1] < min(0.85 * errors[0], 0.15)


def test_from_nothing_it_needs_a_ct_and_one_is_enough(pairs, tmp_path):
    recipe, without = replace(RECIPE, pretrained=False), [replace(pair, ct_hu=None) for pair in pairs]
    with pytest.raises(BadInput, match="no training scan has a CT"):
        tuned(recipe, without, tmp_path)
    model, _ = tuned(replace(recipe, iterations=0), [without[0], pairs[1]], tmp_path)
    assert corrected(model, pairs[1]).sum() == pytest.approx(pairs[1].ac.sum(), rel=0.4)


@pytest.mark.parametrize("content", [None, b"", b"weights" * 9])
def test_weights_that_are_missing_or_damaged_are_named(pairs, tmp_path, content):
    if content is not None:
        (tmp_path / "mine.safetensors").write_bytes(content)
    with pytest.raises(BadInput, match=r"mine\.safetensors: .*petgate pretrain"):
        tuned(replace(RECIPE, pretrained="mine.safetensors"), pairs, tmp_path)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_model_tuned_on_a_gpu_gives_the_same_image_on_a_cpu(pairs, tmp_path):
    model, _ = tuned(RECIPE, pairs, tmp_path)
    on_gpu = corrected(model, pairs[2])
    model.network.cpu()
    np.testing.assert_allclose(corrected(model, pairs[2]), on_gpu, rtol=1e-3, atol=1e-3)
