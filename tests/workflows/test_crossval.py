"""Three training patients, one of them with two visits; a validation patient; a hold-out with no files."""

import json
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import phantoms
import psutil
import pytest
import torch
from commands import petgate, start
from hypothesis import given
from hypothesis import strategies as st
from schedulers import in_this_process

from petgate import hashing
from petgate.cohort.manifest import Cohort, Scan
from petgate.errors import BadInput
from petgate.evaluation.task import task_named
from petgate.imaging.labels import Organ
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.models.physics.network import Network
from petgate.models.weights import save_pretrained
from petgate.registry.store import Store
from petgate.workflows.crossval import divide, finish, plan_folds
from petgate.workflows.workspace import Workspace, create_workspace, read_recipe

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
    return plan_folds(workspace, read_recipe(workspace, "tiny"), None)


def runs(root):
    store = Store(root)
    return store.client.search_runs([store.experiment("attenuation-crossval")])


def written(root, pattern):
    return {file: file.stat().st_mtime_ns for file in (root / "results" / "folds").rglob(pattern)}


def weights_of(root):
    return {file: hashing.of_path(file) for file in (root / "results").rglob("weights.*")}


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


def test_physics_is_cross_validated_and_said_to_have_had_a_head_start(root, monkeypatch, thin_slabs):
    monkeypatch.setattr("petgate.models.physics.site._CANDIDATES", {})  # the search has a test of its own
    save_pretrained(Network(), {"patients": []}, root / "models" / "start.safetensors")
    recipe = "network: physics\npretrained: start.safetensors\niterations: 0\nreadings: 2\n"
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


def rescale(root, name):
    image = read_nifti(root / "data" / name)
    write_nifti(image.with_array(image.array * 1.01), root / "data" / name)


def redraw(root, name):
    mask = read_nifti(root / "data" / name)
    mask.array[14, 8, 26] = Organ.REST
    write_nifti(mask, root / "data" / name)


CHANGES = {
    "seed": (lambda root: edit(root / "params.yaml", "seed: 0", "seed: 1"), "TTT"),
    "recipe": (lambda root: edit(root / "models/tiny.yaml", "0.5", "0.4"), "TTT"),
    "profile": (lambda root: edit(root / "pipelines/smoke.yaml", "width: 4", "width: 8"), "TTT"),
    "a patient's image": (lambda root: rescale(root, "1-ac.nii.gz"), "TST"),
    "a validation image": (lambda root: rescale(root, "4-ac.nii.gz"), "TTT"),
    "a patient's mask": (lambda root: redraw(root, "2-organs.nii.gz"), "--S"),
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


@contextmanager
def code_hashed_in(folder):
    def forget():
        hashing._parsed.cache_clear()
        hashing._sources.cache_clear()
        vars(task_named("attenuation")).pop("code_sha256", None)

    with patch.object(hashing, "_SOURCE_ROOT", folder):
        forget()
        try:
            yield
        finally:
            forget()


@pytest.mark.parametrize(
    ("module", "expected"),
    [("models/paper/training.py", "TTT"), ("evaluation/attenuation/scoring.py", "SSS")],
)
def test_so_does_a_change_of_code(root, tmp_path, module, expected):
    source = shutil.copytree(phantoms.ROOT / "src" / "petgate", tmp_path / "src" / "petgate")
    with (source / module).open("a") as file:
        file.write("CHANGED = True\n")
    with code_hashed_in(source.parent):
        assert to_do(root) == expected


def test_a_damaged_result_is_scored_again_without_training(root):
    weights, tables = written(root, "weights.*"), hashing.of_path(root / "results" / "crossval")
    folds_of(root)[1].outcome_file.write_text('{"outco')
    assert petgate("crossval", "tiny", cwd=root).status == 0
    assert (written(root, "weights.*"), hashing.of_path(root / "results" / "crossval")) == (weights, tables)


def test_a_killed_command_leaves_no_worker_and_ends_with_the_same_figures_when_run_again(root):
    expected = hashing.of_path(root / "results" / "crossval"), weights_of(root)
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
        weights_of(root),
    ) == expected


