import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petgate.quantify.foci import Foci, excess_foci, excess_lesions, middle_voxel
from petgate.quantify.lesion import peak_kernel

SEEDS = st.integers(0, 2**32 - 1)
SPACINGS = st.sampled_from([(2.0, 2.0, 2.0), (4.07, 4.07, 3.0), (5.5, 5.5, 6.5), (3.0, 14.0, 2.5)])


def images(seed):
    """Two noisy images, some of it negative. Each has blocks of uptake, up to the edges and across slabs."""
    random = np.random.default_rng(seed)
    shape = random.integers(1, (14, 14, 52))
    pair = random.normal(1, 0.6, (2, *shape))
    for _ in range(random.integers(8)):
        box = (slice(at, at + random.integers(1, 9)) for at in random.integers(shape))
        pair[int(random.random() < 0.3), *box] += random.uniform(2, 20)
    return pair.astype(np.float32)


def counted(mask):
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    if not count:
        return Foci()
    largest = max((np.argwhere(parts == number) for number in range(1, count + 1)), key=len)
    centroid = largest.mean(axis=0)
    return Foci(count, len(largest), tuple(min(largest, key=lambda at: np.square(at - centroid).sum())))


@given(SEEDS, st.floats(0.5, 5), st.floats(1, 4))
def test_foci_are_the_parts_that_are_over_by_both_limits(seed, suv, factor):
    hot, cold = images(seed)
    ratio = np.divide(hot, cold, out=np.full(hot.shape, np.inf), where=cold > 0, dtype=float)
    assert excess_foci(hot, cold, suv, factor) == counted((hot - cold > suv) & (ratio > factor))


@given(SEEDS, SPACINGS, st.floats(2, 6), st.floats(1, 3))
def test_lesions_found_slab_by_slab_are_those_of_the_whole_image(seed, spacing_mm, threshold_suv, factor):
    hot, cold = images(seed)
    total, high, low = (
        ndimage.convolve(image.astype(float), peak_kernel(spacing_mm), mode="constant")
        for image in (np.ones_like(hot), hot, cold)
    )
    high, low = high / total, low / total
    expected = counted((high > threshold_suv) & (low < threshold_suv) & (high >= factor * low))
    assert excess_lesions(hot, cold, spacing_mm, threshold_suv, factor) == expected


def test_a_lesion_across_two_slabs_is_one_and_only_the_image_that_has_it_is_over():
    plain = np.ones((15, 15, 40), np.float32)
    hot = plain.copy()
    hot[5:10, 5:10, 14:19] = 8
    found = excess_lesions(hot, plain, (4.0, 4.0, 4.0), 4, 1.5)
    assert (found.count, found.largest_centre) == (1, (7, 7, 16))
    assert excess_foci(hot, plain, 1.5, 2) == Foci(1, 125, (7, 7, 16))
    assert excess_lesions(plain, hot, (4.0, 4.0, 4.0), 4, 1.5) == excess_foci(plain, hot, 1.5, 2) == Foci()


def test_foci_keep_their_place_in_a_large_image_in_either_memory_order():
    plain = np.ones((90, 80, 70), np.float32)
    hot = plain.copy()
    hot[60:85, 5:10, 65:] = hot[0, 0, 0] = 8
    for order in "CF":
        assert excess_foci(np.asarray(hot, order=order), plain, 1.5, 2) == Foci(2, 625, (72, 7, 67))


def test_the_middle_of_two_lungs_is_a_voxel_of_one():
    assert middle_voxel(np.array([[0, 0, 0], [1, 0, 0], [8, 0, 0], [9, 0, 0], [10, 0, 0]])) == (8, 0, 0)
