import shutil
import struct
import zipfile
from collections import Counter

import numpy as np
import pytest
from dicom_files import NAC, write_ct, write_pet
from hypothesis import given
from hypothesis import strategies as st
from import_sources import body, contents, voxels, write_exam

from petgate.cohort.importing import archive
from petgate.cohort.importing.merge import assign_splits
from petgate.errors import BadInput
from petgate.imaging.dicom.derived import write_derived_series
from petgate.imaging.read import read_pet

FIRST = {"StudyInstanceUID": "1.2.3.1", "FrameOfReferenceUID": "1.2.4.1"}


def reasons(report):
    return " ".join(
        [*(one.why for _, one in report.skipped), *(" ".join(one.notes) for one in report.outcomes)]
    )


def test_a_heap_of_files_becomes_patients_and_visits_by_date(workspace, export, tmp_path):
    write_exam(tmp_path / "heap" / "1", "007", 1, day="20240401", PatientWeight=35)
    write_exam(tmp_path / "heap" / "2", "007", 2, day="20231231")
    write_exam(tmp_path / "heap" / "3", "7", 3, parts=["ac"], PatientName="Other^Person")
    write_exam(tmp_path / "heap" / "4", "NA", 4, parts=["nac"])
    for number, path in enumerate(sorted((tmp_path / "heap").rglob("*.dcm"))):
        path.rename(export / f"IM{number}")
    before = contents(export)
    report = workspace.take(export)
    first, second, alone = workspace.rows
    assert first.patient == second.patient != alone.patient
    assert [(row.visit, row.day, row.weight_kg) for row in (first, second)] == [("1", 0, 70), ("2", 92, 35)]
    assert (first.sex, first.height_cm, first.tracer, first.dose_mbq, first.uptake_min) == (
        "F",
        165,
        "FDG",
        350,
        110,
    )
    assert [voxels(path).max() for path in (first.ac, first.nac, first.ct, second.ac)] == pytest.approx(
        [1, 0.2, 0, 0.5]
    )
    assert (alone.nac, alone.ct) == (None, None)
    assert voxels(alone.organs)[body()].all()
    assert Counter(one.state for one in report.outcomes) == {"added": 3, "left out": 1}
    assert contents(export) == before


def test_a_delayed_scan_in_the_same_study_is_its_own_visit(workspace, export):
    write_exam(export / "a late", SeriesTime="125000", AcquisitionTime="125000", RescaleSlope=0.25)
    write_exam(export / "early")
    workspace.take(export)
    assert [(row.visit, row.uptake_min) for row in workspace.rows] == [("1", 110), ("2", 220)]
    assert [voxels(row.nac).max() for row in workspace.rows] == pytest.approx([0.2, 0.1])
    assert [voxels(row.ct).max() for row in workspace.rows] == [0, -768]


def test_between_two_reconstructions_the_user_chooses(workspace, export):
    write_exam(export)
    write_pet(export / "sharp", body() * 5000, SeriesDescription="Q.Clear", **FIRST)
    write_pet(export / "fine", PixelSpacing=[2, 2], SeriesDescription="fine", **FIRST)
    assert "2 AC series ('WB AC', 'Q.Clear')" in reasons(workspace.take(export))
    assert not workspace.data.exists()
    workspace.take(export, prefer=("q.clear",))
    assert voxels(workspace.rows[0].ac).max() == pytest.approx(2)
    assert "with another AC" in reasons(workspace.take(export, prefer=("WB AC",)))


def test_a_damaged_ac_is_not_quietly_replaced_by_another(workspace, export):
    write_exam(export, parts=["nac"])
    write_pet(export / "a", body() * 2500, PatientWeight=0, **FIRST)
    write_pet(export / "b", body() * 5000, **FIRST)
    assert workspace.take(export).imported == 0


