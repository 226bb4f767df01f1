"""`label`, its HTTP twin and the MLflow model, in the smoke workspace."""

import json
import shutil
import warnings
from dataclasses import replace

import mlflow.pyfunc
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from commands import petgate
from fastapi.testclient import TestClient

from petgate import load_model
from petgate.cohort.manifest import read_cohort, write_cohort
from petgate.imaging.labels import ORGANS
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.registry.store import Store
from petgate.serving.app import create_app

SCAN = "data/sim0-h01/1"
WITH_CT = ("--ct", f"{SCAN}/ct.nii.gz")
BODY = ("--weight", 80, "--height", 180, "--sex", "m")


def label(workspace, pet=f"{SCAN}/ac.nii.gz", *options, out="out.nii.gz"):
    return petgate("label", pet, out, "--model", "fepu", *options, cwd=workspace)


def test_the_pipeline_records_an_insufficient_verdict_and_the_gate_keeps_the_model_out(workspace):
    folder = workspace / "results/evaluations/fepu"
    verdict = json.loads((folder / "verdict.json").read_text())
    assert (verdict["task"], verdict["verdict"], verdict["scans"]) == ("fepu", "insufficient", 6)
    assert (verdict["without_ct"]["verdict"], verdict["domain"]["with_ct"]) == ("insufficient", [True])
    assert verdict["confusions"].keys() >= {"pet", "ct", "pet_ct", "selective", "position"}
    assert len(pd.read_csv(folder / "metrics.csv")) == 6
    assert all(text in (folder / "report.html").read_text() for text in ("Simulated data", 'id="worst-3"'))
    assert not any(b"sim0-" in file.read_bytes() for file in (workspace / "results/models/fepu").iterdir())
    assert petgate("promote", "fepu", cwd=workspace).status == 3
    assert petgate("label", f"{SCAN}/ac.nii.gz", "out.nii.gz", cwd=workspace).status == 3


def draw_masks_that_agree_with_the_model(root):
    """So that a model of four training patients can meet the unchanged default policy."""
    model, cohort = load_model("fepu", root), read_cohort(root / "data/cohort.csv")
    scans = [replace(scan, regions=scan.ac.with_name("regions.nii.gz")) for scan in cohort.split("holdout")]
    write_cohort(cohort.path, scans)
    for scan in scans:
        with warnings.catch_warnings(action="ignore"):
            labels, lesions = model.label(scan.ac, ct=scan.ct).array, read_nifti(scan.lesions)
        hidden = lesions.array[np.isin(labels, ORGANS)]
        shown = np.isin(lesions.array, np.setdiff1d(lesions.array[labels > 0], hidden))
        write_nifti(lesions.with_array(lesions.array * shown), scan.lesions)
        write_nifti(lesions.with_array(labels), scan.regions)


def test_a_model_that_meets_the_default_policy_is_promoted_and_labels_with_no_warning_mark(workspace):
    root, profile = workspace, workspace / "pipelines/smoke.yaml"
    profile.write_text(
        profile.read_text().replace("holdout: 3", "holdout: 10").replace("visits: 2", "visits: 1")
    )
    assert petgate("simulate", cwd=root).status == 0
    draw_masks_that_agree_with_the_model(root)
    for command in (["evaluate", "fepu", "--no-figures"], ["promote", "fepu"]):
        result = petgate(*command, cwd=root)
        assert result.status == 0, result.output
    assert int(Store(root).client.get_registered_model("fepu").aliases["champion"]) == 1
    [entry] = json.loads(petgate("history", "--json", cwd=root).output)
    assert (entry["action"], entry["verdict"], entry["policy"]) == ("promote", "pass", "fepu")

    assert petgate("label", f"{SCAN}/ac.nii.gz", "out.nii.gz", *WITH_CT, cwd=root).status == 0
    labels, scored = read_nifti(root / "out.nii.gz"), read_nifti(root / SCAN / "regions.nii.gz")
    assert labels.provenance.notes == ("fepu/1",)
    np.testing.assert_array_equal(labels.array, scored.array)
    # Whether it takes a PET alone follows from its own verdict on that.
    alone = json.loads((root / "results/evaluations/fepu/verdict.json").read_text())["without_ct"]["verdict"]
    assert petgate("label", f"{SCAN}/ac.nii.gz", "alone.nii.gz", cwd=root).status == 3 * (alone != "pass")
    assert petgate("rollback", "fepu", "--withdraw", cwd=root).status == 0
    assert petgate("label", f"{SCAN}/ac.nii.gz", "out.nii.gz", *WITH_CT, cwd=root).status == 3


