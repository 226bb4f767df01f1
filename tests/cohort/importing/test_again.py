"""Importing into a cohort that is already there."""

import json
import shutil
from dataclasses import replace

import pytest
from dicom_files import square, write_rtstruct
from filelock import FileLock
from import_sources import body, contents, write_exam, write_image

from petgate import hashing
from petgate.cohort.manifest import Scan, write_cohort
from petgate.errors import BadInput


def test_a_dry_run_writes_nothing(workspace, export):
    assert workspace.take(write_exam(export), dry_run=True).imported == 1
    assert not list(workspace.root.iterdir())


def test_the_same_source_again_changes_nothing(workspace, export):
    workspace.take(write_exam(export))
    before = contents(workspace.data)
    assert [one.state for one in workspace.take(export).outcomes] == ["unchanged"]
    assert contents(workspace.data) == before


def test_new_patients_and_visits_move_nobody_and_undo_no_edit(workspace, export):
    for number in range(3):
        write_exam(export / "first" / str(number), f"P{number}", number, parts=["ac", "nac"])
    workspace.take(export / "first")
    edited = [replace(workspace.rows[0], split="validation", height_cm=170), *workspace.rows[1:]]
    write_cohort(workspace.cohort_csv, edited)
    write_exam(export / "later" / "earlier visit", "P0", 10, parts=["ac", "nac"], day="20240301")
    write_exam(export / "later" / "new", "P9", 11, parts=["ac", "nac"])
    workspace.take(export, split="holdout")
    earlier, *kept, new = workspace.rows
    assert [(row.ac, row.split, row.height_cm) for row in kept] == [
        (row.ac, row.split, row.height_cm) for row in edited
    ]
    assert (earlier.split, earlier.visit, kept[0].visit, kept[0].day) == ("validation", "1", "2", 4)
    assert new.split == "holdout"


def test_an_exam_gains_what_a_later_export_adds_and_loses_nothing(workspace, export):
    first = write_exam(export / "first", parts=["ac", "nac"])
    write_rtstruct(first / "rs", {"GTV": [square(20, 20, 8, 6)]}, FrameOfReferenceUID="1.2.4.1")
    workspace.take(first)
    assert workspace.take(write_exam(export / "second", parts=["ac", "ct"])).outcomes[0].state == "updated"
    (row,) = workspace.rows
    assert all(path.is_file() for path in (row.nac, row.ct, row.lesions))
    assert row.organs is None  # the CT outlines the body better than the PET did


def test_the_key_is_private_and_the_cohort_names_nobody(workspace, export):
    workspace.take(write_exam(export / "Müller", SeriesDescription="Müller"))
    key = workspace.private / "pseudonyms.json"
    assert (key.stat().st_mode & 0o777, workspace.private.stat().st_mode & 0o777) == (0o600, 0o700)
    (known,) = json.loads(key.read_text())["patients"].values()
    assert (known["pseudonym"], known["id"]) == (workspace.rows[0].patient, "HOSP-48213")


def test_without_its_key_a_cohort_is_not_added_to(workspace, export):
    workspace.take(write_exam(export))
    (workspace.private / "pseudonyms.json").write_text("{")
    with pytest.raises(BadInput, match="key is damaged"):
        workspace.take(export)
    shutil.rmtree(workspace.private)
    with pytest.raises(BadInput, match="Copy the key"):
        workspace.take(export)


def test_two_imports_do_not_run_at_once(workspace, export):
    with FileLock(workspace.private / "import.lock"), pytest.raises(BadInput, match="another import"):
        workspace.take(export)


def test_a_hand_made_cohort_keeps_its_rows_and_its_columns(workspace, export):
    write_image(workspace.data / "a.nii", body())
    workspace.cohort_csv.write_text("patient;split;ac;remark\nP1;train;a.nii;keep me\n")
    write_exam(export / "1", "p1", 1)
    report = workspace.take(write_exam(export / "2", "P2", 2).parent)
    assert [one.state for one in report.outcomes] == ["refused", "added"]
    assert workspace.rows[0].ac == workspace.data / "a.nii"
    assert "keep me" in report.old_table.read_text()


@pytest.fixture
def simulated(workspace):
    ac = write_image(workspace.data / "sim" / "1" / "ac.nii.gz", body(), description="petgate simulated AC")
    write_cohort(workspace.cohort_csv, [Scan("sim", split="train", ac=ac)])
    (workspace.data / "simulated.json").write_text(json.dumps({"files": hashing.of_files(workspace.data)}))
    (workspace.data / "notes.txt").write_text("mine")
    return ac


def test_real_and_simulated_scans_mix_only_when_asked(workspace, export, simulated):
    before = contents(workspace.data)
    with pytest.raises(BadInput, match="--replace-simulated"):
        workspace.take(write_exam(export))
    assert contents(workspace.data) == before
    workspace.take(export, mix=True)
    assert len(workspace.rows) == 2


def test_replacing_the_simulation_deletes_only_what_it_wrote(workspace, export, simulated):
    workspace.take(export, replace_simulated=True)
    assert simulated.exists()  # nothing came to replace it
    workspace.take(write_exam(export), replace_simulated=True)
    (row,) = workspace.rows
    assert {path.name for path in workspace.data.iterdir()} == {"cohort.csv", "notes.txt", row.patient}


def test_simulated_scans_do_not_slip_into_a_real_cohort(workspace, export, tmp_path):
    workspace.take(write_exam(export))
    write_image(tmp_path / "a.nii.gz", body(), description="petgate simulated")
    (tmp_path / "scans.csv").write_text("patient,ac\nx,a.nii.gz\n")
    with pytest.raises(BadInput, match="these are simulated"):
        workspace.take(tmp_path / "scans.csv")
