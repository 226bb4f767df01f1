from dataclasses import astuple, replace

import numpy as np
import pytest

from petgate.cohort.manifest import SPLITS
from petgate.imaging.labels import Organ
from petgate.simulation.exam import Pose, paint_body, position
from petgate.simulation.patient import draw_patient
from petgate.simulation.pretraining import (
    dim_skin_and_fat,
    draw_scanner,
    pretraining_exam,
    pretraining_scanner,
    pretraining_seed,
)
from petgate.simulation.scanner import paint_flat_top, paint_rails
from petgate.tomography.scanner import Scanner

COARSE = Scanner(96, 5.5, 40.0)


def test_no_cohort_can_hold_a_pretraining_patients_seed():
    assert pretraining_seed(1)[1] not in range(len(SPLITS))


def test_the_scanners_cover_low_scatter_and_fine_and_coarse_voxels():
    scanners = [draw_scanner(np.random.default_rng(seed)) for seed in range(200)]
    assert len(set(map(astuple, scanners))) == 200
    assert min(scanner.scatter_fraction[0] for scanner in scanners) < 0.11
    assert min(s.pixel_mm for s in scanners) < 4 < 6.5 < max(s.pixel_mm for s in scanners)
    assert {(s.nac.tof_ps, s.ac.tof_ps) for s in scanners} >= {
        (None, None),
        (None, 380),
        (240, 240),
        (550, 550),
    }


@pytest.mark.parametrize("number", [1, 6, 1102, 1114])
def test_a_short_scan_is_just_long_enough_holds_the_patient_and_repeats(number):
    exam, scanner = pretraining_exam(number, 8, 6.5), pretraining_scanner(number)
    assert exam.nac.shape[2] >= 8
    assert 8 * 6.5 <= exam.nac.shape[2] * scanner.slice_mm <= 8 * max(7.5, scanner.slice_mm)
    assert exam.ac[exam.organs > 0].mean() > 2 * exam.nac[exam.organs > 0].mean() > 0
    assert not exam.lesions[exam.organs == 0].any()
    np.testing.assert_array_equal(pretraining_exam(number, 8, 6.5).nac, exam.nac)


def lying(pose=None, **build):
    patient, random = draw_patient((5,)), np.random.default_rng(0)
    patient = replace(patient, habitus=replace(patient.habitus, **build))
    canvas = position(patient, pose or Pose(), COARSE, random, random)
    paint_body(canvas, patient, 2.2, random, random)
    return canvas


def test_brawn_thickens_the_chest_wall_and_leaves_the_lungs():
    plain, brawny = lying().organs, lying(brawn_mm=40).organs
    chest = (plain == Organ.LUNG).any((0, 1))
    assert np.count_nonzero(brawny[..., chest]) > 1.1 * np.count_nonzero(plain[..., chest])
    np.testing.assert_array_equal(brawny == Organ.LUNG, plain == Organ.LUNG)


def test_dim_skin_leaves_the_organs_and_rails_leave_the_patient():
    canvas, plain = lying(), lying()
    dim_skin_and_fat(canvas, COARSE, np.random.default_rng(1))
    paint_rails(canvas, COARSE, np.random.default_rng(1), gap_mm=5)
    body, liver, fat = plain.organs > 0, plain.organs == Organ.LIVER, np.abs(plain.hu + 105) < 5
    assert canvas.suv[fat].sum() < 0.8 * plain.suv[fat].sum()
    assert canvas.suv[liver].sum() == pytest.approx(plain.suv[liver].sum(), rel=1e-3)
    np.testing.assert_array_equal(canvas.hu[body], plain.hu[body])
    assert (canvas.hu - plain.hu).max() > 100


def test_a_flat_top_flattens_the_back_and_adds_its_own_thickness_of_water():
    def touching(canvas):
        """Voxels of the body in its lowest two rows."""
        rows = np.count_nonzero(canvas.organs, axis=(0, 2))
        return np.trim_zeros(rows)[:2].sum()

    flat = lying(Pose(flat_below_mm=-95))
    assert touching(flat) > 2 * touching(lying())
    before = flat.hu.copy()
    paint_flat_top(flat, COARSE, gap_mm=2, thickness_mm=20, density=0.5)
    np.testing.assert_allclose((flat.hu - before)[48].sum(0) / 1000 * 5.5, 10, rtol=0.01)
