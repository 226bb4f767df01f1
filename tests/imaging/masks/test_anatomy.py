from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.cohort.manifest import Scan
from petgate.cohort.study import read_organs
from petgate.errors import BadInput
from petgate.imaging.masks import label_maps
from petgate.imaging.masks.anatomy import require_anatomy
from petgate.imaging.masks.structure import NameMap
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Volume

#: Ellipsoids of an adult's sizes: centre and half-axes in mm (to the right, front and head), and SUV.
PARTS = {
    "trunk": ((0, 0, 330), (175, 120, 900), 0.6),
    "head": ((0, 0, 780), (80, 95, 130), 0.6),
    "brain": ((0, 0, 820), (65, 80, 55), 7.0),
    "right lung": ((75, -5, 520), (58, 80, 110), 0.5),
    "left lung": ((-80, -5, 520), (52, 80, 110), 0.5),
    "heart": ((-25, 35, 470), (60, 50, 50), 2.0),
    "liver": ((60, 5, 360), (90, 75, 65), 2.2),
    "spleen": ((-105, -40, 360), (30, 45, 45), 1.8),
    "gallbladder": ((55, 50, 300), (15, 15, 25), 0.8),
    "left kidney": ((-70, -45, 270), (28, 28, 55), 3.0),
    "right kidney": ((70, -45, 255), (28, 28, 55), 3.0),
    "bladder": ((0, 30, 70), (38, 35, 30), 15.0),
}
OURS = dict.fromkeys(PARTS, 1) | {"brain": 2, "right lung": 3, "left lung": 3, "heart": 4}
OURS |= {"left kidney": 5, "right kidney": 6, "liver": 7, "bladder": 8}
LUNGS, KIDNEYS = ("right lung", "left lung"), ("right kidney", "left kidney")
#: Their labels up to 8, of the parts that are drawn here.
THEIRS = {
    "TotalSegmentator": {"spleen": 1, "right kidney": 2, "left kidney": 3, "gallbladder": 4, "liver": 5},
    "AMOS and BTCV": {"spleen": 1, "right kidney": 2, "left kidney": 3, "gallbladder": 4, "liver": 6},
    "CT-ORG": {"liver": 1, "bladder": 2, **dict.fromkeys(LUNGS, 3), **dict.fromkeys(KIDNEYS, 4), "brain": 6},
    "FLARE21": {"liver": 1, **dict.fromkeys(KIDNEYS, 2), "spleen": 3},
    "FLARE22": {"liver": 1, "right kidney": 2, "spleen": 3},
    "WORD": {"liver": 1, "spleen": 2, "left kidney": 3, "right kidney": 4, "gallbladder": 6},
    "lungmask": {"right lung": 1, "left lung": 2},
}


def patient(numbers=OURS, scale=1.0, **changed):
    """The map and the PET. A part is changed by its centre and half-axes."""
    x, y, z = np.ogrid[-200:200:10, -140:140:10, 0:920:10]
    organs, suv = np.zeros((40, 28, 92), np.uint16), np.zeros((40, 28, 92), np.float32)
    for name, (*place, uptake) in PARTS.items():
        centre, halves = changed.get(name.replace(" ", "_"), place)
        inside = sum(((a - c) / h) ** 2 for a, c, h in zip((x, y, z), centre, halves, strict=True)) < 1
        inside &= (z < 680) | (name != "trunk")
        organs[inside], suv[inside] = numbers.get(name, 0), uptake
    return organs, Volume(suv, np.diag([10 * scale] * 3 + [1]))


def is_accepted(organs, ac, **options):
    try:
        require_anatomy(organs, ac, "map", **options)
    except BadInput:
        return False
    return True


