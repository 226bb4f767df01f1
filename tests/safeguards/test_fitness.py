"""A model is used only on scans like its evidence, and each output says all that is wrong with it."""

import json
import warnings

import mlflow
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from commands import petgate, run
from dicom_files import write_pet
from gated_workspace import STUDIES

from petgate.errors import Refused
from petgate.registry.store import Store

NAC = STUDIES[0].nac.array
SCAN = "data/sim0-h01/1"
EVIDENCE = {"Manufacturer": "Acme", "ManufacturerModelName": "Ring 5", "ReconstructionMethod": "OSEM 3i21s"}


@pytest.fixture
def promoted(gated):
    assert petgate("promote", "exact", cwd=gated).status == 0
    return gated


def correct(root, scan, *options):
    (root / "out.nii.gz").unlink(missing_ok=True)
    return petgate("correct", scan, "out.nii.gz", *options, cwd=root)


def marks(path):
    return set(nib.load(path).header["descrip"].item().decode().split())


def nifti(path, voxels=NAC, voxel_mm=5.0, description=""):
    image = nib.Nifti1Image(np.float32(voxels), np.diag([voxel_mm] * 3 + [1]))
    image.header["descrip"] = description
    nib.save(image, path)
    return path


def relabelled(source, path, description):
    image = nib.load(source)
    image.header["descrip"] = description
    nib.save(image, path)
    return path


def series(folder, **tags):
    uncorrected = {"CorrectedImage": ["DECY", "DCAL"], "SeriesDescription": "WB NAC"}
    geometry = {"PixelSpacing": [5, 5], "step": (0, 0, 5), "RescaleSlope": 0.25}
    stored = np.round(10_000 * NAC.T[:, ::-1, ::-1])
    return write_pet(folder, stored, **uncorrected | geometry | EVIDENCE | tags)


def test_another_scanner_or_reconstruction_is_refused_and_an_unknown_one_is_stated(gated):
    table = gated / "data/cohort.csv"
    facts = {"scanner": "Acme Ring 5", "reconstruction": "OSEM 3i21s", "tof": "no"}
    pd.read_csv(table).assign(**facts).to_csv(table, index=False)
    assert petgate("evaluate", "exact", "--no-figures", cwd=gated).status == 0
    assert petgate("promote", "exact", cwd=gated).status == 0
    for name, tags, objection in [
        ("scanner", {"ManufacturerModelName": "Ring 6"}, "its scanner is Acme Ring 6, not Acme Ring 5"),
        ("method", {"ReconstructionMethod": "OSEM 2i21s"}, "its reconstruction is OSEM 2i21s, not"),
        ("tof", {"ReconstructionMethod": "OSEM+TOF 3i21s"}, "its time of flight is used, not unused"),
    ]:
        result = correct(gated, series(gated / name, **tags))
        assert (result.status, objection in result.text) == (3, True), result.output
    assert correct(gated, gated / "tof", "--allow-unvalidated").status == 0
    assert "unvalidated" in marks(gated / "out.nii.gz")

    like = correct(gated, series(gated / "like"))
    assert (like.status, "Unknown" in like.text, "marked" in like.text) == (0, False, False)
    bare = correct(gated, nifti(gated / "bare.nii.gz"))
    assert (bare.status, "tracer, scanner, reconstruction, time of flight" in bare.text) == (0, True)
    assert any(word.startswith("unknown=") for word in marks(gated / "out.nii.gz"))


def test_a_reset_voxel_size_a_constant_box_and_a_single_slice_are_not_corrected(promoted):
    box = np.where(STUDIES[0].organs > 0, np.median(NAC[NAC > 0]), 0)
    for scan, status, cause in [
        (nifti(promoted / "reset.nii.gz", voxel_mm=1), 3, "its voxel size is 1×1×1 mm, not 5×5×5"),
        (nifti(promoted / "box.nii.gz", box), 3, "its uptake is uniform"),
        (nifti(promoted / "slice.nii.gz", NAC[:, :, 20:21]), 2, "a single slice"),
    ]:
        result = correct(promoted, scan)
        assert (result.status, cause in result.text) == (status, True), result.output
        assert not (promoted / "out.nii.gz").exists()


@pytest.mark.parametrize(("gain", "description"), [(1, "petgate NAC noDCAL"), (0.1, "")])
def test_no_option_waives_the_calibration(promoted, gain, description):
    scan = nifti(promoted / "scan.nii.gz", gain * NAC, description=description)
    result = correct(promoted, scan, "--allow-unvalidated")
    assert (result.status, "its calibration differs" in result.text) == (3, True)


def label(root, pet, *options):
    return petgate("label", pet, "out.nii.gz", "--model", "fepu", *options, cwd=root)


