"""The manual's YAML, CSV and Python, through the product's own readers. tests/test_api.py runs api.md."""

import ast
import shutil
from types import SimpleNamespace

import manual
import phantoms
import pytest
from manual import ROOT

from petgate.cohort.manifest import read_cohort
from petgate.evaluation.attenuation import rules
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.policy import read_policy
from petgate.imaging.masks.names import read_name_map
from petgate.settings import read_settings
from petgate.workflows.recipes import read_recipe
from petgate.workflows.workspace import Workspace


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("page", manual.PAGES)
def test_examples_are_python_and_yaml(page, tmp_path):
    for block in manual.blocks(page, "python"):
        assert ast.parse(block).body
    for block in manual.blocks(page, "yaml"):
        assert read_settings(written(tmp_path / "example.yaml", block), dict)


def test_the_recipes_load_and_the_network_among_them_builds(tmp_path):
    from petgate.models.attenuation.networks import build_generator

    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines")
    shutil.copy(ROOT / "params.yaml", tmp_path)
    (tmp_path / "models").mkdir()
    [code] = manual.blocks("docs/pipeline.md", "python")
    network, recipes = written(tmp_path / "models/mine.py", code), {}
    for block in (
        block for page in manual.PAGES for block in manual.blocks(page, "yaml") if "network:" in block
    ):
        written(tmp_path / "models/example.yaml", block)
        recipe = read_recipe(Workspace(tmp_path), "example").settings
        recipes[recipe.network] = recipe
    assert list(build_generator(recipes["mine.py"], network).parameters())


def test_the_follow_up_limits_extend_the_default_policy(tmp_path):
    [block] = manual.blocks("docs/gate.md", "yaml")
    file = written(tmp_path / "mine.yaml", (ROOT / "evaluation/default.yaml").read_text() + block)
    assert read_policy(file, Rules).rules.follow_up.min_percist_agreement_percent == 90


def test_the_structure_names_load(tmp_path):
    [block] = manual.blocks("docs/import.md", "yaml")
    assert read_name_map(written(tmp_path / "names.yaml", block)).role_of("NIERE_LI") == "kidney_left"


def test_the_slurm_settings_load(tmp_path):
    from petgate.workflows.cluster.slurm import Slurm

    [block] = manual.blocks("docs/clusters.md", "yaml")
    assert read_settings(written(tmp_path / "slurm.yaml", block), Slurm).setup == ("module load cuda",)


def test_the_cohort_table_loads(tmp_path):
    [block] = manual.blocks("docs/cohort.md", "")
    [scan] = read_cohort(written(tmp_path / "cohort.csv", block)).scans
    assert (scan.patient, scan.split, scan.ac) == ("007", "holdout", tmp_path / "007/ac.nii.gz")


def test_the_simulators_example_gives_an_exam_on_its_grid():
    names = {}
    exec("\n".join(manual.blocks("docs/simulator.md", "python")), names)
    assert names["exam"].nac.shape[:2] == (96, 96)


@pytest.mark.parametrize(("sign", "outcome"), [(1, "pass"), (-1, "fail")])
def test_the_new_rule_passes_the_reference_and_fails_its_negative(sign, outcome):
    [code] = manual.blocks("docs/architecture.md", "python")
    exec(code, names := dict(vars(rules)))
    scores = phantoms.scores_of(phantoms.holdout(2), lambda image, study: 20 + sign * image)
    [check] = names["correlation"](scores, SimpleNamespace(correlation=SimpleNamespace(min_ncc=0.9)))
    assert (check.value, check.outcome) == (pytest.approx(sign), outcome)
