import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from petgate.imaging.body import organs_from_ct
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Volume, resample


def ramp(size, voxel_mm, origin_mm):
    affine = from_matvec(np.eye(3) * voxel_mm, [origin_mm] * 3)
    return Volume(apply_affine(affine, np.moveaxis(np.indices([size] * 3), 0, -1)) @ [1, 2, 3], affine)


@pytest.mark.parametrize("voxel_mm", [0.7, 2, 3, 4])
def test_a_ramp_keeps_its_value_at_each_place_in_the_patient(voxel_mm):
    target = ramp(5, voxel_mm, 10.3)
    np.testing.assert_allclose(resample(ramp(40, 1, 0), target).array, target.array, atol=1e-3)


def test_what_the_source_does_not_cover_gets_the_outside_value():
    line = resample(ramp(4, 1, 0), ramp(6, 1, 0), outside=-1000).array[:, 0, 0]
    assert line.tolist() == [0, 1, 2, 3, -1000, -1000]


def test_body_and_lungs_are_found_without_the_couch_or_bowel_gas():
    ct = np.full((80, 80, 40), -1000.0)
    ct[10:70, 25:65], ct[5:75, 24] = 30, 200
    ct[15:35, 30:55, 20:38] = ct[45:65, 30:55, 20:38] = -780
    ct[25:50, 35:55, 3:13] = -1000
    organs = organs_from_ct(Volume(ct, np.diag([4.0, 4, 4, 1])))
    np.testing.assert_array_equal(organs == 3, ct == -780)
    assert organs[10:70, 25:65].all()
    assert not organs[:8].any()


def test_a_real_ct_gives_lungs_of_a_human_size(real_data):
    exam = real_data("acrin-042")
    ct = resample(read_ct(exam / "CT"), read_pet(exam / "PET_AC"), outside=-1000)
    organs = organs_from_ct(ct)
    assert 3 < (organs == 3).sum() * ct.voxel_ml / 1000 < 8
    assert not organs[:, :34].any()  # the couch
