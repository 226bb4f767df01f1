from importlib import import_module

import pytest
from phantoms import DEFAULT, ROOT

from petgate.errors import BadInput
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.policy import read_policy

TEXT = (ROOT / "evaluation" / "default.yaml").read_text()


def test_the_default_limits_are_the_published_ones():
    assert DEFAULT.rules.model_dump() == {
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
        },
        "evidence": {
            "min_patients": 10,
            "min_patients_with_lesions": 10,
            "min_patients_per_voi": 5,
            "required_vois": ("body", "lung", "liver", "lesion"),
        },
        "follow_up": None,
    }


def test_the_equivalence_policy_differs_by_rule_2_alone():
    rules = read_policy(ROOT / "evaluation" / "equivalence.yaml", Rules).rules
    assert rules == DEFAULT.rules.model_copy(update={"lesion_tests": None})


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
        read_policy(tmp_path / "site.yaml", Rules)


def test_a_shipped_name_is_kept_only_by_the_shipped_limits(tmp_path):
    for text, name in (
        (TEXT + "# ours\n", "default"),
        (TEXT.replace("db: 30", "db: 3"), "default (modified)"),
    ):
        (tmp_path / "default.yaml").write_text(text)
        assert read_policy(tmp_path / "default.yaml", Rules).name == name
    assert read_policy(ROOT / "evaluation" / "equivalence.yaml", Rules).name == "equivalence"


@pytest.mark.parametrize("task", ["attenuation", "fepu"])
def test_every_rule_has_its_limits_its_wording_and_its_place_in_the_report(task):
    gate, report = (import_module(f"petgate.evaluation.{task}.{name}") for name in ("gate", "report"))
    names = {rule.__name__ for rule in gate.RULES}
    assert names == set(gate.Rules.model_fields) == set(gate._FAULTS) == set(report._RULE_TITLES)
