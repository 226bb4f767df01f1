"""The table of foci: on blocks whose figures can be worked out on paper, and on the real scans."""

import io
import math

import numpy as np
import pandas as pd
import pydicom
import pytest
from commands import petgate
from dicom_files import write_pet
from hypothesis import given
from hypothesis import strategies as st

from petgate.errors import BadInput
from petgate.imaging.dicom.export import Segment, export_masks
from petgate.imaging.labels import Label
from petgate.imaging.masks.rtstruct import read_rtstruct
from petgate.imaging.masks.seg import read_seg
from petgate.imaging.masks.structure import MaskCanvas
from petgate.imaging.nifti import read_nifti
from petgate.imaging.read import read_pet
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.findings import Readout, read_out
from petgate.models.fepu.images import Images
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import Labelling, Survey
from petgate.models.fepu.plausibility import held_to_anatomy
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region

SHAPE = (30, 44, 70)  # of voxels of 5 mm, and so of 1/8 mL
PRETRAINED = "--model", "pretrained", "--allow-unvalidated"


def labelled(*blocks):
    """Each block is a place, its SUV, its label and perhaps its cluster."""
    pet, regions = np.ones(SHAPE, np.float32), []
    for number, (place, suv, _, *cluster) in enumerate(blocks):
        mask = np.zeros(SHAPE, bool)
        mask[place], pet[place] = True, suv
        regions.append(Region(np.nonzero(mask), *(cluster or [-number]), number, in_bone=False))
    images = Images(pet, None, None, pet > 0, (5.0, 5.0, 5.0), (slice(None),) * 3)
    survey = Survey(images, object(), Reference("given", 5.0, 2.0), regions, sure=True)
    return Labelling(survey, [Classification(block[2], 0.9) for block in blocks], FepuRecipe())


def findings_of(labelling, min_volume_ml=None, relabel=()):
    pet = Volume(labelling.survey.images.pet, np.diag([5.0, 5, 5, 1]))
    return read_out(labelling, pet, None, Readout.of(min_volume_ml, relabel))


@pytest.fixture
def scan():
    one = labelled(
        (np.s_[2:6, 2:6, 2:4], 20, Label.OTHER),  # 4 mL
        (np.s_[2:6, 2:6, 4:6], 6, Label.OTHER),  # and 4 mL on it, under 41%
        (np.s_[12:16, 2:6, 2:3], 10, Label.OTHER),  # 2 mL
        (np.s_[22:24, 2:4, 2:3], 7, Label.OTHER),  # 0.5 mL
        (np.s_[2:10, 20:28, 20:28], 30, Label.BLADDER),  # 64 mL
    )
    one.survey.images.pet[12:16, 2:6, 3] = 4.5  # under the threshold; over SUV 4, and over 41% of 10
    return one


def test_each_convention_gives_its_volume_and_a_speck_is_only_in_the_map(scan):
    found = findings_of(scan)
    assert [
        (row.region, row.label, row.volume_ml, row.volume_41_ml, row.volume_suv4_ml) for row in found.rows
    ] == [
        (2, "other", 8, 4, 8),
        (3, "other", 2, 4, 4),
        (1, "bladder", 64, 64, 64),
    ]
    assert [found.total(column) for column in ("volume_ml", "tlg", "tlg_41", "tlg_suv4")] == [
        10,
        124,
        109,
        133,
    ]
    assert (found.small_ml, found.labels[22, 2, 2], found.foci[22, 2, 2]) == ([0.5], Label.OTHER, 0)
    assert [row.region for row in findings_of(scan, 0).rows] == [2, 3, 4, 1]


def test_a_relabelled_focus_keeps_its_number_and_moves_the_totals_and_the_map(scan):
    found = findings_of(scan, relabel=["2 = Left Kidney", "1=other"])
    assert (found.total("volume_ml"), found.labels[2, 2, 2], found.labels[2, 20, 20]) == (66, 5, 1)
    assert [(row.region, row.flag, math.isnan(row.probability)) for row in found.rows] == [
        (1, "relabelled from bladder", True),
        (3, "", False),
        (2, "relabelled from other", True),
    ]


@pytest.mark.parametrize("relabel", [["4=normal"], ["2=liver"], ["normal"], ["2=normal", "2,3=bone"]])
def test_a_label_for_no_focus_or_an_unknown_one_is_bad_input(scan, relabel):
    with pytest.raises(BadInput, match="--relabel"):
        findings_of(scan, relabel=relabel)


def test_a_41_per_cent_contour_that_runs_into_the_background_is_flagged(scan):
    scan.survey.images.pet[scan.survey.images.pet < 4.2] = 4.2
    assert [row.flag for row in findings_of(scan).rows] == ["", "41% reaches the background", ""]


