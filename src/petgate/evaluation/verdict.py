"""`verdict.json`: the gate's decision, and the evidence that it holds for. It names no patient."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

import petgate
from petgate.cohort.leakage import Basis
from petgate.errors import BadInput
from petgate.models.controls import Controls
from petgate.models.domain import Domain
from petgate.settings import Record, if_known


def _to_json(value: float) -> float | str | None:
    return value if math.isfinite(value) else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value)


#: Strict JSON has no NaN or infinity: they are stored as null and as "Infinity".
Value = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(lambda value: math.nan if value is None else value),
    PlainSerializer(_to_json, when_used="json"),
]
Outcome = Literal["pass", "fail", "insufficient", "not_assessed"]


class Check(Record):
    """One figure held against one limit."""

    rule: str  # its section of the policy
    name: str
    voi: str | None = None
    value: Value
    comparison: Literal["<", "<=", ">", ">="]
    limit: float
    unit: str = ""
    outcome: Outcome
    interval: tuple[Value, Value] | None = None  # over patients; 95%, but for `equivalence` its own
    note: str = ""

    @property
    def subject(self) -> str:
        return f"{self.voi} {self.name}" if self.voi else self.name

    @property
    def shown_value(self) -> str:
        if math.isnan(self.value):
            return "undefined"
        # Three digits, or as many more as it takes not to look like the limit.
        texts = [f"{self.value:.{digits}g}" for digits in range(3, 9)]
        plain = [text for text in texts if "e+" not in text] or texts
        return next((text for text in plain if float(text) != self.limit), plain[0]) + self.unit

    @property
    def shown_limit(self) -> str:
        return f"{self.comparison} {self.limit:g}{self.unit}"

    def __str__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"{self.rule}: {self.subject} is {self.shown_value}, must be {self.shown_limit}{note}"


class Hashes(Record):
    """SHA-256 of all that a verdict rests on. It is stale once any of them changes."""

    model: str  # the model's files, or the predictions
    holdout: str
    policy: str  # its limits
    code: str | None = if_known()  # that read, predicted and scored
    scans: tuple[str, ...] | None = if_known()  # the start of each image's, to know it again
    covariates: str | None = if_known()  # `age` and the user's own columns, which `holdout` leaves out


class Exclusion(Record):
    """A row of the hold-out with a reason in `exclude`. That is free text, and so stays out of a verdict."""

    line: int
    after_scoring: bool  # some model had been scored on it


class Failure(Record):
    """A scan that the model had no answer for."""

    line: int
    cause: str  # follows the scan's name


class SecondDecision(Record):
    """The gate's decision on the same scans, with less given to the model."""

    verdict: Literal["pass", "fail", "insufficient"]
    reason: str
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Decision:
    verdict: Literal["pass", "fail", "insufficient"]
    reason: str
    checks: tuple[Check, ...]
    patients_needed: int | None = None

    @property
    def failed_rules(self) -> list[str]:
        return list(dict.fromkeys(check.rule for check in self.checks if check.outcome == "fail"))


class Verdict(Record):
    """Its further keys are the task's own figures, which `task.results_of` gives as a typed record."""

    model_config = ConfigDict(extra="allow")

    format: Literal[1] = 1
    task: str
    verdict: Literal["pass", "fail", "insufficient"]
    reason: str
    model: str
    policy: str
    simulated: bool
    patients: int
    scans: int
    patients_needed: int | None
    checks: tuple[Check, ...]
    hashes: Hashes
    rules: dict[str, Any]
    domain: Domain | None
    excluded: tuple[Exclusion, ...] | None = if_known()
    credits: tuple[str, ...] | None = if_known()  # of public data
    without_ct: SecondDecision | None = if_known()  # for a task whose models take a CT
    failures: tuple[Failure, ...] | None = if_known()
    basis: Basis | None = if_known()  # of the check for leakage, if petgate did not train the model
    split: str | None = if_known()  # unless it is the hold-out
    controls: tuple[Controls, ...] | None = if_known()  # of each patient's first scan, for `monitor`
    trends: tuple[str, ...] | None = if_known()  # over subgroups: those that hold, in sentences
    petgate: str = petgate.__version__

    @property
    def gates_on_subgroups(self) -> bool:
        return any((self.rules.get("subgroups") or {}).values())

    @property
    def objections(self) -> list[Check]:
        """What stands in the way of a pass, missing evidence first."""
        return [
            check for outcome in ("insufficient", "fail") for check in self.checks if check.outcome == outcome
        ]


def read_verdict(path: Path) -> Verdict:
    try:
        return Verdict.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise BadInput(
            path, "it is damaged, or from a newer petgate", "Upgrade, or evaluate again"
        ) from error
