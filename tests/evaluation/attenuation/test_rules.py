from dataclasses import replace

import numpy as np
import phantoms
import pytest
from phantoms import DEFAULT, decision_on, failures

from petgate.cohort.leakage import Overlap
from petgate.evaluation.attenuation.rules import GATE

STUDIES = phantoms.holdout(10)
WITHOUT_RULE_2 = DEFAULT.limits | {"lesion_tests": None}


def number(study):
    return int(study.scan.patient[1:])


def same(image, study):
    return image


def scaled(factor, where=lambda study: True):
    return lambda image, study: np.where(where(study), image * np.float32(factor), image)


def lesion_spread(factor_of):
    """Changes the lesions' SD, and so their SNR, but not their mean."""

    def predict(image, study):
        for place in phantoms.LESIONS.values():
            image[place] += (factor_of(number(study)) - 1) * (image[place] - image[place].mean())
        return image

    return predict


def with_focus(voxels):
    def predict(image, study):
        if number(study) == 0:
            image[12, 3, 2 : 2 + voxels] += 2
        return image

    return predict


def not_flat(study):
    """In the uniform organs a gain of 3.9% is by itself a PSNR under 30 dB."""
    return np.isin(study.organs, (4, 5, 6, 7), invert=True)


#: For each rule, a prediction that no other rule objects to.
CAUGHT_BY_ONE_RULE = {
    "thresholds": scaled(1.05),
    "lesion_tests": lesion_spread(lambda patient: 1.01),
    "equivalence": lesion_spread(lambda patient: (0.7, 1.0, 1.0, 1.0, 1.0)[patient % 5]),
    "hidden_errors": with_focus(8),
    "evidence": lambda image, study: None if number(study) == 0 else image,
}


@pytest.mark.parametrize("rule", CAUGHT_BY_ONE_RULE)
def test_each_rule_refuses_a_model_that_would_pass_without_it(rule, monkeypatch):
    assert decision_on(STUDIES, CAUGHT_BY_ONE_RULE[rule]).failed_rules == [rule]
    monkeypatch.setattr(GATE, "rules", {name: one for name, one in GATE.rules.items() if name != rule})
    assert decision_on(STUDIES, CAUGHT_BY_ONE_RULE[rule]).verdict == "pass"


@pytest.mark.parametrize("predict", [same, scaled(1.039, not_flat), scaled(0.961, not_flat), with_focus(7)])
def test_what_is_just_within_the_limits_passes(predict):
    assert decision_on(STUDIES, predict).verdict == "pass"


@pytest.mark.parametrize("gain", [0.5, 0.959, 1.041, 1.5])
def test_the_limit_on_me_holds_on_both_sides(gain):
    assert "thresholds: body |ME|" in failures(decision_on(STUDIES, scaled(gain)))


def test_a_perfect_scan_cannot_pay_for_the_others_psnr():
    def predict(image, study):
        lung = (study.organs == 3) & (study.lesions == 0)
        image[lung] += (number(study) > 0) * 0.025 * (-1) ** np.arange(lung.sum())
        return image

    assert failures(decision_on(STUDIES, predict)) == {"thresholds: lung PSNR"}


def in_liver_of(*patients):
    return lambda study: (study.organs == 7) & (number(study) in patients)


def test_one_scan_in_ten_may_be_over_15_percent_off_but_not_two():
    assert decision_on(STUDIES, scaled(1.16, in_liver_of(0))).verdict == "pass"
    assert failures(decision_on(STUDIES, scaled(1.16, in_liver_of(0, 1)))) == {
        "hidden_errors: liver share within 15%"
    }


def test_no_organ_may_be_over_30_percent_off_in_any_scan():
    assert failures(decision_on(STUDIES, scaled(0.69, in_liver_of(0)))) == {
        "hidden_errors: liver worst mean error"
    }


def test_no_lesions_peak_may_be_over_30_percent_off():
    predict = scaled(0.69, lambda study: (study.lesions == 1) & (number(study) == 0))
    assert failures(decision_on(STUDIES, predict)) == {"hidden_errors: lesion worst SUVpeak error"}


def test_one_very_noisy_scan_is_caught_by_nmse():
    def predict(image, study):
        lung = (study.organs == 3) & (study.lesions == 0) & (number(study) == 0)
        image[lung] += 0.3 * (-1) ** np.arange(lung.sum())
        return image

    assert failures(decision_on(STUDIES, predict)) == {"hidden_errors: lung NMSE"}


