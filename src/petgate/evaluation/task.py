"""What a task gives the one harness: its scoring, its rules and its figures."""

import base64
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import pandas as pd

from petgate import hashing
from petgate.cohort.study import Study
from petgate.evaluation import statistics
from petgate.evaluation.gate import Gate, Limits, Scores, Tables, cohort_lines
from petgate.evaluation.tables import TextTable
from petgate.evaluation.verdict import Check, Verdict
from petgate.models.domain import Domain
from petgate.models.model import KINDS, SIGNATURES, Prediction, Signature, kind_named, require_task
from petgate.settings import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from petgate.evaluation.comparison import Entrant, PairedTests

#: The one case of a selftest that must pass.
REFERENCE = "the reference itself"
Row = dict[str, Any]
_LEAKAGE = {
    "declared": "Leakage was checked against the training patients that its recipe declares.",
    "undeclared": "Leakage was not checked: it is not known which patients the model learned from.",
}
_CAUSES_SHOWN = 8


class Gallery(Protocol):
    """What a report needs of the scans beyond their scores. Galleries add up to one that is no larger."""

    def __add__(self, other: Any) -> Self: ...

    def tables(self) -> Tables:
        """What it adds to `Scores.details`."""


class Scorer(Protocol):
    """Made once for a study; then scores any number of predictions of it. None is no prediction."""

    def score(self, prediction: Prediction | None) -> Any: ...

    def gallery(self, prediction: Prediction | None, score: Any) -> Gallery: ...

    def details(self, prediction: Prediction | None, score: Any) -> Mapping[str, list[Row]]:
        """The scan's rows of `Scores.details`, which only a report reads."""


@dataclass(frozen=True)
class Sample:
    estimate: statistics.Estimate
    patients: int
    limit: float  # that the estimate is held against
    confidence_percent: float = 95.0


class Results(Record):
    """A task's own figures in a verdict."""

    #: For a table of runs: the names of `figures` and `headline` to show; and one to sort by, and if upwards.
    COLUMNS: ClassVar[tuple[str, ...]]
    BEST_FIRST: ClassVar[tuple[str, bool]]

    @classmethod
    @abstractmethod
    def of(cls, scores: Any, gallery: Any) -> Self: ...

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """By the same names for every model of the task, so that they line up. NaN where there is none."""

    @abstractmethod
    def headline(self) -> dict[str, float]:
        """Few enough figures for `dvc metrics show` to fit a terminal."""

    @abstractmethod
    def error(self) -> float:
        """The one figure by which models are ranked; lower is better."""

    @abstractmethod
    def table(self) -> TextTable:
        """For the terminal."""

    def details(self) -> list[TextTable]:
        """Further tables, for the terminal and the page."""
        return []

    def notes(self, scans: int) -> list[str]:
        """What a reader must know about these figures, in sentences."""
        return []

    def sample(self, check: Check, verdict: Verdict) -> Sample:
        """What the interval of a check rests on."""
        return Sample(statistics.Estimate(check.value, *check.interval or ()), verdict.patients, check.limit)

    def completed(self, domain: Domain) -> Domain:
        """The verdict's domain, with any fact that it lacks and that these figures show."""
        return domain


@dataclass(frozen=True)
class Spoiled:
    """A scan of which `selftest` makes known-bad predictions."""

    study: Study
    patient: int  # counted from 0
    chosen: bool  # for the faults that touch a single scan: the first that has a lesion


@dataclass(frozen=True, eq=False)
class Pooled:
    """The scores of several models together, each on patients whom it never saw. They have no verdict."""

    table: TextTable  # with the paper's values
    figures_table: pd.DataFrame  # the same, unrounded
    figures: Mapping[str, float]  # ours, by the names that a verdict gives them
    tables: Tables  # every scan's rows


