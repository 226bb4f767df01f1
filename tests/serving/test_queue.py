"""Under uvicorn, with real connections."""

import contextlib
import gzip
import http.client
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import nibabel as nib
import pytest
from commands import petgate
from gated_workspace import corrected

from petgate.models.paper.model import PaperModel
from petgate.serving.uploads import UploadLimits

HEAD = b'--b\r\nContent-Disposition: form-data; name="scan"; filename="Smith.nii.gz"\r\n\r\n'
TAIL = b"\r\n--b--\r\n"


class Hold:
    """Keeps each inference waiting until it is released."""

    def __init__(self):
        self.begun, self.released = [], threading.Event()


@pytest.fixture
def hold(monkeypatch, serve):
    held, correct = Hold(), PaperModel.predict

    def wait_then_correct(*arguments):
        held.begun.append(True)
        assert held.released.wait(60)
        return correct(*arguments)

    monkeypatch.setattr(PaperModel, "predict", wait_then_correct)
    yield held
    held.released.set()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def until_queued(client, scans):
    until(lambda: client.get("/health").json()["queue"]["scans"] == scans)


def begin(client, sent=b"", length=None):
    """A connection on which an upload has got this far. With no length, it is chunked."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    connection.putrequest("POST", "/v1/correct")
    connection.putheader("Content-Type", "multipart/form-data; boundary=b")
    connection.putheader(*(("Content-Length", length) if length else ("Transfer-Encoding", "chunked")))
    connection.endheaders(sent if length else b"%x\r\n%s\r\n" % (len(sent), sent))
    return contextlib.closing(connection)


def test_a_full_queue_refuses_before_the_body_and_health_answers_meanwhile(promoted, nac, serve, hold):
    client = serve(promoted, limits=UploadLimits(scans=2))
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(client.post, "/v1/correct", files={"scan": nac}) for _ in range(2)]
        until(lambda: hold.begun)
        until_queued(client, 2)
        with begin(client, length=1000) as third:
            busy = third.getresponse()
            assert (busy.status, busy.headers["Retry-After"], b"busy" in busy.read()) == (503, "1", True)
        assert len(hold.begun) == 1
        hold.released.set()
    assert [reply.result().status_code for reply in replies] == [200, 200]
    until_queued(client, 0)


def test_a_promotion_changes_no_answer_under_way_and_drops_none_that_waits(
    promoted, nac, serve, hold, tmp_path
):
    root = shutil.copytree(promoted, tmp_path / "copy")
    client, voxels = serve(root), nib.load(root / "data/0-nac.nii.gz").get_fdata()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.post, "/v1/correct", files={"scan": nac})
        until(lambda: hold.begun)
        waiting = pool.submit(client.post, "/v1/correct", files={"scan": nac})
        until_queued(client, 2)
        assert petgate("promote", "exact", cwd=root).status == 0
        assert client.get("/health").json()["models"]["attenuation"]["model"] == "attenuation/1"
        hold.released.set()
    for reply, model, recipe in ((running, "attenuation/2", "close"), (waiting, "attenuation/1", "exact")):
        image = nib.Nifti1Image.from_bytes(gzip.decompress(reply.result().content))
        assert reply.result().headers["Petgate-Model"] == model
        assert model.encode() in image.header["descrip"].item()
        assert image.get_fdata().sum() == pytest.approx(corrected(voxels, recipe).sum(), rel=1e-5)


def test_a_client_that_leaves_at_any_stage_leaves_no_file_and_no_place_taken(
    promoted, nac, serve, hold, scratch
):
    client, body = serve(promoted), HEAD + nac + TAIL
    with begin(client, body, len(body)):
        until(lambda: hold.begun)
        with begin(client, body, len(body)), begin(client, HEAD + bytes(2_000_000), 3_000_000):
            until_queued(client, 3)
        until_queued(client, 1)
        assert list(scratch.iterdir())
    hold.released.set()
    until_queued(client, 0)
    assert (list(scratch.iterdir()), len(hold.begun)) == ([], 1)


def test_the_limit_holds_while_an_upload_of_unstated_size_arrives(promoted, nac, serve):
    client = serve(promoted, limits=UploadLimits(upload_bytes=100_000))
    with begin(client, HEAD + bytes(100_000)) as endless, begin(client, length=100_001) as announced:
        assert (endless.getresponse().status, announced.getresponse().status) == (413, 413)
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    assert client.post("/v1/correct", content=iter([HEAD, nac, TAIL]), headers=kind).status_code == 200


def test_a_stalled_upload_loses_its_place(promoted, serve):
    client = serve(promoted, limits=UploadLimits(silence_s=0.1))
    with begin(client, HEAD, 1000) as stalled:
        assert stalled.getresponse().status == 408
    until_queued(client, 0)


def test_the_log_names_no_patient_and_no_file_even_after_a_fault(
    promoted, zipped, capfd, serve, scratch, monkeypatch
):
    client, name = serve(promoted), "Müller"

    def post(content):
        return client.post(f"/v1/correct?who={name}", files={"scan": (f"{name}.zip", content)})

    def fail(*arguments):
        raise KeyError(name)

    assert [post(zipped()).status_code, post(zipped(PatientWeight=None)).status_code] == [200, 400]
    assert client.get(f"/{name}").status_code == httpx.codes.NOT_FOUND
    monkeypatch.setattr(PaperModel, "predict", fail)
    fault = post(zipped())
    assert (fault.status_code, "ller" in fault.text, list(scratch.iterdir())) == (500, False, [])
    log = "".join(capfd.readouterr())
    assert ("/v1/correct 200 attenuation/2" in log, "KeyError at" in log) == (True, True)
    assert not [word for word in ("ller", "HOSP", ".zip") if word in log]
