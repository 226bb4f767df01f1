import os
import shutil
import tarfile
from pathlib import Path

import pytest
from commands import run
from filelock import FileLock
from hypothesis import settings

import petgate  # switches telemetry off before any test imports MLflow

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("PETGATE_WORKERS", None)
# Tests run side by side, and threads that outnumber the cores wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("PETGATE_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_collection_modifyitems(items):
    """One worker spends minutes on the smoke workspace. It starts at once, and the others need it last."""
    files = list(dict.fromkeys(item.path for item in items if "smoke_original" in item.fixturenames))
    first = next((file for file in files if file.name == "test_pipeline.py"), None)
    items.sort(key=lambda item: (item.path != first, item.path in files))


def _shared_base(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _own_user(tmp_path_factory):
    """Trusted code and checked cohorts are remembered for each user: never for the one who runs the tests."""
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        os.environ[name] = str(_shared_base(tmp_path_factory) / name)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """`real_data("acrin-042")` is that archive's folder. Tests must not change it."""
    folder = tmp_path_factory.mktemp("real")

    def unpack(name):
        archive = REAL_DATA / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"the real scans are absent: no {archive.name} in PETGATE_REAL_DATA")
        if not (folder / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
        return folder / name

    return unpack


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` is a folder that one of the test workers fills for all. Do not change it."""
    base = _shared_base(tmp_path_factory)

    def folder(name, build):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                build(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return folder


@pytest.fixture
def gated(built_once, tmp_path):
    """A workspace with three evaluated versions: 1 `exact` and 2 `close` pass, 3 `biased` fails."""
    from gated_workspace import build

    return shutil.copytree(built_once("gated", build), tmp_path / "gated")


@pytest.fixture(scope="session")
def smoke_original(built_once):
    """The smoke profile after `petgate demo`, whose output is in `demo.log`. Do not change it."""

    def build(root):
        assert run("petgate", "init", root, "--profile", "smoke", cwd=root.parent).status == 0
        demo = run("petgate", "demo", cwd=root)
        assert demo.status == 0, demo.output
        (root / "demo.log").write_text(demo.output)

    return built_once("smoke workspace é", build)


@pytest.fixture
def workspace(smoke_original, tmp_path):
    """A copy of it, free to change."""
    return shutil.copytree(smoke_original, tmp_path / "workspace", symlinks=True)


@pytest.fixture
def thin_slabs(monkeypatch):
    """`physics` learns from 8 slices at a time, in a quarter of the time."""
    for module in ("network", "training"):
        monkeypatch.setattr(f"petgate.models.physics.{module}.SLAB", 8)
    monkeypatch.setattr("petgate.models.physics.network._STRIDE", 8)


@pytest.fixture
def other_petgate(tmp_path, monkeypatch):
    """A copy of the installed code, to edit, which `run` then uses."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "code"))
    return shutil.copytree(Path(petgate.__file__).parent, tmp_path / "code/petgate")


@pytest.fixture
def page():
    """A tab of the installed Chromium, headless."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()
