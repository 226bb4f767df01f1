import gzip
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from commands import petgate
from dicom_files import BQML_PER_SUV
from fastapi.testclient import TestClient
from gated_workspace import STUDIES, corrected

from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Provenance
from petgate.registry.store import Store
from petgate.serving.app import create_app


def upload(client, content, **options):
    return client.post("/v1/correct", files={"scan": ("Smith John.nii.gz", content)}, **options)


def image_of(reply):
    assert reply.status_code == 200, reply.text
    return nib.Nifti1Image.from_bytes(gzip.decompress(reply.content))


def marks(reply, *names):
    return tuple(reply.headers[f"Petgate-{name}"] for name in names)


def test_http_and_the_command_give_the_same_file_on_the_inputs_grid(client, promoted, tmp_path):
    turned = nib.load(promoted / "data/0-nac.nii.gz").as_reoriented([[2, -1], [0, -1], [1, 1]])
    nib.save(turned, tmp_path / "turned.nii")
    reply = upload(client, (tmp_path / "turned.nii").read_bytes())
    petgate("correct", tmp_path / "turned.nii", tmp_path / "out.nii.gz", cwd=promoted)
    assert gzip.decompress(reply.content) == gzip.decompress((tmp_path / "out.nii.gz").read_bytes())
    np.testing.assert_allclose(image_of(reply).affine, turned.affine)
    np.testing.assert_allclose(image_of(reply).dataobj, corrected(turned.get_fdata(), "close"), rtol=1e-5)
    assert marks(reply, "Model", "Verdict", "Promotion", "Scan", "Data", "Evidence") == (
        *("attenuation/2", "pass", "champion", "fit", "real", "real"),
    )


def test_zipped_dicom_gives_what_the_command_makes_of_the_folder(client, promoted, zipped, tmp_path):
    reply = upload(client, zipped())
    assert petgate("correct", tmp_path / "Müller Zoë", tmp_path / "out.nii.gz", cwd=promoted).status == 0
    assert gzip.decompress(reply.content) == gzip.decompress((tmp_path / "out.nii.gz").read_bytes())
    stored = np.rint(STUDIES[0].nac.array * BQML_PER_SUV)  # DICOM holds whole numbers
    expected = corrected(stored / BQML_PER_SUV, "close")
    np.testing.assert_allclose(image_of(reply).dataobj, expected, atol=0.002)


def test_the_server_follows_promotion_rollback_and_withdrawal(promoted, nac, tmp_path):
    root = shutil.copytree(promoted, tmp_path / "copy é 100%")
    client = TestClient(create_app(Store(root)), base_url="http://localhost")
    voxels = nib.load(root / "data/0-nac.nii.gz").get_fdata()
    for command, model, recipe in (("promote exact", "1", "exact"), ("rollback attenuation", "2", "close")):
        assert petgate(*command.split(), cwd=root).status == 0
        reply = upload(client, nac)
        assert client.get("/health").json()["models"]["attenuation"]["model"] == f"attenuation/{model}"
        assert marks(reply, "Model") == (f"attenuation/{model}",)
        assert image_of(reply).get_fdata().sum() == pytest.approx(corrected(voxels, recipe).sum(), rel=1e-5)

    Store(root).client.set_registered_model_alias("attenuation", "champion", "3")
    for reply in (client.get("/health"), upload(client, nac)):
        assert (reply.status_code, "changed by hand" in reply.json()["detail"]) == (503, True)
    assert "changed by hand" in client.get("/v1/models").json()["tasks"]["attenuation"]["unavailable"]

    petgate("rollback", "attenuation", "--withdraw", cwd=root)
    assert "petgate promote MODEL" in upload(client, nac).json()["detail"]
    refusal = petgate("serve", cwd=root)
    assert (refusal.status, "petgate promote MODEL" in refusal.text) == (3, True)


def restore_a_backup(root):
    shutil.copy(root / "mlflow.db", root / "backup")
    (root / "backup").replace(root / "mlflow.db")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (restore_a_backup, "replaced or deleted"),
        (lambda root: (root / "mlflow.db").unlink(), "replaced or deleted"),
        (lambda root: (root / "mlflow.db").write_bytes(b"x" * 4096), "mlflow.db"),
    ],
)
def test_a_server_that_has_lost_sight_of_its_registry_answers_no_scan(promoted, nac, tmp_path, harm, message):
    root = shutil.copytree(promoted, tmp_path / "copy")
    client = TestClient(create_app(Store(root)), base_url="http://localhost")
    harm(root)
    for reply in (upload(client, nac), client.get("/health")):
        assert (reply.status_code, message in reply.text) == (503, True)


def test_a_named_model_is_served_as_unpromoted(promoted, nac):
    client = TestClient(create_app(Store(promoted), "biased"), base_url="http://localhost")
    assert marks(upload(client, nac), "Promotion", "Verdict") == ("unpromoted", "fail")


def test_the_list_of_models_gives_each_verdict_and_says_how_to_get_a_champion(client, nac):
    tasks = client.get("/v1/models").json()["tasks"]
    assert [tuple(version.values()) for version in tasks["attenuation"]["versions"]] == [
        ("attenuation/3", "biased", False, "fail"),
        ("attenuation/2", "close", True, "pass"),
        ("attenuation/1", "exact", False, "pass"),
    ]
    assert (tasks["attenuation"]["serving"]["model"], tasks["fepu"]["serving"]) == ("attenuation/2", None)
    reply = client.post("/v1/label", files={"scan": nac})
    assert (reply.status_code, reply.json()["detail"]) == (503, tasks["fepu"]["unavailable"])
    assert "petgate promote MODEL" in reply.json()["detail"]


def test_an_unfit_scan_is_a_422_that_names_the_model_unless_allowed(client, tmp_path):
    write_nifti(replace(STUDIES[0].nac, provenance=Provenance(tracer="PSMA")), tmp_path / "psma.nii.gz")
    unfit = (tmp_path / "psma.nii.gz").read_bytes()
    refusal = upload(client, unfit)
    assert (refusal.status_code, *marks(refusal, "Model", "Verdict")) == (422, "attenuation/2", "pass")
    assert refusal.json()["detail"].startswith("scan.nii.gz is unlike")
    assert "?allow_unvalidated=true" in refusal.json()["detail"]
    assert marks(upload(client, unfit, params={"allow_unvalidated": True}), "Scan") == ("unvalidated",)


def test_a_scan_on_another_scale_is_a_422_even_if_allowed(client, promoted):
    refusal = upload(client, (promoted / "data/0-ac.nii.gz").read_bytes(), params={"allow_unvalidated": True})
    assert (refusal.status_code, "its calibration differs" in refusal.json()["detail"]) == (422, True)


def test_openapi_describes_each_route_and_header_and_no_page_needs_a_cdn(client, nac):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/health", "/v1/models", "/v1/correct", "/v1/label"}
    sent = {name for name in upload(client, nac).headers if name.startswith("petgate-")}
    assert set(map(str.lower, paths["/v1/correct"]["post"]["responses"]["200"]["headers"])) == sent
    assert (client.get("/docs").status_code, client.get("/redoc").status_code) == (404, 404)
