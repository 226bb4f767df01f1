import shutil

import numpy as np
import pytest
from dicom_files import BQML_PER_SUV, NAC, stored_values, write_ct, write_pet
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from petgate.errors import BadInput
from petgate.imaging.read import read_ct, read_pet


def at_heights(heights):
    return {"ImagePositionPatient": lambda index: [0, 0, round(heights[index], 4)]}


def assert_placed(volume, origin, along_row, along_column, step):
    """By DICOM's own equation, for rows 3 mm and columns 2 mm apart."""
    for (k, row, column), stored in np.ndenumerate(stored_values()):
        lps = np.add(origin, 2 * column * np.array(along_row) + 3 * row * np.array(along_column)) + k * step
        index = apply_affine(np.linalg.inv(volume.affine), lps * [-1, -1, 1])
        assert np.abs(index - np.rint(index)).max() < 0.01
        assert volume.array[tuple(np.rint(index).astype(int))] == stored - 1024


@pytest.mark.parametrize(
    ("orientation", "step"),
    [
        pytest.param([1, 0, 0, 0, 1, 0], (0, 0, -5), id="head first"),
        pytest.param([-1, 0, 0, 0, 1, 0], (0, 0, 5), id="feet first"),
        pytest.param([-1, 0, 0, 0, -1, 0], (0, 0, 5), id="prone"),
        pytest.param([0, 1, 0, -1, 0, 0], (0, 0, 5), id="on the side"),
        pytest.param([1, 0, 0, 0, 0, -1], (0, 5, 0), id="coronal"),
        pytest.param([1, 0, 0, 0, 0.96, 0.28], (0, 0, 5), id="tilted gantry"),
    ],
)
def test_every_voxel_lies_where_its_header_puts_it(tmp_path, orientation, step):
    write_ct(
        tmp_path, origin=(7, -9, 30), step=step, ImageOrientationPatient=orientation, PixelSpacing=[3, 2]
    )
    assert_placed(read_ct(tmp_path), (7, -9, 30), orientation[:3], orientation[3:], np.array(step))


@pytest.mark.parametrize("seed", range(4))
def test_an_oblique_series_is_placed_as_well(tmp_path, seed):
    x, y, z = Rotation.random(random_state=seed).as_matrix().round(6)
    write_ct(tmp_path, step=5 * z, ImageOrientationPatient=[*x, *y], PixelSpacing=[3, 2])
    assert_placed(read_ct(tmp_path), (0, 0, 0), x, y, 5 * z)


@given(names=st.permutations(range(6)), numbers=st.permutations(range(6)))
def test_file_names_and_instance_numbers_do_not_order_slices(tmp_path_factory, names, numbers):
    folder = tmp_path_factory.mktemp("ct")
    write_ct(folder, file_name=lambda index: f"IM{names[index]}", InstanceNumber=numbers.__getitem__)
    np.testing.assert_array_equal(read_ct(folder).as_stored()[0].T, stored_values() - 1024)


@pytest.mark.parametrize("thickness", [1, 9, None])
def test_spacing_is_not_thickness(tmp_path, thickness):
    write_pet(tmp_path, step=(0, 0, 3.27), SliceThickness=thickness, SpacingBetweenSlices=7)
    assert read_pet(tmp_path).spacing_mm == pytest.approx((4, 4, 3.27))


@given(errors=st.lists(st.sampled_from([-0.1, -0.04, 0, 0.1]), min_size=6, max_size=6), mm=st.floats(0.6, 5))
def test_rounded_positions_are_no_gap(tmp_path_factory, errors, mm):
    folder = write_ct(tmp_path_factory.mktemp("ct"), **at_heights(np.arange(6) * mm + errors))
    assert read_ct(folder).spacing_mm[2] == pytest.approx(mm, abs=0.041)


