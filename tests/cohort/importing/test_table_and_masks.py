import gzip

import nibabel as nib
import numpy as np
import pytest
from dicom_files import square, write_rtstruct, write_seg
from import_sources import AFFINE, SHAPE, body, contents, voxels, write_exam, write_image
from nibabel.affines import from_matvec

from petgate.errors import BadInput

A, B, C = np.s_[2:4, 4:6, 3:5], np.s_[12:14, 14:16, 14:16], np.s_[12:14, 4:6, 3:5]


def blobs(*numbered):
    mask = np.zeros(SHAPE)
    for place, number in numbered:
        mask[place] = number
    return mask


@pytest.fixture
def take(workspace, export):
    """Import a table whose rows all have the same AC, unless they name another."""
    write_image(export / "ac.nii", body(), description="Zoe Mueller")

    def take(text, names=None):
        (export / "scans.csv").write_text(text, encoding="utf-8")
        if names:
            (export / "names.yaml").write_text(names)
        report = workspace.take(export / "scans.csv", names=names and export / "names.yaml")
        return " ".join(note for outcome in report.outcomes for note in outcome.notes)

    return take


def test_a_spreadsheets_table_loses_its_ids_dates_and_descriptions(workspace, take):
    take(
        "\ufeffOur scans\n\nPatient;Visit;AC;Weight (kg);Split\n"
        "007;2024-06-01;ac.nii;70,5;Holdout\n007;2024-05-30;ac.nii;71;holdout\n7;x;ac.nii;;holdout\n"
        "NA;x;ac.nii;;train\n"
    )
    rows = workspace.rows
    seven = [(row.visit, row.day, row.weight_kg, row.split) for row in rows if row.weight_kg]
    assert seven == [("1", 0, 71, "holdout"), ("2", 2, 70.5, "holdout")]
    assert len({row.patient for row in rows}) == 3
    for path, content in contents(workspace.data).items():
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        assert b"Mueller" not in content
        assert b"2024-0" not in content


def test_a_row_supplies_what_its_dicom_header_lacks(workspace, export, take):
    write_exam(export, PatientWeight=0)
    take("patient,nac,ac,ct,weight_kg\nx,nac,ac,ct,140\n")
    assert voxels(workspace.rows[0].ac).max() == pytest.approx(2)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("gone.nii,,", "no such file"),
        ("sul.nii,,", "not SUVbw"),
        ("made.nii,,", "model's output"),
        ("nan.nii,,", "not finite"),
        ("nac,ac,", "swapped"),
        ("ac.nii,far.nii,", "not on the grid"),
        ("ac.nii,,far.nii", "wholly outside"),
        ("ac.nii,,soft.nii", "not whole numbers"),
        ("ac,,rs", "another frame"),
    ],
)
def test_a_faulty_row_is_refused_whole(workspace, export, take, cells, cause):
    write_exam(export, parts=["ac", "nac"])
    write_image(export / "sul.nii", body(), description="petgate SUL")
    write_image(export / "made.nii", body(), description="petgate attenuation/3 AC")
    write_image(export / "nan.nii", body() * np.nan)
    write_image(export / "soft.nii", body() * 0.6)
    write_image(export / "far.nii", body(), from_matvec(AFFINE[:3, :3], [0, 0, 500]))
    write_rtstruct(export / "rs", {"GTV": [square(20, 20, 8, 6)]}, FrameOfReferenceUID="1.9")
    assert cause in take(f"patient,ac,nac,lesions\nx,{cells}\n")
    assert not workspace.data.exists()


def test_a_patient_is_never_in_two_splits(take):
    with pytest.raises(BadInput, match="several splits"):
        take("patient,visit,split,ac\nx,1,train,ac.nii\nX,2,holdout,ac.nii\n")
    take("patient,visit,split,ac\nx,1,train,ac.nii\n")
    assert "already in the train split" in take("patient,visit,split,ac\nx,2,holdout,ac.nii\n")


