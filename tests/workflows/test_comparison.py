import json
import shutil

import pandas as pd
import phantoms
import pytest
from commands import petgate
from gated_workspace import STUDIES, study

from petgate.cli.console import console
from petgate.registry.store import Store

LONG = "a_recipe_with_a_very_long_name"


def test_a_pretrained_model_is_marked_everywhere_and_four_models_fit_80_columns(gated, page, monkeypatch):
    shutil.copy(gated / "models" / "close.yaml", gated / "models" / f"{LONG}.yaml")
    folder = shutil.copytree(gated / "results/models/close", gated / "results/models" / LONG)
    lineage = json.loads((folder / "lineage.json").read_text())
    (folder / "lineage.json").write_text(
        json.dumps(lineage | {"params": lineage["params"] | {"pretrained": True}})
    )
    for command in (["register"], ["evaluate", "--no-figures"]):
        assert petgate(*command, LONG, cwd=gated).status == 0
    monkeypatch.setattr(console, "_width", 80)

    terminal = petgate("compare", cwd=gated)
    assert max(map(len, terminal.output.splitlines())) <= 80
    assert "biased v3 -10.0 -10.0 -10.0 -10.0 -10.0 -10.0 -10.0" in terminal.text
    assert "biased v3 +9.9* +9.9* +9.9*" in terminal.text
    assert f"† {LONG} v4: pretrained" in terminal.text

    found = json.loads(petgate("compare", "--json", cwd=gated).output, parse_constant=pytest.fail)
    models = {model["recipe"]: model for model in found["models"]}
    assert [name for name, model in models.items() if model["pretrained"]] == [LONG]
    assert (models["close"]["figures"]["liver_me"], models["close"]["figures"]["brain_me"]) == (
        pytest.approx(-2, abs=1e-3),
        None,
    )
    assert len(found["paired_tests"]) == 6 * 14

    for models in (["exact"], []):  # the second replaces the first
        assert petgate("compare", *models, "--out", "side", cwd=gated).status == 0
    assert list(pd.read_csv(gated / "side" / "comparison.csv").query("pretrained")["recipe"]) == [LONG]
    tests = pd.read_csv(gated / "side" / "paired_tests.csv")
    assert set(tests.query("model_pretrained")["model"]) == {f"{LONG} v4"}
    assert tests["low"].dtype == float
    page.goto((gated / "side" / "comparison.html").as_uri())
    assert "no comparison at equal budgets" in page.inner_text(".notice")
    assert "+9.9*" in page.inner_text("tr:has-text('biased v3 − exact v1') >> nth=0")
    assert page.evaluate("document.images[0].naturalWidth") > 1000

    cards = [Store(gated).client.get_model_version("attenuation", number).description for number in "24"]
    assert ["pretrained" in card for card in cards] == [False, True]


def test_models_scored_on_different_hold_outs_are_not_tested_against_each_other(gated):
    phantoms.save_cohort([*STUDIES, study(20)], gated / "data")
    petgate("evaluate", "biased", "--no-figures", cwd=gated)
    tests = json.loads(petgate("compare", "--json", cwd=gated).output)["paired_tests"]
    assert {(test["model"], test["against"]) for test in tests} == {("close v2", "exact v1")}
    assert petgate("compare", cwd=gated).text.count("Attenuation correction:") == 2
