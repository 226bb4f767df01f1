from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch

from petgate.errors import BadInput
from petgate.models.paper.kind import PaperRecipe
from petgate.models.paper.model import PaperModel
from petgate.models.paper.training import train_paper
from petgate.models.training import Pair

PAIRS = [Pair(study.nac.array, study.ac.array, study.ac.spacing_mm) for study in phantoms.holdout(3)]
BASE = PaperRecipe(
    "unet", "supervised", (32, 24, 8), 2, 6, 1e-2, 4, None, "cosine", 0.5, 0.002, checkpoint_every=2
)
RECIPES = {
    "unet": BASE,
    "gan": replace(BASE, objective="adversarial", dropout=0.0),
    "cyclegan": replace(BASE, network="residual", objective="cycle", paired_only_share=0.4),
}


def trained(recipe, checkpoint, seed=0, **options):
    return train_paper(recipe, PAIRS[:2], PAIRS[2:], seed, checkpoint, **options)


def corrected(model):
    return model.correct(PAIRS[2].nac, PAIRS[2].spacing_mm)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_each_model_learns_more_than_a_gain(recipe, tmp_path):
    model, curves = trained(replace(recipe, iterations=120, checkpoint_every=20), tmp_path / "checkpoint")
    nac, ac = PAIRS[2].nac.ravel(), PAIRS[2].ac.ravel()
    best_gain = np.sum((ac - nac * (nac @ ac) / (nac @ nac)) ** 2)
    assert np.sum((ac - corrected(model).ravel()) ** 2) < best_gain / 2
    assert curves[-1]["validation_loss"] < curves[0]["validation_loss"]


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_stopped_run_resumes_to_the_very_same_model(recipe, tmp_path):
    def stop_at_five(done, total):
        if done == 5:
            raise KeyboardInterrupt

    whole, whole_curves = trained(recipe, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        trained(recipe, tmp_path / "stopped", report=stop_at_five)
    steps = []
    resumed, curves = trained(recipe, tmp_path / "stopped", report=lambda done, total: steps.append(done))
    assert (steps, curves) == ([5, 6], whole_curves)
    np.testing.assert_array_equal(corrected(resumed), corrected(whole))


def test_the_cycle_and_the_discriminators_join_after_the_paired_only_start(tmp_path):
    _, curves = trained(RECIPES["cyclegan"], tmp_path / "checkpoint")
    joined = [{"loss_cycle", "loss_adversarial", "loss_discriminator"} <= point.keys() for point in curves]
    assert joined == [False, True, True]


def test_another_seed_gives_another_model(tmp_path):
    first, second = (corrected(trained(BASE, tmp_path / str(seed), seed)[0]) for seed in (0, 1))
    assert np.abs(first - second).max() > 1e-3


def test_a_saved_model_gives_the_same_voxels(tmp_path):
    model, _ = trained(BASE, tmp_path / "checkpoint")
    model.save(tmp_path)
    np.testing.assert_array_equal(corrected(PaperModel.load(tmp_path)), corrected(model))


def test_slabs_are_as_accurate_as_the_papers_dense_patches(tmp_path):
    model, _ = trained(
        replace(RECIPES["cyclegan"], iterations=40, checkpoint_every=40), tmp_path / "checkpoint"
    )
    dense = replace(model, recipe=replace(model.recipe, overlap=(26, 20, 6)))
    in_slabs, in_patches = (np.abs(corrected(tiled) - PAIRS[2].ac).mean() for tiled in (model, dense))
    assert model.recipe.overlap is None
    assert in_slabs < 1.02 * in_patches


def test_a_network_that_relies_on_a_patchs_sides_is_kept_in_patches(tmp_path, monkeypatch):
    class ByWidth(torch.nn.Conv3d):
        def forward(self, image):
            return image + 0 * super().forward(image) + (image.shape[2] - 8)

    monkeypatch.setattr("petgate.models.paper.training.build_generator", lambda *_: ByWidth(1, 1, 1))
    model, _ = trained(replace(BASE, patch=(8, 8, 8)), tmp_path / "checkpoint")
    assert model.recipe.overlap == (4, 4, 4)


def test_a_finer_scan_is_corrected_at_the_models_voxel_size_and_returned_on_its_own_grid(tmp_path):
    model, _ = trained(BASE, tmp_path / "checkpoint")
    fine = model.correct(PAIRS[2].nac.repeat(2, axis=0), (2.5, 5.0, 5.0))
    assert fine.shape == (56, 20, 40)
    assert fine.mean() == pytest.approx(corrected(model).mean(), rel=0.03)
    assert np.corrcoef(fine[::2].ravel(), corrected(model).ravel())[0, 1] > 0.95


def test_divergence_stops_the_run_before_a_checkpoint_holds_it(tmp_path):
    with pytest.raises(BadInput, match="diverged"):
        trained(
            replace(RECIPES["cyclegan"], learning_rate=1e30, paired_only_share=0), tmp_path / "checkpoint"
        )
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize(
    "source", ["1 +", "x = 1", "import torch\ndef build(w): return torch.nn.Conv3d(1, 1, 3)"]
)
def test_a_broken_network_file_is_named(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=r"mine\.py: .*Define build"):
        trained(replace(BASE, network="mine.py"), tmp_path / "checkpoint", own_network=tmp_path / "mine.py")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_model_trained_on_a_gpu_gives_the_same_image_on_a_cpu(recipe, tmp_path):
    model, _ = trained(recipe, tmp_path / "checkpoint")
    assert next(model.network.parameters()).is_cuda
    on_gpu = corrected(model)
    model.network.cpu()
    np.testing.assert_allclose(corrected(model), on_gpu, rtol=1e-3, atol=1e-4)
