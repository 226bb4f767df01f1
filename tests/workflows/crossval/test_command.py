"""Three training patients, one of them with two visits; a validation patient; a hold-out with no files."""

import json
import shutil
import time
from dataclasses import replace

import pandas as pd
import phantoms
import psutil
import pytest
import torch
from commands import petgate, start
from schedulers import in_this_process

from petgate import hashing
from petgate.cohort.manifest import read_cohort
from petgate.errors import BadInput
from petgate.models.attenuation.physics.network import Network
from petgate.models.attenuation.physics.pretrained import save_pretrained
from petgate.registry.store import Store
from petgate.workflows import fingerprints
from petgate.workflows.crossval.fold import finish
from petgate.workflows.crossval.run import plan_folds
from petgate.workflows.recipes import read_recipe
from petgate.workflows.workspace import Workspace, create_workspace

ROWS = [(0, 1, "train"), (1, 1, "train"), (2, 1, "train"), (0, 2, "train"), (3, 1, "validation")]
RECIPE = "network: unet\nobjective: supervised\ndropout: 0.5\npatch: [16, 16, 8]\niterations: 2\n"


def study(patient, visit, split):
    one = phantoms.study(patient, visit)
    return replace(
        one, scan=replace(one.scan, split=split, patient=f"{'Smith' if visit == 1 else 'SMITH'}-{patient}")
    )


def build(root):
    create_workspace(root, "smoke")
    phantoms.save_cohort([study(*row) for row in [*ROWS, (4, 1, "holdout")]], root / "data")
    for file in (root / "data").glob(f"{len(ROWS)}-*"):
        file.unlink()
    (root / "models" / "tiny.yaml").write_text(RECIPE)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    result = petgate("crossval", "tiny", cwd=root)
    assert (result.status, torch.get_num_threads()) == (0, 3), result.output
    torch.set_num_threads(before)
    (root / "log").write_text(result.text)


@pytest.fixture
def root(built_once, tmp_path):
    return shutil.copytree(built_once("cross-validated", build), tmp_path / "root")


def folds_of(root):
    workspace = Workspace(root)
    return plan_folds(workspace, read_recipe(workspace, "tiny"), read_cohort(workspace.cohort_csv), None)


def runs(root):
    store = Store(root)
    return store.client.search_runs([store.experiment("attenuation-crossval")])


def written(root, pattern):
    return {file: file.stat().st_mtime_ns for file in (root / "results" / "folds").rglob(pattern)}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_table_is_over_patients_with_the_papers_values_beside_it_and_is_no_verdict(root):
    folder = root / "results" / "crossval" / "tiny"
    metrics, table = pd.read_csv(folder / "metrics.csv"), pd.read_csv(folder / "table.csv", index_col="voi")
    assert metrics.groupby("fold")["line"].unique().map(list).to_dict() == {1: [2, 5], 2: [3], 3: [4]}
    for voi, name in (("body", "me"), ("liver", "nmse"), ("lesion", "psnr")):
        patients = metrics[metrics["voi"] == voi].groupby("patient")[name].mean()
        assert table.loc[voi, [name, f"{name}_sd"]].tolist() == pytest.approx(
            [patients.mean(), patients.std()]
        )
    assert table.loc["body", ["patients", "paper_me", "paper_me_sd"]].tolist() == [3, -0.01, 2.91]
    assert all(words in (root / "log").read_text() for words in ("-0.01 ± 2.91", "not a verdict"))
    assert not [*root.rglob("verdict.json"), *root.rglob("lineage.json")]


def test_physics_is_cross_validated_and_said_to_have_had_a_head_start(root):
    save_pretrained(Network(), [], [], root / "models" / "start.safetensors")
    recipe = "network: physics\npretrained: start.safetensors\niterations: 0\n"
    (root / "models" / "ahead.yaml").write_text(recipe)
    result = petgate("crossval", "ahead", "--folds", 2, cwd=root)
    assert (result.status, "was pretrained" in result.text) == (0, True), result.output
    assert "pretrained" not in (root / "log").read_text()
    for name, expected in (("ahead", True), ("tiny", False)):
        folder = root / "results" / "crossval" / name
        assert json.loads((folder / "summary.json").read_text())["pretrained"] is expected
        assert set(pd.read_csv(folder / "table.csv")["pretrained"]) == {expected}


def test_a_fold_is_what_train_makes_of_the_cohort_without_its_patient(root):
    [first, *_] = folds_of(root)
    rows = (root / "data" / "cohort.csv").read_text().splitlines(keepends=True)
    (root / "data" / "cohort.csv").write_text("".join(r for r in rows if not r.lower().startswith("smith-0")))
    assert petgate("train", "tiny", "--no-register", cwd=root).status == 0
    for name in ("weights.safetensors", "model.json"):
        assert (root / "results/models/tiny" / name).read_bytes() == (
            first.folder / "model" / name
        ).read_bytes()


