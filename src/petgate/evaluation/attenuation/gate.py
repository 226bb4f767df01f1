"""From the rules' checks to one decision, and its reason in plain words."""

import math
from dataclasses import replace

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.rules import RULES, relative_differences
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.checks import decision_on
from petgate.evaluation.verdict import Check, Decision

_FAULTS = {
    "thresholds": "uptake is biased or imprecise (rule 1)",
    "lesion_tests": "lesion SNR or CNR differs significantly (rule 2)",
    "equivalence": "lesion SNR or CNR is not shown to be equivalent (rule 3)",
    "hidden_errors": "there are errors that a mean would hide (rule 4)",
    "evidence": "the evidence is not clean (rule 5)",
    "follow_up": "it changes what follow-up shows",
}


def decide(scores: Scores, rules: Rules) -> Decision:
    checks = tuple(check for rule in RULES for check in rule(scores, rules))
    decision = decision_on(checks, _FAULTS, lambda lacking: _shortfall(lacking, scores, rules))
    if decision.verdict == "fail" and decision.failed_rules == ["lesion_tests"]:
        reason = (
            "It fails rule 2 alone: lesion SNR or CNR differs from the reference's so steadily that the "
            "t-test detects it, though rule 3 shows the difference to be within the margin."
        )
        return replace(decision, reason=reason)
    return decision


def _patients_needed(lacking: list[Check], scores: Scores, rules: Rules) -> int:
    """The size of hold-out that would meet each count at today's rates, and let rule 3's intervals fit."""
    patients, limits = scores.patients_with("body"), rules.equivalence
    needs = [check.limit * patients / check.value if check.value else check.limit for check in lacking]
    for _, shares in relative_differences(scores, rules):
        if count := statistics.patients_to_fit(shares, limits.margin_percent, limits.confidence_percent):
            needs.append(count * patients / shares.size)
    return math.ceil(max(needs))


def _shortfall(lacking: list[Check], scores: Scores, rules: Rules) -> tuple[str, int]:
    needed = _patients_needed(lacking, scores, rules)
    overall = [f"{check.value:g} of {check.limit:g} {check.name}" for check in lacking if not check.voi]
    scarce = [check.voi for check in lacking if check.voi and check.value]
    absent = [check.voi for check in lacking if check.voi and not check.value]
    parts = overall + [f"too few to assess {', '.join(scarce)}"] * bool(scarce)
    parts += [f"none in which to assess {', '.join(absent)}"] * bool(absent)
    if any(not check.value for check in lacking):
        remedy = (
            f"About {needed} hold-out patients would settle it, given the masks or visits that are missing."
        )
    else:
        remedy = f"About {needed} hold-out patients like these would settle it."
    return f"{'; '.join(parts)}. {remedy}", needed
