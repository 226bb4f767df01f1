"""Response and change between visits, from cohorts on disk and in memory."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import phantoms
import pytest
from evaluations import holdout_in, save_holdout
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec

from petgate.cohort.manifest import read_cohort
from petgate.cohort.study import read_studies
from petgate.evaluation.attenuation.follow_up import summarise_responses
from petgate.evaluation.harness import Candidate, evaluate
from petgate.evaluation.tables import write_tables
from petgate.imaging.volume import Volume
from petgate.models.model import Prediction

LUNG, FLANK = phantoms.LESIONS.values()
PELVIS = np.s_[12:16, 10:14, 1:5]


def study(visit, *lesions, patient=0, numbers=(1, 2, 3), couch_mm=(0, 0, 0), **cells):
    """Each lesion is a place and its SUV."""
    one = phantoms.study(patient, visit, lesion_suv=())
    for number, (place, suv) in zip(numbers, lesions, strict=False):
        one.lesions[place], one.ac.array[place] = number, suv
    affine = from_matvec(phantoms.AFFINE[:3, :3], couch_mm)
    images = {"ac": Volume(one.ac.array, affine), "nac": Volume(one.nac.array, affine)}
    return replace(one, scan=replace(one.scan, **cells), **images)


def renamed(one, visit):
    return replace(one, scan=replace(one.scan, visit=visit))


def tables_of(studies, predict=lambda image, study: image):
    return phantoms.scores_of(studies, predict).tables


MASKS = st.sampled_from([(1, 1, 1), (255, 255, 255)]) | st.permutations([1, 2, 7])
COUCH = st.tuples(st.integers(-50, 50), st.integers(-150, 150), st.integers(-1500, 1500))


@pytest.mark.parametrize(
    ("before", "after", "expected", "changes"),
    [
        ([(LUNG, 9)], [(PELVIS, 9)], "progression", []),
        ([(LUNG, 10), (FLANK, 3.5)], [(LUNG, 5), (FLANK, 6.3)], "stable", [-50, 80]),
        ([(LUNG, 10), (FLANK, 5)], [(FLANK, 3), (LUNG, 5)], "partial response", [-50, -40]),
        ([(LUNG, 10), (FLANK, 5)], [(FLANK, 6)], "partial response", [20]),
        ([(LUNG, 10), (FLANK, 5)], [(LUNG, 5), (PELVIS, 4)], "progression", [-50]),
        ([(LUNG, 10)], [], "complete response", []),
    ],
)
@settings(max_examples=4)
@given(first=MASKS, second=MASKS, couch_mm=COUCH)
def test_neither_a_masks_numbers_nor_the_couch_move_a_result(
    before, after, expected, changes, first, second, couch_mm
):
    tables = tables_of(
        [study(1, *before, numbers=first), study(2, *after, numbers=second, couch_mm=couch_mm)]
    )
    assert tables["percist"][["reference", "prediction"]].to_numpy().tolist() == [[expected] * 2]
    assert sorted(tables["changes"].query("voi == 'lesion'")["change_ref"]) == pytest.approx(changes)


def halving(patient=0, **later):
    usual = {"uptake_min": 60, "dose_mbq": 300, "patient": patient}
    return [study(1, (LUNG, 10), **usual), study(2, (LUNG, 5), **usual | later)]


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        ({"uptake_min": 110}, "uptake times 60 and 110 min"),
        ({"dose_mbq": 200}, "doses 300 and 200 MBq"),
        ({"weight_kg": 160}, "liver SUL"),
        ({"tracer": "PSMA"}, "not FDG"),
        ({"height_cm": None}, "the follow-up lacks sex, weight or height"),
        ({"lesions": None}, "the follow-up lacks a lesion mask"),
        ({"visit": "after"}, "which came first"),
    ],
)
def test_visits_that_cannot_be_compared_get_a_reason_and_no_category(tmp_path, later, reason):
    first, second = read_cohort(phantoms.save_cohort(halving(), tmp_path)).scans
    table = tables_of(list(read_studies([first, replace(second, **later)])))["percist"]
    [row] = table.itertuples()
    assert (row.reference, row.prediction) == ("not assessable",) * 2
    assert reason in row.reason_ref
    summary = summarise_responses(table)
    assert (summary.patients, summary.comparisons, summary.not_assessable) == (0, 0, 1)


def test_visits_in_no_known_order_have_no_change():
    first, second = halving()
    assert tables_of([renamed(first, "pre"), renamed(second, "post")])["changes"].empty


def test_a_lesion_that_the_later_scan_does_not_reach_is_no_response():
    first, later = study(1, (PELVIS, 12), (LUNG, 5)), study(2, (LUNG, 5))
    cut = {name: getattr(later, name)[:, :, 8:] for name in ("organs", "lesions")}
    later = replace(later, ac=later.ac.with_array(later.ac.array[:, :, 8:]), nac=None, **cut)
    assert tables_of([first, later])["percist"]["reference"].tolist() == ["not assessable"]


def test_a_model_that_makes_scans_incomparable_disagrees_and_one_that_hides_it_gains_nothing():
    def brighter_later(image, study):
        return image * (1.3 if study.scan.visit == "2" else 1)

    first, second = halving(1)
    dim = replace(second, ac=second.ac.with_array(second.ac.array / 1.3))
    table = tables_of([*halving(), first, dim], brighter_later)["percist"]
    assert table["reference"].tolist() == ["partial response", "not assessable"]
    assert table["prediction"].tolist() == ["not assessable"] * 2
    summary = summarise_responses(table)
    assert (summary.comparisons, summary.agreement_percent, summary.not_assessable) == (1, 0, 1)


def test_scans_that_are_not_assessable_are_no_evidence_of_agreement():
    strict = phantoms.DEFAULT.limits
    strict = strict | {"follow_up": strict["follow_up"] | {"min_percist_agreement_percent": 90}}
    studies = [one for patient in range(6) for one in halving(patient, uptake_min=60 if patient < 4 else 110)]
    decision = phantoms.decision_on(studies, lambda image, study: image, limits=strict)
    checks = [
        (check.name, check.value, check.outcome) for check in decision.checks if check.rule == "follow_up"
    ]
    assert checks == [("patients that PERCIST can assess", 4, "insufficient")]


@dataclass(frozen=True)
class FromNac:
    def predict(self, inputs):
        return Prediction(8 * inputs.pet.array)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Patients ordered by day, by number, by nothing, and by a day that two visits share."""
    studies = [
        *(study(visit, (LUNG, suv), day=day) for visit, suv, day in ((1, 4, 60), (2, 10, 0), (3, 14, 200))),
        *halving(1),
        *map(renamed, halving(2), ("pre", "post")),
        *(renamed(study(n, (FLANK, 4 * n), patient=3, day=5), name) for n, name in enumerate("yx", 1)),
    ]
    studies[1] = replace(studies[1], scan=replace(studies[1].scan, patient="p00"))
    path = save_holdout(studies, tmp_path_factory.mktemp("rows")).checked.cohort.path
    return path, evaluate(Candidate("tool", "", FromNac(), None), holdout_in(path), phantoms.DEFAULT)


