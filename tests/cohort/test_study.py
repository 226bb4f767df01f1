from dataclasses import replace

import numpy as np
import phantoms

from petgate.cohort.manifest import read_cohort
from petgate.cohort.study import read_studies


def reread(studies, folder):
    return list(read_studies(read_cohort(phantoms.save_cohort(studies, folder)).scans))


def test_a_binary_mask_is_split_and_not_followed_across_visits(tmp_path):
    binary = [
        replace(one, lesions=255 * (one.lesions > 0).astype(np.uint8)) for one in phantoms.holdout(1, 2)
    ]
    first, _ = reread(binary, tmp_path)
    assert np.bincount(first.lesions.ravel())[1:].tolist() == [64, 64]
    assert not first.lesions_matched


def test_numbers_are_kept_when_only_one_lesion_is_left(tmp_path):
    first, later = phantoms.holdout(1, 2)
    _, found = reread([first, replace(later, lesions=later.lesions * (later.lesions == 2))], tmp_path)
    assert np.unique(found.lesions).tolist() == [0, 2]
    assert found.lesions_matched