def test_the_map_is_on_the_inputs_grid_and_the_table_agrees_with_it(workspace):
    flipped = nib.load(workspace / SCAN / "ac.nii.gz").as_reoriented([[1, -1], [0, 1], [2, -1]])
    nib.save(flipped, workspace / "flipped.nii.gz")
    assert label(workspace, "flipped.nii.gz", "--ct", f"{SCAN}/ct.nii.gz", *BODY).status == 0
    written, suv = nib.load(workspace / "out.nii.gz"), flipped.get_fdata()
    labels, table = np.asarray(written.dataobj), pd.read_csv(workspace / "out.csv")
    np.testing.assert_allclose(written.affine, flipped.affine)
    summary = json.loads((workspace / "out.json").read_text())
    assert suv[labels > 0].min() >= summary["threshold_suv"]
    other = table[table["label"] == "other"]
    assert other["volume_ml"].sum() == pytest.approx((labels == 1).sum() * 1.452, rel=1e-3)
    assert other["tlg"].sum() == pytest.approx(suv[labels == 1].sum() * 1.452, rel=1e-3)
    assert (table["sulpeak"] / table["suvpeak"]).tolist() == pytest.approx(
        [61.731 / 80] * len(table), rel=1e-3
    )
    assert read_nifti(workspace / "out.nii.gz").provenance.notes == ("fepu/1", "unpromoted")
    assert (workspace / "out.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_the_server_and_mlflow_give_the_same_labels_without_a_ct(workspace, monkeypatch):
    done = label(workspace, f"{SCAN}/ac.nii.gz", "--allow-unvalidated")
    assert ("No CT" in done.text, "No SUL" in done.text) == (True, True)
    expected = read_nifti(workspace / "out.nii.gz").array
    assert expected.any()

    client = TestClient(create_app(Store(workspace), "fepu"), base_url="http://127.0.0.1")
    upload = {"scan": (workspace / SCAN / "ac.nii.gz").read_bytes()}
    (workspace / "served.nii.gz").write_bytes(
        client.post("/v1/label?allow_unvalidated=true", files=upload).content
    )
    np.testing.assert_array_equal(read_nifti(workspace / "served.nii.gz").array, expected)
    assert client.post("/v1/label?threshold=-1", files=upload).status_code == 400
    assert client.post("/v1/label", files=upload | {"ct": b"not an image"}).status_code == 400
    assert (
        client.post("/v1/label", files={"scan": (workspace / SCAN / "nac.nii.gz").read_bytes()}).status_code
        == 422
    )

    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store(workspace).uri)
    pet = read_nifti(workspace / SCAN / "ac.nii.gz")
    inputs = {"pet": pet.array, "ct": np.empty((0, 0, 0), np.float32), "spacing_mm": np.array(pet.spacing_mm)}
    with pytest.warns(UserWarning, match="."):
        labels = mlflow.pyfunc.load_model("models:/fepu/1").predict(inputs, {"allow_unvalidated": True})
    np.testing.assert_array_equal(labels, expected)
    assert labels.provenance.marks == ["unpromoted", "unvalidated", "noCT"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("petgate simulated NAC", "not corrected"),
        ("petgate simulated tracer=PSMA", "PSMA"),
        ("", "real scan"),
    ],
)
def test_an_unfit_scan_is_refused_unless_allowed_and_then_marked(workspace, header, cause):
    image = nib.load(workspace / SCAN / "ac.nii.gz")
    image.header["descrip"] = header
    nib.save(image, workspace / "unfit.nii.gz")
    refusal = label(workspace, "unfit.nii.gz", *WITH_CT)
    assert (refusal.status, cause in refusal.text, list(workspace.glob("out*"))) == (3, True, [])
    assert label(workspace, "unfit.nii.gz", "--allow-unvalidated").status == 0
    assert "unvalidated" in read_nifti(workspace / "out.nii.gz").provenance.notes


