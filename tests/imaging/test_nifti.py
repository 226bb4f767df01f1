import gzip
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.errors import BadInput
from petgate.imaging.nifti import is_output_of, read_nifti, read_provenance, write_nifti
from petgate.imaging.read import read_labels
from petgate.imaging.volume import Mark, Provenance, Volume

ARRAY = np.random.default_rng(0).gamma(2, size=(6, 5, 4)).astype(np.float32)
AFFINE = np.array([[2.0, 0, 0, -10], [0, 3, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1]])
LAYOUTS = [np.column_stack(pair) for pair in product(permutations(range(3)), product((1, -1), repeat=3))]


def saved(image, folder, name="image.nii.gz"):
    nib.save(image, folder / name)
    return folder / name


def test_all_48_orientations_read_alike_and_are_written_back_as_they_came(tmp_path):
    for layout in LAYOUTS:
        stored = nib.Nifti1Image(ARRAY, AFFINE).as_reoriented(layout)
        volume = read_nifti(saved(stored, tmp_path))
        np.testing.assert_array_equal(volume.array, ARRAY)
        np.testing.assert_allclose(volume.affine, AFFINE)
        write_nifti(volume, tmp_path / "out.nii.gz")
        np.testing.assert_array_equal(nib.load(tmp_path / "out.nii.gz").dataobj, stored.dataobj)
        np.testing.assert_allclose(nib.load(tmp_path / "out.nii.gz").affine, stored.affine)


@given(st.tuples(*[st.floats(-np.pi, np.pi)] * 3))
def test_an_oblique_grid_survives_a_round_trip(tmp_path_factory, angles):
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(*angles)) @ AFFINE
    folder = tmp_path_factory.mktemp("oblique")
    write_nifti(read_nifti(saved(nib.Nifti1Image(ARRAY, affine), folder)), folder / "out.nii")
    np.testing.assert_allclose(nib.load(folder / "out.nii").affine, affine, atol=1e-4)
    np.testing.assert_array_equal(read_nifti(folder / "out.nii").as_stored()[0], ARRAY)


def test_a_fourth_axis_of_one_and_scaled_integers_give_the_plain_values(tmp_path):
    volume = read_nifti(saved(nib.Nifti1Image(ARRAY[..., None], AFFINE, dtype=np.int16), tmp_path))
    np.testing.assert_allclose(volume.array, ARRAY, atol=1e-3)


