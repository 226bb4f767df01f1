from dataclasses import replace
from typing import Annotated

import phantoms
import pytest
from phantoms import DEFAULT, ROOT

from petgate.errors import BadInput
from petgate.evaluation.attenuation.rules import GATE
from petgate.evaluation.gate import Gate, Positive, at_most, check
from petgate.evaluation.task import task_named

TEXT = (ROOT / "evaluation" / "default.yaml").read_text()


def test_the_default_limits_are_the_published_ones():
    assert DEFAULT.limits == {
        "thresholds": {"max_abs_me_percent": 4, "min_psnr_db": 30, "psnr_cap_db": 50},
        "lesion_tests": {"min_p": 0.05},
        "equivalence": {"confidence_percent": 90, "margin_percent": 10},
        "hidden_errors": {
            "max_nmse_percent": 3.5,
            "usual_me_percent": 15,
            "min_usual_share_percent": 90,
            "max_error_percent": 30,
            "focus_ml": 1,
            "focus_suv": 1.5,
            "focus_factor": 2,
            "lesion_factor": 1.5,
            "lesion_suv_without_liver": 4,
        },
        "evidence": {
            "min_patients": 10,
            "min_patients_with_lesions": 10,
            "min_patients_per_voi": 5,
            "required_vois": ["body", "lung", "liver", "lesion"],
        },
        "follow_up": {"max_change_difference_percent": None, "min_percist_agreement_percent": None},
        "subgroups": {"max_abs_me_percent": None, "factors": None},
    }


def test_the_equivalence_policy_differs_by_rule_2_alone():
    limits = GATE.read_policy(ROOT / "evaluation" / "equivalence.yaml").limits
    assert limits == DEFAULT.limits | {"lesion_tests": None}


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("min_psnr_db", "min_pnsr_db", "thresholds.min_pnsr_db is not a known key"),
        ("lesion_tests:", "lesion_test:", "lesion_tests is missing"),
        ("  min_p: 0.05\n", "", "lesion_tests is empty"),
        ("me_percent: 4", "me_percent: 4,5", "max_abs_me_percent.*'4,5'"),
        ("me_percent: 4", "me_percent: .nan", "max_abs_me_percent.*finite"),
        ("me_percent: 4", "me_percent: 4\n  max_abs_me_percent: 40", "duplicate key"),
        ("share_percent: 90", "share_percent: 0.9", "min_usual_share_percent"),
        ("lung,", "lungs,", "required_vois"),
        ("  psnr_cap", "\tpsnr_cap", "not valid YAML at line 7"),
        (TEXT, "", "its content"),
    ],
    ids=range(10),
)
def test_a_mistake_in_a_policy_is_an_error_that_names_it(tmp_path, right, wrong, cause):
    (tmp_path / "site.yaml").write_text(TEXT.replace(right, wrong))
    with pytest.raises(BadInput, match=rf"site\.yaml: .*{cause}"):
        GATE.read_policy(tmp_path / "site.yaml")


def test_a_shipped_name_is_kept_only_by_the_shipped_limits(tmp_path):
    for text, name in (
        (TEXT + "# ours\n", "default"),
        (TEXT.replace("db: 30", "db: 3"), "default (modified)"),
    ):
        (tmp_path / "default.yaml").write_text(text)
        assert GATE.read_policy(tmp_path / "default.yaml").name == name
    assert GATE.read_policy(ROOT / "evaluation" / "equivalence.yaml").name == "equivalence"


@pytest.mark.parametrize(("task", "policy"), [("attenuation", "default"), ("fepu", "fepu")])
def test_every_rule_has_its_limits_its_wording_and_its_place_in_the_report(task, policy):
    gate = task_named(task).gate
    limits = gate.read_policy(ROOT / "evaluation" / f"{policy}.yaml").limits
    assert limits.keys() == gate.rules.keys()
    assert limits == gate.default_limits()
    assert all(rule.title and rule.fault and rule.meanings for rule in gate.rules.values())


def test_a_new_rule_is_one_decorated_function_and_one_entry_in_the_policy(tmp_path):
    gate = Gate(shipped={})

    @gate.rule("Hottest voxel", "the hottest voxel is wrong", {"SUVmax": "A hot spot is lost or made hotter"})
    def hottest_voxel(scores, max_error_percent: Annotated[Positive, at_most(20)]):
        body = scores.scored["body"]
        errors = 100 * (body["suvmax_pred"] / body["suvmax_ref"] - 1).abs()
        yield check("SUVmax error", errors.max(), "<=", max_error_percent, "%")

    def policy(text):
        (tmp_path / "site.yaml").write_text(text)
        return gate.read_policy(tmp_path / "site.yaml").limits

    scores = phantoms.scores_of(phantoms.holdout(2), lambda image, study: 1.25 * image)
    strict, loose = (policy(f"hottest_voxel: {{max_error_percent: {limit}}}") for limit in (20, 30))
    failed = gate.decide(replace(scores, limits=strict))
    assert (failed.verdict, failed.reason) == ("fail", "It fails because the hottest voxel is wrong.")
    assert list(map(str, failed.checks)) == ["hottest_voxel: SUVmax error is 25%, must be <= 20%"]
    assert gate.decide(replace(scores, limits=loose)).verdict == "pass"
    assert (gate.loosened(strict), gate.loosened(loose)) == ([], ["hottest_voxel.max_error_percent"])
    for text, cause in (
        ("{}", "hottest_voxel is missing"),
        ("hottest_voxel: {max_error_percent: -1}", "greater than 0"),
        ("hottest_voxel: {max_error_percent: 0.2}", "looks like a fraction"),
    ):
        with pytest.raises(BadInput, match=cause):
            policy(text)
