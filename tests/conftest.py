import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

import petgate  # noqa: F401 (switches telemetry off before any test imports MLflow)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Tests run side by side, and threads that outnumber the cores wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("PETGATE_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))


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
