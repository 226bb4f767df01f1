import numpy as np
import pandas as pd
import pytest
from scipy import stats

from petgate.cohort.manifest import evidence_sha256, read_cohort
from petgate.evaluation.covariates import covariates, covariates_sha256
from petgate.evaluation.subgroups import Subgroups, slope_test
from petgate.imaging.volume import Provenance

NAMES = "Abara Bell Chen Diaz Eze Frey Gill Haas Ito Jung Khan Lund".split()  # noqa: SIM905


def scans_with(folder, **columns):
    pd.DataFrame({"patient": NAMES, **columns}).to_csv(folder / "cohort.csv", index=False, sep=";")
    return read_cohort(folder / "cohort.csv").scans


def kept(scans):
    table = covariates(scans, {scan.line: Provenance() for scan in scans})
    return table["level"].where(table["level"].notna(), table["number"]).dropna().tolist()


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("MRN", [7_400_100 + 37 * n for n in range(12)]),
        ("record", [4_100 + 37 * n for n in range(12)]),
        ("Study no.", [101 + n for n in range(12)]),
        ("when", ["2024-03-01"] * 6 + ["1 Mar 2024"] * 6),
        ("when", [20240301] * 6 + [20240302] * 6),
        ("when", [45352.5 + n for n in range(12)]),
        ("who", [f"Dr {name}" for name in NAMES]),
        ("Surname", ["Smith"] * 6 + ["Jones"] * 6),
    ],
)
def test_a_column_that_may_identify_a_patient_keeps_no_cell(heading, cells, tmp_path):
    scans = scans_with(tmp_path, **{heading: cells})
    assert (kept(scans), covariates_sha256(scans)) == ([], None)


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        (
            "arms",
            ["Up", "up ", "UP"] * 2 + ["down"] * 5 + ["Mrs Lund's"],
            ["UP"] * 6 + ["down"] * 5 + ["rarer values"],
        ),
        (
            "glucose",
            [f"{n},1234" for n in range(4, 15)] + ["n/a"],
            [4.12, 5.12, 6.12, 7.12, 8.12, 9.12, 10.1, 11.1, 12.1, 13.1, 14.1],
        ),
        ("diabetic", ["0", "0.0", "1", "1,0"] * 3, ["0", "0", "1", "1"] * 3),
        ("age", [61.7] * 11 + [97], [61] * 11 + [90]),
    ],
)
def test_measurements_and_shared_words_are_kept_as_users_type_them(heading, cells, expected, tmp_path):
    assert kept(scans_with(tmp_path, **{heading: cells})) == expected


def test_own_columns_have_a_hash_of_their_own_in_which_the_rows_order_does_not_count(tmp_path):
    plain, one, other = (
        scans_with(tmp_path, **more) for more in ({}, {"a": [*"xy"] * 6}, {"a": [*"yx"] * 6})
    )
    assert evidence_sha256(plain) == evidence_sha256(one)
    assert covariates_sha256(one[::-1]) == covariates_sha256(one) != covariates_sha256(other)


def cohort(random, planted=0.0, patients=16):
    """Two visits each, with a patient's own error in each of four VOIs."""
    owner = np.repeat(np.arange(patients), 2)
    numbers = {"bmi": random.uniform(18, 36, patients)[owner], "uptake_min": random.normal(62, 8, owner.size)}
    cells = [(n, "sex", "FM"[patient % 2], np.nan) for n, patient in enumerate(owner)]
    cells += [(n, name, None, value) for name, values in numbers.items() for n, value in enumerate(values)]
    errors = random.normal(0, 2, (4, patients))[:, owner] + random.normal(0, 0.5, (4, owner.size))
    errors[1] += planted * (owner % 2 == 0)
    rows = {"patient": np.tile(owner, 4), "line": np.tile(np.arange(owner.size), 4), "error": errors.ravel()}
    rows["voi"] = np.repeat(["body", "lung", "heart", "liver"], owner.size)
    return Subgroups.of(
        pd.DataFrame(rows), pd.DataFrame(cells, columns=["line", "factor", "level", "number"])
    )


def test_a_planted_error_is_named_and_few_cohorts_without_one_name_any():
    random = np.random.default_rng(0)
    assert sum(bool(cohort(random).findings) for _ in range(60)) <= 6
    for _ in range(5):
        first = cohort(random, planted=10).trends[0]
        assert (first.holds, first.factor.name, first.level, first.voi) == (True, "sex", "F", "lung")


def test_between_patients_a_slope_is_scipys_regression_of_their_means():
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    expected = stats.linregress(x, y)
    assert slope_test(*(np.repeat(one, 3) for one in (np.arange(12), x, y))) == pytest.approx(
        (expected.slope, expected.pvalue)
    )


def test_within_patients_their_own_offsets_do_not_hide_a_slope():
    random = np.random.default_rng(0)
    slopes, owner, x = random.normal(2, 1, 8), np.repeat(np.arange(8), 2), np.tile([0.0, 1.0], 8)
    y = random.normal(0, 50, 8)[owner] + slopes[owner] * x
    assert slope_test(owner, x, y) == pytest.approx((slopes.mean(), stats.ttest_1samp(slopes, 0).pvalue))


def test_a_steady_difference_under_a_point_is_not_named():
    rows = pd.DataFrame({"patient": range(12), "line": range(12), "voi": "body", "error": [0, 0.5] * 6})
    cells = pd.DataFrame({"line": range(12), "factor": "sex", "level": [*"FM"] * 6, "number": np.nan})
    assert Subgroups.of(rows, cells).findings == []
    assert len(Subgroups.of(rows.assign(error=4 * rows["error"]), cells).findings) == 1
