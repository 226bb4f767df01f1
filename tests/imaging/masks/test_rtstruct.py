import numpy as np
import pydicom
import pytest
from dicom_files import square, write_rtstruct
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from pydicom import Dataset

from petgate.errors import BadInput
from petgate.imaging.masks.rtstruct import read_rtstruct
from petgate.imaging.masks.structure import MaskCanvas
from petgate.imaging.volume import Volume

SHAPE = (24, 24, 48)


def image(slice_mm=3.0, first_mm=0.0, pixel_mm=4.0):
    """Voxel (i, j, k) lies at LPS (pixel_mm × i, pixel_mm × j, first_mm + slice_mm × k)."""
    return Volume(np.zeros(SHAPE), from_matvec(np.diag([-pixel_mm, -pixel_mm, slice_mm]), [0, 0, first_mm]))


def boxes(*places):
    mask = np.zeros(SHAPE, bool)
    for place in places:
        mask[place] = True
    return mask


def block(z_mm, half=10, x=40):
    """By default around the voxels 8 to 12 on both axes."""
    return square(x, 40, z_mm, half)


def refer_to_images(items):
    for number, item in enumerate(items):
        item.ContourImageSequence = [Dataset()]
        item.ContourImageSequence[0].ReferencedSOPInstanceUID = f"1.2.{number}"


def as_xor(items):
    for item in items:
        item.ContourGeometricType = "CLOSEDPLANAR_XOR"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    path = tmp_path_factory.mktemp("contours") / "rs"

    def filled(contours, pet=None, edit=None, **images):
        pet = pet or image()
        write_rtstruct(path, {"GTV": contours})
        if edit:
            dataset = pydicom.dcmread(path)
            edit(dataset.ROIContourSequence[0].ContourSequence)
            dataset.save_as(path)
        canvas = MaskCanvas(pet)
        canvas.add_lesion(read_rtstruct(path, pet, **images)[0].draw())
        return canvas.lesions > 0

    return filled


COPIES = {
    "the same": lambda points: points,
    "from another corner": lambda points: np.roll(points, 1, axis=0),
    "the other way round": lambda points: points[::-1],
    "closed by its first point": lambda points: [*points, points[0]],
    "with more points": lambda points: np.linspace(points, np.roll(points, -1, 0), 3, axis=1).reshape(-1, 3),
    "rounded": np.round,
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("times", [1, 2])
def test_a_contour_stored_again_counts_once_and_so_does_a_hole(filled, copy, times):
    contours = [block(z, half) for z in (9.37, 12.37) for half in (10.3, 2.3)]
    mask = filled(contours + [copy(one) for one in contours] * times, image(first_mm=0.37))
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, 3:5]) ^ boxes(np.s_[10, 10, 3:5]))


def test_a_path_that_runs_round_twice_counts_once(filled):
    np.testing.assert_array_equal(filled([block(9) * 2]), boxes(np.s_[8:13, 8:13, 3]))


def test_contours_that_cross_are_joined_unless_they_say_xor(filled):
    contours, left, right = [block(9), block(9, x=52)], np.s_[8:13, 8:13, 3], np.s_[11:16, 8:13, 3]
    np.testing.assert_array_equal(filled(contours), boxes(left, right))
    np.testing.assert_array_equal(filled(contours, edit=as_xor), boxes(left) ^ boxes(right))


def test_the_same_xor_contour_twice_is_refused(filled):
    with pytest.raises(BadInput, match="same XOR contour twice"):
        filled([block(9), block(9)[::-1]], edit=as_xor)


