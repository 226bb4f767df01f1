import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate import hashing
from petgate.errors import BadInput

#: `scan` is walked. Links may also lead out of it, to a file, to each other or to nothing.
FOLDERS = ("scan", "scan/a", "scan/a/b", "scan/.hidden", "scan/__MACOSX", "beside", "beside/c")
LINKS = st.dictionaries(
    st.tuples(st.sampled_from(FOLDERS), st.sampled_from(["link", "z", ".link"])),
    st.sampled_from([*FOLDERS, ".", "beside/file", "scan/link", "scan/a/z", "nothing"]),
    max_size=6,
)


def tree(root, links=None):
    for folder in FOLDERS:
        (root / folder).mkdir()
        for name in ("file", ".file"):
            (root / folder / name).write_text(f"{folder}/{name}")
    for (folder, name), target in (links or {}).items():
        (root / folder / name).symlink_to(os.path.relpath(root / target, root / folder))
    return root / "scan"


def reachable(start, hidden):
    """Each file's real folder and name. The set of real folders grows until no entry adds one."""
    folders = {start.resolve()}
    while True:
        entries = [path for folder in folders for path in folder.iterdir()]
        entries = [p for p in entries if hidden or not p.name.startswith((".", "__MACOSX"))]
        if not (more := {path.resolve() for path in entries if path.is_dir()} - folders):
            return sorted(path for path in entries if path.is_file())
        folders |= more


@given(LINKS, st.booleans())
def test_each_file_that_links_can_reach_is_listed_once_whatever_their_loops(tmp_path_factory, links, hidden):
    scan = tree(tmp_path_factory.mktemp("tree"), links)
    found = [file.parent.resolve() / file.name for file in hashing.files_below(scan, hidden)]
    assert sorted(found) == reachable(scan, hidden)


@given(LINKS, st.data())
def test_a_folders_hash_follows_every_file_in_reach_but_not_its_place(tmp_path_factory, links, data):
    scan = tree(tmp_path_factory.mktemp("tree"), links)
    moved = shutil.copytree(scan.parent, tmp_path_factory.mktemp("moved") / "copy", symlinks=True)
    before = hashing.of_path(scan)
    assert hashing.of_path(moved / "scan") == before
    data.draw(st.sampled_from(reachable(scan, hidden=False))).write_text("changed")
    assert hashing.of_path(scan) != before


def test_a_files_name_counts_and_a_pipe_is_not_opened(tmp_path):
    scan = tree(tmp_path)
    before = hashing.of_path(scan)
    os.mkfifo(scan / "pipe")
    assert hashing.of_path(scan) == before
    (scan / "a" / "file").rename(scan / "a" / "film")
    assert hashing.of_path(scan) != before


def test_a_files_hash_is_the_published_one(tmp_path):
    (tmp_path / "abc").write_text("abc")  # the first example of FIPS 180-2
    expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert hashing.of_path(tmp_path / "abc") == expected


@pytest.mark.parametrize("read", [hashing.of_path, hashing.of_files])
def test_what_is_missing_has_no_hash(tmp_path, read):
    with pytest.raises(BadInput, match=r"missing: .*cannot be read"):
        read(tmp_path / "missing")


@given(st.dictionaries(st.sampled_from("abcd"), st.integers()))
def test_the_order_of_a_records_keys_does_not_count(record):
    assert hashing.of_record([record]) == hashing.of_record([dict(reversed(record.items()))])


MODULE = """\
{doc}
{comment}
from petgate.b import LIMIT
class Rule:
    {doc}
    def holds(self, me):{comment}
        {doc}
        return {open}abs(me) < LIMIT{close}
    async def answer(self):
        {doc}
        return 'pass'
match LIMIT:
    case 4:
        def unit():
            {doc}
            return '%'
"""
WORDS = st.text("abc #'=", max_size=9)
PROSE = st.fixed_dictionaries(
    {
        "doc": st.just("") | WORDS.map('"""{}"""'.format),
        "comment": st.just("") | WORDS.map("  # {}".format),
    }
)
PLAIN = MODULE.format(doc="", comment="", open="", close="")


@pytest.fixture(scope="module")
def code_hash(tmp_path_factory):
    """Of `petgate.sub.a`, in a package that holds it, `b`, which imports `c`, and `unused`."""

    def hash_of(a, **others):
        root = tmp_path_factory.mktemp("source")
        (root / "petgate" / "sub").mkdir(parents=True)
        modules = {"sub/a": a, "b": "from petgate.c import LIMIT", "c": "LIMIT = 4", "unused": ""} | others
        for name, source in modules.items():
            Path(root, "petgate", f"{name}.py").write_text(source)
        with (
            patch.object(hashing, "_SOURCE_ROOT", root),
            patch.object(hashing, "_sources", hashing._sources.__wrapped__),
            patch.object(hashing, "_parsed", hashing._parsed.__wrapped__),
        ):
            return hashing.of_code("petgate.sub.a")

    return hash_of


@given(PROSE, st.sampled_from([("", ""), ("(\n", "\n\n)")]))
def test_comments_docstrings_and_layout_are_not_code(code_hash, prose, brackets):
    written = MODULE.format(**prose, open=brackets[0], close=brackets[1]).replace("'pass'", '"pass"')
    assert code_hash(written) == code_hash(PLAIN)


def test_each_change_to_the_code_gives_another_hash(code_hash):
    edits = [("<", "<="), ("abs", ""), ("'pass'", "'fail'"), ("'%'", "'# %'"), ("case 4", "case 4.0")]
    sources = [PLAIN, *(PLAIN.replace(old, new) for old, new in edits)]
    assert len({code_hash(source) for source in sources}) == len(sources)


@pytest.mark.parametrize(
    "source",
    [
        "from petgate.b import LIMIT",
        "from petgate import b",
        "import petgate.b",
        "from ..b import LIMIT",
        "from .. import b",
        "class Rule:\n def holds(self):\n  with x:\n   from petgate import b",
        "try:\n pass\nexcept OSError:\n from petgate import b",
        "match x:\n case 1:\n  from petgate import b",
        "if TYPE_CHECKING:\n pass\nelse:\n from petgate import b",
    ],
)
def test_what_a_module_imports_counts_however_it_is_imported(code_hash, source):
    assert code_hash(source, c="LIMIT = 5") != code_hash(source)


def test_what_is_never_imported_or_only_for_type_checkers_does_not_count(code_hash):
    source = "if TYPE_CHECKING:\n from petgate import unused\nfrom petgate import b"
    assert code_hash(source, unused="LIMIT = 5") == code_hash(source)


def test_modules_that_import_each_other_are_both_hashed(code_hash):
    source, back = "from petgate import c", "from petgate.sub import a\nLIMIT = "
    assert code_hash(source, c=f"{back}4") != code_hash(source, c=f"{back}5")
