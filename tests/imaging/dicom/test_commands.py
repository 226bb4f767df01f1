"""Enhanced PET and Bq/mL, as a user meets them: in `import`, `correct`, the Python API and the server."""

import numpy as np
import pydicom
import pytest
from commands import petgate as command
from dicom_files import BQML_PER_SUV, NAC, stored_values, write_ct, write_enhanced_pet, write_legacy_pet
from fastapi.testclient import TestClient
from gated_workspace import STUDIES
from import_sources import Unversioned

import petgate
from petgate.imaging.read import read_pet
from petgate.registry.store import Store
from petgate.serving.app import create_app
from petgate.workflows.importing import ImportRequest, import_source

UNCORRECTED = {
    write_enhanced_pet: {
        "AttenuationCorrected": "NO",
        "ScatterCorrected": "NO",
        "SeriesDescription": "WB 3D",
    },
    write_legacy_pet: NAC,
}


@pytest.mark.parametrize("write", UNCORRECTED)
@pytest.mark.parametrize("listed", [False, True])
def test_import_pairs_multi_frame_images(tmp_path, write, listed):
    export = tmp_path / "export"
    (ac,) = write(export / "ac").iterdir()
    (nac,) = write(export / "nac", stored_values() // 2, **UNCORRECTED[write]).iterdir()
    write_ct(export / "ct")
    (tmp_path / "scans.csv").write_text(f"patient,ac,nac,ct\nA,{ac},{nac},export/ct\n")
    request = ImportRequest(tmp_path / "scans.csv" if listed else export)
    report = import_source(Unversioned(tmp_path / "workspace"), request)
    (row,) = report.cohort
    assert (report.faults, row.dose_mbq, row.uptake_min, row.ct.exists()) == (0, 350, 110, True)
    assert [read_pet(path).array.max() * BQML_PER_SUV for path in (row.ac, row.nac)] == pytest.approx(
        [579, 289]
    )


def test_import_refuses_an_exam_whose_suv_is_impossible(tmp_path):
    export = write_enhanced_pet(tmp_path / "export", RescaleSlope=0.001)
    (outcome,) = import_source(Unversioned(tmp_path / "workspace"), ImportRequest(export)).outcomes
    assert outcome.state == "refused"
    assert "no patient can have" in " ".join(outcome.notes)


def test_every_way_of_correcting_takes_one_multi_frame_file(gated, monkeypatch):
    assert command("promote", "close", cwd=gated).status == 0
    monkeypatch.chdir(gated)
    client = TestClient(create_app(Store(gated)), base_url="http://127.0.0.1:8000")
    stored = np.rint(STUDIES[0].nac.array.T * BQML_PER_SUV)
    for write, tags in UNCORRECTED.items():
        folder = gated / write.__name__
        (file,) = write(folder / "nac", stored, step=(0, 0, 5), PixelSpacing=[5, 5], **tags).iterdir()
        assert command("correct", file.parent, folder / "ac.nii.gz", cwd=gated).status == 0
        assert command("correct", file, folder / "command", "--units", "bqml", cwd=gated).status == 0
        petgate.load_champion().correct(file, folder / "api", units="bqml")
        reply = client.post("/v1/correct", files={"scan": file.read_bytes()})
        (folder / "served.nii.gz").write_bytes(reply.content)
        for name in ("ac.nii.gz", "command", "api", "served.nii.gz"):
            suv = read_pet(folder / name).as_stored()[0]
            np.testing.assert_allclose(suv, 1.02 * STUDIES[0].ac.array, rtol=0.003, atol=0.002)
        assert {pydicom.dcmread(folder / name / "0001.dcm").Units for name in ("command", "api")} == {"BQML"}
    for out, units in (("out.nii.gz", "bqml"), ("out", "sul")):
        refusal = command("correct", file, out, "--units", units, cwd=gated)
        assert (refusal.status, "--units" in refusal.text, (gated / out).exists()) == (2, True, False)
