import shutil

import mlflow
import numpy as np
import pytest
from commands import petgate
from gated_workspace import STUDIES, stored

from petgate.registry.store import Store


@pytest.mark.filterwarnings("ignore:Unknown of this scan", "ignore:It is marked unpromoted")
def test_versions_load_with_mlflow_without_pickle_and_share_nothing(gated, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{gated}/mlflow.db")
    monkeypatch.chdir(gated)
    Store(gated)
    exact, biased = (mlflow.pyfunc.load_model(f"models:/attenuation/{version}") for version in (1, 3))
    scan = {"nac": STUDIES[0].nac.array, "spacing_mm": np.full(3, 5.0)}
    np.testing.assert_allclose(biased.predict(scan), 1.1 * STUDIES[0].ac.array, rtol=1e-5)
    np.testing.assert_allclose(exact.predict(scan), 1.001 * STUDIES[0].ac.array, rtol=1e-5)
    assert "+" not in stored(gated, 1, "requirements.txt").read_text()


def test_the_store_holds_no_patient_id(gated):
    petgate("promote", "biased", cwd=gated)
    files = [gated / "mlflow.db", *(file for file in (gated / "mlruns").rglob("*") if file.is_file())]
    assert any(file.name == "metrics.csv" for file in files)
    assert [file for file in files if b"smith-" in file.read_bytes().lower()] == []


def test_going_back_to_a_recipe_finds_its_old_version_and_makes_it_the_newest(gated):
    recipe = gated / "models" / "exact.yaml"
    original = recipe.read_text()
    recipe.write_text(original.replace("width: 1", "width: 2"))
    assert "attenuation/4" in petgate("train", "exact", cwd=gated).text
    recipe.write_text(original)
    assert "attenuation/1" in petgate("train", "exact", cwd=gated).text
    assert "attenuation/1 (exact) is now the champion" in petgate("promote", "exact", cwd=gated).text


def test_a_version_whose_files_were_lost_is_registered_anew(gated):
    shutil.rmtree(gated / "mlruns")
    assert "attenuation/4" in petgate("register", "exact", cwd=gated).text


def test_a_moved_workspace_uses_its_own_files(gated):
    petgate("promote", "exact", cwd=gated)
    moved = gated.rename(gated.with_name("moved 100% é"))
    assert petgate("correct", "0-nac.nii.gz", "ac.nii.gz", cwd=moved / "data").status == 0
    assert not (moved / "data" / "mlruns").exists()


def test_a_copied_workspace_does_not_fall_back_on_the_originals_files(gated, tmp_path):
    petgate("promote", "exact", cwd=gated)
    copy = shutil.copytree(gated, tmp_path / "copy", ignore=shutil.ignore_patterns("mlruns"))
    assert "are missing" in petgate("correct", "data/0-nac.nii.gz", "ac.nii.gz", cwd=copy).text
    assert petgate("correct", "data/0-nac.nii.gz", "ac.nii.gz", cwd=gated).status == 0


def test_the_tracking_uri_is_honoured(gated, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    assert "attenuation/1" in petgate("register", "biased", cwd=gated).text
    assert (tmp_path / "other.db").exists()


@pytest.mark.parametrize("model", ["nothing", "attenuation/9", "x' OR '1'='1"])
def test_an_unknown_model_is_bad_input_and_the_choices_are_listed(gated, model):
    result = petgate("promote", model, cwd=gated)
    assert result.status == 2
    assert "biased, close, exact" in result.text


def test_a_damaged_store_is_bad_input(gated):
    (gated / "mlflow.db").write_text("not a database" * 99)
    result = petgate("history", cwd=gated)
    assert result.status == 2
    assert "mlflow.db: the MLflow store cannot be opened" in result.text
