"""Rules, the policies that set their limits, and the decision that follows from both.

A rule is a function of a hold-out's scores that yields checks. Its other parameters are its limits, which a
policy gives in the section of the function's name.
"""

import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field, create_model

from petgate import hashing
from petgate.cohort.leakage import Overlap
from petgate.evaluation.intervals import FEWEST_PATIENTS
from petgate.evaluation.subgroups import Subgroup, Subgroups
from petgate.evaluation.verdict import Check, Decision, Outcome
from petgate.settings import Record, read_settings

#: By rule and then by limit; None for a rule that the policy omits.
Limits = Mapping[str, Any]
Tables = Mapping[str, pd.DataFrame]
Positive = Annotated[float, Field(gt=0)]
Percent = Annotated[float, Field(ge=0, le=100)]
#: A t-test needs two.
Patients = Annotated[int, Field(ge=2)]
#: The factors by which a policy holds subgroups to a limit, by their names in `subgroups.csv`.
FactorNames = Annotated[tuple[str, ...] | None, Field(min_length=1)]
#: What it means to fail the checks of `no_leakage`.
LEAKAGE_MEANINGS = {
    "scans of a training patient": "The model was tested on a patient that it had learned from",
    "copies of a training image": "The model was tested on an image that it had learned from",
    "copies of another hold-out image": "One image counts twice as evidence",
}

_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LINES_SHOWN = 8
_Function = TypeVar("_Function", bound=Callable[..., Iterator[Check]])


@dataclass(frozen=True, eq=False)
class Scores:
    """A whole hold-out's scores, as the rules read them. Each task adds its own views of the tables."""

    tables: Tables  # `metrics` has a row for every scan, with its `patient`, `visit` and `line`
    limits: Limits
    overlap: Overlap = field(default_factory=Overlap)
    #: Further tables, such as `covariates`, which know a scan by its `line` alone.
    details: Tables = field(default_factory=dict)

    @classmethod
    def collect(cls, scans: Sequence[Any], limits: Limits, overlap: Overlap) -> Self:
        """From what the task's scorer gave for each scan: patient by patient, earliest visit first."""
        raise NotImplementedError

    @property
    def metrics(self) -> pd.DataFrame:
        return self.tables["metrics"]

    @property
    def patients(self) -> int:
        return int(self.metrics["patient"].nunique())

    @property
    def subgroups(self) -> Subgroups:
        """The task's errors, by the factors of `covariates` and of the lesions."""
        raise NotImplementedError


@dataclass(frozen=True)
class Limit:
    """In a parameter's `Annotated`: the default policy's value, and which others are no looser."""

    default: Any
    as_strict: Callable[[Any, Any], bool]  # of a policy's value and the default
    required: bool = True  # otherwise a policy that leaves it out gets the default


def at_most(default: float | None, required: bool = True) -> Limit:
    """A limit that is looser when higher. With None, the default policy does not apply it."""
    return Limit(default, operator.le, required and default is not None)


def at_least(default: float | None, required: bool = True) -> Limit:
    """A limit that is looser when lower. With None, the default policy does not apply it."""
    return Limit(default, operator.ge, required and default is not None)


@dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Iterator[Check]]
    title: str
    fault: str
    meanings: Mapping[str, str]
    omissible: bool
    alone: str | None
    patients_needed: Callable[[Any], Iterable[float]]

    @cached_property
    def parameters(self) -> dict[str, tuple[Any, Limit]]:
        """Each limit's type and `Limit`, by its name."""
        _, *parameters = inspect.signature(self.function).parameters.values()
        return {one.name: (one.annotation, one.annotation.__metadata__[-1]) for one in parameters}

    def section(self) -> tuple[Any, Any]:
        """Its part of a policy, as the type and default of a pydantic field."""
        fields: dict[str, Any] = {
            name: (
                Annotated[kind, AfterValidator(partial(_not_a_fraction, name, limit))],
                ... if limit.required else limit.default,
            )
            for name, (kind, limit) in self.parameters.items()
        }
        record: Any = create_model(self.function.__name__, __base__=Record, **fields)
        if not any(limit.required for _, limit in self.parameters.values()):
            return Annotated[record, BeforeValidator(lambda entry: entry or {})], record()
        return (
            Annotated[record | None, BeforeValidator(self._omitted_on_purpose)] if self.omissible else record
        ), ...

    def _omitted_on_purpose(self, entry: object) -> object:
        if entry is None:
            name = self.function.__name__
            raise ValueError(
                f"{name} is empty: give {', '.join(self.parameters)}, or write `{name}: omitted`"
            )
        return None if entry == "omitted" else entry


