"""Outside models and predictions through the commands."""

import json
import shutil

import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate
from gated_workspace import STUDIES, corrected
from outside_models import write_command, write_graph

from petgate.cohort.importing.key import Key
from petgate.cohort.importing.source import Person
from petgate.cohort.leakage import TrainingRecord, find_overlap
from petgate.cohort.manifest import Scan
from petgate.imaging.nifti import read_nifti


def succeeds(root, *words):
    result = petgate(*words, cwd=root)
    assert result.status == 0, result.output
    return result.text


def listed(root):
    return {one["model"]: one for one in json.loads(succeeds(root, "models", "--json"))}


def test_a_command_scores_as_the_same_network_does_and_a_changed_byte_is_a_new_version(gated, monkeypatch):
    write_command(gated)
    assert "attenuation/4" in succeeds(gated, "register", "vendor")
    assert "recipe declares" in succeeds(gated, "evaluate", "vendor", "--no-figures")
    ours, theirs = (pd.read_csv(gated / f"results/evaluations/{n}/metrics.csv") for n in ("exact", "vendor"))
    np.testing.assert_allclose(
        theirs[["me", "nmse", "suvmax_pred"]], ours[["me", "nmse", "suvmax_pred"]], atol=1e-3
    )
    succeeds(gated, "promote", "vendor", "--replace", "--reason", "it is the same")
    shutil.rmtree(gated / "results")
    (gated / "models/vendor/gain.txt").write_text("1.501")
    succeeds(gated, "correct", "data/0-nac.nii.gz", "out.nii.gz")
    np.testing.assert_allclose(
        read_nifti(gated / "out.nii.gz").array, corrected(STUDIES[0].nac.array, "exact"), 1e-5
    )

    assert "have changed since attenuation/4" in petgate("evaluate", "vendor", cwd=gated).text
    for _ in range(2):
        assert "attenuation/5" in succeeds(gated, "register", "vendor")
    states = [(listed(gated)[f"attenuation/{n}"][key]) for n in (4, 5) for key in ("verdict", "champion")]
    assert states == ["pass", True, None, False]
    assert "has no verdict" in petgate("promote", "vendor", cwd=gated).text

    monkeypatch.setenv("XDG_CONFIG_HOME", str(gated / "colleague"))
    refusal = petgate("correct", "data/0-nac.nii.gz", "out.nii.gz", cwd=gated)
    assert (refusal.status, "petgate trust attenuation/4" in refusal.text) == (3, True)
    shown = succeeds(gated, "trust", "attenuation/4")
    assert all(words in shown for words in ("python -S predict.py", "gain.txt", "import array"))
    succeeds(gated, "correct", "data/0-nac.nii.gz", "out.nii.gz")


def test_a_declared_patient_fails_the_model_and_no_declaration_is_said_and_no_id_is_stored(gated):
    write_graph(gated / "models/net.onnx")
    (gated / "models/net.yaml").write_text("onnx: net.onnx\n")
    succeeds(gated, "register", "net")
    said = succeeds(gated, "evaluate", "net", "--no-figures")
    assert (": pass" in said, "Leakage was not checked" in said) == (True, True)

    (gated / "list.csv").write_text("Training patients\nPatient;site\nSMITH-003;A\n")
    write_command(gated, fault="crash", more="trained_on: [list.csv, smith_5, Okafor]")
    succeeds(gated, "register", "vendor")
    assert "and more got no result: the command crashed" in succeeds(
        gated, "evaluate", "vendor", "--no-figures"
    )
    refusal = petgate("promote", "vendor", cwd=gated).text
    assert "scans of a training patient is 2, must be <= 0 (cohort lines 5, 7)" in refusal
    stored = [gated / "mlflow.db", *(file for file in gated.glob("mlruns/**/*") if file.is_file())]
    assert [file for file in stored if b"okafor" in file.read_bytes().lower()] == []


def test_a_hospitals_id_is_found_behind_its_pseudonym_and_not_checked_without_the_key():
    key = Key()
    names = [key.patient(Person(number, "", "")).pseudonym for number in ("0048213", "77")]
    record = TrainingRecord.of([(Scan("48213"), ())], basis="declared")
    holdout = [(Scan(name, line=line), ()) for line, name in enumerate(names, 2)]
    assert find_overlap(holdout, record.with_pseudonyms(key.source_ids(names))).shared_patients == (2,)
    assert find_overlap(holdout, record.with_pseudonyms(Key().source_ids(names))).shared_patients is None


def test_folders_are_compared_with_no_workspace_and_another_unit_is_not_scored(tmp_path):
    phantoms.save_cohort(studies := phantoms.holdout(3), tmp_path)
    gains = {"a/out": 0.99, "b/out": 0.9, "kbq": 4.0, "bq": 4000.0}
    for name, gain in gains.items():
        phantoms.save_predictions(studies, tmp_path / name, lambda image, _, gain=gain: gain * image)
    phantoms.save_predictions(studies, tmp_path / "hu", lambda image, _: np.where(image, 40.0, -1000))
    start = "compare", "--cohort", "cohort.csv", "--out", "side", "--predictions"
    for name, unit in (("kbq", "kBq/mL"), ("bq", "like Bq/mL"), ("hu", "Hounsfield units")):
        result = petgate(*start, "a/out", "--predictions", name, cwd=tmp_path)
        assert (result.status, unit in result.text, (tmp_path / "side").exists()) == (2, True, False)
    found = json.loads(petgate(*start, "a/out", "--predictions", "b/out", "--json", cwd=tmp_path).stdout)
    assert [(one["name"], round(one["figures"]["liver_me"], 3)) for one in found["models"]] == [
        ("a-out", 1),
        ("b-out", 10),
    ]
    assert found["paired_tests"][0]["difference"] == pytest.approx(9)
    assert "Leakage was not checked" in (tmp_path / "side/comparison.html").read_text()
    assert ((tmp_path / "side/b-out/report.html").exists(), list(tmp_path.glob("mlflow*"))) == (True, [])


def test_a_trial_of_predictions_counts_as_a_use_of_the_hold_out_once(gated):
    phantoms.save_predictions(STUDIES, gated / "tool")
    trial = "evaluate", "--cohort", gated / "data/cohort.csv", "--predictions", gated / "tool", "--no-figures"
    for _ in range(2):
        assert "tried on this hold-out: 4." in succeeds(gated.parent, *trial, "--out", "out")
    assert "tried on this hold-out: 4." in succeeds(gated, "promote", "exact")