def test_metres_become_millimetres(tmp_path):
    image = nib.Nifti1Image(ARRAY, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    assert read_nifti(saved(image, tmp_path)).spacing_mm == pytest.approx((2, 3, 4))


def test_floats_written_on_a_masks_grid_are_not_quantised(tmp_path):
    mask = read_nifti(saved(nib.Nifti1Image(np.ones(ARRAY.shape, np.uint8), AFFINE), tmp_path))
    write_nifti(mask.with_array(ARRAY), tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(nib.load(tmp_path / "out.nii.gz").dataobj, ARRAY)


def test_the_marks_travel_in_the_header(tmp_path):
    marks = Provenance(True, True, True, "FDG", ("attenuation/1234", "unpromoted", "unvalidated"))
    write_nifti(Volume(ARRAY, AFFINE, marks), tmp_path / "out.nii.gz")
    assert read_nifti(tmp_path / "out.nii.gz").provenance == marks


YES_NO_OR_UNKNOWN = st.sampled_from([True, False, None])
HEADERS = st.builds(
    Provenance,
    simulated=st.booleans(),
    corrected=YES_NO_OR_UNKNOWN,
    calibrated=YES_NO_OR_UNKNOWN,
    tracer=st.sampled_from([None, "FDG", "AC", "GA68PSMA11AB"]),
    scanner=st.none() | st.text(),
    reconstruction=st.none() | st.text(),
    tof=YES_NO_OR_UNKNOWN,
)
#: Each model that an image went through: its name, its marks, and the facts that it could not compare.
STEPS = st.lists(
    st.tuples(
        st.builds("{}/{}".format, st.sampled_from(["attenuation", "fepu"]), st.integers(1, 9999)),
        st.sets(st.sampled_from(Mark)) | st.just(set(Mark)),
        st.lists(st.sampled_from(["origin", "calibration", "reconstruction", "voxel_size"])),
    ),
    max_size=4,
    unique_by=lambda step: step[0],
)


@given(HEADERS, STEPS)
def test_no_mark_or_fact_is_lost_along_a_chain_of_files(tmp_path_factory, header, steps):
    path, expected = tmp_path_factory.mktemp("chain") / "out.nii", header
    write_nifti(Volume(ARRAY, AFFINE, header), path)
    for step in steps:
        write_nifti(Volume(ARRAY, AFFINE, read_nifti(path).provenance.after(*step)), path, "correct")
        expected = expected.after(*step)
    assert read_nifti(path).provenance == read_provenance(path) == expected
    assert set(expected.marks) == set().union(*(marks for _, marks, _ in steps))
    assert expected.made_by == [model for model, _, _ in reversed(steps)]


@given(HEADERS, STEPS)
def test_the_marks_outlast_a_program_that_drops_the_headers_extensions(tmp_path_factory, header, steps):
    folder = tmp_path_factory.mktemp("stripped")
    for model, marks, unknown in sorted(steps):  # labels are made last, and only they are edited
        header = header.after(model, marks if "fepu" in model else marks - {Mark.EDITED}, unknown)
    write_nifti(Volume(ARRAY, AFFINE, header), folder / "out.nii")
    image = nib.load(folder / "out.nii")
    image.header.extensions.clear()
    left = read_nifti(saved(image, folder)).provenance
    assert (left.simulated, left.marks) == (header.simulated, header.marks)
    assert left.made_by[:1] == header.made_by[:1]


@given(st.sampled_from(LAYOUTS), st.sampled_from([np.uint8, np.int16, np.float32, np.float64]))
def test_an_output_is_known_again_until_a_user_edits_a_voxel(tmp_path_factory, layout, dtype):
    folder = tmp_path_factory.mktemp("edited")
    scan = read_nifti(saved(nib.Nifti1Image(ARRAY, AFFINE).as_reoriented(layout), folder))
    write_nifti(scan.with_array(ARRAY.astype(dtype)), folder / "out.nii", "label")
    assert is_output_of("label", folder / "out.nii", lambda header: False)
    assert not is_output_of("correct", folder / "out.nii", lambda header: True)
    image = nib.load(folder / "out.nii")
    voxels = np.asarray(image.dataobj).copy()
    voxels[1, 2, 3] += 1
    edited = saved(nib.Nifti1Image(voxels, image.affine, image.header), folder)
    assert not is_output_of("label", edited, lambda header: True)


@pytest.mark.parametrize(("shift_mm", "same"), [(0.1, True), (0.5, False)])
def test_grids_are_the_same_if_they_differ_by_rounding_alone(shift_mm, same):
    moved = nib.affines.from_matvec(np.eye(3), [shift_mm, 0, -shift_mm]) @ AFFINE
    assert Volume(ARRAY, AFFINE).same_grid(Volume(ARRAY, moved)) is same


def test_labels_may_be_floats_but_not_fractions(tmp_path):
    labels = np.arange(120).reshape(ARRAY.shape) % 9
    stored = nib.Nifti1Image((labels - 1e-5).astype(np.float32), AFFINE)
    np.testing.assert_array_equal(read_labels(saved(stored, tmp_path)).array, labels)
    with pytest.raises(BadInput, match="not whole numbers"):
        read_labels(saved(nib.Nifti1Image(ARRAY, AFFINE), tmp_path))


def with_forms(sform, qform):
    image = nib.Nifti1Image(ARRAY, None)
    image.header.set_sform(sform, code=0 if sform is None else 1)
    image.header.set_qform(qform, code=0 if qform is None else 1)
    return gzip.compress(image.to_bytes())


def claiming(*shape):
    content = bytearray(nib.Nifti1Image(ARRAY, AFFINE).to_bytes())
    content[42:48] = np.array(shape, "<i2").tobytes()
    return gzip.compress(content)


def with_a_flipped_bit():
    content = bytearray(gzip.compress(nib.Nifti1Image(np.tile(ARRAY, (9, 9, 9)), AFFINE).to_bytes(), 0))
    content[-100] ^= 0x40
    return content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a NIfTI"),
        (b"patient,visit\n" * 99, "not a NIfTI"),
        (with_forms(AFFINE, AFFINE)[:-60], "cut short"),
        (with_a_flipped_bit(), "damaged"),
        (claiming(800, 800, 800), "cut short"),
        (claiming(30000, 30000, 30000), "above the limit"),
        (with_forms(None, None), "neither a qform nor an sform"),
        (with_forms(AFFINE, np.diag([-1, 1, 1, 1]) @ AFFINE), "qform and sform"),
        (with_forms(np.diag([2, 0, 2, 1]), None), "geometry is implausible"),
        (gzip.compress(nib.Nifti1Image(np.ones((3, 3, 3, 2)), AFFINE).to_bytes()), "not one 3D volume"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.nii.gz").write_bytes(content)
    with pytest.raises(BadInput, match=rf"bad\.nii\.gz: .*{cause}"):
        read_nifti(tmp_path / "bad.nii.gz")
