import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from petgate.models.paper.kind import PaperRecipe
from petgate.models.paper.model import Preprocessing, slabs
from petgate.models.paper.networks import Objective, ResidualGenerator, UNet, cross_entropy, fidelity
from petgate.models.tiles import apply_in_tiles, resize

RECIPE = PaperRecipe("residual", "cycle", (8, 8, 8), batch=1, iterations=1, learning_rate=1e-3, width=2)


def count(network, kind):
    return sum(isinstance(layer, kind) for layer in network.modules())


def times(factor):
    layer = nn.Conv3d(1, 1, 1, bias=False)
    nn.init.constant_(layer.weight, factor)
    return layer


def test_the_networks_have_the_papers_parts():
    generator, unet = ResidualGenerator(4), UNet(4, dropout=0.5)
    assert [count(block, nn.Conv3d) for block in generator.blocks] == [2] * 6
    assert count(generator, nn.ConvTranspose3d) == 2
    assert count(unet, nn.BatchNorm3d) == 8
    assert [layer.p for layer in unet.modules() if isinstance(layer, nn.Dropout)] == [0.5]


@pytest.mark.parametrize("network", [ResidualGenerator(2), UNet(2, 0.0)])
def test_no_suv_saturates(network):
    preprocessing = Preprocessing((4.0, 4.0, 4.0), 0.2, 2.0)
    nac = torch.logspace(-2, 2.5, 512).reshape(1, 1, 8, 8, 8)
    ac = preprocessing.decode_ac(network.eval()(preprocessing.encode_nac(nac)))
    torch.testing.assert_close(ac, 10 * nac, rtol=1e-4, atol=0)


def test_the_losses_match_cases_worked_on_paper():
    image = torch.zeros(1, 1, 2, 2, 2)
    image[0, 0, 1] = 3  # MSE 4.5; the gradient differs by 3 along one axis of three
    assert fidelity(image, torch.zeros_like(image), 10).item() == pytest.approx(4.5 + 10 * 9 / 3)
    assert cross_entropy(torch.tensor([2.0]), real=True).item() == pytest.approx(0.126928, abs=1e-6)


def test_a_cycle_is_compared_with_its_own_input_and_the_paired_term_runs_both_ways():
    generators = iter([times(2.0), times(0.5)])
    objective = Objective(RECIPE, lambda: next(generators))
    ones = torch.ones(1, 1, 8, 8, 8)
    terms, _ = objective.generator_losses({"nac": ones, "ac": 6 * ones})
    assert terms["cycle"].item() == 0
    assert terms["paired"].item() == pytest.approx((6 - 2) ** 2 + (3 - 1) ** 2)


@pytest.mark.parametrize(
    ("name", "counts"), [("supervised", (1, 0)), ("adversarial", (1, 1)), ("cycle", (2, 2))]
)
def test_each_objective_has_its_generators_and_discriminators(name, counts):
    objective = Objective(replace(RECIPE, objective=name), lambda: times(1.0))
    assert (len(objective.generators), len(objective.discriminators)) == counts


@given(st.tuples(*[st.integers(1, 21)] * 3), st.tuples(*[st.integers(0, 6)] * 3))
def test_patches_of_any_overlap_cover_any_shape_without_a_seam(shape, overlap):
    image = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(apply_in_tiles(times(3.0), image, (8, 8, 8), overlap), 3 * image)


@given(st.tuples(*[st.integers(1, 900)] * 3), st.sampled_from([(8, 8, 8), (72, 56, 8), (72, 72, 32)]))
def test_a_slab_is_as_thick_as_a_patch_and_as_wide_as_the_scan_or_the_memory_budget(shape, patch):
    (x, y, z), _ = slabs(shape, patch)
    assert (z, x % 8, y % 8) == (patch[2], 0, 0)
    assert x * y * z <= 1_500_000
    assert (x >= shape[0] and y >= shape[1]) or (x + 8) * (y + 8) * z > 1_500_000


def test_resizing_keeps_axes_apart_and_values_in_place():
    x, y, z = torch.meshgrid(*((torch.arange(n) + 0.5) / n for n in (20, 30, 40)), indexing="ij")
    resized = resize(x + 10 * y + 100 * z, (10, 60, 20))
    assert resized[4, 30, 9].item() == pytest.approx(4.5 / 10 + 10 * 30.5 / 60 + 100 * 9.5 / 20)


def test_the_numerics_import_on_a_bare_gpu_node():
    absent = [
        "nibabel",
        "pydicom",
        "pandas",
        "pydantic",
        "mlflow",
        "dvc",
        "rich",
        "typer",
        "matplotlib",
        "ruamel",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "import petgate.models.paper.training, petgate.models.physics.pretraining"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
