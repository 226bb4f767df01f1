"""Several reconstructions of one scan, and the masks and CT that go with each."""

import json

import pydicom
import pytest
from dicom_files import NAC, square, write_ct, write_pet, write_rtstruct, write_seg
from import_sources import body, voxels

OTHER_FRAME, OTHER_STUDY = {"FrameOfReferenceUID": "1.9"}, {"StudyInstanceUID": "1.8"}
SLICES = 4


def write_ac(folder, suv=1, name="PET WB", **tags):
    """An SUV is stored as 2,500 Bq/mL."""
    return write_pet(folder, body()[:SLICES] * 2500 * suv, SeriesDescription=name, **tags)


def said(report):
    notes = [note for one in report.outcomes for note in one.notes]
    return " ".join([*notes, *(one.why for _, one in report.skipped)])


def suvs(workspace):
    return [round(float(voxels(row.ac).max()), 1) for row in workspace.rows]


SECOND = {
    "another frame": OTHER_FRAME,
    "another study": OTHER_FRAME | OTHER_STUDY,
    "another matrix, the next day": OTHER_FRAME
    | {"PixelSpacing": [2, 2], "SeriesNumber": 9, "ContentDate": "20240306"},
    "its last beds": OTHER_FRAME
    | {"AcquisitionTime": "110600", "SeriesTime": "110600", "ActualFrameDuration": 180_000},
}
BEDS = {"AcquisitionTime": lambda k: f"110{3 * k}00", "ActualFrameDuration": 180_000}


@pytest.mark.parametrize("tags", SECOND.values(), ids=SECOND)
def test_a_second_reconstruction_is_no_second_visit_now_or_later(workspace, export, tags):
    write_ac(export / "a", **BEDS)
    write_ac(export / "b", 2, "PET WB EARL", **tags)
    assert "2 AC series ('PET WB', 'PET WB EARL'). Pick with --prefer" in said(workspace.take(export))
    workspace.take(export / "a")
    assert "--prefer" in said(workspace.take(export / "b"))
    assert suvs(workspace) == [1]


def test_a_key_from_before_knows_its_acquisitions_too(workspace, export):
    workspace.take(write_ac(export / "a"))
    path = workspace.private / "pseudonyms.json"
    key = json.loads(path.read_text())
    for patient in key["patients"].values():
        for exam in patient["exams"].values():
            del exam["acquisition"]
    path.write_text(json.dumps(key))
    assert "--prefer" in said(workspace.take(write_ac(export / "b", 2, **OTHER_FRAME)))
    assert suvs(workspace) == [1]


@pytest.mark.parametrize(
    "tags",
    [
        pytest.param({"AcquisitionTime": "111200", "SeriesTime": "111200"}, id="straight after"),
        pytest.param(
            {"day": "20240306", "AcquisitionTime": "110100", "SeriesTime": "110100"},
            id="a day later in one study",
        ),
        pytest.param(
            {"AcquisitionTime": "110100", "SeriesTime": "110100"} | OTHER_STUDY, id="dates made alike"
        ),
    ],
)
def test_a_second_scan_is_a_second_visit(workspace, export, tags):
    write_ac(export / "a", **BEDS)
    write_ac(export / "b", **tags)
    workspace.take(export)
    assert [row.visit for row in workspace.rows] == ["1", "2"]


@pytest.mark.parametrize(
    ("prefer", "suv"),
    [
        (["PET WB"], 1),
        (["pet  wb"], 1),
        (["EARL"], 2),
        (["earl 2"], 3),
        (["WB", "PET WB EARL"], 2),
        (["series 7"], 3),
    ],
)
def test_a_whole_description_wins_over_a_part_of_one(workspace, export, prefer, suv):
    write_ac(export / "a")
    write_ac(export / "b", 2, "PET WB EARL")
    write_ac(export / "c", 3, "Earl 2" if prefer != ["EARL"] else "Other", SeriesNumber=7)
    workspace.take(export, prefer=tuple(prefer))
    assert suvs(workspace) == [suv]


