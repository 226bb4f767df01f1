"""Holding a figure against its limit, and the checks and reasoning that every task's gate shares."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from petgate.evaluation.leakage import Overlap
from petgate.evaluation.verdict import Check, Decision, Outcome, failed_rules

_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LINES_SHOWN = 8


def check(
    rule: str,
    name: str,
    value: float,
    comparison: Any,
    limit: float,
    unit: str = "",
    *,
    otherwise: Outcome = "fail",
    **details: Any,
) -> Check:
    """NaN holds against no limit, so a figure that could not be computed never passes."""
    outcome = "pass" if _HOLDS[comparison](value, limit) else otherwise
    return Check(
        rule=rule,
        name=name,
        value=value,
        comparison=comparison,
        limit=limit,
        unit=unit,
        outcome=outcome,
        **details,
    )


def decision_on(
    checks: tuple[Check, ...], faults: Mapping[str, str], shortfall: Callable[[list[Check]], tuple[str, int]]
) -> Decision:
    """Too little evidence outranks a failed limit: neither a pass nor a failure has then been shown.

    `faults` words each rule's failure. `shortfall` says what is lacking, and how many patients it would take.
    """
    failed = "; ".join(faults[rule] for rule in failed_rules(checks))
    if lacking := [one for one in checks if one.outcome == "insufficient"]:
        lack, needed = shortfall(lacking)
        reason = f"There is too little evidence: {lack}" + f" On what there is, {failed}." * bool(failed)
        return Decision("insufficient", reason, checks, needed)
    if failed:
        return Decision("fail", f"It fails because {failed}.", checks)
    return Decision("pass", "It meets every rule of the policy.", checks)


def none_of(name: str, lines: Iterable[int] | None, otherwise: Outcome = "fail") -> Check:
    """No line of the cohort may be of this kind. None means that there is no way to tell."""
    if lines is None:
        note = "the cohort lists no training scans to check against"
        return check("evidence", name, math.nan, "<=", 0, otherwise="not_assessed", note=note)
    found = sorted(lines)
    shown = ", ".join(map(str, found[:_LINES_SHOWN])) + (" and more" if len(found) > _LINES_SHOWN else "")
    note = f"cohort line{'s' * (len(found) > 1)} {shown}" if found else ""
    return check("evidence", name, len(found), "<=", 0, otherwise=otherwise, note=note)


def no_leakage(overlap: Overlap) -> Iterator[Check]:
    yield none_of("scans of a training patient", overlap.shared_patients)
    yield none_of("copies of a training image", overlap.shared_images)
    yield none_of("copies of another hold-out image", overlap.repeated)