@dataclass(frozen=True)
class Policy:
    name: str
    limits: Limits

    @property
    def sha256(self) -> str:
        """Of the limits, so that a comment or another layout changes nothing."""
        return hashing.of_record(self.limits)


class Gate:
    """One task's rules."""

    def __init__(self, shipped: Mapping[str, Collection[str]]) -> None:
        """`shipped` names the policies that come with petgate, each with the rules that it omits."""
        self.rules: dict[str, Rule] = {}
        self._shipped = shipped

    def rule(
        self,
        title: str,
        fault: str,
        meanings: Mapping[str, str],
        *,
        omissible: bool = False,
        alone: str | None = None,
        patients_needed: Callable[[Any], Iterable[float]] = lambda scores: (),
    ) -> Callable[[_Function], _Function]:
        """Make the decorated function a rule of this gate.

        Args:
            title: Its heading in the report.
            fault: Completes "It fails because ...".
            meanings: What it means to fail a check, by how the check's name starts.
            omissible: Whether a policy may say `omitted` in place of its limits.
            alone: The verdict's reason, where no other rule fails.
            patients_needed: From the scores, sizes of hold-out that it would need beyond those of its counts.
        """

        def add(function: _Function) -> _Function:
            self.rules[function.__name__] = Rule(
                function, title, fault, meanings, omissible, alone, patients_needed
            )
            return function

        return add

    def read_policy(self, path: Path) -> Policy:
        """A YAML file of limits. A shipped name stands for fixed limits; others add "(modified)"."""
        sections: dict[str, Any] = {name: rule.section() for name, rule in self.rules.items()}
        limits = read_settings(path, create_model("Policy", __base__=Record, **sections)).model_dump(
            mode="json"
        )
        modified = path.stem in self._shipped and limits != self.default_limits(self._shipped[path.stem])
        return Policy(path.stem + " (modified)" * modified, limits)

    def default_limits(self, omitted: Collection[str] = ()) -> Limits:
        """Those of the default policy. They stand beside the rules, since a user may edit its file."""
        return {
            name: None
            if name in omitted
            else {key: limit.default for key, (_, limit) in rule.parameters.items()}
            for name, rule in self.rules.items()
        }

    def loosened(self, limits: Limits) -> list[str]:
        """Each rule that these limits omit, and each limit that is looser than the default policy's."""
        found = []
        for name, rule in self.rules.items():
            bounds = {key: limit for key, (_, limit) in rule.parameters.items() if limit.default is not None}
            if (given := limits.get(name, {})) is None:
                found += [name] * bool(bounds)
            else:
                found += [
                    f"{name}.{k}"
                    for k, one in bounds.items()
                    if not one.as_strict(given.get(k, one.default), one.default)
                ]
        return found

    def decide(self, scores: Scores) -> Decision:
        """Too little evidence outranks a failed limit: neither a pass nor a failure has then been shown."""
        checks = tuple(
            one.model_copy(update={"rule": name})
            for name, rule in self.rules.items()
            if scores.limits[name] is not None
            for one in rule.function(scores, **scores.limits[name])
        )
        decision = Decision("pass", "It meets every rule of the policy.", checks)
        failed = [self.rules[name] for name in decision.failed_rules]
        faults = "; ".join(rule.fault for rule in failed)
        if lacking := [one for one in checks if one.outcome == "insufficient"]:
            lack, needed = self._shortfall(lacking, scores)
            reason = f"There is too little evidence: {lack}" + f" On what there is, {faults}." * bool(failed)
            return Decision("insufficient", reason, checks, needed)
        if failed:
            return Decision(
                "fail", (len(failed) == 1 and failed[0].alone) or f"It fails because {faults}.", checks
            )
        return decision

    def _shortfall(self, lacking: list[Check], scores: Scores) -> tuple[str, int]:
        """What is lacking, and the size of hold-out that would meet each count at today's rates."""
        needs = [one.limit * scores.patients / one.value if one.value else one.limit for one in lacking]
        needed = math.ceil(
            max(*needs, 0, *(n for rule in self.rules.values() for n in rule.patients_needed(scores)))
        )
        scarce = [one.voi for one in lacking if one.voi and one.value]
        absent = [one.voi for one in lacking if one.voi and not one.value]
        parts = [f"{one.value:g} of {one.limit:g} {one.name}" for one in lacking if not one.voi]
        parts += [f"too few to assess {', '.join(scarce)}"] * bool(scarce)
        parts += [f"none in which to assess {', '.join(absent)}"] * bool(absent)
        settled = "like these would settle it"
        if not all(one.value for one in lacking):
            settled = "would settle it, given the masks or visits that are missing"
        if any(one.rule == "subgroups" and not one.value for one in lacking):
            settled = "would settle it, given a second level of each factor that the policy names"
        return f"{'; '.join(parts)}. About {needed} hold-out patients {settled}.", needed