def test_a_totalsegmentator_folder_on_a_finer_grid_becomes_organs_in_a_body(workspace, export, take):
    fine = from_matvec(np.diag([2.0, -2, 2]), [-77, 1, -1])  # and stored from the other side
    for name, place in {"liver": A, "kidney_left": B, "spleen": C}.items():
        mask = blobs((place, 1)).repeat(2, 0).repeat(2, 1).repeat(2, 2)[:, :, ::-1]
        write_image(export / "ts" / f"{name}.nii.gz", mask, fine)
    assert "names are unknown: 1" in take("patient,ac,organs\nx,ac.nii,ts\n")
    expected = np.maximum(blobs((A, 7), (B, 5)), 1)
    np.testing.assert_array_equal(voxels(workspace.rows[0].organs)[body()], expected[body()])
    assert voxels(workspace.rows[0].organs)[0, 0, 0] == 0


def test_a_label_map_is_read_by_its_own_table_or_the_sites_never_by_guess(workspace, export, take):
    table = "patient,ac,organs\n{},ac.nii,map.nii\n"
    write_image(export / "map.nii", blobs((A, 5), (B, 51)))
    assert "labels up to 51" in take(table.format("x"))
    take(table.format("x"), names="organ_labels: {5: liver}")
    write_image(export / "map.nii", blobs((A, 1), (B, 2)))
    assert "far smaller than the patient" in take(table.format("y"))
    image = nib.load(write_image(export / "plain.nii", blobs((A, 5), (B, 1))))
    xml = b'<Label Key="1" Red="1"><![CDATA[spleen]]></Label><Label Key="5" Red="0"><![CDATA[liver]]></Label>'
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, xml))
    nib.save(image, export / "map.nii")
    take(table.format("z"))
    assert [(voxels(row.organs)[A].max(), voxels(row.organs)[B].max()) for row in workspace.rows] == [
        (7, 1)
    ] * 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param([(A, 255), (B, 255)], [(B, 255), (C, 255)], None, id="binary: matched by position"),
        pytest.param([(A, 1), (B, 1)], [(B, 255), (C, 255)], None, id="binary, of two values"),
        pytest.param([(A, 4), (B, 9)], [(B, 4), (C, 9)], [4, 9, 4, 9], id="numbered: kept"),
        pytest.param([(A, 1), (B, 2)], [(B, 2), (C, 2)], [1, 2, 2, 2], id="one number left: kept"),
    ],
)
def test_lesions_are_matched_only_where_the_masks_do_not(workspace, export, take, first, second, expected):
    moved = from_matvec(AFFINE[:3, :3], [10, 0, -700])
    anatomy = body() * (1 + np.indices(SHAPE).sum(axis=0) % 9 / 9) + blobs((np.s_[5:9, 5:9, 9:15], 1))
    for visit, (mask, affine) in enumerate([(first, AFFINE), (second, moved)], 1):
        write_image(export / f"ac{visit}.nii", anatomy, affine)
        write_image(export / f"{visit}.nii", blobs(*mask), affine)
        take(f"patient,visit,ac,lesions\nx,{visit},ac{visit}.nii,{visit}.nii\n")
    before, after = (voxels(row.lesions) for row in workspace.rows)
    numbers = [before[A].max(), before[B].max(), after[B].max(), after[C].max()]
    if expected:
        assert numbers == expected
    else:
        assert numbers[1] == numbers[2]
        assert set(numbers) == {1, 2, 3}


def test_dicom_structures_find_their_exam_and_unknown_ones_are_named(workspace, export):
    write_exam(export / "1", study=1, day="20240101")
    write_exam(export / "2", study=2)
    contours = {name: [square(20, 20, z, 6)] for name, z in {"Herd": 8, "PTV Müller": 20}.items()}
    write_rtstruct(export / "rs", contours, FrameOfReferenceUID="1.2.4.2", StudyInstanceUID="1.8")
    write_seg(export / "seg", export / "1" / "ct", {"Liver": blobs((A, 1))})
    first, second = workspace.take(export).outcomes
    assert "'Herd', 'PTV ***'" in second.notes[0]
    assert [(bool(row.organs), bool(row.lesions)) for row in workspace.rows] == [
        (True, False),
        (False, False),
    ]
    np.testing.assert_array_equal(voxels(first.row.organs), np.maximum(body(), blobs((A, 7))))
    (export.parent / "names.yaml").write_text("structures: {Herd: lesion}")
    workspace.take(export, names=export.parent / "names.yaml")
    np.testing.assert_array_equal(voxels(workspace.rows[1].lesions), blobs((np.s_[2, 4:7, 4:7], 1)))