@pytest.mark.parametrize("edit", [None, as_xor])
def test_an_island_in_a_hole_is_inside_in_any_order(filled, edit):
    mask = filled([block(9, half) for half in (6, 2, 14)], edit=edit)
    expected = boxes(np.s_[7:14, 7:14, 3]) ^ boxes(np.s_[9:12, 9:12, 3]) ^ boxes(np.s_[10, 10, 3])
    np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_keyhole_leaves_its_hole_and_no_slit(filled, direction):
    outer, inner = block(9, 14), block(9, 6)
    keyhole = [*outer, outer[0], *[*inner, inner[0]][::direction]]
    np.testing.assert_array_equal(
        filled([keyhole]), boxes(np.s_[7:14, 7:14, 3]) ^ boxes(np.s_[9:12, 9:12, 3])
    )


def test_a_contour_in_the_notch_of_another_is_no_hole(filled):
    corners = [(30, 30), (50, 30), (50, 50), (42, 50), (42, 38), (38, 38), (38, 50), (30, 50)]
    notch = [(38, 38), (42, 38), (42, 50), (38, 50)]
    mask = filled([[(x, y, 9) for x, y in outline] for outline in (corners, notch)])
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, 3]))


@pytest.mark.parametrize("digits", [4, 1, 0])
def test_paths_through_voxel_centres_keep_those_voxels_when_rounded(filled, digits):
    pixel_mm = 4.0728
    contours = [square(10, 10, 3, 3), square(10, 10, 3, 1), square(10, 10, 4, 2), [(10, 10, 5), (11, 10, 5)]]
    contours = [np.round(np.multiply(one, [pixel_mm, pixel_mm, 3]), digits) for one in contours]
    expected = boxes(np.s_[7:14, 7:14, 3], np.s_[8:13, 8:13, 4], np.s_[10:12, 10, 5]) ^ boxes((10, 10, 3))
    np.testing.assert_array_equal(filled(contours, image(pixel_mm=pixel_mm)), expected)


@given(
    slice_mm=st.sampled_from([1.645, 2.027, 2.425, 2.5, 2.78, 3.27, 4.25, 5.0]),
    first_mm=st.floats(-1500, 300),
    rounded=st.sampled_from([np.round, np.trunc, lambda z: np.round(z, 1), lambda z: float(f"{z:.4g}")]),
    count=st.integers(2, 25),
    edit=st.sampled_from([None, refer_to_images]),
)
def test_rounded_heights_lose_no_slice_and_close_no_gap(filled, slice_mm, first_mm, rounded, count, edit):
    slices = [*range(3, 3 + count), *range(count + 8, count + 12)]
    if rounded is np.trunc:  # which is up to a whole millimetre off, and always towards zero
        slice_mm, first_mm = max(slice_mm, 2.425), -abs(first_mm) - 300
    mask = filled([block(rounded(first_mm + slice_mm * k)) for k in slices], image(slice_mm, first_mm), edit)
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, slices]))


@settings(max_examples=12)
@given(slice_mm=st.sampled_from([0.625, 1.0, 1.25, 2.5, 3.75, 5.0]), first_mm=st.floats(10, 20))
def test_rounded_contours_of_a_ct_that_is_not_here_keep_their_length(filled, slice_mm, first_mm):
    heights = first_mm + slice_mm * np.arange(60 / slice_mm)
    contours = [block(round(z), 10 + k % 2 * 1.5) for k, z in enumerate(heights)]
    mask = filled(contours, image(2.0), refer_to_images)
    slices = np.flatnonzero(mask.any(axis=(0, 1)))
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, slices[0] : slices[-1] + 1]))
    assert len(slices) == pytest.approx(30, abs=1)


def test_contours_that_lie_near_thin_slices_by_chance_leave_no_gaps(filled):
    mask = filled([block(z) for z in (10, 12, 15, 18, 20, 23, 25)], image(1.645))  # a CT's 2.5 mm, rounded
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, 6:17]))


def test_rounded_contours_on_tilted_slices_are_flat_enough(filled):
    tilt = from_matvec([[1, 0, 0], [0, 0.96, -0.28], [0, 0.28, 0.96]])
    pet = Volume(np.zeros(SHAPE), np.diag([-1, -1, 1, 1]) @ tilt @ np.diag([4, 4, 3.27, 1]))
    contours = [np.round(block(3.27 * k) @ tilt[:3, :3].T) for k in range(3, 20)]
    np.testing.assert_array_equal(filled(contours, pet), boxes(np.s_[8:13, 8:13, 3:20]))


