"""A verdict's checks, arranged for a reader: what went wrong in plain words, then each rule as a table."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from petgate.evaluation.report import words
from petgate.evaluation.verdict import Check, Verdict

#: What it means to fail a check, by how its name starts. Each task adds its own.
_SHARED_MEANINGS = {
    "scans of a training patient": "The model was tested on a patient that it had learned from",
    "copies of a training image": "The model was tested on an image that it had learned from",
    "copies of another hold-out image": "One image counts twice as evidence",
}


@dataclass(frozen=True)
class Fault:
    meaning: str
    worst: Check
    elsewhere: list[str]  # the other VOIs that fail the same check


@dataclass(frozen=True)
class RuleTable:
    """A check made in several VOIs is a row across them, and any other a line of its own."""

    checks: list[Check]
    vois: list[str]
    across: list[dict[str | None, Check]]
    single: list[Check]

    @classmethod
    def of(cls, verdict: Verdict, rule: str, order: Iterable[str] = ()) -> "RuleTable":
        checks = [check for check in verdict.checks if check.rule == rule]
        groups = _by_name(checks)
        across = [{check.voi: check for check in group} for group in groups if len(group) > 1]
        vois = [voi for voi in order if any(voi in row for row in across)]
        return cls(checks, vois, across, [group[0] for group in groups if len(group) == 1])

    def count(self, outcome: str) -> int:
        return sum(check.outcome == outcome for check in self.checks)


def faults(verdict: Verdict, meanings: Mapping[str, str]) -> list[Fault]:
    """One for each kind of check that failed, with its worst case."""
    found, known = [], {**meanings, **_SHARED_MEANINGS}
    for group in _by_name(check for check in verdict.checks if check.outcome == "fail"):
        worst = max(group, key=lambda c: math.inf if math.isnan(c.value) else abs(c.value - c.limit))
        meaning = next((text for start, text in known.items() if worst.name.startswith(start)), "Not met")
        found.append(Fault(meaning, worst, [words(str(c.voi)) for c in group if c is not worst]))
    return found


def _by_name(checks: Iterable[Check]) -> list[list[Check]]:
    groups = defaultdict(list)
    for check in checks:
        groups[check.rule, check.name, check.voi is None].append(check)
    return list(groups.values())
