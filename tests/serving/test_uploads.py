import gzip
import io
import zipfile

import dicom_files
import nibabel as nib
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from petgate.registry.store import Store
from petgate.serving.app import create_app
from petgate.serving.uploads import UploadLimits


def upload(client, content):
    return client.post("/v1/correct", files={"scan": ("Müller Zoë.nii.gz", content)})


def nifti(array, voxel_mm=5.0):
    return nib.Nifti1Image(np.asarray(array, np.float32), np.diag([voxel_mm] * 3 + [1])).to_bytes()


def zip_of(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def first_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(archive.namelist()[0])


CUBE = np.ones((8, 8, 8))
BAD = {
    "scan: it is empty": lambda nac, zipped: b"",
    "scan.nii: it is damaged, cut short or not a NIfTI": lambda nac, zipped: b"patient,visit\n",
    "scan.nii.gz: it is damaged": lambda nac, zipped: nac[:900],
    "scan.nii: its values run from -1000 to 40": lambda nac, zipped: nifti(np.pad(1040 * CUBE, 1) - 1000),
    "scan.nii: 512 of its voxels are not finite": lambda nac, zipped: nifti(np.nan * CUBE),
    "scan.nii: its shape is (8, 8, 8, 2)": lambda nac, zipped: nifti(np.stack([CUBE, CUBE], 3)),
    "scan.nii: it spans 2×2×2 m": lambda nac, zipped: nifti(np.ones((40, 40, 40)), voxel_mm=50),
    "scan: it is a single DICOM file": lambda nac, zipped: first_in(zipped()),
    "scan.zip: it is damaged": lambda nac, zipped: zipped()[:2000],
    "scan.zip: it holds no DICOM files. Send a .nii.gz": lambda nac, zipped: zip_of({"Müller.nii.gz": nac}),
    "scan.zip: its folders are nested": lambda nac, zipped: zip_of({"a/" * 1500 + "b": b""}),
    "scan.zip: it holds no PET series": lambda nac, zipped: zipped(dicom_files.write_ct),
    "scan.zip: the weight is missing": lambda nac, zipped: zipped(PatientWeight=None),
    "a file in scan.zip: it is damaged": lambda nac, zipped: zip_of({"Müller/Müller.dcm": b"cut"}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_upload_is_a_400_that_names_the_cause_and_leaves_nothing(client, nac, zipped, scratch, cause):
    reply = upload(client, BAD[cause](nac, zipped))
    detail = reply.json()["detail"]
    assert (reply.status_code, detail[: len(cause)]) == (400, cause)
    assert not [word for word in ("Müller", str(scratch), "Name the folder") if word in detail]
    assert not list(scratch.iterdir())


def test_an_upload_is_read_by_its_content_and_deleted_after_use(client, nac, scratch):
    plain, packed = upload(client, gzip.decompress(nac)), upload(client, nac)
    assert (plain.status_code, plain.content) == (200, packed.content)
    assert not list(scratch.iterdir())


def test_a_missing_or_malformed_field_is_a_422_that_does_not_repeat_it(client):
    missing = client.post("/v1/correct", files={"image": b"x"})
    assert (missing.status_code, missing.json()) == (422, {"detail": "scan: Field required"})
    text = client.post("/v1/correct", data={"scan": "Müller.nii.gz"})
    assert (text.status_code, "ller" in text.text) == (422, False)


def test_what_unpacks_to_more_than_the_limits_is_a_413(promoted, scratch):
    app = create_app(Store(promoted), limits=UploadLimits(upload_bytes=10_000, files=3))
    client = TestClient(app, base_url="http://localhost")
    for content, cause in (
        (bytes(10_001), "larger than the limit of 10,000 bytes"),
        (gzip.compress(bytes(40_001)), "scan.nii.gz: it unpacks to more than the limit of 40,000 bytes"),
        (zip_of({"a": bytes(20_000), "b": bytes(20_001)}), "scan.zip: it unpacks to more than the limit"),
        (zip_of(dict.fromkeys("abcd", b"")), "scan.zip: it holds more than the limit of 3 files"),
    ):
        reply = upload(client, content)
        assert (reply.status_code, cause in reply.json()["detail"]) == (413, True)
    assert upload(client, gzip.compress(bytes(40_000))).status_code == 400
    assert not list(scratch.iterdir())


@given(st.sampled_from(["gzip", "zip", "nifti"]), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_no_changed_byte_makes_the_server_fail(client, kind, place, flip):
    image = nifti(np.ones((2, 2, 2)))
    packed = {
        "gzip": gzip.compress(image, mtime=0),
        "zip": zip_of({zipfile.ZipInfo("a"): b"x"}),
        "nifti": image,
    }
    content = bytearray(packed[kind])
    content[int(place * len(content))] ^= flip
    assert upload(client, bytes(content)).status_code in (200, 400, 413, 422)
