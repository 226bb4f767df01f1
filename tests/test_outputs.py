import pytest

from petgate import atomic, hashing
from petgate.errors import BadInput


@pytest.mark.parametrize("staging", [atomic.staged_folder, atomic.staged_files])
def test_a_failed_write_leaves_the_old_result_and_nothing_else(tmp_path, staging):
    def fail_halfway():
        with staging(tmp_path / "out") as folder:
            (folder / "a").write_text("new")
            raise KeyboardInterrupt

    atomic.write_text(tmp_path / "out" / "a", "old")
    before = hashing.of_path(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert hashing.of_path(tmp_path) == before


def test_writing_files_into_a_folder_keeps_the_others(tmp_path):
    (tmp_path / "mine").write_text("kept")
    with atomic.staged_files(tmp_path) as folder:
        (folder / "new").write_text("new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "new"]


def test_a_place_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="cannot be written"):
        atomic.write_text(tmp_path / "file" / "a", "")
