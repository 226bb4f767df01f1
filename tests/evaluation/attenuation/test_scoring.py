from dataclasses import replace

import numpy as np
import phantoms
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from petgate.evaluation.attenuation import follow_up
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.task import AttenuationResults


def noisy(image, study):
    return image * np.random.default_rng(study.scan.line).normal(0.97, 0.1, image.shape).astype(np.float32)


def summary_of(scores):
    return AttenuationResults.of(scores, None).summary


@given(st.integers(0, 1000))
def test_every_row_matches_masking_the_volume_the_obvious_way(patient):
    study = phantoms.study(patient)
    masks = [study.organs > 0, *((study.organs == label) & (study.lesions == 0) for label in (3, 4, 5, 6, 7))]
    masks += [study.lesions == 1, study.lesions == 2]
    table = phantoms.scores_of([study], noisy).metrics
    assert list(table["voi"]) == [
        "body",
        "lung",
        "heart",
        "kidney_left",
        "kidney_right",
        "liver",
        "lesion",
        "lesion",
    ]
    for mask, row in zip(masks, table.itertuples(), strict=True):
        r, p, n = (
            a[mask].astype(float) for a in (study.ac.array, noisy(study.ac.array, study), study.nac.array)
        )
        assert row.me == pytest.approx(100 * (r - p).sum() / r.sum())
        assert row.nmse == pytest.approx(100 * ((r - p) ** 2).sum() / (r**2).sum())
        assert row.psnr == pytest.approx(10 * np.log10(r.max() ** 2 / ((r - p) ** 2).mean()))
        assert (row.ncc, row.nac_ncc) == pytest.approx([stats.pearsonr(r, x).statistic for x in (p, n)])
        assert (row.suvmax_pred, row.suvmean_ref, row.volume_ml) == pytest.approx(
            (p.max(), r.mean(), r.size / 8)
        )


def test_the_gain_baseline_is_the_best_that_a_search_finds():
    studies = phantoms.holdout(3)
    studies[0] = replace(studies[0], nac=studies[0].nac.with_array(studies[0].nac.array * 2))

    def mean_nmse(gain):
        return np.mean(
            [100 * ((s.ac.array - gain * s.nac.array) ** 2).sum() / (s.ac.array**2).sum() for s in studies]
        )

    found = summary_of(phantoms.scores_of(studies, noisy))["body"].gain_nmse
    assert found == pytest.approx(optimize.minimize_scalar(mean_nmse).fun, rel=1e-4)


def test_a_patient_with_many_visits_counts_once():
    studies = [phantoms.study(0, visit) for visit in (1, 2, 3)] + [phantoms.study(1)]
    scores = phantoms.scores_of(
        studies, lambda image, study: image * (0.9 if study.scan.patient == "P00" else 1)
    )
    assert summary_of(scores)["body"].me == pytest.approx(5)


def visits_that_halve(patients):
    first = [phantoms.study(patient) for patient in range(patients)]
    halved = [one.ac.with_array(np.where(one.lesions > 0, one.ac.array / 2, one.ac.array)) for one in first]
    later = [
        replace(one, ac=ac, scan=replace(one.scan, visit="2", line=99))
        for one, ac in zip(first, halved, strict=True)
    ]
    return [one for pair in zip(first, later, strict=True) for one in pair]


def test_change_between_visits_matches_a_case_worked_on_paper():
    gains = {"P00": 1.1, "P01": 1.2, "P02": 1.6}
    scores = phantoms.scores_of(
        visits_that_halve(3), lambda image, s: image * (gains[s.scan.patient] if s.scan.visit == "2" else 1)
    )
    summary = follow_up.summarise_changes(scores.tables["changes"], VOIS)
    assert (summary["lesion"].reference, summary["lesion"].prediction) == pytest.approx((-50, -35))
    assert summary["liver"].difference == pytest.approx(30)
    assert summary["liver"].p == pytest.approx(stats.ttest_1samp([10, 20, 60], 0).pvalue, rel=1e-4)


def test_every_pair_of_visits_is_regressed_as_scipy_does():
    changes = phantoms.scores_of(phantoms.holdout(2, 3), noisy).tables["changes"]
    liver = changes[changes["voi"] == "liver"]
    assert (
        list(zip(liver["earlier"], liver["later"], strict=True)) == [("1", "2"), ("1", "3"), ("2", "3")] * 2
    )
    line, found = (
        stats.linregress(liver["change_ref"], liver["change_pred"]),
        follow_up.summarise_changes(changes, VOIS),
    )
    assert (found["liver"].slope, found["liver"].intercept) == pytest.approx((line.slope, line.intercept))


def test_a_response_that_the_model_hides_is_a_percist_disagreement():
    def hide(image, study):
        hidden = (study.scan.patient, study.scan.visit) == ("P01", "2")
        return np.where(study.lesions > 0, 1.7 * image, image) if hidden else image

    summary = follow_up.summarise_responses(phantoms.scores_of(visits_that_halve(4), hide).tables["percist"])
    assert summary.agreement_percent == 75
    assert summary.disagreements == (
        "cohort line 99: partial response in the reference, stable in the prediction",
    )
