import shutil

import pytest
from commands import petgate
from phantoms import ROOT

from petgate.errors import BadInput
from petgate.workflows.workspace import Workspace, read_profile, read_recipe


@pytest.fixture
def settings(tmp_path):
    for folder in ("models", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "params.yaml").write_text(
        (ROOT / "params.yaml").read_text().replace("profile: demo", "profile: paper")
    )
    return Workspace(tmp_path)


@pytest.mark.parametrize("name", ["cyclegan", "unet", "gan"])
def test_the_paper_profile_has_the_papers_sizes(settings, name):
    recipe = read_recipe(settings, name).settings
    assert (recipe.patch, recipe.batch, recipe.iterations, recipe.learning_rate) == (
        (72, 72, 32),
        20,
        86_000,
        2e-4,
    )
    assert read_profile(settings).simulation.scanner.spacing_mm == (3.65, 3.65, 3.27)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("iteratons: 5", "iteratons is not a known key"),
        ("patch: [70, 72, 32]", "multiple of 8"),
        ("overlap: [72, 0, 0]", "less than patch"),
        ("batch: 2\nprofiles: {paper: {batch: 3}}", "both at the top and for the profile"),
        ("profiles: {papr: {batch: 3}}", "no profile 'papr'"),
        ("task: other", "no such task"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(settings, text, cause):
    (settings.root / "models" / "mine.yaml").write_text(f"network: unet\nobjective: supervised\n{text}\n")
    with pytest.raises(BadInput, match=cause):
        read_recipe(settings, "mine")


def test_editing_a_users_network_changes_what_dvc_sees(settings):
    (settings.root / "models" / "mine.yaml").write_text("network: mine.py\nobjective: supervised\n")
    hashes = set()
    for source in ("a = 1", "a = 2"):
        (settings.root / "models" / "mine.py").write_text(source)
        hashes.add(read_recipe(settings, "mine").sha256())
    assert len(hashes) == 2


def test_a_network_that_fails_in_training_is_bad_input(gated):
    network = gated / "models" / "gain.py"
    network.write_text(network.read_text().replace("sinh(image)", "sinh(image.view(1, *image.shape[1:]))"))
    result = petgate("train", "exact", cwd=gated)
    assert (result.status, "gain.py: training it raised" in result.text) == (2, True)