def check(
    name: str,
    value: float,
    comparison: Any,
    limit: float,
    unit: str = "",
    *,
    otherwise: Outcome = "fail",
    **details: Any,
) -> Check:
    """Hold a figure against a limit. NaN holds against none, so what could not be computed never passes.

    Args:
        name: Of the figure, as the report shows it.
        value, comparison, limit: It passes if `value <comparison> limit`, with one of <, <=, > and >=.
        unit: Of both numbers, such as "%" or " dB".
        otherwise: The outcome if it does not pass.
        details: `voi`, `interval` and `note`, as in `Check`.
    """
    outcome = "pass" if _HOLDS[comparison](value, limit) else otherwise
    return Check(
        rule="",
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
        note = "leakage was not checked, since the training patients are unknown"
        return check(name, math.nan, "<=", 0, otherwise="not_assessed", note=note)
    found = sorted(lines)
    return check(name, len(found), "<=", 0, otherwise=otherwise, note=cohort_lines(found))


def cohort_lines(lines: Sequence[int]) -> str:
    """The first few, in words."""
    shown = ", ".join(map(str, lines[:_LINES_SHOWN])) + " and more" * (len(lines) > _LINES_SHOWN)
    return f"cohort line{'s' * (len(lines) > 1)} {shown}" if lines else ""


def no_leakage(overlap: Overlap) -> Iterator[Check]:
    yield none_of("scans of a training patient", overlap.shared_patients)
    yield none_of("copies of a training image", overlap.shared_images)
    yield none_of("copies of another hold-out image", overlap.repeated)


def worst_subgroups(
    scores: Scores, factors: Sequence[str] | None, judge: Callable[[Subgroup], Check]
) -> Iterator[Check]:
    """For each factor and VOI, `judge` the subgroup with the largest error among those large enough.

    A factor that the policy names must have two such subgroups, or a typing error would switch it off.
    Without names, some factor must.
    """
    groups = scores.subgroups.groups
    by_factor = {name.casefold(): list[Subgroup]() for name in factors or (one.factor for one in groups)}
    for one in groups:
        by_factor.get(one.factor.casefold(), []).append(one)
    seconds = {}
    for name, own in by_factor.items():
        sizes = {one.level: max(g.patients for g in own if g.level == one.level) for one in own}
        seconds[name] = sorted([0, 0, *sizes.values()])[-2]
        for voi in dict.fromkeys(one.voi for one in own if one.judged):
            judged = (one for one in own if one.judged and one.voi == voi)
            yield judge(max(judged, key=lambda one: abs(one.error.value)))
    for name, count in seconds.items() if factors else [("any factor", max([0, *seconds.values()]))]:
        second = f"patients in the second largest subgroup by {name}"
        yield check(second, count, ">=", FEWEST_PATIENTS, otherwise="insufficient")
    titles = {one.title for own in by_factor.values() for one in own}
    small = [title for title, _ in scores.subgroups.too_small if title in titles]
    yield check("subgroups too small to judge", len(small), "<=", 0, otherwise="not_assessed")


def _not_a_fraction(name: str, limit: Limit, value: Any) -> Any:
    """0.9 for 90% would let anything pass; 0.04 for 4% nothing. A merely strict limit is left alone."""
    if name.endswith("_percent") and value is not None and 0 < value <= 1:
        near_default = limit.default is not None and limit.default / 2 <= 100 * value <= 2 * limit.default
        if near_default or limit.as_strict is operator.ge:
            raise ValueError(
                f"it is in per cent, and looks like a fraction: write {100 * value:g} for {100 * value:g}%"
            )
    return value
