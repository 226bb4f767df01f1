import numpy as np
import pytest
from scipy import ndimage

from petgate.imaging.body import AIR_HU, organs_from_ct
from petgate.imaging.labels import Organ
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample
from petgate.quantify.alignment import lesion_misfit, organ_alignment

SPACING_MM = (4.5, 4.5, 4.5)
X, Y, Z = (np.indices((76, 64, 60)).T - (37.5, 31.5, 0)).T * 4.5


def ball(x, y, z, radius_mm):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 < radius_mm**2


HEAD = ball(0, 10, 175, 80)
BODY = HEAD | (np.hypot(X, Y + 10) < 50) & (Z < 175) | (np.hypot(X / 2, Y + 15) < 70) & (Z < 50)
TUMOUR = ball(25, 15, 95, 25) & BODY


def imaged(*foci):
    """A head and neck with a hot brain and dim skin. Each focus is a mask and its SUV."""
    suv = np.where(ndimage.binary_erosion(BODY, iterations=2, border_value=1), 0.8, 0.35 * BODY)
    for where, value in ((ball(0, 0, 190, 55), 8), *foci):
        suv[where] = value
    return ndimage.gaussian_filter(suv * np.random.default_rng(0).normal(1, 0.3, suv.shape), 0.7)


PET = imaged((TUMOUR, 40))


def behind(mask, voxels):
    return np.any([np.roll(mask, -n, 1) for n in range(voxels + 1)], axis=0)


ALIGNED = {
    "a hot tumour": BODY,
    "a head rest": behind(BODY, 5),
    "a blanket": np.flip(behind(np.flip(BODY, 1), 3), 1),
    "a table": BODY | (Y < -80) & (Y > -110),
    "a short CT": BODY & (Z > 30) & (Z < 150),
    "a narrow CT": BODY & (np.abs(X) < 90),
}


@pytest.mark.parametrize("mask", ALIGNED.values(), ids=ALIGNED)
def test_what_moves_one_side_of_an_outline_is_no_shift(mask):
    fit = organ_alignment(PET, mask.astype(np.uint8), SPACING_MM)
    assert fit.shift_mm < 5
    assert fit.edges_seen > 0.5
    assert fit.mirrored < fit.as_given + 0.02


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("shift_mm", [-30, -12, 12, 21])
def test_a_shift_is_measured_to_under_a_voxel(axis, shift_mm):
    moved = ndimage.shift(BODY.astype(float), np.eye(3)[axis] * shift_mm / 4.5, order=1, mode="nearest")
    fit = organ_alignment(PET, (moved > 0.5).astype(np.uint8), SPACING_MM)
    assert fit.shift_mm == pytest.approx(abs(shift_mm), abs=4)


def test_a_head_rest_does_not_hide_a_shift_to_the_side():
    mask = np.roll(behind(BODY, 5), 4, 0).astype(np.uint8)
    assert organ_alignment(PET, mask, SPACING_MM).shift_mm == pytest.approx(18, abs=4)


def test_the_outline_of_a_larger_patient_is_not_seen_in_the_pet():
    larger = ndimage.binary_dilation(BODY, np.ones((9, 9, 9))).astype(np.uint8)
    assert organ_alignment(PET, larger, SPACING_MM).edges_seen < 0.35


def test_a_mask_with_no_edge_to_see_gets_no_shift():
    organs = 1 + ball(0, 0, 100, 40).astype(np.uint8)
    noise = np.random.default_rng(0).normal(1, 0.1, organs.shape)
    assert organ_alignment(noise, organs, SPACING_MM).shift_mm == 0


def test_a_resolved_lesion_is_not_taken_for_one_that_belongs_on_an_organ():
    drawn, kidney, organs = ball(-60, -15, 25, 14), ball(-100, -15, 25, 14), BODY.astype(np.uint8)
    pet = imaged((kidney, 9))
    assert lesion_misfit(pet, drawn.astype(np.uint8), organs, SPACING_MM) > 1.35
    organs[kidney] = Organ.KIDNEY_LEFT
    assert lesion_misfit(pet, drawn.astype(np.uint8), organs, SPACING_MM) == 1


def test_a_resolved_lesion_is_not_taken_for_a_corner_of_the_brain():
    drawn = ball(0, -10, 110, 14).astype(np.uint8)
    assert lesion_misfit(imaged(), drawn, BODY.astype(np.uint8), SPACING_MM) == 1


def test_a_real_neck_is_aligned_with_a_head_rest_or_a_bolus_in_its_ct_and_is_not_once_shifted(real_data):
    exam = real_data("acrin-042")
    pet = read_pet(exam / "PET_AC")
    organs = organs_from_ct(resample(read_ct(exam / "CT"), pet, outside=AIR_HU))[:, :, 85:]
    neck = pet.array[:, :, 85:]
    for solid in (behind(organs > 0, 5), np.flip(behind(np.flip(organs > 0, 1), 4), 1)):
        assert organ_alignment(neck, np.maximum(organs, solid), pet.spacing_mm).shift_mm < 9
    assert organ_alignment(neck, np.roll(organs, 3, 1), pet.spacing_mm).shift_mm == pytest.approx(14, abs=4)
