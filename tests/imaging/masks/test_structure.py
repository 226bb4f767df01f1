import numpy as np
import pytest
from dicom_files import square, write_ct, write_pet, write_rtstruct, write_seg
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from petgate.errors import BadInput
from petgate.imaging.masks.rtstruct import read_rtstruct
from petgate.imaging.masks.seg import read_seg
from petgate.imaging.masks.structure import CroppedMask, MaskCanvas, NameMap, read_name_map
from petgate.imaging.read import read_pet
from petgate.imaging.volume import Volume

GRID = Volume(np.zeros((20, 20, 20)), np.diag([4.0, 4, 4, 1]))


def on(grid, patch):
    canvas = MaskCanvas(grid)
    canvas.add_lesion(patch)
    return canvas.lesions > 0


def distances(shape, affine, centre):
    return np.linalg.norm(apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) - centre, axis=-1)


@pytest.fixture
def pet(tmp_path):
    """Voxel (slice, row, column) lies at LPS 4 × (column, row, slice)."""
    return read_pet(write_pet(tmp_path / "pet", np.full((12, 16, 16), 2500)))


def as_stored(pet, structure):
    return pet.with_array(on(pet, structure.draw())).as_stored()[0].T


@given(seed=st.integers(0, 999), mm=st.sampled_from([1.5, 2, 3]))
def test_a_ball_on_any_grid_lands_on_the_same_voxels(seed, mm):
    affine = from_matvec(Rotation.random(random_state=seed).as_matrix() * [mm, -mm, mm])
    affine[:3, 3] = 38 - apply_affine(affine, [15.2] * 3)
    placed = on(GRID, CroppedMask(distances((31,) * 3, affine, 38) < 18, affine))
    apart = distances(GRID.array.shape, GRID.affine, 38)
    assert placed[apart < 16].all()
    assert not placed[apart > 20].any()


@given(error=st.tuples(*[st.floats(-0.1, 0.1)] * 3))
def test_an_origin_that_differs_by_rounding_changes_no_voxel(error):
    mask = np.random.default_rng(0).random(GRID.array.shape) > 0.5
    np.testing.assert_array_equal(on(GRID, CroppedMask(mask, from_matvec(4 * np.eye(3), error))), mask)


def test_a_lesion_smaller_than_a_voxel_survives_and_one_outside_is_reported():
    speck = np.ones((1, 1, 1), bool)
    assert np.argwhere(on(GRID, CroppedMask(speck, from_matvec(np.eye(3), [9, 13, 41])))).tolist() == [
        [2, 3, 10]
    ]
    assert not MaskCanvas(GRID).add_lesion(CroppedMask(speck, from_matvec(np.eye(3), [9, 13, -3])))


def test_two_drawings_of_a_lesion_are_one_and_neighbours_are_two():
    canvas = MaskCanvas(GRID)
    for x_mm in (0, 4, 20):
        canvas.add_lesion(CroppedMask(np.ones((4, 1, 1), bool), from_matvec(4 * np.eye(3), [x_mm, 0, 0])))
    assert canvas.lesions[:10, 0, 0].tolist() == [1, 1, 1, 1, 1, 2, 2, 2, 2, 0]


@pytest.mark.parametrize(
    "heights",
    [
        pytest.param([12, 16, 20], id="the PET's slices"),
        pytest.param([12.1, 15.9, 20.1], id="rounded"),
        pytest.param(np.arange(10.5, 22, 1.25), id="a thin CT"),
        pytest.param([13, 19], id="a thick CT"),
    ],
)
def test_contours_fill_the_voxels_inside_them_and_leave_holes(tmp_path, pet, heights):
    contours = [square(20, 32, z, half) for z in heights for half in (10, 2)]
    _, ring = read_rtstruct(write_rtstruct(tmp_path / "rs", {"empty": [], "ring": contours}), pet)
    expected = np.zeros((12, 16, 16), bool)
    expected[3:6, 6:11, 3:8] = True
    expected[:, 8, 5] = False
    np.testing.assert_array_equal(as_stored(pet, ring), expected)


