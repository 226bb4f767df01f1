import errno
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from petgate import hashing
from petgate.errors import BadInput
from petgate.outputs import (
    EMPTY_FOLDER,
    INTERNAL,
    OutputKind,
    header_pattern,
    remove_abandoned,
    scratch_folder,
    sole_writer,
    starts_like,
    write_text,
    writing,
)

TABLE = OutputKind("an earlier table", partial(starts_like, patterns={".csv": b"table", ".txt": b"note"}))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def write_with_note(target, version):
    with writing(target, TABLE) as staged:
        staged.write_text(f"table {version}")
        staged.with_suffix(".txt").write_text(f"note {version}")


@contextmanager
def another_process(inside):
    """It stays within that `with` block until it is killed, at the end of ours."""
    program = f"from petgate.outputs import *\nwith {inside}:\n    print(flush=True)\n    input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("target", ["out", "out/a"], ids=["a folder", "files"])
def test_a_failed_write_leaves_the_old_result_and_nothing_else(tmp_path, target):
    def fail_halfway():
        with writing(tmp_path / target, INTERNAL) as staged:
            file = staged / "a" if target == "out" else staged
            file.parent.mkdir(exist_ok=True)
            file.write_text("new")
            file.with_name("b").write_text("new")
            raise KeyboardInterrupt

    write_text(tmp_path / "out" / "a", "old", INTERNAL)
    before = hashing.of_path(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert hashing.of_path(tmp_path) == before
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out" / "a"]


def test_writing_files_into_a_folder_keeps_the_others(tmp_path):
    (tmp_path / "mine").write_text("kept")
    write_text(tmp_path / "new", "new", INTERNAL)
    assert names_in(tmp_path) == ["mine", "new"]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with writing(tmp_path / "out", INTERNAL) as folder:
            folder.mkdir()
            (folder / name).touch()
    assert (names_in(tmp_path), names_in(tmp_path / "out")) == (["out"], ["new"])


def test_a_place_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="cannot be written"):
        write_text(tmp_path / "file" / "a", "", INTERNAL)


def test_a_full_disk_is_blamed_on_the_target_and_leaves_nothing(tmp_path):
    with (
        pytest.raises(BadInput, match=r"out\.csv: cannot be written \(No space"),
        writing(tmp_path / "out.csv", TABLE),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert names_in(tmp_path) == []


def test_an_earlier_output_is_replaced_with_its_companions(tmp_path):
    for version in (1, 2):
        write_with_note(tmp_path / "out.csv", version)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {"out.csv": "table 2", "out.txt": "note 2"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("mine"), "it exists and is not an earlier table"),
        (lambda path: path.write_text("note 1"), "it exists and is not an earlier table"),
        (lambda path: path.symlink_to("unmounted"), "it exists and is not an earlier table"),
        (lambda path: path.mkdir(), "it is a folder, not an earlier table"),
    ],
    ids=["a user's file", "another kind of output", "a broken link", "a folder"],
)
def test_anything_else_is_refused_before_the_work_starts(tmp_path, make, cause):
    make(target := tmp_path / "out.csv")
    before = target.lstat()
    with pytest.raises(BadInput, match=cause), writing(target, TABLE):
        pytest.fail("the work started")
    assert (target.lstat().st_ino, target.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_users_file_in_a_companions_place_keeps_every_file_as_it_was(tmp_path):
    write_with_note(tmp_path / "out.csv", 1)
    (tmp_path / "out.txt").write_text("mine")
    before = hashing.of_files(tmp_path)
    with pytest.raises(BadInput, match=r"out\.txt: it exists"):
        write_with_note(tmp_path / "out.csv", 2)
    assert hashing.of_files(tmp_path) == before


def test_a_file_that_a_user_saves_there_meanwhile_is_kept(tmp_path):
    def write_slowly():
        with writing(target, TABLE) as staged:
            staged.write_text("table")
            target.write_text("mine")

    target = tmp_path / "out.csv"
    with pytest.raises(BadInput, match="it exists"):
        write_slowly()
    assert target.read_text() == "mine"


def test_the_target_arrives_after_its_companions(tmp_path):
    """So whoever finds it finds them. Here a companion cannot be moved, since a folder is in its way."""

    def write():
        with writing(tmp_path / "a", INTERNAL) as staged:
            staged.touch()
            staged.with_name("z").touch()

    (tmp_path / "z").mkdir()
    with pytest.raises(BadInput, match="cannot be written"):
        write()
    assert names_in(tmp_path) == ["z"]


def test_an_empty_folder_is_taken_and_one_with_a_hidden_file_is_not(tmp_path):
    def write():
        with writing(tmp_path / "out", EMPTY_FOLDER) as folder:
            folder.mkdir()
            (folder / ".hidden").touch()

    (tmp_path / "out").mkdir()
    write()
    with pytest.raises(BadInput, match="it exists and is not an empty folder"):
        write()


@pytest.mark.parametrize(
    ("header", "is_ours"),
    [
        ("a,b,c,d,e,f\n", True),
        ("a,b,c,d,f\r\n", True),
        ("a,b,c,d,e,f,remark\n", False),
        ("a,b,c,d,e,ff\n", False),
        ("a,b,c\n", False),
    ],
)
def test_a_table_to_which_a_user_has_added_a_column_is_the_users(tmp_path, header, is_ours):
    (tmp_path / "t.csv").write_bytes(f"{header}1,2,3\n".encode())
    assert starts_like(tmp_path / "t.csv", {"t.csv": header_pattern("abcdef")}) is is_ours


def test_a_scratch_folder_is_private_and_outlasts_a_clearing_in_its_own_process(tmp_path):
    with scratch_folder(tmp_path) as folder:
        remove_abandoned([tmp_path])
        assert folder.stat().st_mode & 0o777 == 0o700
    assert names_in(tmp_path) == []


def test_a_scratch_folder_is_kept_while_its_process_lives_and_goes_at_the_next_write_after(tmp_path):
    with another_process(f"writing(Path({str(tmp_path / 'theirs')!r}), INTERNAL)"):
        (staging,) = tmp_path.glob(".partial-*/new")
        (staging / "theirs").write_text("half")
        remove_abandoned([tmp_path])
        assert (staging / "theirs").read_text() == "half"
    assert staging.exists()
    write_text(tmp_path / "ours", "", INTERNAL)
    assert names_in(tmp_path) == ["ours"]


@pytest.mark.parametrize("name", [".partial-results", ".partial-0123456789ab-kept"])
def test_a_users_folder_of_a_like_name_is_no_scratch_folder(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / f"{name}.lock").touch()
    remove_abandoned([tmp_path])
    assert names_in(tmp_path) == [name, f"{name}.lock"]


def test_a_second_writer_is_refused_until_the_first_has_died(tmp_path):
    lock = tmp_path / "new" / "train.lock"
    ours = partial(sole_writer, lock, tmp_path / "unet.yaml", "it is being trained")
    with (
        another_process(f"sole_writer(Path({str(lock)!r}), Path(), '')"),
        pytest.raises(BadInput, match=r"unet\.yaml: it is being trained"),
        ours(),
    ):
        pytest.fail("there are two writers")
    with ours(), pytest.raises(BadInput, match="it is being trained"), ours():
        pytest.fail("there are two writers")


def test_a_writer_that_fails_lets_the_next_one_in(tmp_path):
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), sole_writer(tmp_path / "a.lock", tmp_path, "it is in use"):
            raise KeyboardInterrupt