def test_a_scan_of_the_legs_needs_a_threshold(workspace):
    nib.save(nib.load(workspace / SCAN / "ac.nii.gz").slicer[:, :, :8], workspace / "legs.nii.gz")
    refusal = label(workspace, "legs.nii.gz", "--allow-unvalidated")
    assert (refusal.status, "--threshold" in refusal.text) == (3, True)
    assert label(workspace, "legs.nii.gz", "--allow-unvalidated", "--threshold", 500).status == 0
    assert pd.read_csv(workspace / "out.csv").empty


def test_bad_input_exits_2_and_replaces_no_one_elses_file(workspace):
    pet = f"{SCAN}/ac.nii.gz"
    shutil.copy(workspace / "data/cohort.csv", workspace / "mine.csv")
    for done in (
        label(workspace, pet, out="mine.nii.gz"),
        label(workspace, pet, out=pet),
        label(workspace, pet, out="out.png"),
        label(workspace, pet, "--ct", pet),
        label(workspace, pet, "--threshold", "nan"),
        label(workspace, pet, "--height", 1.8),
        label(workspace, f"{SCAN}/ct.nii.gz"),
        label(workspace, "absent.nii.gz"),
    ):
        assert done.status == 2, done.output
    assert [path.name for path in (*workspace.glob("out*"), *workspace.glob("mine*"))] == ["mine.csv"]


def test_another_patients_ct_and_another_tasks_result_are_refused(workspace):
    pet, options = "data/sim0-h01/1/ac.nii.gz", ("--model", "fepu")
    own = nib.load(workspace / "data/sim0-h01/1/ct.nii.gz")
    nib.save(nib.Nifti1Image(np.roll(own.dataobj, 4, axis=2), own.affine), workspace / "moved.nii.gz")
    result = petgate("label", pet, "a.nii.gz", "--ct", "moved.nii.gz", *options, cwd=workspace)
    assert (result.status, "do not lie where" in result.text) == (2, True)
    petgate("correct", "data/sim0-h01/1/nac.nii.gz", "b.nii.gz", "--model", "unet", cwd=workspace)
    result = petgate("label", pet, "b.nii.gz", *WITH_CT, *options, cwd=workspace)
    assert (result.status, "is not an earlier, unedited output of `petgate label`" in result.text) == (
        2,
        True,
    )


def test_a_threshold_in_the_form_counts_and_the_reply_carries_the_notes(workspace):
    client = TestClient(create_app(Store(workspace), "fepu"), base_url="http://localhost")
    scan = (workspace / "data/sim0-h01/1/ac.nii.gz").read_bytes()
    reply = client.post("/v1/label?allow_unvalidated=true", files={"scan": scan}, data={"threshold": "8"})
    notes = reply.headers["Petgate-Notes"]
    assert reply.headers["Petgate-Marks"] == "unpromoted unvalidated noCT"
    assert "Threshold: SUV 8.00 (given)" in notes
    assert "No CT" in notes


def test_a_cohort_of_pet_and_regions_alone_can_be_scored(workspace):
    label(workspace, f"{SCAN}/ac.nii.gz", "--allow-unvalidated", out="own.nii.gz")
    (workspace / "few.csv").write_text("patient,ac,regions\na,data/sim0-h01/1/ac.nii.gz,own.nii.gz\n")
    assert petgate("evaluate", "fepu", "--cohort", "few.csv", "--out", "few", cwd=workspace).status == 3
    assert pd.read_csv(workspace / "few" / "metrics.csv")["wrong"].tolist() == [0]