def test_distant_single_contours_are_not_stretched_to_meet(tmp_path, pet):
    (two,) = read_rtstruct(
        write_rtstruct(tmp_path / "rs", {"two": [square(20, 20, z, 1) for z in (8, 36)]}), pet
    )
    assert np.argwhere(as_stored(pet, two)).tolist() == [[2, 5, 5], [9, 5, 5]]


def test_contours_drawn_across_the_slices_are_filled_too(tmp_path, pet):
    coronal = [[(x, y, z) for x, z, _ in square(20, 24, 0, 6)] for y in (28, 32)]
    (block,) = read_rtstruct(write_rtstruct(tmp_path / "rs", {"block": coronal}), pet)
    mask = as_stored(pet, block)
    assert mask[5:8, 7:9, 4:7].all()
    assert mask.sum() == 18


@pytest.mark.parametrize(
    ("contours", "cause"),
    [
        ([square(20, 20, 8, 1e6)], "above the limit"),
        ([square(20, 20, 8, 9), [(0, 0, 0), (9, 0, 0), (9, 0, 9)]], "parallel"),
        ([square(20, 20, z, 9) for z in (0, 4, 8, 12, 18, 24, 30)], "unevenly"),
    ],
)
def test_contours_that_make_no_solid_are_refused(tmp_path, pet, contours, cause):
    with pytest.raises(BadInput, match=cause):
        read_rtstruct(write_rtstruct(tmp_path / "rs", {"a": contours}), pet)[0].draw()


def test_a_structure_set_that_is_cut_short_is_refused(tmp_path, pet):
    path = write_rtstruct(tmp_path / "rs", {"a": [square(20, 20, z, 9) for z in range(0, 40, 4)]})
    content = path.read_bytes()
    for cut in range(1, 1200, 13):
        path.write_bytes(content[:-cut])
        with pytest.raises(BadInput, match="cut short"):
            read_rtstruct(path, pet)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segments_on_a_finer_grid_with_empty_frames_left_out(tmp_path, pet, kind):
    ct = write_ct(
        tmp_path / "ct",
        np.ones((24, 32, 32)),
        origin=(-1, -1, -1),
        step=(0, 0, 2),
        PixelSpacing=[2, 2],
        SliceThickness=2,
    )
    expected = np.zeros((2, 12, 16, 16), bool)
    expected[0, 1:3, 2:5, 8:12] = expected[0, 9, 3, 3] = expected[1, 6:8, 10:12, 1:3] = True
    fine = expected.repeat(2, 1).repeat(2, 2).repeat(2, 3)
    structures = read_seg(write_seg(tmp_path / "seg", ct, {"Liver": fine[0], "GTV": fine[1]}, kind))
    assert [structure.name for structure in structures] == ["Liver", "GTV"]
    np.testing.assert_array_equal([as_stored(pet, structure) for structure in structures], expected)


def test_only_whole_known_names_have_a_meaning():
    known = {"GTV 2": "lesion", "Tumour": "lesion", "Kidney_L": "kidney_left", "right kidney": "kidney_right"}
    known |= {"lung_upper_lobe_left": "lung", "urinary_bladder": "bladder", "EXTERNAL": "body"}
    assert {name: NameMap().role_of(name) for name in known} == known
    unknown = "GTV_Edema PTV CTV Lung-GTV gallbladder Liver_PRV brainstem kidney kidney_cyst_left Segment_1"
    assert not any(map(NameMap().role_of, unknown.split()))


def test_a_sites_names_win_and_mistakes_in_them_are_refused(tmp_path):
    path = tmp_path / "names.yaml"
    path.write_text(
        "structures:\n  Niere li: Kidney left\n  GTV: ignore\n  1: lesion\norgan_labels:\n  5: liver\n"
    )
    names = read_name_map(path)
    assert [names.role_of(name) for name in ("NIERE_LI", "gtv", "1")] == ["kidney_left", "ignore", "lesion"]
    assert names.organ_labels == {5: "liver"}
    for mistake in ("structures: {a: spleen}", "structure: {a: liver}", "structures: {a: liver, A: lung}"):
        path.write_text(mistake)
        with pytest.raises(BadInput):
            read_name_map(path)