def test_what_does_not_belong_with_the_ac_is_skipped_with_its_reason(workspace, export):
    write_exam(export, parts=["ac"])
    write_pet(export / "nac", **NAC | FIRST)
    write_ct(export / "other frame", **FIRST | {"FrameOfReferenceUID": "1.9"})
    write_ct(export / "feet", origin=(0, 0, -900), **FIRST)
    write_ct(export / "mr", Modality="MR", **FIRST)
    write_pet(export / "gated", SeriesType=["GATED", "IMAGE"], **FIRST)
    write_pet(export / "nobody", PatientID="", PatientName="")
    write_derived_series(read_pet(export / "nac"), export / "nac", export / "predicted")
    report = workspace.take(export)
    for reason in (
        "AC's grid",
        "frame of reference",
        "not cover",
        "not a PET",
        "gated",
        "no patient ID",
        "model's",
    ):
        assert reason in reasons(report)
    assert (workspace.rows[0].nac, workspace.rows[0].ct, report.faults) == (None, None, 0)


def test_the_ct_that_covers_the_pet_is_paired(workspace, export):
    write_ct(export / "a chest", np.ones((5, 20, 20)), **FIRST)
    write_exam(export, SeriesTime="110000")
    workspace.take(export)
    assert voxels(workspace.rows[0].ct).shape == (16, 20, 20)


@pytest.mark.parametrize(("part", "length", "imported"), [("ac", -10, 1), ("ac", 200, 1), ("nac", -10, 2)])
def test_a_truncated_file_is_a_fault_that_spares_the_other_exams(workspace, export, part, length, imported):
    write_exam(export / "good", "A")
    last = next((write_exam(export / "bad", "B", 2) / part).glob("*-15.dcm"))
    last.write_bytes(last.read_bytes()[:length])
    report = workspace.take(export)
    assert "cut short" in reasons(report)
    assert report.faults
    assert (len(workspace.rows), sum(bool(row.nac) for row in workspace.rows)) == (imported, 1)


@pytest.mark.parametrize("other", [{"PatientName": "Other^Person"}, {"PatientBirthDate": "19990101"}])
def test_two_people_under_one_id_are_not_made_one_patient(workspace, export, other):
    write_exam(export / "1", "ANON", 1)
    write_exam(export / "2", "ANON", 2, **other)
    write_exam(export / "3", "anon", 3, PatientName="Married^Zoë")
    assert "another name or birth date" in reasons(workspace.take(export))
    assert len(workspace.rows) == 2


@given(first=st.integers(0, 40), more=st.integers(1, 40))
def test_splits_keep_their_shares_however_patients_arrive(first, more):
    early = assign_splits([], map(str, range(first)))
    late = assign_splits(early.values(), map(str, range(first, first + more)))
    counts = Counter((early | late).values())
    for split, share in {"train": 0.6, "holdout": 0.3, "validation": 0.1}.items():
        assert abs(counts[split] - share * (first + more)) < 1


def test_a_zip_imports_like_its_folder_and_leaves_no_copy(workspace, export, tmp_path):
    path = shutil.make_archive(tmp_path / "scans", "zip", write_exam(export))
    with zipfile.ZipFile(path, "a") as zipped:
        zipped.writestr("../../../escaped", "x")
        zipped.writestr("__MACOSX/ac/._1.dcm", "x")
    assert workspace.take(tmp_path / "scans.zip").faults == 0
    assert voxels(workspace.rows[0].nac).max() == pytest.approx(0.2)
    assert not [*tmp_path.rglob("escaped"), *workspace.root.rglob("*.dcm")]


@pytest.mark.parametrize(
    ("claim", "count", "cause"),
    [
        (3_000_000_000, 1, "a file in it"),
        (1_900_000_000, 60, "100,000,000,000"),
        (900_000_000, 1, "own size"),
    ],
)
def test_a_zip_that_claims_too_much_is_refused_unopened(workspace, tmp_path, claim, count, cause):
    path = tmp_path / "scans.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for number in range(count):
            zipped.writestr(str(number), bytes(77_777))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 77_777), struct.pack("<I", claim)))
    with pytest.raises(BadInput, match=cause):
        workspace.take(path)


def test_other_unusable_zips_are_refused(workspace, tmp_path, monkeypatch):
    path = tmp_path / "scans.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as zipped:
        zipped.writestr("a", "x")
    with pytest.raises(BadInput, match="another method"):
        workspace.take(path)
    monkeypatch.setattr(archive, "MAX_FILES", 0)
    with pytest.raises(BadInput, match="limit of 0 files"):
        workspace.take(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(BadInput, match="cut short"):
        workspace.take(path)
