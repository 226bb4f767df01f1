import shutil

import pytest
from commands import run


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
