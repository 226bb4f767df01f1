"""What the pipeline needs to know of a kind of model. Import slow libraries inside the methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from petgate.cohort.manifest import Cohort, Scan
from petgate.cohort.study import content_sha256
from petgate.errors import BadInput
from petgate.evaluation.comparison import Comparison, Entrant
from petgate.evaluation.fitness import Domain
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen
from petgate.evaluation.output import Evaluation, Tables
from petgate.evaluation.policy import Policy
from petgate.evaluation.pooling import Pooled
from petgate.evaluation.report import TextTable
from petgate.evaluation.verdict import Decision, Verdict
from petgate.settings import Record
from petgate.workers import IN_PROCESS, Workers

#: Each is a registered model in MLflow, and a module beside this one with a `TASK`.
TASKS = ("attenuation", "fepu")

Report = Callable[[int, int], None]  # done, total


@dataclass(frozen=True)
class TrainingJob:
    name: str
    recipe: Any  # as the task's `recipe` gave it
    recipe_file: Path
    scans: Sequence[Scan]  # training and validation
    seed: int
    folder: Path  # empty; for the model's files
    checkpoint: Path  # a file that outlives a kill; its name changes with the recipe, data, seed and code
    plot: Path  # a PNG for `dvc plots show`
    report: Report


@dataclass(frozen=True)
class Trained:
    domain: Domain
    seen: Seen
    curves: Sequence[Mapping[str, float]] = ()  # each point has an `iteration`


@dataclass(frozen=True)
class StoredModel:
    """A registered version's verified files, or a fold's."""

    name: str
    sha256: str
    folder: Path
    seen: Seen | None


class Task(ABC):
    name: ClassVar[str]
    rules_type: ClassVar[type[Record]]
    verdict_type: ClassVar[type[Verdict]]
    #: A row of the cohort is this task's if it fills one of these columns.
    needs_any: ClassVar[tuple[str, ...]]
    #: Those that training depends on.
    libraries: ClassVar[tuple[str, ...]]

    @property
    def uses_torch(self) -> bool:
        """And so a GPU, where there is one."""
        return "torch" in self.libraries

    @abstractmethod
    def recipe(self, defaults: dict[str, Any], own: dict[str, Any], file: Path) -> Any:
        """A checked record, from the profile's settings and the recipe's own."""

    @abstractmethod
    def learning_columns(self, recipe: Any) -> tuple[str, ...]:
        """The cells that training depends on."""

    @abstractmethod
    def lacking(self, scans: Sequence[Scan]) -> str | None:
        """A kind of image that training needs and that none of these scans has."""

    def learning_scans(self, cohort: Cohort) -> tuple[Scan, ...]:
        if missing := self.lacking(cohort.split("train")):
            raise BadInput(
                cohort.path,
                f"no row of the split train has {missing}, which {self.name} models need",
                f"Add such patients, or take the {self.name} models out of params.yaml",
            )
        scans = [s for s in cohort.split("train", "validation") if any(getattr(s, c) for c in self.needs_any)]
        cohort.require(scans, "ac")
        return tuple(scans)

    def learning_sha256(self, cohort: Cohort, columns: Sequence[str]) -> str:
        return content_sha256(self.learning_scans(cohort), ("patient", "split", *columns))

    def holdout(self, cohort: Cohort, split: str = "holdout") -> Holdout:
        return Holdout.of(cohort, split, self.needs_any)

    def selftest_scans(self, cohort: Cohort) -> Holdout:
        return self.holdout(cohort)

    def recipe_inputs(self, recipe: Any, recipe_file: Path) -> list[Path]:
        """Further files that a recipe names."""
        return []

    @abstractmethod
    def train(self, job: TrainingJob) -> Trained: ...

    @abstractmethod
    def package(self, model_folder: Path, out: Path) -> None:
        """Wrap the model's files for `mlflow.pyfunc.load_model`."""

    @abstractmethod
    def evaluate(
        self,
        model: StoredModel,
        holdout: Holdout,
        policy: Policy[Any],
        report: Report,
        workers: Workers = IN_PROCESS,
    ) -> Evaluation:
        """The workers must be able to read the model's folder."""

    @abstractmethod
    def pool(self, tables: Tables, policy: Policy[Any]) -> Pooled:
        """The paper's table, from the rows of several folds' evaluations."""

    @abstractmethod
    def selftest(self, holdout: Holdout, policy: Policy[Any], report: Report) -> dict[str, Decision]:
        """The decision on `REFERENCE`, and on each known-bad case."""

    @abstractmethod
    def where_worse(self, challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
        """From two `metrics` tables of one hold-out, each way in which the first is significantly worse."""

    @abstractmethod
    def error(self, verdict: Any) -> float:
        """The one figure by which `demo` chooses among models that passed; lower is better."""

    @abstractmethod
    def describe(self, verdict: Any) -> Sequence[TextTable]: ...

    @abstractmethod
    def compare(self, entrants: Sequence[Entrant[Any]]) -> Comparison:
        """Models that were scored on one hold-out."""


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise BadInput(name, "there is no such task", f"Use {' or '.join(TASKS)}")
    return import_module(f"{__package__}.{name}").TASK