@pytest.mark.parametrize(
    "slices",
    [*(range(2, 15, n) for n in (2, 3, 4)), [2, 3, 5, 8, 10, 12, 13, 14], [*range(2, 13), 14]],
    ids=str,
)
@pytest.mark.parametrize("slice_mm", [2.0, 3.27])
def test_skipped_slices_are_filled_from_the_first_contour_to_the_last(filled, slices, slice_mm):
    pet = image(slice_mm)
    for images in ({}, {"drawn_on": pet}):
        mask = filled([block(slice_mm * k) for k in slices], pet, **images)
        np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, 2:15]))


def test_a_slice_that_was_forgotten_in_a_wide_structure_is_filled(filled):
    mask = filled([block(3 * k, 18) for k in (2, 3, 4, 6, 7)])
    np.testing.assert_array_equal(mask, boxes(np.s_[6:15, 6:15, 2:8]))


def test_contours_that_leave_out_every_third_slice_are_one_solid(filled):
    mask = filled([block(3 * k) for k in range(3, 14) if k % 3 < 2])
    np.testing.assert_array_equal(mask, boxes(np.s_[8:13, 8:13, 3:14]))


def test_a_cone_drawn_on_every_third_slice_has_a_cones_volume(filled):
    turn = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circles = [
        np.c_[45 + (12 + k) * np.cos(turn), 45 + (12 + k) * np.sin(turn), 0 * turn + 3 * k] for k in range(22)
    ]
    assert filled(circles[::3]).sum() == pytest.approx(np.pi * (np.arange(12, 34) ** 2).sum() / 16, rel=0.03)


def test_a_sparse_lesion_is_filled_beside_one_that_has_every_slice(filled):
    contours = [block(3 * k) for k in range(2, 9)] + [block(3 * k, x=72) for k in range(2, 9, 2)]
    np.testing.assert_array_equal(filled(contours), boxes(np.s_[8:13, 8:13, 2:9], np.s_[16:21, 8:13, 2:9]))


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        pytest.param([2, 3, 4, 6, 7], None, id="one empty slice between two lesions"),
        pytest.param([2, 3, 4, 7], None, id="a satellite"),
        pytest.param([2, 12, 22], None, id="three lone contours, far apart"),
        pytest.param([2, 4, 6, 14, 16, 18], [*range(2, 7), *range(14, 19)], id="two sparse lesions"),
    ],
)
def test_a_gap_between_lesions_stays(filled, drawn, expected):
    np.testing.assert_array_equal(
        filled([block(3 * k) for k in drawn]), boxes(np.s_[8:13, 8:13, expected or drawn])
    )


@pytest.mark.parametrize("slices", [[2, 4], [2, 4, 6, 10, 12], [2, 9, 16]], ids=str)
def test_lone_contours_that_may_be_one_solid_or_several_are_refused(filled, slices):
    with pytest.raises(BadInput, match="lone contours"):
        filled([block(3 * k) for k in slices])


def test_specks_that_a_threshold_left_are_not_joined(filled):
    contours = [block(3 * k) for k in range(2, 6)] + [block(3 * k, 2, x=72) for k in (2, 4, 6)]
    np.testing.assert_array_equal(filled(contours), boxes(np.s_[8:13, 8:13, 2:6], np.s_[18, 10, 2:7:2]))


def test_a_contour_is_as_thick_as_the_slice_that_it_was_drawn_on(filled):
    pet, ct = image(2.0), image(6.0)
    np.testing.assert_array_equal(filled([block(12)], pet, drawn_on=ct), boxes(np.s_[8:13, 8:13, 5:8]))
    np.testing.assert_array_equal(filled([block(12), block(18)], pet, ct=ct), boxes(np.s_[8:13, 8:13, 5:11]))
