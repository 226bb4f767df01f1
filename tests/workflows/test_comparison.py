import json
import shutil

import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate
from gated_workspace import STUDIES, study
from scipy import stats

from petgate.cli.console import console
from petgate.evaluation.attenuation.comparison import compare
from petgate.evaluation.attenuation.harness import conclude, examine
from petgate.evaluation.comparison import Entrant, short
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.trial import Trial
from petgate.registry.store import Store

LONG = "a_recipe_with_a_very_long_name"


def entrant(name, gains):
    studies = phantoms.holdout(5, visits=2)
    trial = Trial.of(name, "", None, Holdout(tuple(one.scan for one in studies)), phantoms.DEFAULT)
    limits = phantoms.DEFAULT.rules.hidden_errors
    scans = (examine(one, one.ac.array * gain, limits) for one, gain in zip(studies, gains.flat, strict=True))
    evaluation = conclude(trial, scans)
    return Entrant(name, evaluation.verdict, evaluation.tables["metrics"], pretrained=False)


def test_paired_tests_are_scipys_on_each_patients_mean_absolute_error():
    random = np.random.default_rng(0)
    rough, fine = (random.normal(1, sd, (5, 2)).astype(np.float32) for sd in (0.2, 0.02))
    [((model, other), tests)] = compare([entrant("rough", rough), entrant("fine", fine)]).tests.items()
    expected = stats.ttest_rel(*(100 * np.abs(1 - gains).mean(axis=1) for gains in (rough, fine)))
    test = tests["liver |ME|"]
    assert (model.name, other.name, test.patients) == ("rough", "fine", 5)
    assert (test.p, test.low, test.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval()), rel=1e-3
    )
    # Seven VOIs of two errors each; the phantom has no brain.
    first = min(tests.values(), key=lambda one: one.p)
    assert first.p_holm == pytest.approx(14 * first.p)


def test_a_model_with_no_finite_prediction_ranks_last_and_is_never_called_different():
    broken, exact = entrant("broken", np.full(10, np.nan)), entrant("exact", np.ones(10))
    comparison = compare([broken, exact])
    assert list(comparison.tests) == [(broken, exact)]
    assert {test.shown for test in comparison.tests[broken, exact].values()} == {"–"}
    assert comparison.draw().png.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "spec", "text"),
    [(3.14159, ".2f", "3.14"), (123.456, ".2f", "123.5"), (-250.4, "+.1f", "-250"), (-4e5, "+.1f", "-4e05")],
)
def test_a_large_figure_loses_decimals_and_not_its_size(value, spec, text):
    assert short(value, spec) == text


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

    assert petgate("compare", "--out", "side", cwd=gated).status == 0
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