@dataclass(frozen=True)
class Picture:
    """It names scans by their line in the cohort and never a patient, so one drawing suits every copy."""

    name: str
    png: bytes
    lines: tuple[int, ...] = ()  # of the scans that it shows
    of_patients: bool = False  # whether any of those is real
    svg: bytes | None = None  # of a chart, where it was asked for

    @property
    def is_inset(self) -> bool:
        """One of many small ones in a table, rather than a figure."""
        return self.name.startswith("focus-")

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True, eq=False)
class Task:
    """The `TASK` of `evaluation/<name>/task.py`. Its report's own part is `templates/<name>.html`."""

    name: str
    # Scoring
    columns: tuple[str, ...]  # the images of a row that it reads, beside `ac`
    table_columns: Mapping[str, Sequence[str]]  # of each table of its scores
    detail_columns: Mapping[str, Sequence[str]]  # and of its `details`, but for `covariates`
    scorer: Callable[[Study, Limits], Scorer]
    scores: type[Scores]
    results: type[Results]
    #: From two `metrics` tables of one hold-out: each patient's errors under the one model and the other.
    paired_errors: Callable[[pd.DataFrame, pd.DataFrame], statistics.Pairs]
    pool: Callable[[Any], Pooled]
    # Rules
    gate: Gate
    known_bad: Callable[[Spoiled], Iterable[tuple[str, Prediction | None]]]  # by name, with REFERENCE
    # Figures
    vois: tuple[str, ...]  # in the order of a table's columns
    page_context: Callable[[Any], Mapping[str, object]]  # from the scores, for its template
    pictures: Callable[[Any], Iterable[Picture]]  # of scans, from the gallery
    charts: Callable[[Verdict, Any], Iterable[tuple[str, "Figure"]]]  # by name, from the scores alone
    #: A title, and tables for the terminal and for the page.
    comparison: Callable[[Sequence["Entrant"], "PairedTests"], tuple[str, list[TextTable], list[TextTable]]]
    comparison_figure: Callable[[Sequence["Entrant"]], "Figure"]

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.name]

    @cached_property
    def code_sha256(self) -> str:
        """Of all the code that reads a hold-out, predicts it and scores it."""
        kinds = [module for name, module in KINDS.items() if kind_named(name).task == self.name]
        return hashing.of_code("petgate.evaluation.harness", _module(self.name), *kinds)


def task_named(name: str) -> Task:
    return import_module(_module(require_task(name))).TASK


def results_of(verdict: Verdict) -> Any:
    """The task's own figures in a verdict, as its `Results`."""
    return task_named(verdict.task).results.model_validate(verdict.model_extra)


def cautions_on(verdict: Verdict) -> list[str]:
    """Why it is no clean test on new patients, or may not be."""
    tuning = ["These are the validation patients: the figures are for tuning, and promote nothing."]
    return tuning * (verdict.split == "validation") + ([_LEAKAGE[verdict.basis]] if verdict.basis else [])


def notes_on(verdict: Verdict) -> list[str]:
    """What a reader must know about a verdict's evidence, in sentences."""
    notes = [*cautions_on(verdict), *(verdict.trends or ()), *results_of(verdict).notes(verdict.scans)]
    causes: dict[str, list[int]] = {}
    for failure in verdict.failures or ():
        causes.setdefault(failure.cause, []).append(failure.line)
    notes += [f"The scan of {cohort_lines(lines)} {cause}" for cause, lines in causes.items()][:_CAUSES_SHOWN]
    if lines := [one.line for one in verdict.excluded or ()]:
        late = [one.line for one in verdict.excluded or () if one.after_scoring]
        notes.append(f"Scans excluded: {len(lines)} of {len(lines) + verdict.scans} ({cohort_lines(lines)}).")
        notes += [
            f"Excluded after a model had been scored on them: {len(late)} ({cohort_lines(late)})."
        ] * bool(late)
    if alone := verdict.without_ct:
        notes.append(f"On the PET alone: {alone.verdict}. {alone.reason}")
    return notes


def loosened(verdict: Verdict) -> list[str]:
    """Each rule and limit in which a verdict's policy is looser than its task's default."""
    return task_named(verdict.task).gate.loosened(verdict.rules)


def policy_in_words(verdict: Verdict) -> str:
    """Its name, and a warning if it is looser than the default."""
    return verdict.policy + " (looser than the default)" * bool(loosened(verdict))


def _module(task: str) -> str:
    return f"petgate.evaluation.{task}.task"
