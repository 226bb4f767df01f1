"""The manual's pages, followed from top to bottom: each file is saved, and each command run."""

import json
import re
import shutil

import manual
import mlflow
import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate
from dicom_files import NAC, write_pet
from gated_workspace import STUDIES, corrected
from outside_models import write_graph

from petgate.imaging.nifti import read_nifti

pytestmark = pytest.mark.filterwarnings("ignore:Unknown of this scan", "ignore:It is marked unpromoted")
SCAN = "data/sim0-h01/1"


def follow(page, root, slow, typed=lambda words: words):
    """Each `petgate` command's result, by its line. Other tests run the lines that match one of `slow`."""
    results, skipped = {}, set()
    for block in manual.fences(page):
        if named := re.match(r"# (models/\S+)\n", block.content):
            (root / named[1]).write_text(block.content.replace("/secure", str(root.parent)))
        for words in manual.commands(block.content) if block.info == "sh" else ():
            line = " ".join(words)
            skipped |= (matches := {pattern for pattern in slow if re.match(pattern, line)})
            if not matches:
                assert words[0] == "petgate", line
                results[line] = petgate(*typed(words[1:]), cwd=root)
                print(line, results[line].output, sep="\n")  # which a failure shows
    assert skipped == set(slow)
    return results


def unsuccessful(results):
    return {line: result.status for line, result in results.items() if result.status}


def test_the_first_result_is_an_insufficient_verdict_and_a_marked_image(workspace):
    slow = "python3|source|pip", "petgate (init|demo)|cd", "petgate ui", ".* pretrained"
    results = follow("docs/start.md", workspace, slow)
    assert unsuccessful(results) == {"petgate promote unet": 3}
    assert "has the verdict 'insufficient'" in results["petgate promote unet"].text
    assert results["petgate models"].text.count("insufficient") == 5
    assert "unpromoted" in read_nifti(workspace / "results/corrected.nii.gz").provenance.marks


def test_each_way_to_bring_a_model_ends_in_a_verdict(gated):
    phantoms.save_cohort([STUDIES[3], *STUDIES[10:]], gated / "data")  # a patient in each split
    phantoms.save_predictions([STUDIES[3]], gated / "tool-a")
    write_graph(gated / "models/monai.onnx", factor=2)  # in the recipe's units, (4 × NAC)²
    (gated / "models/vendor").mkdir()
    (gated / "models/vendor/run.py").write_text("import shutil, sys\nshutil.copy(*sys.argv[1:])")
    (gated.parent / "vendor-patients.csv").write_text("patient\nSmith-3\n")
    profile = gated / "pipelines/smoke.yaml"
    profile.write_text(re.sub(r"iterations: \d+", "iterations: 1", profile.read_text()))

    def typed(words):
        return [*words, "--no-figures"] if words[0] == "evaluate" else words

    slow = "pip|python", "git|dvc|for |do |done", "petgate compare", "petgate crossval"
    results = follow("docs/own-model.md", gated, slow, typed)
    assert unsuccessful(results) == {line: 3 for line in results if "--out" in line}
    places = "tool-a", "evaluations/monai", "evaluations/vendor", "tuning"
    verdicts = [json.loads((gated / "results" / one / "verdict.json").read_text()) for one in places]
    assert [one["verdict"] for one in verdicts] == ["insufficient"] * 4
    shared = [next(c["value"] for c in one["checks"] if "training" in c["name"]) for one in verdicts[:3]]
    assert shared == [None, 0, 1]


def test_the_onnx_recipe_is_the_one_that_the_example_writes():
    script, names = (manual.ROOT / "models/examples/monai_unet.py").read_text(), {}
    exec(script[script.index("SPACING_MM, WINDOW =") : script.index("keys =")], names)
    assert f"# models/monai.yaml\n{names['RECIPE']}" in manual.blocks("docs/own-model.md", "yaml")


def test_a_days_scans_are_corrected_labelled_and_watched(gated, smoke_original):
    assert petgate("promote", "close", cwd=gated).status == 0
    (gated / "incoming").mkdir()
    for name in "nac", "ac":
        shutil.copy(gated / f"data/0-{name}.nii.gz", gated / f"{name}.nii.gz")
    shutil.copy(gated / "nac.nii.gz", gated / "incoming")
    nac, grid = STUDIES[1].nac.array, {"step": (0, 0, 5), "PixelSpacing": [5, 5]}
    write_pet(gated / "exam", np.round(2500 * nac[::-1, ::-1].T), **NAC | grid)
    shutil.copytree(smoke_original / SCAN, gated / "patient")

    def typed(words):
        """Block phantoms have no anatomy to label, and this workspace no labeller."""
        if words[0] != "label":
            return words
        places = {"ac.nii.gz": "patient/ac.nii.gz", "ct.nii.gz": "patient/ct.nii.gz", "incoming/": "patient"}
        return [*(places.get(word, word) for word in words), "--model", "pretrained", "--allow-unvalidated"]

    results = follow("docs/daily-use.md", gated, ["petgate serve|curl", "petgate label .*ct.nii.gz$"], typed)
    assert unsuccessful(results) == {}
    expected = corrected(STUDIES[0].nac.array, "close")
    for file in "corrected.nii.gz", "corrected-exams/nac.nii.gz":
        np.testing.assert_allclose(read_nifti(gated / file).array, expected, rtol=0.01, atol=0.01)
    assert len(list((gated / "corrected").iterdir())) == nac.shape[2]
    assert list(pd.read_csv(gated / "labels.csv")["label"]).count("normal") == 2
    assert list(pd.read_csv(gated / "labelled-exams/outcomes.csv")["outcome"]) == ["done"]
    assert "Scans served: 2." in results["petgate monitor"].text


def test_the_mlflow_example_gives_the_image_that_the_command_does(gated, monkeypatch):
    assert petgate("correct", "data/0-nac.nii.gz", "ac.nii.gz", "--model", "exact", cwd=gated).status == 0
    [code] = (block for block in manual.blocks("docs/reference.md", "python") if "mlflow" in block)
    monkeypatch.chdir(gated)
    try:
        exec(code, names := {"nac": STUDIES[0].nac.array, "spacing_mm": (5, 5, 5)})
    finally:
        mlflow.set_tracking_uri(None)  # which also clears the variable that the example set
    np.testing.assert_allclose(names["ac"], read_nifti(gated / "ac.nii.gz").array, rtol=1e-4, atol=1e-5)
