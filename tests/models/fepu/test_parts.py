"""Each step on its own, against a library or a case worked on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import hog as reference_hog
from sklearn.svm import SVC

from petgate.imaging.labels import Label
from petgate.models.fepu.classifier import select
from petgate.models.fepu.features import bags, hog
from petgate.models.fepu.fitting import _PAIRS, _pairwise
from petgate.models.fepu.images import Images
from petgate.models.fepu.regions import Truth, find_regions

seeds = st.integers(0, 2**32)
POINTS_MM = np.moveaxis(np.indices((40, 30, 30)), 0, -1) * 4.0


def ball(x_mm, radius_mm):
    return np.linalg.norm(POINTS_MM - (x_mm, 60, 60), axis=-1) <= radius_mm


def images(pet, ct=None):
    return Images(pet.astype(np.float32), ct, None, pet > 0, (4.0, 4.0, 4.0), (slice(None),) * 3)


@given(seeds)
def test_hog_is_scikit_images(seed):
    patch = np.random.default_rng(seed).gamma(2, size=(16, 16))
    expected = reference_hog(patch, orientations=9, pixels_per_cell=(8, 8), cells_per_block=(2, 2))
    np.testing.assert_allclose(hog(np.stack([patch[::-1], patch]))[1], expected, atol=1e-5)


def test_a_bag_holds_the_root_of_each_words_share():
    codebook = np.array([[0.0, 0], [10, 0], [0, 10]])
    rows = np.array([[1.0, 1], [9, 2], [6, 0], [20, 1]])
    np.testing.assert_allclose(bags([rows], codebook) ** 2, [[0.25, 0.75, 0]], atol=1e-6)


@pytest.mark.parametrize("present", [(0, 1, 2, 3, 4, 5), (0, 3, 5), (1, 4)])
def test_the_stored_machines_decide_as_scikit_learns(present):
    rng = np.random.default_rng(0)
    classes = rng.choice(present, 120)
    table = rng.normal(size=(120, 3)) + classes[:, None]
    kernel = np.exp(-0.5 * ((table[:, None] - table) ** 2).sum(axis=2))
    decide, _ = _pairwise(kernel, classes, 3.0)
    first, second = present[0], present[-1]
    pair = np.isin(classes, (first, second))
    expected = SVC(C=3, gamma=0.5).fit(table[pair], classes[pair] == first).decision_function(table)
    np.testing.assert_allclose(decide(kernel)[:, _PAIRS.index((first, second))], expected, atol=0.01)


def test_the_highest_weighted_score_of_any_source_wins():
    scores = np.array([[[0.9, 0.1], [0.3, 0.7]]])
    assert np.ravel(select(scores, np.ones((2, 2)))).tolist() == [0, 0]
    assert np.ravel(select(scores, np.array([[0.6, 1], [1, 1]]))).tolist() == [1, 1]


@pytest.mark.parametrize(("organ_suv", "lesion_suv"), [(40, 7), (12, 12), (8, 20)])
def test_a_lesion_that_touches_a_bladder_is_a_region_of_its_own(organ_suv, lesion_suv):
    organ, lesion = ball(56, 30), ball(100, 14)
    pet = ndimage.gaussian_filter(np.where(lesion, lesion_suv, np.where(organ, organ_suv, 1.0)), 0.9)
    assert ndimage.label(pet >= 4)[1] == 1
    regions = find_regions(images(pet), 4)
    own = max(regions, key=lambda region: lesion[region.voxels].sum())
    assert lesion[own.voxels].sum() > 0.7 * (lesion & (pet >= 4)).sum()
    assert organ[own.voxels].sum() < 0.05 * organ.sum()


@given(seeds)
def test_regions_share_out_the_voxels_above_the_threshold_and_lose_only_specks(seed):
    rng = np.random.default_rng(seed)
    pet, ct = np.exp(9 * ndimage.gaussian_filter(rng.normal(size=(2, 20, 20, 20)), (0, 1.5, 1.5, 1.5)))
    counts = np.zeros(pet.shape, int)
    for region in find_regions(images(pet, 100 * ct), 2.5):
        counts[region.voxels] += 1
        assert ((100 * ct[region.voxels] > 150) == region.in_bone).all()
    parts, _ = ndimage.label(pet >= 2.5, np.ones((3, 3, 3)))
    assert (counts <= (parts > 0)).all()
    assert counts[(parts > 0) & (np.bincount(parts.ravel())[parts] >= 5)].all()


def test_a_speck_in_warm_tissue_is_dropped_and_the_tip_of_a_focus_in_cold_tissue_is_kept():
    focus = ndimage.gaussian_filter(1.0 * ball(120, 1), 1.2)
    pet = np.where(ball(40, 30), 3.0, 0.5) + 3.7 * focus / focus.max()
    pet[10, 15, 15] = 4.5
    assert [np.ravel(region.voxels).tolist() for region in find_regions(images(pet), 4)] == [[30, 15, 15]]


def test_truth_goes_by_uptake_and_a_lesion_in_a_kidney_is_other():
    organs, lesions = np.array([[[1, 1, 1, 5, 5, 7]]]), np.array([[[0, 0, 0, 0, 2, 0]]])
    truth, pet = Truth.of(None, organs, lesions), np.array([[[4.0, 4, 4, 9, 9, 5]]])

    def label(*places, of=truth):
        return of.label((np.zeros(len(places), int),) * 2 + (np.array(places),), pet)

    assert [label(0, 1, 2, 3), label(4), label(5)] == [Label.KIDNEY_LEFT, Label.OTHER, Label.OTHER]
    assert label(0, of=Truth.of(np.array([[[8, 0, 0, 0, 0, 0]]]), organs, lesions)) == Label.BLADDER
