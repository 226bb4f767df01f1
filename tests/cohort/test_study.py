from dataclasses import replace

import numpy as np
import phantoms
import pytest

from petgate.cohort.manifest import read_cohort
from petgate.cohort.study import read_studies
from petgate.errors import BadInput
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Provenance


def reread(studies, folder):
    return list(read_studies(read_cohort(phantoms.save_cohort(studies, folder)).scans))


def test_a_binary_mask_is_split(tmp_path):
    binary = [
        replace(one, lesions=255 * (one.lesions > 0).astype(np.uint8)) for one in phantoms.holdout(1, 2)
    ]
    first, _ = reread(binary, tmp_path)
    assert np.bincount(first.lesions.ravel())[1:].tolist() == [64, 64]


def test_numbers_are_kept_when_only_one_lesion_is_left(tmp_path):
    first, later = phantoms.holdout(1, 2)
    _, found = reread([first, replace(later, lesions=later.lesions * (later.lesions == 2))], tmp_path)
    assert np.unique(found.lesions).tolist() == [0, 2]


@pytest.mark.parametrize("first_values", [(1, 1), (255, 255), (1, 2)])
@pytest.mark.parametrize("later_value", [1, 255])
def test_a_binary_mask_is_split_whatever_the_other_visits_hold(tmp_path, first_values, later_value):
    first, later = phantoms.holdout(1, 2)
    tables = np.uint16([0, *first_values]), np.uint16([0, later_value, later_value])
    found = reread(
        [replace(s, lesions=t[s.lesions]) for s, t in zip((first, later), tables, strict=True)], tmp_path
    )
    assert [np.bincount(study.lesions.ravel())[1:].tolist() for study in found] == [[64, 64]] * 2


def test_a_models_output_is_never_a_reference(tmp_path):
    study = phantoms.study()
    [scan] = read_cohort(phantoms.save_cohort([study], tmp_path)).scans
    write_nifti(replace(study.ac, provenance=Provenance(notes=("attenuation/3",))), scan.ac)
    with pytest.raises(BadInput, match="output of attenuation/3"):
        list(read_studies([scan]))