def test_an_unreadable_mask_exits_2_with_its_message(root):
    (root / "data" / "2-organs.nii.gz").write_text("not an image")
    result = petgate("crossval", "tiny", cwd=root)
    assert (result.status, "(2-organs.nii.gz): it is damaged" in result.text) == (2, True)


def test_bad_input_on_a_worker_exits_2_with_its_message(root):
    (root / "models" / "broken.py").write_text("def build(width):\n    raise KeyError(width)\n")
    edit(root / "models/tiny.yaml", "network: unet", "network: broken.py")
    with in_this_process(n_workers=1, threads_per_worker=1) as cluster:
        result = petgate("crossval", "tiny", "--workers", cluster.scheduler_address, cwd=root)
    assert (result.status, result.text) == (2, petgate("crossval", "tiny", cwd=root).text)
    assert "broken.py: " in result.text


def test_an_image_under_two_names_is_refused_before_any_training(root):
    before = written(root, "*")
    swap(root, "1-ac.nii.gz")
    result = petgate("crossval", "tiny", cwd=root)
    assert result.status == 2
    assert "line 3 (cohort.csv): its PET is a duplicate of the one on line 2" in result.text
    assert written(root, "*") == before


def test_a_fold_whose_scans_change_while_it_waits_is_not_kept(root):
    shutil.rmtree(root / "results")
    [first, *_] = folds_of(root)
    swap(root, "1-ac.nii.gz")
    with pytest.raises(BadInput, match="not as they were"):
        finish(first)
    assert not (first.folder / "model").exists()


def divided(rows, folds=None, seed=0):
    scans = tuple(Scan(name, str(line), split, line=line) for line, (name, split) in enumerate(rows, 2))
    cohort = Cohort(Path("cohort.csv"), scans)
    return divide(cohort, cohort.split("train", "validation"), folds, seed)


def names(scans):
    return {scan.patient.lower() for scan in scans}


@given(st.data(), st.lists(st.integers(1, 3), min_size=2, max_size=12), st.integers(0, 99))
def test_each_training_patient_is_tested_once_and_whole_by_a_fold_that_never_saw_them(data, visits, seed):
    rows = [(f"{'pP'[visit % 2]}{n}", "train") for n, count in enumerate(visits) for visit in range(count)]
    others = [("v", "validation"), ("h", "holdout")]
    folds = data.draw(st.integers(2, len(visits)))
    divisions = divided(data.draw(st.permutations(rows + others)), folds, seed)
    assert len(divisions) == folds
    assert sorted(scan.patient for one in divisions for scan in one.test) == sorted(name for name, _ in rows)
    for one in divisions:
        assert names(one.learning) == {f"p{n}" for n in range(len(visits))} - names(one.test) | {"v"}
        assert len(names(one.test)) in (len(visits) // folds, -(-len(visits) // folds))


def test_leave_one_out_follows_the_rows_and_takes_spellings_for_one_patient():
    rows = [("b1", "train"), ("a", "train"), ("\N{FULLWIDTH LATIN CAPITAL LETTER B}1", "train")]
    assert [[scan.line for scan in one.test] for one in divided(rows)] == [[2, 4], [3]]


def test_the_seed_decides_the_folds_and_the_order_of_the_rows_does_not():
    rows = [(f"p{n}", "train") for n in range(12)]

    def groups(rows, seed):
        return [names(one.test) for one in divided(rows, 3, seed)]

    assert groups(rows, 0) == groups(rows[::-1], 0) != groups(rows, 1)


@pytest.mark.parametrize(("other", "name"), [("validation", "Smith-3"), ("holdout", "Smith-4")])
def test_a_patient_in_two_splits_is_refused_by_line_and_not_by_name(root, other, name):
    edit(root / "data/cohort.csv", f"{name},1,", "SMITH-1,2,")
    result = petgate("crossval", "tiny", cwd=root)
    assert (result.status, "smith" in result.text.lower()) == (2, False)
    assert "line 3 (cohort.csv): this patient is in more than one split" in result.text
    assert all(split in result.text for split in ("train", other))


@pytest.mark.parametrize(("patients", "folds"), [(1, None), (3, 4)])
def test_more_folds_than_patients_are_refused(patients, folds):
    with pytest.raises(BadInput, match=f"has {patients} of the {folds or 2} patients needed"):
        divided([(f"p{n}", "train") for n in range(patients)], folds)
