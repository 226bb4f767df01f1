import numpy as np
import pydicom
import pytest

from petgate.imaging.masks.rtstruct import read_rtstruct
from petgate.imaging.masks.structure import MaskCanvas
from petgate.imaging.read import read_ct, read_labels, read_pet
from petgate.imaging.volume import Provenance

REFERENCE_OBJECTS = "0_0 1_0 2_0 2_1 2_2 2_3 2_4 2_5 3_0 3_1 3_2 3_3 3_4 4_0 4_1 4_2 5_0"
GE = {"scanner": "GE MEDICAL SYSTEMS Discovery ST", "tof": False}


@pytest.mark.parametrize("number", REFERENCE_OBJECTS.split())
def test_an_ibsi_reference_object_gives_its_suvs_through_mask_and_contours(real_data, number):
    folder = real_data("ibsi-suv") / f"DRO_{number}"
    pet, mask = read_pet(folder), read_labels(folder / "mask" / "DRO_mask.nii.gz")
    assert mask.same_grid(pet)
    canvas = MaskCanvas(pet)
    (structure,) = read_rtstruct(next((folder / "RS").iterdir()), pet)
    canvas.add_lesion(structure.draw())
    for inside in (mask.array > 0, canvas.lesions > 0):
        assert np.percentile(pet.array[inside], [0, 50, 100]) == pytest.approx([0.2, 1, 4], abs=0.03)


def test_real_contours_enclose_the_volume_of_their_polygons(real_data):
    exam = real_data("sts-001")
    pet, path = read_pet(exam / "PET_AC"), exam / "RTSTRUCT" / "1-1.dcm"
    for structure, roi in zip(
        read_rtstruct(path, pet), pydicom.dcmread(path).ROIContourSequence, strict=True
    ):
        outlines = [np.reshape(contour.ContourData, (-1, 3)).T for contour in roi.ContourSequence]
        area_mm2 = sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y, _ in outlines)
        canvas = MaskCanvas(pet)
        canvas.add_lesion(structure.draw())
        assert canvas.lesions.sum() * pet.voxel_ml == pytest.approx(area_mm2 * 3.27 / 1000, rel=0.03)
        assert (pet.affine @ [*np.argwhere(canvas.lesions).mean(axis=0), 1])[0] < 0  # the left thigh


def test_a_real_exam_has_its_published_suv_in_the_right_lung(real_data):
    exam = real_data("acrin-042")
    ac, nac = read_pet(exam / "PET_AC"), read_pet(exam / "PET_NAC")
    assert ac.array.max() == pytest.approx(51.093, abs=1e-3)
    assert (ac.affine @ [*np.unravel_index(ac.array.argmax(), ac.array.shape), 1])[0] > 0
    made = GE | {"reconstruction": "OSEM 2i 30s 5.14mm"}
    assert ac.provenance == Provenance(corrected=True, calibrated=True, tracer="FDG", **made)
    assert nac.provenance == Provenance(corrected=False, calibrated=True, tracer="FDG", **made)
    assert nac.same_grid(ac)
    assert np.median(read_ct(exam / "CT").array[200:300, 20:60]) < -500  # the couch and the air below it


def test_a_real_nac_without_dose_calibration_says_so(real_data):
    assert read_pet(real_data("acrin-016")).provenance == Provenance(
        False, False, False, "FDG", reconstruction="OSEM 2i 30s 6mm", **GE
    )
