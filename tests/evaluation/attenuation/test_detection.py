import numpy as np
import phantoms
import pytest
from evaluations import evaluation_on, save_holdout
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from petgate.evaluation.attenuation.detection import detection_by_size, free_response
from petgate.evaluation.attenuation.scoring import VoiScores
from petgate.quantify.detection import Detector
from petgate.quantify.lesion import find_lesions, peak_kernel


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1), st.sampled_from([(4.0, 4.0, 4.0), (3.0, 5.0, 6.5)]))
def test_the_marks_are_the_local_maxima_that_scipy_finds(seed, spacing_mm):
    image = np.random.default_rng(seed).uniform(1, 9, (12, 10, 9))
    sphere, offsets = peak_kernel(spacing_mm), np.moveaxis(np.indices((9, 9, 9)), 0, -1) - 4
    peaks = ndimage.correlate(image, sphere / sphere.sum(), mode="constant")
    near = (np.linalg.norm(offsets * spacing_mm, axis=-1) <= 12) | (np.abs(offsets).max(axis=-1) == 1)
    expected = np.argwhere(peaks == ndimage.maximum_filter(peaks, footprint=near, mode="constant"))
    assert sorted(Detector(image, spacing_mm, 0.5).marks.tolist()) == expected.tolist()


def test_mtv_and_tlg_are_of_the_voxels_over_41_percent_that_join_the_hottest():
    image, mask = np.ones((9, 5, 5)), np.zeros((9, 5, 5), int)
    image[1:8, 2, 2], mask[1:8, 2, 2] = [3, 5, 10, 4.2, 4, 9, 1], 1
    [lesion] = find_lesions(mask, np.full(mask.shape, 3), (5.0, 5.0, 8.0)).values()
    assert lesion.metabolic(image) == pytest.approx((3 * 0.2, 19.2 * 0.2))
    assert lesion.site(np.full(mask.shape, 5)) == "kidney"
    assert [lesion.site(np.ones(mask.shape, int), hu * image) for hu in (30, 400)] == ["elsewhere", "bone"]


def test_an_erased_lesion_is_missed_and_an_added_focus_invented_and_both_are_listed(tmp_path):
    studies = phantoms.holdout(3)
    images = [one.ac.array.copy() for one in studies]
    images[0][studies[0].lesions == 2], images[1][20:23, 12:15, 34:37] = 0.8, 8
    images[2][studies[2].organs == 5] *= 1.4  # normal uptake is no mark, however hot
    evaluation = evaluation_on(save_holdout(studies, tmp_path), images)
    found = detection_by_size(
        VoiScores(evaluation.tables, phantoms.DEFAULT.limits, details=evaluation.details)
    )
    assert [
        (one.size, one.lesions, one.in_reference, one.missed, one.gained, one.invented) for one in found
    ] == [
        ("under 4 mL", 0, 0, 0, 0, 1),
        ("4 to 14 mL", 6, 6, 1, 0, 0),
        ("all", 6, 6, 1, 0, 1),
    ]
    foci = evaluation.details["foci"]
    assert foci[["line", "kind", "site"]].to_numpy().tolist() == [
        [2, "erased", "lesion 2"],
        [3, "invented", "elsewhere"],
    ]
    marks, share = free_response(evaluation.details["detections"], "pred", 3, np.array([1, 99]))
    assert [*marks, *share] == pytest.approx([1 / 3, 0, 500 / 6, 0])
