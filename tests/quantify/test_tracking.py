from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petgate.imaging.read import read_pet
from petgate.imaging.volume import Volume, resample
from petgate.quantify.registration import correlations
from petgate.quantify.tracking import LesionMap, Site, follow, lasting_numbers
from petgate.simulation.exam import build_phantom
from petgate.simulation.patient import draw_patient
from petgate.tomography.scanner import Scanner

TISSUE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(34, 24, 120)), 3) * 15 + 1.2
BODY = np.pad(np.clip(TISSUE, 0.3, None), [(8, 8), (8, 8), (0, 0)]).astype(np.float32)


def visit(*spans_mm, scanned_mm=(0, 480), couch_mm=(0, 0, 0)):
    """A lesion 16 mm wide over each span of heights in one body, numbered from 1."""
    lesions = np.zeros(BODY.shape, np.uint16)
    for number, (low, high) in enumerate(spans_mm, 1):
        lesions[23:27, 18:22, low // 4 : high // 4] = number
    scanned = np.s_[:, :, scanned_mm[0] // 4 : scanned_mm[1] // 4]
    pet = Volume(np.where(lesions, np.float32(9), BODY)[scanned], from_matvec(4 * np.eye(3), couch_mm))
    return LesionMap.of(pet, lesions[scanned])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(-9, 0), st.integers(0, 9))
def test_correlations_are_those_of_a_loop_over_the_known_voxels(seed, low, high):
    random = np.random.default_rng(seed)
    fixed, moving = random.normal(size=(6, 5, 14)), random.normal(size=(6, 5, 11))
    fixed[random.random(fixed.shape) < 0.2] = moving[0, 0] = np.nan
    expected = []
    for shift in range(low, high + 1):
        a, b = np.full((2, 6, 5, 40), np.nan)
        a[..., 10:24], b[..., 10 + shift : 21 + shift] = fixed, moving
        known = np.isfinite(a + b)
        expected.append(np.corrcoef(a[known], b[known])[0, 1])
    found, _ = correlations(fixed, moving, (0, 0, low), (0, 0, high))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param([(100, 116)], [(112, 128)], {Site((1,), (1,))}, id="breathing"),
        pytest.param([(100, 116)], [(140, 156)], {Site((1,), ()), Site((), (1,))}, id="gone, and new nearby"),
        pytest.param(
            [(100, 116)], [(128, 144), (100, 116)], {Site((1,), (2,)), Site((), (1,))}, id="a neighbour"
        ),
        pytest.param([(100, 180)], [(100, 140), (168, 180)], {Site((1,), (1, 2))}, id="breaks up"),
        pytest.param([(100, 140), (168, 180)], [(100, 180)], {Site((1, 2), (1,))}, id="merge"),
        pytest.param([(100, 240)], [(228, 240)], {Site((1,), (1,))}, id="shrinks to one end"),
        pytest.param([], [], set(), id="none"),
    ],
)
def test_lesions_are_followed_though_couch_and_field_of_view_differ(before, after, expected):
    later = visit(*after, scanned_mm=(60, 480), couch_mm=(30, -112, -700))
    assert set(follow(visit(*before, scanned_mm=(0, 380)), later)) == expected


def test_a_lesion_at_the_same_coordinates_but_elsewhere_in_the_body_is_another():
    sites = follow(visit((100, 116)), visit((180, 196), couch_mm=(0, 0, -80)))
    assert set(sites) == {Site((1,), ()), Site((), (1,))}


def test_a_lesion_beyond_the_other_scan_is_not_in_view():
    sites = follow(visit((20, 36), scanned_mm=(0, 380)), visit((400, 416), scanned_mm=(60, 480)))
    assert set(sites) == {Site((1,), (), in_view=False), Site((), (1,), in_view=False)}


def test_lesions_keep_their_numbers_as_they_move_vanish_return_and_appear():
    heights = [(40, 64, 240), (72, 48), (440, 244)]
    visits = [visit(*((z, z + 12) for z in own)) for own in heights]
    assert lasting_numbers(visits, [False] * 3) == [{1: 1, 2: 2, 3: 3}, {1: 2, 2: 1}, {1: 4, 2: 3}]
    assert lasting_numbers(visits[:2], [False, True]) == [{1: 2, 2: 1, 3: 3}, {1: 1, 2: 2}]


def simulated(seed, number, arms_up):
    """Its lesions' numbers hold at every visit."""
    scanner, patient = Scanner(64, 8.5, 9.0), draw_patient(seed)
    patient = replace(patient, habitus=replace(patient.habitus, arms_up=arms_up), scan_range=(-980, -20))
    phantom = build_phantom(seed, patient, number, 2.2, scanner)
    return Volume(phantom.suv, np.diag([*scanner.spacing_mm, 1])), phantom.lesions


@pytest.mark.parametrize("seed", [(7, 1), (7, 2)])
def test_a_patient_is_followed_who_lies_askew_with_the_arms_raised(seed):
    (first, before), (second, after) = simulated(seed, 1, False), simulated(seed, 3, True)
    askew = from_matvec(Rotation.from_euler("xyz", (4, -4, 6), degrees=True).as_matrix(), (20, -90, 800))
    sites = follow(
        LesionMap.of(first, before), LesionMap.of(Volume(second.array, askew @ second.affine), after)
    )
    numbers = np.union1d(before, after)[1:].tolist()
    assert set(sites) == {Site((n,) * (n in before), (n,) * (n in after)) for n in numbers}


def test_a_lesion_in_an_arm_that_has_moved_is_neither_gone_nor_new():
    maps = []
    for arms_up in (False, True):
        pet, lesions = simulated((7, 1), 1, arms_up)
        level = round(lesions.shape[2] * (0.93 if arms_up else 0.35))
        x, y = np.argwhere(pet.array[:, :, level] > 0.3)[-1] - (3, 0)
        lesions[:] = 0
        lesions[x : x + 2, y : y + 2, level : level + 2] = 1
        maps.append(LesionMap.of(pet, lesions))
    assert [site.in_view for site in follow(*maps)] == [False, False]


def test_places_in_a_real_patient_are_found_in_a_bent_and_shorter_scan(real_data):
    pet = read_pet(real_data("sts-001") / "PET_AC")
    pet = resample(
        pet, Volume(np.zeros(np.array(pet.array.shape) // (1, 1, 2)), pet.affine @ np.diag([1, 1, 2, 1]))
    )
    lesions, length = np.zeros(pet.array.shape, np.uint16), pet.array.shape[2]
    for number, z in enumerate(range(length // 4, length - 8, 9), 1):
        inside = np.argwhere(ndimage.binary_erosion(pet.array[:, :, z] > 0.3))
        x, y = inside[np.random.default_rng(number).integers(len(inside))]
        lesions[x : x + 2, y : y + 2, z : z + 2] = number

    def bent(array):
        """Sideways by up to 8 voxels, which is over 4 cm."""
        planes = [np.roll(array[..., z], round(8 * (2 * z / length - 1) ** 2), 0) for z in range(length)]
        return np.stack(planes[length // 6 :], axis=2)

    later = LesionMap.of(Volume(1.15 * bent(pet.array), pet.affine), bent(lesions))
    assert set(follow(LesionMap.of(pet, lesions), later)) == {Site((n,), (n,)) for n in range(1, number + 1)}
