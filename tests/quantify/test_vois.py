"""Automatic VOIs and the diaphragm's offset, against the simulator's own masks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from petgate.imaging.body import outline
from petgate.imaging.labels import Organ
from petgate.imaging.volume import Volume
from petgate.quantify.clusters import split_cluster
from petgate.quantify.diaphragm import diaphragm_offset_mm
from petgate.quantify.vois import find_vois
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

SCANNER = Scanner(76, 7.0, 7.0)


@pytest.fixture(scope="module")
def exam():
    return simulate_exam((3,), 1, SCANNER)


def outlined(exam):
    affine = np.diag([*exam.spacing_mm, 1.0])
    return outline(Volume(exam.ac, affine), Volume(exam.ct, affine))


def vois_of(exam, organs=None, lesions=None):
    organs = outlined(exam) if organs is None else organs
    return find_vois(exam.ac, exam.ct.astype(np.float32), organs, lesions, exam.spacing_mm)


def test_each_organs_voi_lies_inside_it_and_the_lesions_are_found(exam):
    found = vois_of(exam)
    for organ in set(Organ) - {Organ.REST, Organ.BLADDER}:
        voi, truth = found.organs == organ, exam.organs == organ
        assert (truth[voi].mean() > 0.85, voi[truth].mean() > 0.4) == (True, True), organ.name
    hottest = ndimage.maximum_position(exam.ac, exam.lesions, np.unique(exam.lesions)[1:])
    assert np.mean([found.lesions[voxel] > 0 for voxel in hottest if exam.ac[voxel] > 6]) >= 0.75
    assert np.bincount(found.lesions.ravel()).min() >= 7
    assert not found.lesions[np.isin(exam.organs, (Organ.BRAIN, Organ.BLADDER)) & (exam.lesions == 0)].any()


def test_a_tumour_that_no_mask_holds_does_not_set_the_lungs_peak(exam):
    depth = ndimage.distance_transform_edt(exam.organs == Organ.LUNG)
    tumour = ndimage.distance_transform_edt(depth < depth.max()) < 2
    hot = replace(exam, ac=exam.ac + ndimage.gaussian_filter(40 * tumour.astype(np.float32), 0.7))
    found, drawn = vois_of(hot), vois_of(hot, lesions=exam.lesions)
    assert found.lesions[tumour].any()
    assert np.array_equal(drawn.lesions, exam.lesions)
    assert max(hot.ac[one.organs == Organ.LUNG].max() for one in (found, drawn)) < 4


def test_a_drawn_organ_wins_and_one_out_of_view_is_not_made_up(exam):
    organs = outlined(exam)
    organs[ndimage.binary_erosion(exam.organs == Organ.LIVER, iterations=3)] = Organ.LIVER
    assert np.array_equal(vois_of(exam, organs, exam.lesions).organs == Organ.LIVER, organs == Organ.LIVER)
    heights = np.nonzero(exam.organs == Organ.LUNG)[2]
    chest = np.s_[:, :, int(np.median(heights)) + 4 : heights.max() + 5]
    assert set(np.unique(vois_of(replace(exam, ac=exam.ac[chest], ct=exam.ct[chest])).organs)) <= {0, 1, 3, 4}


@pytest.mark.parametrize(("lower_mm", "scale"), [(-20, 1), (-12, 100), (0, 1), (12, 0.01)])
def test_the_diaphragms_offset_is_measured_on_any_scale(exam, lower_mm, scale):
    ct = ndimage.shift(exam.ct.astype(np.float32), (0, 0, -lower_mm / 7), order=1, mode="nearest")
    lungs = outlined(replace(exam, ct=ct)) == Organ.LUNG
    assert diaphragm_offset_mm(scale * exam.nac, ct, lungs, exam.spacing_mm) == pytest.approx(
        lower_mm, abs=3.5
    )


def test_there_is_no_offset_without_the_lungs_base(exam):
    top = np.s_[:, :, int(np.median(np.nonzero(exam.organs == Organ.LUNG)[2])) + 2 :]
    assert np.isnan(diaphragm_offset_mm(exam.nac[top], exam.ct[top], exam.organs[top] == 3, exam.spacing_mm))


@pytest.mark.parametrize(("urine_suv", "blur_mm"), [(30, 3.5), (150, 5), (300, 6.5)])
def test_a_bladder_has_no_rim_of_its_own_however_hot_and_a_lesion_on_it_does(urine_suv, blur_mm):
    x, y, z = 4.0 * (np.indices((40, 40, 40)) - 19.7)
    bladder = urine_suv * ((x / 38) ** 2 + (y / 30) ** 2 + (z / 22) ** 2 < 1)
    lesion = 12 * ((x - 60) ** 2 + y**2 + z**2 < 13**2)
    for image, parts in ((bladder, 1), (bladder + lesion, 2)):
        suv = 1 + ndimage.gaussian_filter(image.astype(float), blur_mm / 4)
        assert len(list(split_cluster(suv > 3.5, suv, (4, 4, 4)))) == parts


def test_a_mass_above_the_dome_is_not_taken_for_the_diaphragm():
    height_mm = np.broadcast_to(np.arange(-100.0, 150, 5), (50, 30, 50))
    lungs, mass = height_mm > 0, (height_mm > 30) & (height_mm < 70) & (np.arange(50) < 32)[:, None, None]
    ct, nac = np.where(lungs & ~mass, -800.0, 40), np.where(mass, 20, np.where(lungs, 1.05, 1.0))
    # Its blur reaches further down in the PET.
    nac[np.roll(mass, -2, axis=2)] = 20
    assert diaphragm_offset_mm(nac, ct, lungs, (5.0, 5.0, 5.0)) == pytest.approx(0, abs=1)