def test_fepu_refuses_another_tracer_and_a_scan_without_the_ct_that_its_evidence_had(workspace):
    psma = relabelled(
        workspace / SCAN / "ac.nii.gz", workspace / "psma.nii.gz", "petgate simulated tracer=PSMA"
    )
    result = label(workspace, psma, "--ct", f"{SCAN}/ct.nii.gz")
    assert (result.status, "its tracer is PSMA, not FDG" in result.text) == (3, True)
    result = label(workspace, f"{SCAN}/ac.nii.gz")
    assert (result.status, "no pass without one is on record" in result.text) == (3, True)


def test_labels_keep_the_marks_of_the_image_that_they_were_made_from(workspace):
    made = "petgate simulated attenuation/3 unpromoted unvalidated AC"
    pet = relabelled(workspace / SCAN / "ac.nii.gz", workspace / "corrected.nii.gz", made)
    assert label(workspace, pet, "--ct", f"{SCAN}/ct.nii.gz").status == 0
    assert marks(workspace / "out.nii.gz") >= {"attenuation/3", "unpromoted", "unvalidated"}
    assert json.loads((workspace / "out.json").read_text())["marks"] == ["unpromoted", "unvalidated"]


def edit_policy(root, old, new):
    policy = root / "evaluation/default.yaml"
    policy.write_text(policy.read_text().replace(old, new))


def test_a_champion_that_has_since_failed_marks_its_output(promoted):
    assert correct(promoted, "data/0-nac.nii.gz").status == 0
    assert not marks(promoted / "out.nii.gz") & {"failed", "loosened", "unpromoted", "unvalidated"}
    edit_policy(promoted, "min_psnr_db: 30", "min_psnr_db: 60")
    assert "fail under" in petgate("evaluate", "exact", "--no-figures", cwd=promoted).text
    result = correct(promoted, "data/0-nac.nii.gz")
    assert "failed" in marks(promoted / "out.nii.gz")
    assert "the champion's latest verdict is 'fail'" in result.text


def test_a_champion_under_a_looser_policy_marks_its_output(gated):
    edit_policy(gated, "max_abs_me_percent: 4", "max_abs_me_percent: 6")
    assert petgate("evaluate", "exact", "--no-figures", cwd=gated).status == 0
    assert petgate("promote", "exact", cwd=gated).status == 0
    result = correct(gated, "data/0-nac.nii.gz")
    assert "loosened" in marks(gated / "out.nii.gz")
    assert "looser than the default in thresholds.max_abs_me_percent" in result.text
    assert "looser policy than the default" in (gated / "results/evaluations/exact/report.html").read_text()


@pytest.fixture
def in_registry(promoted, monkeypatch):
    """MLflow is pointed at that workspace's store, as its user would do."""
    monkeypatch.chdir(promoted)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store(promoted).uri)
    return promoted


def test_the_pyfunc_checks_the_scan_and_the_alias_and_carries_the_marks(in_registry):
    def predict(model, voxel_mm=5.0):
        scan = {"nac": NAC, "spacing_mm": np.full(3, voxel_mm)}
        with warnings.catch_warnings(record=True, action="always") as notes:
            image = mlflow.pyfunc.load_model(f"models:/attenuation{model}").predict(scan)
        return image, " ".join(str(note.message) for note in notes)

    with pytest.raises(Refused, match="voxel size"):
        predict("@champion", voxel_mm=1.0)
    image, notes = predict("@champion")
    assert (image.provenance.marks, "marked" in notes) == ([], False)
    image, notes = predict("/3")
    assert (image.provenance.marks, "attenuation/3 is not the champion" in notes) == (["unpromoted"], True)
    Store(in_registry).client.set_registered_model_alias("attenuation", "champion", "3")
    with pytest.raises(Refused, match="changed by hand"):
        predict("@champion")


def test_mlflows_own_scoring_gives_no_bare_numbers_from_an_unpromoted_model(in_registry):
    (in_registry / "in.json").write_text(
        json.dumps({"inputs": {"nac": NAC.tolist(), "spacing_mm": [5.0] * 3}})
    )

    def predict(model):
        options = "--env-manager", "local", "-i", "in.json", "-o", "out.json"
        return run(
            "mlflow", "models", "predict", "-m", f"models:/attenuation{model}", *options, cwd=in_registry
        )

    refused = predict("/3")
    assert (refused.status, "attenuation/3 is not the champion" in refused.text) == (1, True)
    assert predict("@champion").status == 0
    image = json.loads((in_registry / "out.json").read_text())["predictions"]
    np.testing.assert_allclose(image, 1.001 * STUDIES[0].ac.array, rtol=1e-3, atol=1e-5)
