from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.cohort.manifest import Cohort, Scan
from petgate.errors import BadInput
from petgate.workflows.crossval.division import divide


def divided(rows, folds=None, seed=0):
    scans = tuple(Scan(name, str(line), split, line=line) for line, (name, split) in enumerate(rows, 2))
    cohort = Cohort(Path("cohort.csv"), scans)
    return divide(cohort, cohort.split("train", "validation"), folds, seed)


def names(scans):
    return {scan.patient.lower() for scan in scans}


@given(st.data(), st.lists(st.integers(1, 3), min_size=2, max_size=12), st.integers(0, 99))
def test_each_training_patient_is_tested_once_and_whole_by_a_fold_that_never_saw_them(data, visits, seed):
    rows = [(f"{'pP'[visit % 2]}{n}", "train") for n, count in enumerate(visits) for visit in range(count)]
    others = [("v", "validation"), ("h", "holdout")]
    folds = data.draw(st.integers(2, len(visits)))
    divisions = divided(data.draw(st.permutations(rows + others)), folds, seed)
    assert len(divisions) == folds
    assert sorted(scan.patient for one in divisions for scan in one.test) == sorted(name for name, _ in rows)
    for one in divisions:
        assert names(one.learning) == {f"p{n}" for n in range(len(visits))} - names(one.test) | {"v"}
        assert len(names(one.test)) in (len(visits) // folds, -(-len(visits) // folds))


def test_leave_one_out_follows_the_rows_and_takes_spellings_for_one_patient():
    rows = [("b1", "train"), ("a", "train"), ("\N{FULLWIDTH LATIN CAPITAL LETTER B}1", "train")]
    assert [[scan.line for scan in one.test] for one in divided(rows)] == [[2, 4], [3]]


def test_the_seed_decides_the_folds_and_the_order_of_the_rows_does_not():
    rows = [(f"p{n}", "train") for n in range(12)]

    def groups(rows, seed):
        return [names(one.test) for one in divided(rows, 3, seed)]

    assert groups(rows, 0) == groups(rows[::-1], 0) != groups(rows, 1)


@pytest.mark.parametrize("other", ["validation", "holdout"])
def test_a_patient_in_two_splits_is_refused_by_line_and_not_by_name(other):
    with pytest.raises(
        BadInput, match=f"^cohort.csv: one patient is in train at line 2, and in {other} at 4"
    ):
        divided([("Smith", "train"), ("b", "train"), ("SMITH", other)])


@pytest.mark.parametrize(("patients", "folds"), [(1, None), (3, 4)])
def test_more_folds_than_patients_are_refused(patients, folds):
    with pytest.raises(BadInput, match=f"has {patients} of the {folds or 2} patients needed"):
        divided([(f"p{n}", "train") for n in range(patients)], folds)