def test_a_lesion_made_flat_fails_rather_than_drops_out():
    found = failures(decision_on(STUDIES, lambda i, s: np.where((s.lesions == 2) & (number(s) == 0), 5, i)))
    assert {"lesion_tests: lesion SNR p", "equivalence: lesion SNR difference"} <= found


def test_a_tiny_steady_bias_is_explained_and_passes_the_equivalence_policy():
    predict = CAUGHT_BY_ONE_RULE["lesion_tests"]
    assert "fails rule 2 alone" in decision_on(STUDIES, predict).reason
    assert decision_on(STUDIES, predict, limits=WITHOUT_RULE_2).verdict == "pass"


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_voxel_that_is_not_finite_fails_even_outside_the_body(value):
    def predict(image, study):
        image[0, 0, 0] = value if number(study) == 3 else 0
        return image

    assert failures(decision_on(STUDIES, predict)) == {"evidence: predictions with non-finite voxels"}


def test_a_model_that_gives_only_nan_fails():
    assert decision_on(STUDIES, scaled(np.nan)).verdict == "fail"


@pytest.mark.parametrize("overlap", [Overlap((3,), ()), Overlap((), (3,)), Overlap((), (), (3,))])
def test_leakage_fails_a_perfect_model(overlap):
    decision = decision_on(STUDIES, same, overlap)
    assert (decision.verdict, decision.failed_rules) == ("fail", ["evidence"])


def test_nine_patients_are_insufficient_however_many_visits_and_however_good_or_bad():
    for predict in (same, scaled(2)):
        decision = decision_on(phantoms.holdout(9, 2), predict)
        assert (decision.verdict, decision.patients_needed) == ("insufficient", 10)
        assert "9 of 10 patients" in decision.reason


def test_the_patients_needed_allow_for_those_without_lesions():
    studies = [phantoms.study(patient, lesion_suv=(9,) * (patient % 2)) for patient in range(12)]
    decision = decision_on(studies, same)
    assert (decision.verdict, decision.patients_needed) == ("insufficient", 20)


def test_the_patients_needed_allow_for_a_noisy_model():
    decision = decision_on(STUDIES[:6], lesion_spread(lambda patient: (0.75, 1.4)[patient % 2]))
    assert decision.patients_needed > 30


def without(label, keep):
    return [
        s if number(s) < keep else replace(s, organs=np.where(s.organs == label, 1, s.organs))
        for s in STUDIES
    ]


def test_a_rare_organ_is_listed_as_not_assessed_but_the_liver_is_required():
    decision = decision_on(without(4, keep=4), scaled(1.1, lambda study: study.organs == 4))
    assert decision.verdict == "pass"
    assert {check.voi for check in decision.checks if check.outcome == "not_assessed"} == {"brain", "heart"}
    assert "none in which to assess liver" in decision_on(without(7, keep=0), same).reason
    assert decision_on(without(7, keep=4), same).verdict == "insufficient"


def test_a_lesion_of_one_voxel_is_listed_as_not_assessed():
    lesions = STUDIES[0].lesions.copy()
    lesions[20, 15, 35] = 3
    decision = decision_on([replace(STUDIES[0], lesions=lesions), *STUDIES[1:]], same)
    [listed] = [check for check in decision.checks if "too small" in check.name]
    assert (decision.verdict, listed.value, listed.outcome) == ("pass", 1, "not_assessed")


def with_follow_up(**limits):
    return DEFAULT.limits | {"follow_up": DEFAULT.limits["follow_up"] | limits}


def test_a_policy_may_gate_on_change_between_visits():
    strict = with_follow_up(max_change_difference_percent=3)
    studies, drifting = phantoms.holdout(10, 2), scaled(1.05, lambda study: study.scan.visit == "2")
    assert decision_on(studies, drifting).verdict == "pass"
    assert decision_on(studies, drifting, limits=strict).failed_rules == ["follow_up"]
    assert decision_on(STUDIES, same, limits=strict).verdict == "insufficient"


def test_a_policy_may_gate_on_percist_agreement():
    strict = with_follow_up(min_percist_agreement_percent=100)
    studies = phantoms.holdout(10, 2)
    studies[1] = phantoms.study(0, 2, lesion_suv=(6.7, 6))
    fading = scaled(0.87, lambda study: study is studies[1])
    assert decision_on(studies, same, limits=strict).verdict == "pass"
    assert failures(decision_on(studies, fading, limits=strict)) == {"follow_up: PERCIST agreement"}