def test_nifti_masks_in_a_tree_go_only_to_an_exam_that_they_surely_belong_to(workspace, export):
    write_exam(export / "a", "A", 1)
    write_exam(export / "b", "B", 2)
    write_image(export / "a" / "masks" / "lesions.nii.gz", blobs((A, 1)))
    write_image(export / "liver.nii.gz", blobs((B, 1)))
    write_image(export / "b" / "someone else" / "liver.nii.gz", blobs((B, 1)))
    ((_, skipped),) = workspace.take(export).skipped
    assert [path.name for path in skipped.paths] == ["liver.nii.gz"] * 2
    assert [(bool(row.organs), bool(row.lesions)) for row in workspace.rows] == [
        (False, True),
        (False, False),
    ]


def test_a_corrected_source_corrects_the_cells_but_not_a_users_edit(workspace, take):
    take("patient,ac,sex,weight_kg,height_cm\nx,ac.nii,M,180,80\n")
    workspace.cohort_csv.write_text(workspace.cohort_csv.read_text().replace(",180,80,", ",180,177,"))
    take("patient,ac,sex,weight_kg,height_cm\nx,ac.nii,F,80,180\n")
    assert [(row.sex, row.weight_kg, row.height_cm) for row in workspace.rows] == [("F", 80, 177)]


def test_a_weight_at_odds_with_the_header_is_refused(export, take):
    write_exam(export)
    assert "weight_kg is 95 in the table and 70 in the header" in take("patient,ac,weight_kg\nx,ac,95\n")


def test_listed_dicom_is_ordered_by_its_dates_and_a_guess_is_owned_up_to(workspace, export, take):
    write_exam(export / "post", study=1, day="20240901")
    write_exam(export / "pre", study=2, day="20240301", parts=["ac"])
    assert "guess" not in take("patient,visit,ac,ct\nx,post,post/ac,post/ct\nx,pre,pre/ac,\n")
    assert [(row.day, bool(row.ct)) for row in workspace.rows] == [(0, False), (184, True)]
    assert "guess" in take("patient,visit,ac\ny,post,ac.nii\ny,pre,ac.nii\n")
    assert [row.visit for row in workspace.rows[2:]] == ["a", "b"]  # 1 and 2 would claim an order


def test_a_table_adds_an_organ_to_an_exam_that_came_from_a_tree(workspace, export, take):
    write_image(write_exam(export / "tree") / "organs.nii", np.maximum(body(), blobs((A, 7), (C, 4))))
    workspace.take(export / "tree")
    write_image(export / "heart.nii", blobs((B, 1)))
    take("patient,ac,organs\nHOSP-48213,tree/ac,heart.nii\n")
    [row] = workspace.rows
    np.testing.assert_array_equal(voxels(row.organs), np.maximum(body(), blobs((A, 7), (B, 4))))
    assert row.nac


def test_a_structures_name_is_never_stored_and_is_shown_without_names_numbers_or_dates(workspace, export):
    write_exam(export)
    contours = {"Herd Mueller 0048213 2024-03-05": [square(20, 20, 8, 6)]}
    write_rtstruct(export / "rs", contours, FrameOfReferenceUID="1.2.4.1", StudyInstanceUID="1.2.3.1")
    [outcome] = workspace.take(export).outcomes
    assert "'Herd *** *** ***'" in " ".join(outcome.notes)
    assert not any(b"Herd" in content for content in contents(workspace.data).values())
