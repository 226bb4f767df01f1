import contextlib
import io
import shutil
import socket
import tempfile
import threading
import zipfile

import dicom_files
import httpx
import numpy as np
import pytest
from commands import petgate
from fastapi.testclient import TestClient
from gated_workspace import STUDIES, build

from petgate.registry.store import Store
from petgate.serving.app import create_app, server_for


@pytest.fixture(autouse=True)
def patient_health(monkeypatch):
    """On a busy machine `/health` would give the models as last seen."""
    monkeypatch.setattr("petgate.serving.replies.PATIENCE_S", 60)


@pytest.fixture(scope="session")
def promoted(built_once, tmp_path_factory):
    """The gated workspace with `close`, attenuation/2, as its champion. Do not change its registry."""
    root = shutil.copytree(built_once("gated", build), tmp_path_factory.mktemp("promoted") / "gated")
    assert petgate("promote", "close", cwd=root).status == 0
    return root


@pytest.fixture(scope="session")
def nac(promoted):
    return (promoted / "data" / "0-nac.nii.gz").read_bytes()


@pytest.fixture(scope="session")
def client(promoted):
    return TestClient(create_app(Store(promoted)), base_url="http://127.0.0.1:8000")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the server's temporary files go."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def serve():
    """`serve(root, ...)` is a client of the app under uvicorn, in a thread, on a free port of loopback."""
    with contextlib.ExitStack() as stack:

        def start(root, *arguments, certificate=None, verify=True, **options):
            server = server_for(create_app(Store(root), *arguments, **options), certificate)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            url = f"http{'s' * bool(certificate)}://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 10)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60, verify=verify))

        yield start


@pytest.fixture
def zipped(tmp_path):
    """`zipped(**tags)` is a zip of the first phantom's NAC as DICOM, in files named after the patient."""

    def make(write=dicom_files.write_pet, **tags):
        stored = np.rint(STUDIES[0].nac.array.T * dicom_files.BQML_PER_SUV)
        own = {"CorrectedImage": ["DECY", "DCAL"], "SeriesDescription": "WB NAC", "PixelSpacing": [5, 5]}
        folder = tmp_path / "Müller Zoë"
        shutil.rmtree(folder, ignore_errors=True)
        write(folder, stored, step=(0, 0, 5), **own | {"file_name": lambda n: f"Müller-{n}.dcm"} | tags)
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in folder.iterdir():
                archive.write(file, file.relative_to(tmp_path))
        return content.getvalue()

    return make