def checked(*blocks):
    one = labelled(*blocks)
    return [
        given.label
        for given in held_to_anatomy(one.survey.regions, one.classifications, one.survey.images, 2.0)
    ]


def test_a_caecum_is_no_kidney_and_a_mouth_no_brain():
    kidney = [(np.s_[20:24, 4:8, z : z + 3], 8, Label.KIDNEY_RIGHT) for z in (30, 36, 42)]
    assert checked(*kidney, (np.s_[22:29, 14:20, 2:10], 9, Label.KIDNEY_RIGHT)) == [6, 6, 6, Label.OTHER]
    mouth = np.s_[8:22, 24:34, 48:56], 12, Label.BRAIN
    assert checked((np.s_[2:28, 3:36, 60:], 8, Label.BRAIN), mouth) == [Label.BRAIN, Label.OTHER]
    assert checked((np.s_[8:22, 20:34, 60:], 12, Label.BRAIN)) == [Label.OTHER]


@pytest.mark.parametrize(("suv", "label"), [(58, Label.BLADDER), (25, Label.OTHER), (90, Label.OTHER)])
def test_what_joins_the_bladder_is_urine_only_if_it_is_as_strong(suv, label):
    assert (
        checked(
            (np.s_[8:20, 8:18, 8:14], 60, Label.BLADDER, 1), (np.s_[10:16, 18:24, 9:14], suv, Label.OTHER, 1)
        )[1]
        == label
    )


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    write_pet(
        folder,
        step=(0, 0, -4),
        ImageOrientationPatient=[0, 1, 0, -1, 0, 0],
        PixelSpacing=[3, 5],
        AccessionNumber=None,
    )
    return folder, read_pet(folder)


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
@given(seed=st.integers(0, 5))
def test_exported_foci_are_read_back_voxel_for_voxel_with_their_meaning(series, tmp_path_factory, kind, seed):
    (folder, pet), file = series, tmp_path_factory.mktemp("export") / "foci.dcm"
    foci = np.random.default_rng(seed).choice(np.array([0, 2, 2, 7], np.uint16), pet.array.shape)
    stream = io.BytesIO()
    export_masks(
        kind, pet.with_array(foci), [Segment(7, Label.OTHER), Segment(2, Label.KIDNEY_LEFT)], folder
    ).save_as(stream)
    file.write_bytes(stream.getvalue())
    structures, canvas = (
        read_seg(file, pet) if kind == "SEG" else read_rtstruct(file, pet, pet),
        MaskCanvas(pet),
    )
    assert [(one.name, one.coded_role) for one in structures] == [
        ("7 other", "lesion"),
        ("2 kidney_left", "kidney_left"),
    ]
    for number, structure in zip((7, 2), structures, strict=True):
        canvas.add_lesion(structure.draw(), number)
    np.testing.assert_array_equal(canvas.lesions, foci)


def test_the_real_exams_table_is_short_and_holds_its_chest_tumours(real_data, tmp_path):
    exam = real_data("acrin-042")
    exports = "--seg", "seg.dcm", "--rtstruct", "rs.dcm"
    result = petgate(
        "label", exam / "PET_AC", "out.nii.gz", "--ct", exam / "CT", *PRETRAINED, *exports, cwd=tmp_path
    )
    assert result.status == 0, result.output
    table = pd.read_csv(tmp_path / "out.csv")
    assert len(table) <= 20
    assert (table["label"][0], table["suvmax"][0]) == ("other", pytest.approx(42.2, abs=0.05))
    seg, structures = (pydicom.dcmread(tmp_path / name) for name in ("seg.dcm", "rs.dcm"))
    assert len(seg.SegmentSequence) == len(structures.ROIContourSequence) == len(table)
    assert seg.pixel_array.sum() * 4.6875**2 * 3.27e-3 == pytest.approx(table["volume_ml"].sum(), rel=1e-3)
    assert (seg.PatientID, "unvalidated" in structures.SeriesDescription) == ("ACRIN-NSCLC-FDG-PET-042", True)


def test_the_real_bladder_is_whole_and_a_readers_label_is_marked(real_data, tmp_path):
    source = real_data("sts-001") / "PET_AC"
    assert (
        petgate("label", source, "out.nii.gz", *PRETRAINED, "--relabel", "1=normal", cwd=tmp_path).status == 0
    )
    pet, labels = read_pet(source), read_nifti(tmp_path / "out.nii.gz")
    pelvis = np.s_[:, :, 55:67]
    assert np.mean(labels.array[pelvis][pet.array[pelvis] > 15] == Label.BLADDER) > 0.99
    assert ("edited" in labels.provenance.marks, Label.NORMAL in labels.array[:, :, 165:195]) == (
        True,
        True,
    )
