"""The manual's YAML, CSV and Python, through the product's own readers. tests/test_api.py runs the API's."""

import ast
import json
import shutil

import manual
import pytest
from commands import run
from manual import ROOT

from petgate.cohort.manifest import read_cohort
from petgate.evaluation.attenuation.rules import GATE
from petgate.imaging.masks.structure import read_name_map
from petgate.settings import read_settings
from petgate.workflows.workspace import Workspace, read_recipe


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
    from petgate.models.paper.networks import build_generator

    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines")
    shutil.copy(ROOT / "params.yaml", tmp_path)
    (tmp_path / "models").mkdir()
    [code] = manual.blocks("docs/own-model.md", "python")
    network, recipes = written(tmp_path / "models/mine.py", code), {}
    for block in (
        block for page in manual.PAGES for block in manual.blocks(page, "yaml") if "network:" in block
    ):
        written(tmp_path / "models/example.yaml", block)
        recipe = read_recipe(Workspace(tmp_path), "example").settings
        recipes[recipe.network] = recipe
    assert list(build_generator(recipes["mine.py"], network).parameters())


def test_the_follow_up_and_subgroup_limits_extend_the_default_policy(tmp_path):
    text = "".join([(ROOT / "evaluation/default.yaml").read_text(), *manual.blocks("docs/gate.md", "yaml")])
    limits = GATE.read_policy(written(tmp_path / "mine.yaml", text)).limits
    assert limits["follow_up"]["min_percist_agreement_percent"] == 90
    assert limits["subgroups"]["max_abs_me_percent"] == 6


def test_the_structure_names_load(tmp_path):
    [block] = manual.blocks("docs/data.md", "yaml")
    assert read_name_map(written(tmp_path / "names.yaml", block)).role_of("NIERE_LI") == "kidney_left"


def test_the_slurm_settings_load(tmp_path):
    from petgate.workflows.cluster import Slurm

    [block] = manual.blocks("docs/department.md", "yaml")
    assert read_settings(written(tmp_path / "slurm.yaml", block), Slurm).setup == ("module load cuda",)


def test_the_cohort_table_loads(tmp_path):
    [block] = manual.blocks("docs/reference.md", "csv")
    [scan] = read_cohort(written(tmp_path / "cohort.csv", block)).scans
    assert (scan.patient, scan.split, scan.ac) == ("007", "holdout", tmp_path / "007/ac.nii.gz")


def test_the_new_rule_and_the_new_kind_need_no_edit_beyond_those_shown(gated, other_petgate, monkeypatch):
    rule, kind = manual.blocks("docs/contributing.md", "python")
    [entry] = manual.blocks("docs/contributing.md", "yaml")
    for file, addition in (
        (other_petgate / "evaluation/attenuation/rules.py", rule),
        (gated / "evaluation/default.yaml", entry.replace("0.95", "0.99")),
        (other_petgate / "models/model.py", 'KINDS["gain"] = "petgate.models.gain"'),
    ):
        written(file, f"{file.read_text()}\n{addition}")
    written(other_petgate / "models/gain.py", kind)
    written(gated / "models/linear.yaml", "kind: gain\n")
    monkeypatch.setenv("DVC_EXP_BASELINE_REV", "HEAD")  # an experiment spares the seconds that MLflow takes
    lines = ["train", "linear"], ["evaluate", "linear", "--no-figures"]
    both = f"for words in {lines}: app(words, standalone_mode=False)"
    result = run("python", "-c", f"from petgate.cli.main import app\n{both}", cwd=gated)
    assert result.status == 0, result.output
    # That workspace's NAC goes as the root of its AC, which no gain undoes.
    results = gated / "results/evaluations/linear"
    checks = json.loads((results / "verdict.json").read_text())["checks"]
    [check] = (one for one in checks if one["rule"] == "correlation")
    assert (check["outcome"], check["limit"], 0.9 < check["value"] < 0.99) == ("fail", 0.99, True)
    assert "The pattern of uptake differs" in (results / "report.html").read_text()