@given(
    first=st.integers(0, 80),
    count=st.integers(8, 92),
    undrawn=st.sets(st.integers(2, 8)),
    has_body=st.booleans(),
    scale=st.sampled_from([1, 0.4]),
)
def test_any_part_of_a_right_map_is_accepted_of_adult_or_child(first, count, undrawn, has_body, scale):
    organs, ac = patient(scale=scale)
    organs[np.isin(organs, list(undrawn))] = 1
    organs[organs == 1] = has_body
    part = np.s_[:, :, first : first + count]
    assert is_accepted(organs[part], ac.with_array(ac.array[part]))


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param({"left_kidney": ((65, 30, 130), (28, 28, 50))}, id="transplant"),
        pytest.param({"left_kidney": ((-10, 0, 130), (28, 28, 50))}, id="pelvic kidney"),
        pytest.param({"right_kidney": ((70, -45, 255), (12, 12, 20))}, id="shrunken kidney"),
        pytest.param({"liver": ((70, 5, 360), (15, 15, 15))}, id="a sphere in the liver"),
        pytest.param({"liver": ((40, 10, 320), (125, 95, 120))}, id="large liver"),
        pytest.param({"bladder": ((0, 20, 120), (70, 70, 90))}, id="retention"),
        pytest.param(
            {
                "left_kidney": ((-80, -20, 230), (60, 65, 110)),
                "right_kidney": ((80, -20, 210), (60, 65, 100)),
            },
            id="polycystic kidneys",
        ),
        pytest.param(
            {"liver": ((-60, 5, 360), (90, 75, 65)), "heart": ((35, 35, 470), (60, 50, 50))},
            id="situs inversus",
        ),
    ],
)
def test_an_unusual_patient_is_accepted(changed):
    assert is_accepted(*patient(**changed))


def test_a_body_that_is_drawn_on_a_short_ct_is_accepted():
    organs, ac = patient()
    organs[:, :, :44] = organs[:, :, 56:] = 0
    assert is_accepted(organs, ac)


@pytest.mark.parametrize("numbers", THEIRS.values(), ids=THEIRS)
def test_another_tools_map_is_refused_whole_or_in_part_or_inside_a_body(numbers):
    assert not is_accepted(*patient(numbers))
    assert not is_accepted(*patient({name: number for name, number in numbers.items() if number > 1}))
    assert not is_accepted(*patient(dict.fromkeys(PARTS, 1) | numbers))


@pytest.mark.parametrize(
    "numbers",
    [
        {"liver": 1},
        {"liver": 5},
        {"liver": 6},
        {"heart": 2},
        {"left kidney": 3},
        *(dict.fromkeys(LUNGS, n) for n in (1, 2)),
    ],
    ids=str,
)
def test_one_organ_under_another_number_is_refused(numbers):
    assert not is_accepted(*patient(numbers))


def test_lungs_that_fill_much_of_a_thin_chest_are_no_body():
    organs = np.zeros((20, 20, 30), np.uint16)
    organs[2:18, 5:16, 12:22] = 1  # 44% of the section
    assert not is_accepted(organs, Volume(np.ones(organs.shape, np.float32), np.diag([10, 10, 10, 1])))


def test_any_two_labels_exchanged_are_refused():
    organs, ac = patient()
    for one, other in combinations(range(1, 9), 2):
        exchanged = np.where(organs == one, other, np.where(organs == other, one, organs))
        assert not is_accepted(exchanged, ac), (one, other)


def test_import_and_a_written_cohort_refuse_alike_and_the_sites_numbers_mend_it(tmp_path):
    (organs, ac), path = patient(THEIRS["TotalSegmentator"] | {"spleen": 0}), tmp_path / "organs.nii"
    write_nifti(ac.with_array(organs), path)
    cause = r"the brain \(label 2\) does not lie above the lung \(label 3\).*organ_labels"
    with pytest.raises(BadInput, match=cause):
        read_organs(Scan("a", organs=path), ac)
    with pytest.raises(BadInput, match=cause):
        label_maps.organ_map(path, NameMap(), ac)
    right = {2: "kidney_right", 3: "kidney_left", 5: "liver"}
    found = label_maps.organ_map(path, NameMap(organ_labels=right), ac)
    assert [role for _, role in found] == ["kidney_right", "kidney_left", None, "liver"]
    with pytest.raises(BadInput, match="kidney are swapped"):
        label_maps.organ_map(path, NameMap(organ_labels=right | {2: "kidney_left", 3: "kidney_right"}), ac)
