"""Files as first released, of simulated scans and phantoms. They must always open, and mean the same."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate
from import_sources import Unversioned, write_exam

from petgate.cohort.manifest import read_cohort
from petgate.cohort.simulated import simulators_files
from petgate.errors import BadInput
from petgate.evaluation.task import loosened, results_of
from petgate.evaluation.verdict import read_verdict
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Volume
from petgate.models.controls import UseLog
from petgate.models.lineage import Lineage
from petgate.models.model import Inputs, kind_named
from petgate.registry.history import HistoryEntry
from petgate.registry.store import Store
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner
from petgate.workflows.workspace import create_workspace

FIRST = Path(__file__).parent / "stored" / "format-1"


def correct(kind, folder):
    return kind_named(kind).load(folder).predict(Inputs(phantoms.study().nac)).voxels


@pytest.mark.parametrize(
    ("name", "total", "voxel"), [("unet", 10066.271, 3.41954), ("cyclegan", 9886.133, 3.372799)]
)
def test_an_attenuation_model_gives_the_image_that_it_gave_when_released(name, total, voxel):
    lineage = Lineage.load(FIRST / name)
    image = correct(lineage.kind_name, FIRST / name)
    assert (image.sum(), image[7, 9, 29]) == pytest.approx((total, voxel), rel=1e-4)
    assert len(lineage.training.patients) == 2


@pytest.mark.parametrize(
    ("kind", "sample", "weights", "total", "voxel"),
    [
        ("paper", "format-2/slabs", FIRST / "cyclegan" / "weights.safetensors", 9886.94, 3.37206),
        (
            "physics",
            "format-3/physics",
            FIRST.parent / "format-3/physics/weights.safetensors",
            5026.80,
            3.82891,
        ),
        (
            "physics",
            "format-4/physics",
            FIRST.parent / "format-3/physics/weights.safetensors",
            4077.62,
            3.40559,
        ),
    ],
)
def test_a_later_model_gives_the_image_that_it_gave_when_released(
    kind, sample, weights, total, voxel, tmp_path
):
    shutil.copy(FIRST.parent / sample / "model.json", tmp_path)
    shutil.copy(weights, tmp_path / "weights.safetensors")
    image = correct(kind, tmp_path)
    assert (image.sum(), image[7, 9, 29]) == pytest.approx((total, voxel), rel=1e-3)


@pytest.mark.parametrize(("name", "power"), [("command", 1), ("onnx", 2)])
def test_a_model_from_elsewhere_still_copies_or_squares_its_input(name, power):
    image = correct(Lineage.load(FIRST / name).kind_name, FIRST / name)
    np.testing.assert_allclose(image, phantoms.study().nac.array ** power, rtol=1e-5)


def test_a_log_of_use_opens_whole():
    uses = UseLog(FIRST / "uses.jsonl")
    assert [use.model_dump_json() for use in uses.read()] == uses.file.read_text().strip().splitlines()


def test_a_fepu_model_still_finds_a_brain():
    exam = simulate_exam((3,), 1, Scanner(48, 11.0, 12.0))
    model = kind_named(Lineage.load(FIRST / "fepu").kind_name).load(FIRST / "fepu")
    labels = model.predict(Inputs(Volume(exam.ac, np.diag([*exam.spacing_mm, 1])))).voxels
    assert np.mean(labels[exam.organs == 2] == 2) > 0.75


@pytest.mark.parametrize("name", ["unet", "cyclegan", "fepu", "command", "onnx"])
def test_a_lineage_opens_whole(name):
    stored = json.loads((FIRST / name / "lineage.json").read_text())
    assert json.loads(Lineage.load(FIRST / name).model_dump_json(exclude_unset=True)) == stored


@pytest.mark.parametrize("name", ["unet", "fepu"])
def test_a_verdict_opens_whole_and_a_newer_format_is_refused(name, tmp_path):
    text = (FIRST / f"{name}-verdict.json").read_text()
    verdict = read_verdict(FIRST / f"{name}-verdict.json")
    assert verdict.model_dump_json(indent=2) + "\n" == text
    assert results_of(verdict).model_dump(mode="json") == verdict.model_extra
    assert loosened(verdict) == []
    (tmp_path / "verdict.json").write_text(text.replace('"format": 1', '"format": 99'))
    with pytest.raises(BadInput, match="newer petgate"):
        read_verdict(tmp_path / "verdict.json")


def test_history_entries_open_whole():
    lines = (FIRST / "history.jsonl").read_text().splitlines()
    assert [HistoryEntry.model_validate_json(line).model_dump_json() for line in lines] == lines


def test_a_simulated_cohort_opens_and_is_still_known_as_the_simulators():
    folder = FIRST / "simulated"
    assert simulators_files(folder) == set(folder.iterdir())
    rows = pd.read_csv(folder / "cohort.csv")
    found = [
        (one.patient, one.split, one.weight_kg, one.ac) for one in read_cohort(folder / "cohort.csv").scans
    ]
    assert found == [(row.patient, row.split, row.weight_kg, folder / row.ac) for row in rows.itertuples()]


def test_a_pseudonym_key_and_its_cohort_take_the_same_export_as_the_same_patients(tmp_path):
    workspace = Unversioned(tmp_path / "study")
    for name, folder in (("pseudonyms.json", workspace.private), ("cohort.csv", workspace.data)):
        folder.mkdir(parents=True)
        shutil.copy(FIRST / "imported" / name, folder)
    exams = [("HOSP-1", "20240301"), ("HOSP-1", "20240601"), ("HOSP-2", "20240302")]
    for number, (patient, day) in enumerate(exams):
        write_exam(tmp_path / "export" / str(number), patient, number, day=day, PatientName=patient)
    workspace.take(tmp_path / "export")
    before, after = (pd.read_csv(folder / "cohort.csv") for folder in (FIRST / "imported", workspace.data))
    pd.testing.assert_frame_equal(after[before.columns], before)
    assert all(scan.ac.is_file() for scan in workspace.rows)


def test_a_registry_keeps_its_history_its_champion_and_its_rollback(tmp_path, monkeypatch):
    """Version 1 multiplies the NAC by 8 × 1.02, and version 2, the champion, by 8 × 1.001."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    root = create_workspace(tmp_path / "study").root
    shutil.copytree(FIRST / "registry" / "mlruns", root / "mlruns")
    with closing(sqlite3.connect(root / "mlflow.db")) as database:
        database.executescript((FIRST / "registry" / "mlflow.sql").read_text())
    history = json.loads(petgate("history", "--all", "--json", cwd=root).output)
    assert history == json.loads((FIRST / "registry" / "history.json").read_text())
    assert "(exact), the champion: pass" in petgate("compare", cwd=root).text

    ac = phantoms.study().ac
    write_nifti(ac.with_array(ac.array / 8), root / "nac.nii.gz")

    def corrected(version, gain):
        result = petgate("correct", "nac.nii.gz", "out.nii.gz", cwd=root)
        assert result.status == 0, result.output
        image = read_nifti(root / "out.nii.gz")
        assert image.provenance.notes == (version,)
        np.testing.assert_allclose(image.array, gain * ac.array, rtol=1e-3, atol=1e-5)
        return image.array

    assert petgate("trust", "attenuation/2", cwd=root).status == 0
    image = corrected("attenuation/2", 1.001)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store(root).uri)
    with pytest.warns(UserWarning, match="not compared"):
        loaded = mlflow.pyfunc.load_model("models:/attenuation@champion").predict(
            {"nac": ac.array / 8, "spacing_mm": np.full(3, 5.0)}
        )
    np.testing.assert_array_equal(loaded, image)
    assert petgate("rollback", "attenuation", cwd=root).status == 0
    corrected("attenuation/1", 1.02)
