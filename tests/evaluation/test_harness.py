import json
import math
from dataclasses import replace

import nibabel as nib
import pandas as pd
import phantoms
import pytest
from commands import petgate

from petgate.workflows.workspace import create_workspace

STUDIES = phantoms.holdout(10)


@pytest.fixture
def folder(tmp_path):
    phantoms.save_cohort(STUDIES, tmp_path)
    phantoms.save_predictions(STUDIES, tmp_path / "tool")
    return tmp_path


def evaluate(folder, *more):
    options = "--cohort", "cohort.csv", "--predictions", "tool", "--out", "out", "--no-figures"
    return petgate("evaluate", *options, *more, cwd=folder)


def verdict(folder):
    return json.loads((folder / "out" / "verdict.json").read_text(), parse_constant=pytest.fail)


def test_a_perfect_prediction_passes_without_a_workspace_and_infinity_survives(folder):
    assert evaluate(folder).status == 0
    table = pd.read_csv(folder / "out" / "metrics.csv")
    assert list(table.columns[:7]) == ["patient", "visit", "voi", "me", "nmse", "psnr", "ncc"]
    assert (len(table), set(table["psnr"])) == (80, {math.inf})
    assert (verdict(folder)["verdict"], verdict(folder)["policy"]) == ("pass", "default")
    assert float(verdict(folder)["summary"]["body"]["psnr_uncapped"]) == math.inf
    assert not list(folder.glob("mlflow*"))


def test_a_failure_exits_3_and_prints_each_value_and_limit(folder):
    phantoms.save_predictions(STUDIES, folder / "tool", lambda image, study: image * 0.9)
    result = evaluate(folder, "--policy", "equivalence")
    assert (result.status, verdict(folder)["policy"]) == (3, "equivalence")
    assert "thresholds: lung |ME| is 10%, must be < 4% (reads low)" in result.output


def test_a_second_evaluation_replaces_the_first(folder):
    assert evaluate(folder).status == 0
    phantoms.save_predictions(STUDIES, folder / "tool", lambda image, study: image * 0.9)
    assert (evaluate(folder).status, verdict(folder)["verdict"]) == (3, "fail")


def test_a_prediction_in_another_orientation_scores_the_same(folder):
    for path in (folder / "tool").iterdir():
        nib.save(nib.load(path).as_reoriented([[2, -1], [0, -1], [1, 1]]), path)
    assert evaluate(folder).status == 0


def test_a_missing_prediction_fails(folder):
    (folder / "tool" / "P03_1.nii.gz").unlink()
    assert (evaluate(folder).status, verdict(folder)["verdict"]) == (3, "fail")


def test_a_renamed_copy_in_the_cohorts_training_split_fails(folder):
    copy = replace(STUDIES[0], scan=replace(STUDIES[0].scan, patient="other", split="train"))
    phantoms.save_cohort([*STUDIES, copy], folder)
    refusal = evaluate(folder)
    assert (refusal.status, "a duplicate of the one on line 2" in refusal.text) == (2, True)
    # A workspace's own suite may be more lenient than the shipped one, and the gate does not rest on it.
    suite = create_workspace(folder / "lenient").suite
    suite.write_text(suite.read_text().replace("copy_of_line}\n", "copy_of_line}\n  severity: warning\n"))
    options = "--cohort", "../cohort.csv", "--predictions", "../tool", "--out", "out", "--no-figures"
    assert "copies of a training image is 1" in petgate("evaluate", *options, cwd=folder / "lenient").output


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "cut short"),
        (lambda path: nib.save(nib.load(path).slicer[1:], path), "grid"),
        (lambda path: nib.save(nib.load(path), path.with_suffix("")), "another file"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(folder, spoil, cause):
    spoil(folder / "tool" / "P09_1.nii.gz")
    result = evaluate(folder)
    assert result.status == 2
    assert "P09_1.nii.gz" in result.output
    assert cause in result.output
    assert not (folder / "out").exists()
