"""The FEPU gate: its rules, and the decision that follows from them."""

import math
from collections.abc import Callable, Iterator

from petgate.evaluation.checks import check, decision_on, no_leakage, none_of
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.fepu.scores import WORDS, Scores
from petgate.evaluation.verdict import Check, Decision

_FAULTS = {
    "accuracy": "too many regions are labelled wrongly",
    "hidden_disease": "disease is called an organ, or lost",
    "evidence": "the evidence is not clean",
}


def accuracy(scores: Scores, rules: Rules) -> Iterator[Check]:
    confusion, limits = scores.confusion(), rules.accuracy
    fewest_wrong, most_wrong = scores.interval("wrong", "regions")
    interval = 100 - most_wrong, 100 - fewest_wrong
    yield check("accuracy", "accuracy", confusion.accuracy, ">=", limits.min_percent, "%", interval=interval)
    balanced = confusion.balanced_accuracy
    yield check("accuracy", "balanced accuracy", balanced, ">=", limits.min_balanced_percent, "%")


def hidden_disease(scores: Scores, rules: Rules) -> Iterator[Check]:
    limits = rules.hidden_disease
    for name, counts, limit in (
        ("other called an organ", ("other_called_organ", "other"), limits.max_other_called_organ_percent),
        ("lesions hidden", ("lesions_hidden", "lesions"), limits.max_lesions_hidden_percent),
    ):
        # With none to count, the evidence rule has the word.
        if not math.isnan(percent := scores.percent(*counts)):
            yield check("hidden_disease", name, percent, "<=", limit, "%", interval=scores.interval(*counts))


def evidence(scores: Scores, rules: Rules) -> Iterator[Check]:
    limits, confusion = rules.evidence, scores.confusion()
    for name, count, limit in (
        ("patients", scores.patients, limits.min_patients),
        *((f"{word} regions", confusion.size(word), limits.min_regions_per_class) for word in WORDS),
        ("lesions above the threshold", len(scores.lesions), limits.min_lesions),
    ):
        yield check("evidence", name, count, ">=", limit, otherwise="insufficient")
    yield none_of("scans without labels", scores.metrics["line"][~scores.metrics["labelled"]])
    yield from no_leakage(scores.overlap)


RULES: tuple[Callable[[Scores, Rules], Iterator[Check]], ...] = (accuracy, hidden_disease, evidence)


def decide(scores: Scores, rules: Rules) -> Decision:
    checks = tuple(one for rule in RULES for one in rule(scores, rules))
    return decision_on(checks, _FAULTS, lambda lacking: _shortfall(lacking, scores.patients))


def _shortfall(lacking: list[Check], patients: int) -> tuple[str, int]:
    needed = math.ceil(max(one.limit * patients / one.value if one.value else one.limit for one in lacking))
    lacks = "; ".join(f"{one.value:g} of {one.limit:g} {one.name}" for one in lacking)
    which = "like these" if all(one.value for one in lacking) else "who show what is missing"
    return f"{lacks}. About {needed} hold-out patients {which} would settle it.", needed