@settings(max_examples=3)
@given(order=st.permutations(range(9)).filter(lambda order: order != sorted(order)))
def test_no_table_and_no_figure_depends_on_the_order_of_the_cohorts_rows(cohort, tmp_path_factory, order):
    path, expected = cohort
    header, *rows = path.read_text().splitlines(keepends=True)
    shuffled = path.with_name("shuffled.csv")
    shuffled.write_text(header + "".join(rows[at] for at in order))
    found = evaluate(Candidate("tool", "", FromNac(), None), holdout_in(shuffled), phantoms.DEFAULT)

    def written(evaluation, order):
        folder, lines = tmp_path_factory.mktemp("tables"), dict(enumerate(order, 2))
        tables = evaluation.tables.items()
        write_tables(
            {name: t.assign(line=t["line"].map(lines)) if "line" in t else t for name, t in tables}, folder
        )
        return {file.name: file.read_text() for file in folder.iterdir()}

    def figures(verdict):
        """Notes and disagreements name lines."""
        return verdict.model_dump_json(
            exclude={"checks": {"__all__": {"note"}}, "percist": {"disagreements"}}
        )

    assert written(found, order) == written(expected, range(9))
    assert figures(found.verdict) == figures(expected.verdict)


def test_the_report_counts_and_explains_the_scans_that_are_not_assessable(cohort):
    evaluation = cohort[1].without_pictures()
    categories = ["partial response", "progression", "partial response", "not assessable", "not assessable"]
    assert evaluation.tables["percist"]["reference"].tolist() == categories
    assert pd.isna(evaluation.tables["percist"]["agree"]).tolist() == [False] * 3 + [True] * 2
    page = " ".join(evaluation.report().split())
    assert "of 3</b> follow-up scans" in page
    assert "not counted: <b>2</b> of 5 follow-up scans" in page
    assert page.count("tell which came first") == 2