def test_mlflow_has_a_child_for_each_fold_and_no_model_and_no_name(root):
    [parent] = [run for run in runs(root) if "mlflow.parentRunId" not in run.data.tags]
    children = {
        r.info.run_name: r for r in runs(root) if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    assert sorted(children) == ["tiny fold 1", "tiny fold 2", "tiny fold 3"]
    mean = sum(child.data.metrics["liver_me"] for child in children.values()) / 3
    summary = json.loads((root / "results/crossval/tiny/summary.json").read_text())
    assert (
        parent.data.metrics["liver_me"] == pytest.approx(mean) == pytest.approx(summary["liver_me"], abs=1e-4)
    )
    stored = [root / "mlflow.db", *(file for file in (root / "mlruns").rglob("*") if file.is_file())]
    assert not [file for file in stored if b"smith" in file.read_bytes().lower()]
    assert not Store(root).client.search_registered_models()
    assert petgate("promote", "tiny", cwd=root).status == 2


def test_a_second_run_redoes_nothing_and_completes_runs_that_were_half_written(root):
    before, client = written(root, "*.json"), Store(root).client
    for run in runs(root):
        if run.info.run_name in ("tiny, leave-one-out", "tiny fold 2"):
            client.update_run(run.info.run_id, status="RUNNING")
    for _ in range(2):
        assert "an earlier run had finished 3" in petgate("crossval", "tiny", cwd=root).text
        assert [run.info.status for run in runs(root)] == ["FINISHED"] * 4
    assert written(root, "*.json") == before


def swap(root, name):
    shutil.copy(root / "data" / "0-ac.nii.gz", root / "data" / name)


CHANGES = {
    "seed": (lambda root: edit(root / "params.yaml", "seed: 0", "seed: 1"), "TTT"),
    "recipe": (lambda root: edit(root / "models/tiny.yaml", "0.5", "0.4"), "TTT"),
    "profile": (lambda root: edit(root / "pipelines/smoke.yaml", "width: 4", "width: 8"), "TTT"),
    "a patient's image": (lambda root: swap(root, "1-ac.nii.gz"), "TST"),
    "a validation image": (lambda root: swap(root, "4-ac.nii.gz"), "TTT"),
    "a patient's mask": (lambda root: swap(root, "2-organs.nii.gz"), "--S"),
    "policy": (
        lambda root: edit(root / "params.yaml", "attenuation: default", "attenuation: equivalence"),
        "SSS",
    ),
    "hold-out": (lambda root: edit(root / "data/cohort.csv", "Smith-4", "Jones"), "---"),
    "a comment": (lambda root: edit(root / "models/tiny.yaml", "patch", "# why\npatch"), "---"),
}


def to_do(root):
    """For each fold: T to train, S only to score."""
    return "".join(
        "-" if f.outcome() else "S" if (f.folder / "model").exists() else "T" for f in folds_of(root)
    )


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_redoes_exactly_what_depends_on_it(root, change):
    CHANGES[change][0](root)
    assert to_do(root) == CHANGES[change][1]


@pytest.mark.parametrize(("stage", "expected"), [("train", "TTT"), ("evaluate", "SSS")])
def test_so_does_a_change_of_code(root, monkeypatch, stage, expected):
    monkeypatch.setitem(fingerprints._CODE, stage, (*fingerprints._CODE[stage], "errors.py"))
    assert to_do(root) == expected


def test_a_damaged_result_is_scored_again_without_training(root):
    weights, tables = written(root, "weights.*"), hashing.of_path(root / "results" / "crossval")
    folds_of(root)[1].outcome_file.write_text('{"outco')
    assert petgate("crossval", "tiny", cwd=root).status == 0
    assert (written(root, "weights.*"), hashing.of_path(root / "results" / "crossval")) == (weights, tables)


def test_a_killed_command_leaves_no_worker_and_ends_with_the_same_figures_when_run_again(root):
    expected = hashing.of_path(root / "results" / "crossval"), hashing.of_files(root / "results", "weights.*")
    shutil.rmtree(root / "results")
    process = start("petgate", "crossval", "tiny", "--workers", "1", cwd=root)
    while not (before := {f: f.stat().st_mtime_ns for f in root.glob("results/folds/tiny/*/scores-*")}):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=60)  # the workers hold its pipe open for as long as they live
    assert workers
    assert len(before) < 3
    with in_this_process(n_workers=2, threads_per_worker=2) as cluster:
        assert petgate("crossval", "tiny", "--workers", cluster.scheduler_address, cwd=root).status == 0
    assert before.items() <= written(root, "scores-*").items()
    assert (
        hashing.of_path(root / "results/crossval"),
        hashing.of_files(root / "results", "weights.*"),
    ) == expected


def test_bad_input_on_a_worker_exits_2_with_its_message(root):
    (root / "data" / "2-organs.nii.gz").write_text("not an image")
    with in_this_process(n_workers=1, threads_per_worker=1) as cluster:
        result = petgate("crossval", "tiny", "--workers", cluster.scheduler_address, cwd=root)
    assert (result.status, result.text) == (2, petgate("crossval", "tiny", cwd=root).text)
    assert "2-organs.nii.gz: " in result.text


def test_an_image_under_two_names_is_refused_before_any_training(root):
    swap(root, "1-ac.nii.gz")
    result = petgate("crossval", "tiny", cwd=root)
    assert (result.status, "line 3 holds a copy of an image of line 2" in result.text) == (2, True)
    assert to_do(root) == "TST"


def test_a_fold_whose_scans_change_while_it_waits_is_not_kept(root):
    shutil.rmtree(root / "results")
    [first, *_] = folds_of(root)
    swap(root, "1-ac.nii.gz")
    with pytest.raises(BadInput, match="not as they were"):
        finish(first)
    assert not (first.folder / "model").exists()