def test_descriptions_that_differ_only_in_an_underscore_are_told_apart_as_typed(workspace, export):
    write_ac(export / "a")
    write_ac(export / "b", 2, "PET_WB")
    workspace.take(export, prefer=("PET_WB",))
    assert suvs(workspace) == [2]


def test_series_of_one_description_are_offered_by_number(workspace, export):
    write_ac(export / "a")
    write_ac(export / "b", 2, SeriesNumber=4)
    assert "'PET WB' as 'series 3', 'PET WB' as 'series 4'" in said(
        workspace.take(export, prefer=("PET WB",))
    )


def test_a_preferred_series_that_is_refused_is_not_replaced_by_one_of_a_like_name(workspace, export):
    write_ac(export / "a", PatientWeight=0)
    write_ac(export / "b", 2, "PET WB EARL")
    assert workspace.take(export, prefer=("PET WB",)).imported == 0
    assert workspace.take(export, prefer=("EARL",)).imported == 1


@pytest.mark.parametrize(("origin", "shared"), [((0, 0, 0), True), ((0, 0, 4), False)])
def test_another_frames_ct_and_mask_are_used_only_if_the_grids_agree(workspace, export, origin, shared):
    write_ac(export / "a")
    write_pet(export / "nac", body()[:SLICES] * 500, **NAC)
    write_ct(export / "ct", body()[:SLICES] * 1024)
    write_rtstruct(export / "rs", {"GTV": [square(20, 20, 8, 6)]})
    write_ac(export / "b", 2, "EARL", origin=origin, **OTHER_FRAME)
    report = workspace.take(export, prefer=("EARL",))
    (row,) = workspace.rows
    assert [bool(path) for path in (row.nac, row.ct, row.lesions)] == [shared] * 3
    assert ("Pick that one with --prefer" in said(report)) is not shared


@pytest.mark.parametrize(
    ("tags", "message", "used"),
    [
        (OTHER_FRAME, "a CT series of 4 or more images that is not here, and no PET here shares", False),
        (
            OTHER_STUDY | {"day": "20240601"},
            "of another study, whose PET is not here. Export that study",
            False,
        ),
        ({}, "placed by its coordinates. Export that series too", True),
    ],
)
def test_a_mask_whose_series_is_not_here_says_what_to_export(
    workspace, export, tmp_path, tags, message, used
):
    write_ac(export / "pet")
    write_seg(export / "seg", write_ct(tmp_path / "ct", body()[:SLICES], **tags), {"GTV": body()[:SLICES]})
    assert message in said(workspace.take(export))
    assert bool(workspace.rows[0].lesions) is used


def test_a_coded_segment_needs_no_name_and_a_sites_name_still_wins(workspace, export, tmp_path):
    dataset = pydicom.dcmread(
        write_seg(export / "seg", write_ac(export / "pet"), {"Segment 1": body()[:SLICES]})
    )
    dataset.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue = "14799000"
    dataset.save_as(export / "seg")
    workspace.take(export)
    assert voxels(workspace.rows[0].lesions).sum() == SLICES * 14 * 16
    (tmp_path / "names.yaml").write_text("structures: {Segment 1: ignore}")
    workspace.take(export, names=tmp_path / "names.yaml")
    assert workspace.rows[0].lesions is None


def test_age_comes_from_the_header_or_the_table_and_stops_at_90(workspace, export):
    write_ac(export / "a", PatientID="A", PatientName="A", PatientAge="047Y")
    write_ac(export / "b", PatientID="B", PatientName="B", PatientAge="097Y")
    write_ac(export / "c", PatientID="C", PatientName="C", PatientBirthDate="")
    (export / "scans.csv").write_text("patient,ac,age\nA,a,\nB,b,\nC,c,101\n")
    workspace.take(export / "scans.csv")
    assert [row.age for row in workspace.rows] == [47, 90, 90]