@pytest.mark.parametrize("mm", [0.3, 0.625, 3.27])
@pytest.mark.parametrize("missing", [1, 3, 5])
def test_a_missing_slice_is_refused(tmp_path, mm, missing):
    with pytest.raises(BadInput, match="gap"):
        read_ct(write_ct(tmp_path, **at_heights(np.delete(np.arange(7) * mm, missing))))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (at_heights([0, 4, 8, 13, 17, 21]), "uneven step"),
        ({"ImagePositionPatient": lambda index: [3 * (index == 2), 0, 4 * index]}, "off a regular grid"),
        ({"NumberOfSlices": 12, "ImageIndex": lambda index: 2 * index + 1}, "one slice in 2"),
        (at_heights([0, 4, 8, 0, 4, 8]), "dynamic, gated"),
        ({"SeriesType": ["DYNAMIC", "IMAGE"]}, "a dynamic series"),
        ({"SeriesType": ["GATED", "IMAGE"]}, "a gated series"),
        ({"SeriesType": ["STATIC", "REPROJECTION"]}, "projection"),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.130", "NumberOfFrames": 6}, "enhanced multi-frame"),
        ({"ImagePositionPatient": None}, "lacks its position"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"PixelSpacing": [0, 0]}, "not positive"),
        ({"PixelSpacing": [400, 400]}, "implausible"),
        ({"PixelSpacing": lambda index: [4, 4 + index]}, "differ in size"),
        ({"stored": stored_values()[:1]}, "single slice"),
    ],
)
def test_what_is_not_one_regular_volume_is_refused_by_name(tmp_path, tags, cause):
    with pytest.raises(BadInput, match=cause):
        read_pet(write_pet(tmp_path, **tags))


@pytest.fixture
def mixed(tmp_path):
    folder = tmp_path / "PET du côté gauche"
    write_pet(folder, file_name=lambda index: f"IM {index}", SeriesDescription="AC Müller")
    write_pet(folder / "sub", stored_values() // 2, **NAC)
    write_pet(folder, SeriesType=["STATIC", "REPROJECTION"])
    write_ct(folder, SeriesInstanceUID="1.9")
    write_ct(
        folder, stored_values()[:1], SeriesInstanceUID="1.9", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    for name in ("README.TXT", "._IM 0.dcm", "Thumbs.db"):
        (folder / name).write_bytes(b"not an image" * 20)
    (folder / "empty").touch()
    (folder / "loop").symlink_to(folder)
    shutil.copy(folder / "IM 2", folder / "IM 2 (copy)")
    return folder


def test_a_mixed_folder_gives_the_series_of_the_kind_asked_for(mixed):
    assert read_pet(mixed, corrected=True).array.max() == pytest.approx(579 / BQML_PER_SUV)
    assert read_pet(mixed, corrected=False).array.max() == pytest.approx(289 / BQML_PER_SUV)
    assert read_ct(mixed).array.shape == (10, 8, 6)


def test_an_open_choice_is_listed_without_the_patients_name(mixed):
    with pytest.raises(BadInput, match=r"2 PET series(.|\n)*corrected PET, 'AC \*\*\*', 7 files"):
        read_pet(mixed)


def test_a_folder_of_two_patients_is_not_chosen_from(tmp_path):
    write_pet(write_pet(tmp_path), PatientID="other", **NAC)
    with pytest.raises(BadInput, match="several patients"):
        read_pet(tmp_path, corrected=True)


def test_two_versions_of_one_image_are_refused(tmp_path):
    same = {"SeriesInstanceUID": "1.5", "SOPInstanceUID": lambda index: f"1.5.{index}"}
    write_pet(write_pet(tmp_path, **same), stored_values() + 1, **same)
    with pytest.raises(BadInput, match="other values"):
        read_pet(tmp_path)


def test_an_iodine_map_is_not_taken_for_hounsfield_units(tmp_path):
    with pytest.raises(BadInput, match="not Hounsfield"):
        read_ct(write_ct(tmp_path, RescaleType="MGML"))
