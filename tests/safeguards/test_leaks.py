"""Nobody else's code runs unasked, and nothing of a patient goes where it was not meant to."""

import base64
import os
import re
import shutil
import time
from dataclasses import replace

import nibabel as nib
import phantoms
import pytest
from commands import petgate, start
from gated_workspace import NETWORK, STUDIES
from import_sources import write_exam
from mlflow import MlflowClient


@pytest.fixture
def another_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))


def test_a_colleagues_network_runs_only_after_it_is_trusted(gated, another_user, tmp_path):
    sign = tmp_path / "it ran"
    (gated / "models/gain.py").write_text(f"{NETWORK}\nopen({str(sign)!r}, 'w').close()\n")
    assert "attenuation/4" in petgate("train", "exact", cwd=gated).text
    (gated / "models/gain.py").write_text(NETWORK)
    sign.unlink()
    another_user()

    correct = "correct", "data/0-nac.nii.gz", "out.nii.gz", "--model", "attenuation/4"
    for command in (correct, ("evaluate", "attenuation/4")):
        result = petgate(*command, cwd=gated)
        assert not sign.exists()
        assert (result.status, "petgate trust attenuation/4" in result.text) == (3, True)
    assert petgate(*correct[:-1], "attenuation/1", cwd=gated).status == 0  # the code in their own models/

    assert "'w').close()" in petgate("trust", "attenuation/4", cwd=gated).text
    assert not sign.exists()
    assert (petgate(*correct, cwd=gated).status, sign.exists()) == (0, True)


def test_real_patients_atlases_go_only_to_a_store_that_the_workspace_names(workspace, tmp_path, monkeypatch):
    for path in workspace.glob("data/sim0-t*/*/ac.nii.gz"):
        image = nib.load(path, mmap=False)
        image.header["descrip"] = ""
        nib.save(nib.Nifti1Image(image.get_fdata(), image.affine, image.header), path)
    assert petgate("train", "fepu", "--no-register", cwd=workspace).status == 0
    uri = f"sqlite:///{shutil.copy(workspace / 'mlflow.db', tmp_path / 'forgotten.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)

    def versions():
        return len(MlflowClient(uri, uri).search_model_versions("name = 'fepu'"))

    result = petgate("register", "fepu", cwd=workspace)
    assert (result.status, versions(), "Nothing was sent" in result.text) == (3, 1, True)
    with (workspace / "params.yaml").open("a") as params:
        params.write(f"registry: {uri}\n")
    assert (petgate("register", "fepu", cwd=workspace).status, versions()) == (0, 2)


def test_no_picture_in_a_report_depends_on_the_face(tmp_path):
    """Two cohorts differ only in which side of the face is bright, so every number is the same in both."""

    def pictures(name, cheek):
        studies = []
        for one in STUDIES[:2]:
            ac, nac = one.ac.array.copy(), one.nac.array.copy()
            ac[2:26, 16:18, 37:], nac[2:26, 16:18, 37:] = 0.75, 0.25
            ac[cheek, 16:18, 37:], nac[cheek, 16:18, 37:] = 1.5, 0.3125
            studies.append(replace(one, ac=one.ac.with_array(ac), nac=one.nac.with_array(nac)))
        folder = tmp_path / name
        phantoms.save_cohort(studies, folder)
        phantoms.save_predictions(studies, folder / "predictions", spoil)
        petgate(
            "evaluate", "--cohort", "cohort.csv", "--predictions", "predictions", "--out", "out", cwd=folder
        )
        found = re.findall(r"data:image/\w+;base64,([^\"]+)", (folder / "out/report.html").read_text())
        return [base64.b64decode(picture) for picture in found]

    def spoil(image, study):
        image[13, 16, 38] += 4  # the worst planes go through the face
        return image

    left, right = pictures("left", slice(6, 10)), pictures("right", slice(18, 22))
    assert len(left) >= 3
    assert [a == b for a, b in zip(left, right, strict=True)] == [True] * len(left)


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_the_next_command_removes_the_dicom_files_that_a_killed_import_unpacked(
    tmp_path, monkeypatch, options
):
    assert petgate("init", "study", cwd=tmp_path).status == 0
    for number in range(4):
        write_exam(tmp_path / "export" / str(number), f"P{number}", number)
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))

    def unpacked():
        places = temporary, tmp_path / "study/.petgate"
        return [name for place in places for _, _, names in os.walk(place) for name in names]

    with start("petgate", "import", archive, *options, cwd=tmp_path / "study") as process:
        while len(unpacked()) < 100 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert len(unpacked()) >= 100
    with start("petgate", "history", cwd=tmp_path / "study") as process:
        process.communicate()
    assert not [*temporary.glob(".partial-*"), *(tmp_path / "study").rglob(".partial-*")]
