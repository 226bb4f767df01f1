"""Holding a figure against its limit, and the checks that every task's gate shares."""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from petgate.evaluation.leakage import Overlap
from petgate.evaluation.verdict import Check, Outcome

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
