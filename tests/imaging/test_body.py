import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from mannequin import SEEDS, mannequin
from scipy import ndimage

from petgate.imaging.body import body_from_pet, with_whole_body
from petgate.imaging.labels import Organ

FEW = settings(max_examples=12)


def organs_of(one):
    return np.where(one.lungs, Organ.LUNG, one.body * Organ.REST).astype(np.uint16)


def wide_parts(one):
    """Anything under 5 cm wide, such as a wrist or the crown's last slice, may be taken for a streak."""
    side = round(50 / one.ac.spacing_mm[0])
    return ndimage.binary_opening(one.body, np.ones((side, side, 1)))


def furthest_mm(voxels, mask, one):
    """How far any of these voxels lies from the mask."""
    return ndimage.distance_transform_edt(~mask, one.ac.spacing_mm)[voxels].max()


@FEW
@given(SEEDS)
def test_the_pets_outline_holds_the_body_and_ends_within_two_centimetres_of_the_skin(seed):
    one = mannequin(seed)
    body = body_from_pet(one.ac)
    assert body[one.body].all()
    assert furthest_mm(body, one.body, one) <= 20


@FEW
@given(SEEDS, st.booleans())
def test_a_map_of_the_whole_body_gains_nothing_even_from_a_streak_in_the_air(seed, streak):
    one = mannequin(seed)
    organs, suv = organs_of(one), one.ac.array.copy()
    suv[:, suv.shape[1] // 2] += 0.5 * streak
    np.testing.assert_array_equal(with_whole_body(organs, one.ac.with_array(suv)), organs)


@FEW
@given(SEEDS, st.floats(0, 0.3), st.floats(0.35, 0.75))
def test_what_a_short_ct_left_out_becomes_the_rest_of_the_body(seed, bottom, top):
    one = mannequin(seed)
    organs = organs_of(one)
    organs[:, :, : round(bottom * organs.shape[2])] = organs[:, :, round(top * organs.shape[2]) :] = 0
    whole = with_whole_body(organs, one.ac)
    assert whole.dtype == organs.dtype
    wide = wide_parts(one)
    np.testing.assert_array_equal(whole[wide], np.maximum(organs, Organ.REST)[wide])
    assert furthest_mm(whole > 0, one.body, one) <= 20


@FEW
@given(SEEDS, st.floats(0.5, 0.9))
def test_a_narrow_ct_leaves_out_a_strip_of_five_centimetres_at_most(seed, edge):
    one = mannequin(seed)
    organs = organs_of(one)
    organs[round(edge * len(organs)) :] = 0
    whole = with_whole_body(organs, one.ac)
    np.testing.assert_array_equal(whole[organs > 0], organs[organs > 0])
    assert furthest_mm(wide_parts(one), whole > 0, one) <= 50
