import os
import shutil

import pytest
from commands import run
from filelock import FileLock


@pytest.fixture(scope="session")
def smoke_original(tmp_path_factory):
    """A workspace on the smoke profile after `petgate demo`, built once for all workers. Do not change it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    root, log = shared / "smoke workspace é", shared / "demo.log"
    with FileLock(shared / "smoke.lock"):
        if not log.exists():
            assert run("petgate", "init", root, "--profile", "smoke", cwd=shared).status == 0
            demo = run("petgate", "demo", cwd=root)
            assert demo.status == 0, demo.output
            log.write_text(demo.output)
    return root


@pytest.fixture
def workspace(smoke_original, tmp_path):
    """A copy of it, free to change."""
    return shutil.copytree(smoke_original, tmp_path / "workspace", symlinks=True)
