import gzip

import nibabel as nib
import numpy as np
import pytest
from commands import petgate
from fastapi.testclient import TestClient

from petgate.registry.store import Store
from petgate.serving import guard
from petgate.serving.app import create_app


@pytest.fixture
def client(gated):
    petgate("promote", "close", cwd=gated)
    return TestClient(create_app(Store(gated)), base_url="http://127.0.0.1:8000")


def upload(client, content, **options):
    return client.post("/v1/correct", files={"scan": ("Smith John.nii.gz", content)}, **options)


def scan(root, kind="nac"):
    return (root / "data" / f"0-{kind}.nii.gz").read_bytes()


def test_http_and_the_command_give_the_same_voxels(client, gated):
    reply = upload(client, scan(gated))
    petgate("correct", "data/0-nac.nii.gz", "out.nii.gz", cwd=gated)
    served, written = (
        nib.Nifti1Image.from_bytes(gzip.decompress(reply.content)),
        nib.load(gated / "out.nii.gz"),
    )
    np.testing.assert_array_equal(served.dataobj, written.dataobj)
    np.testing.assert_array_equal(served.affine, written.affine)
    assert (reply.headers["Petgate-Model"], reply.headers["Petgate-Promotion"]) == (
        "attenuation/2",
        "champion",
    )


def test_the_server_follows_a_promotion_and_stops_answering_for_an_alias_moved_by_hand(client, gated):
    petgate("promote", "exact", cwd=gated)
    assert client.get("/health").json()["models"]["attenuation"]["model"] == "attenuation/1"
    Store(gated).client.set_registered_model_alias("attenuation", "champion", "3")
    for reply in (client.get("/health"), upload(client, scan(gated))):
        assert reply.status_code == 503
        assert "changed by hand" in reply.json()["detail"]


def test_a_named_model_is_served_as_unpromoted(gated):
    client = TestClient(create_app(Store(gated), "biased"), base_url="http://localhost")
    headers = upload(client, scan(gated)).headers
    assert (headers["Petgate-Promotion"], headers["Petgate-Verdict"]) == ("unpromoted", "fail")


def test_a_broken_upload_is_a_400_that_names_the_cause_and_not_the_file(client, gated):
    reply = upload(client, scan(gated)[:900])
    assert reply.status_code == 400
    assert reply.json()["detail"].startswith("scan.nii.gz: it is damaged")


def test_an_unfit_scan_is_a_422_unless_allowed(client, gated):
    assert upload(client, scan(gated, "ac")).status_code == 422
    allowed = upload(client, scan(gated, "ac"), params={"allow_unvalidated": True})
    assert allowed.headers["Petgate-Scan"] == "unvalidated"


@pytest.mark.parametrize(
    ("headers", "status"), [({"Host": "site.example"}, 400), ({"Origin": "https://site.example"}, 403)]
)
def test_another_sites_page_cannot_drive_the_server(client, gated, headers, status):
    assert upload(client, scan(gated), headers=headers).status_code == status


def test_an_upload_over_the_limit_or_of_unstated_size_is_turned_away(client, gated, monkeypatch):
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 1000)
    assert upload(client, scan(gated)).status_code == 413
    assert client.post("/v1/correct", content=iter([b"x"])).status_code == 411


def test_an_upload_is_read_by_its_content_whatever_it_is_called(client, gated):
    assert upload(client, gzip.decompress(scan(gated))).content == upload(client, scan(gated)).content
