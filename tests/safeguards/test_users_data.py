"""No command destroys what a user has made, or what the registry has recorded."""

import shutil
import sqlite3

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from commands import petgate, run
from dicom_files import square, write_pet, write_rtstruct
from gated_workspace import STUDIES, history
from import_sources import contents, write_exam
from phantoms import save_predictions

from petgate.registry.store import Store


def test_a_second_import_keeps_the_masks_and_cells_that_the_user_changed_and_says_so(tmp_path):
    assert petgate("init", "study", cwd=tmp_path).status == 0
    root, first = tmp_path / "study", write_exam(tmp_path / "first", parts=["ac", "nac"])
    write_rtstruct(first / "rs", {"GTV": [square(20, 20, 8, 6)]}, FrameOfReferenceUID="1.2.4.1")
    assert petgate("import", first, cwd=root).status == 0
    drawn = {}
    for name, label in (("organs", 7), ("lesions", 2)):
        [path] = root.glob(f"data/*/*/{name}.nii.gz")
        image = nib.load(path)
        voxels = np.asarray(image.dataobj)
        voxels[8:12, 8:12, 8:12] = label
        nib.save(nib.Nifti1Image(voxels, image.affine, image.header), path)
        drawn[path] = path.read_bytes()
    table = root / "data/cohort.csv"
    pd.read_csv(table).assign(weight_kg=72.5, visit="baseline", reader="AB").to_csv(table, index=False)

    write_exam(first, parts=["ct"])
    result = petgate("import", first, cwd=root)

    assert {path: path.exists() and path.read_bytes() for path in drawn} == drawn
    [row] = pd.read_csv(table).to_dict("records")
    assert (row["weight_kg"], row["visit"], row["reader"]) == (72.5, "baseline", "AB")
    assert all((root / "data" / row[column]).is_file() for column in ("ct", "organs", "lesions"))
    assert "Kept as you changed it: organs.nii.gz, lesions.nii.gz" in result.text
    assert "Kept as you typed it" in result.text


def _users_image(path):
    nib.save(nib.Nifti1Image(np.ones((3, 3, 3), np.float32), np.eye(4)), path)


def _convert(root, out):
    shutil.rmtree(root / "series", ignore_errors=True)
    return petgate("convert", write_pet(root / "series"), out, cwd=root)


def _correct(root, out):
    return petgate("correct", "data/0-nac.nii.gz", out, "--model", "exact", cwd=root)


def _edited(write):
    def make(root, out):
        assert write(root, out).status == 0
        image = nib.load(out)
        nib.save(nib.Nifti1Image(image.get_fdata() * 2, image.affine, image.header), out)

    return make


@pytest.mark.parametrize(("write", "other"), [(_convert, _correct), (_correct, _convert)])
def test_an_image_replaces_only_the_same_commands_unedited_output(gated, write, other):
    occupants = {
        "own": lambda root, out: _users_image(out),
        "text": lambda root, out: out.write_text("my notes"),
        "reference": lambda root, out: shutil.copy(root / "data/0-ac.nii.gz", out),
        "other": other,
        "edited": _edited(write),
    }
    for name, occupy in occupants.items():
        occupy(gated, out := gated / f"{name}.nii.gz")
        before = out.read_bytes()
        result = write(gated, out)
        assert (result.status, out.read_bytes() == before) == (2, True), name
        assert "Choose another name" in result.text
    assert [write(gated, gated / "new.nii.gz").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["metrics.csv", "report.html", "verdict.json"])
def test_an_evaluation_replaces_only_an_earlier_evaluation(gated, name):
    predictions = save_predictions(STUDIES[:10], gated / "predictions")

    def evaluate(out):
        return petgate("evaluate", "--predictions", predictions, "--no-figures", "--out", out, cwd=gated)

    (gated / "mine").mkdir()
    (gated / "mine" / name).write_text("a week of my own measurements\n")
    before = contents(gated / "mine")
    assert evaluate("mine").status == 2
    assert contents(gated / "mine") == before
    assert [evaluate("new").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("with_experiment", [False, True])
def test_a_purged_history_is_refused_until_a_restart_that_it_records(gated, with_experiment):
    client = Store(gated).client
    experiment = client.get_experiment_by_name("attenuation-history").experiment_id
    [run] = client.search_runs([experiment])
    client.delete_experiment(experiment) if with_experiment else client.delete_run(run.info.run_id)
    _collect_garbage(gated)

    for command in (["evaluate", "exact"], ["promote", "exact"], ["history"]):
        result = petgate(*command, cwd=gated)
        assert (result.status, "has been purged" in result.text) == (3, True), command
    assert petgate("rollback", "attenuation", "--withdraw", "--reason", "no backup", cwd=gated).status == 0
    [entry] = history(gated)
    assert (entry["reason"], "purged" in entry["detail"]) == ("no backup", True)
    assert "has no verdict" in petgate("promote", "exact", cwd=gated).text


def _collect_garbage(root):
    uri = Store(root).uri
    done = run("mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri, cwd=root)
    assert done.status == 0, done.output
    with sqlite3.connect(root / "mlflow.db") as database:
        assert not database.execute("SELECT * FROM params WHERE key = '000001'").fetchall()


def test_a_version_number_is_never_given_to_other_weights(gated):
    Store(gated).client.delete_registered_model("attenuation")
    assert "biased is registered as attenuation/4." in petgate("register", "biased", cwd=gated).text
    assert "has no verdict" in petgate("promote", "biased", cwd=gated).text
