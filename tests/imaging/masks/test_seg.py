import copy
from itertools import cycle

import numpy as np
import pydicom
import pytest
from dicom_files import write_pet, write_seg

from petgate.errors import BadInput
from petgate.imaging.masks.seg import read_seg
from petgate.imaging.masks.structure import MaskCanvas
from petgate.imaging.read import read_pet

#: Odd sides, so that one-bit frames do not begin on a byte.
SHAPE = (16, 9, 11)
SLICES = {
    "one": [5],
    "two far apart": [2, 12],
    "two near": [4, 6],
    "runs": [1, 2, 3, 9, 10],
    "uneven": [0, 7, 12],
}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seg") / "pet"
    return write_pet(folder, np.full(SHAPE, 2500), step=(0, 0, 2.425), SliceThickness=2.425)


def segment(slices):
    mask = np.zeros(SHAPE, bool)
    mask[slices, 2:5, 3:8] = True
    return mask


def written(path, series, mask, kind="BINARY", edit=None, **measures):
    dataset = pydicom.dcmread(write_seg(path, series, {"GTV": mask}, kind))
    item = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    for name, value in ({"SpacingBetweenSlices": None} | measures).items():
        setattr(item, name, value) if value else item.pop(name, None)
    if edit:
        edit(dataset)
    dataset.save_as(path)
    return path


def placed(path, series, image_at_hand=True):
    pet = read_pet(series)
    canvas = MaskCanvas(pet)
    canvas.add_lesion(read_seg(path, pet if image_at_hand else None)[0].draw())
    return pet.with_array(canvas.lesions > 0).as_stored()[0].T


@pytest.mark.parametrize(
    ("slices", "kind"),
    list(zip(SLICES.values(), cycle(["BINARY", "FRACTIONAL", "LABELMAP"]))),
    ids=list(SLICES),
)
def test_without_a_spacing_frames_are_as_thick_as_they_say_or_as_their_image(tmp_path, series, slices, kind):
    path = written(tmp_path / "seg", series, segment(slices), kind)
    for image_at_hand in (True, False):
        np.testing.assert_array_equal(placed(path, series, image_at_hand), segment(slices))


@pytest.mark.parametrize(
    "measures",
    [
        {"SliceThickness": None},
        {"SliceThickness": 1},
        {"SliceThickness": 5},
        {"SpacingBetweenSlices": 24.25},
        {"SpacingBetweenSlices": 1},
        {"SpacingBetweenSlices": -2.425},
    ],
    ids=str,
)
def test_the_image_counts_for_more_than_a_measure_that_is_missing_or_wrong(tmp_path, series, measures):
    path = written(tmp_path / "seg", series, segment([2, 12]), **measures)
    np.testing.assert_array_equal(placed(path, series), segment([2, 12]))


@pytest.mark.parametrize(
    "measures", [{"SliceThickness": None}, {"SliceThickness": 5}, {"SpacingBetweenSlices": 1}]
)
def test_neighbouring_frames_show_their_own_spacing(tmp_path, series, measures):
    path = written(tmp_path / "seg", series, segment(SLICES["runs"]), **measures)
    np.testing.assert_array_equal(placed(path, series, image_at_hand=False), segment(SLICES["runs"]))


def test_frames_that_are_twice_as_thick_as_their_image_leave_no_gaps(tmp_path, series):
    path = written(tmp_path / "seg", series, segment([2, 4, 6, 8]), SliceThickness=4.85)
    assert placed(path, series)[2:9, 2:5, 3:8].all()


def test_frames_with_finer_pixels_on_every_second_slice_keep_their_gaps(tmp_path, series):
    path = written(tmp_path / "seg", series, segment([2, 4, 6]), PixelSpacing=[1.5, 1.5])
    assert np.flatnonzero(placed(path, series).any(axis=(1, 2))).tolist() == [2, 4, 6]


def test_frames_of_unknown_thickness_are_refused_with_what_to_export(tmp_path, series):
    with pytest.raises(BadInput, match=r"no Spacing Between Slices.*Export that series"):
        read_seg(written(tmp_path / "seg", series, segment([2, 12]), SliceThickness=None))


def round_positions(dataset):
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        place = frame.PlanePositionSequence[0]
        place.ImagePositionPatient = np.round(place.ImagePositionPatient).tolist()


def unshare(dataset):
    shared = dataset.SharedFunctionalGroupsSequence[0]
    for name in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            setattr(frame, name, copy.deepcopy(shared.get(name)))
        delattr(shared, name)


@pytest.mark.parametrize("edit", [round_positions, unshare])
@pytest.mark.parametrize("image_at_hand", [True, False])
def test_rounded_positions_and_measures_in_each_frame_change_no_voxel(tmp_path, series, edit, image_at_hand):
    path = written(tmp_path / "seg", series, segment(SLICES["runs"]), edit=edit)
    np.testing.assert_array_equal(placed(path, series, image_at_hand), segment(SLICES["runs"]))


def test_a_frame_that_lies_to_one_side_is_refused(tmp_path, series):
    def displace(dataset):
        dataset.PerFrameFunctionalGroupsSequence[2].PlanePositionSequence[0].ImagePositionPatient[0] = 9

    with pytest.raises(BadInput, match="one regular grid"):
        read_seg(written(tmp_path / "seg", series, segment(SLICES["runs"]), edit=displace))
