import pytest
from import_sources import Unversioned


@pytest.fixture
def workspace(tmp_path):
    return Unversioned(tmp_path / "workspace")


@pytest.fixture
def export(tmp_path):
    (tmp_path / "PACS é").mkdir()
    return tmp_path / "PACS é"
