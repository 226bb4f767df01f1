import gzip
import re
import shutil
import signal
import subprocess
import sys

import pytest
from commands import petgate
from import_sources import contents, write_exam

from petgate.cohort.manifest import read_cohort
from petgate.imaging.read import read_pet
from petgate.workflows.workspace import create_workspace

PETGATE = "from petgate.cli.main import main; main()"
#: Dies as a power cut would, halfway through writing the second exam.
KILLED = """
import itertools, os, signal
from petgate.cohort.importing import folder
write, count = folder.write_nifti, itertools.count()
folder.write_nifti = lambda *some: os.kill(os.getpid(), signal.SIGKILL) if next(count) == 4 else write(*some)
"""


@pytest.fixture
def workspace(tmp_path):
    return create_workspace(tmp_path / "workspace", "smoke")


def run_import(workspace, *arguments, before="", status=0):
    command = [sys.executable, "-c", before + PETGATE, "import", *arguments]
    done = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def commit(workspace):
    workspace.run("git", "add", ".")
    workspace.run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "Cohort")


def test_three_real_patients_are_found_for_what_they_are_and_named_nowhere(workspace, real_data, tmp_path):
    (tmp_path / "export").mkdir()
    for name in ("acrin-042", "acrin-016", "sts-001"):
        (tmp_path / "export" / name).symlink_to(real_data(name))
    printed = run_import(workspace, tmp_path / "export")
    for row in (
        r"NAC AC CT +organs lesions +added",
        r"AC lesions +NAC CT organs +added",
        r"NAC +AC CT.* left out",
    ):
        assert re.search(row, printed)
    assert "needs 10 hold-out patients" in printed
    paired, with_lesion = read_cohort(workspace.cohort_csv).scans
    assert read_pet(paired.ac).array.max() == pytest.approx(51.093, abs=1e-3)
    assert with_lesion.lesions.is_file()
    written = {"printed": printed.encode()} | {
        path: str(path.relative_to(workspace.root)).encode()
        + (gzip.decompress(content)[:4096] if content[:2] == b"\x1f\x8b" else content)
        for path, content in contents(workspace.root).items()
        if path.name != "pseudonyms.json"
        and path.parts[len(workspace.root.parts)] not in ("models", "pipelines")
    }
    assert not [where for where, text in written.items() if re.search(rb"(?i)acrin|sts.001|1\.3\.6\.1", text)]


def test_a_killed_import_resumes_and_cohorts_travel_by_git_and_dvc(workspace, tmp_path):
    export = tmp_path / "Müller"
    write_exam(export / "Müller 1", "HOSP-1", 1)
    write_exam(export / "Müller 2", "HOSP-2", 2)
    run_import(workspace, export, before=KILLED, status=-signal.SIGKILL)
    assert sorted(re.findall("unchanged|added", run_import(workspace, export))) == ["added", "unchanged"]
    assert not list(workspace.data.rglob(".partial-*"))
    older = contents(workspace.data)
    workspace.run("dvc", "remote", "add", "--default", "store", str(tmp_path / "remote"))
    commit(workspace)

    write_exam(export / "Müller 3", "HOSP-3", 3)
    write_exam(export / "Müller 4", "HOSP-4", 4, PatientWeight=0)
    printed = run_import(workspace, export, status=2)
    assert "weight is 0" in printed
    assert not re.search("ller|HOSP", printed)
    newer = contents(workspace.data)
    assert len(read_cohort(workspace.cohort_csv).scans) == 3
    commit(workspace)
    workspace.run("dvc", "push")

    workspace.run("git", "checkout", "HEAD~1")
    workspace.run("dvc", "checkout")
    assert contents(workspace.data) == older
    workspace.run("git", "checkout", "-")
    for folder in (workspace.data, workspace.root / ".dvc" / "cache"):
        shutil.rmtree(folder)
    workspace.run("dvc", "pull")
    assert contents(workspace.data) == newer
    assert not any(b"HOSP" in content for content in contents(tmp_path / "remote").values())
    assert "pseudonyms" not in subprocess.check_output(["git", "ls-files"], cwd=workspace.root, text=True)


def test_an_external_test_set_goes_wholly_into_the_split_that_is_named(workspace, tmp_path):
    for number in (1, 2):
        write_exam(tmp_path / "export" / str(number), f"HOSP-{number}", number)
    printed = petgate("import", tmp_path / "export", "--split", "holdout", cwd=workspace.root).text
    assert "0 train, 0 validation, 2 holdout" in printed
    assert [scan.split for scan in read_cohort(workspace.cohort_csv).scans] == ["holdout"] * 2
