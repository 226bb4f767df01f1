"""Cross-validation by patient: its folds, each kept under a hash of all that it depends on, and their pooled
table. None of it is a verdict.
"""

import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from filelock import FileLock
from threadpoolctl import threadpool_limits

from petgate import hashing
from petgate.cohort.check import require_checked
from petgate.cohort.manifest import Cohort, Scan, evidence_sha256, read_cohort
from petgate.errors import BadInput
from petgate.evaluation.gate import Policy, Tables
from petgate.evaluation.harness import Candidate, Holdout, evaluate
from petgate.evaluation.tables import PRETRAINED, write_tables
from petgate.evaluation.task import Pooled, task_named
from petgate.models.lineage import Recipe, train_model
from petgate.models.stored import StoredModel
from petgate.outputs import INTERNAL, remove_abandoned, write_text, writing
from petgate.workers import OnProgress
from petgate.workflows.cluster import open_workers
from petgate.workflows.workspace import Workspace, policy_for, read_recipe

FORMAT = 1
_TRAINING = "training.json"

_TABLE, _SUMMARY = "table.csv", "summary.json"


@dataclass(frozen=True)
class Division:
    learning: tuple[Scan, ...]  # training and validation
    test: tuple[Scan, ...]


def divide(cohort: Cohort, scans: Sequence[Scan], folds: int | None, seed: int) -> list[Division]:
    """`scans` are those to learn from. Without `folds`, each patient is one, in the order of the rows."""
    patients = list(dict.fromkeys(scan.identity for scan in scans if scan.split == "train"))
    if len(patients) < max(folds or 0, 2):
        raise BadInput(
            cohort.path,
            f"the split train has {len(patients)} of the {folds or 2} patients needed, one for each fold",
            "Add patients" + ", or ask for fewer folds" * (len(patients) > 1),
        )
    groups = [{patient} for patient in patients]
    if folds and folds < len(patients):
        patients.sort()
        order = np.random.default_rng(seed).permutation(len(patients))
        groups = [{patients[index] for index in part} for part in np.array_split(order, folds)]
    return [
        Division(
            learning=tuple(scan for scan in scans if scan.identity not in group),
            test=tuple(scan for scan in scans if scan.identity in group),
        )
        for group in groups
    ]


@dataclass(frozen=True)
class FoldScores:
    simulated: bool  # whether any scan that it learned from, or was tested on, is
    curves: list[dict[str, float]]
    figures: dict[str, float]  # of its own test patients
    tables: dict[str, dict[str, list[Any]]]  # by name: `columns`, and `data` by row


@dataclass(frozen=True)
class Fold:
    """A training and a scoring. A change that touches only the scoring retrains nothing."""

    recipe: Recipe
    learning: tuple[Scan, ...]  # training and validation
    test: Holdout
    seed: int
    policy: Policy  # it defines some of the measurements; nothing is judged
    home: Path  # of all this recipe's folds
    training_sha256: str = ""
    scoring_sha256: str = ""

    def hashed(self, row_sha256: Callable[[Scan], str] | None = None) -> "Fold":
        """With the present hashes of its files and code. `row_sha256` spares reading a row per fold."""
        rows = [
            row_sha256(scan) if row_sha256 else self.recipe.scans_sha256([scan]) for scan in self.learning
        ]
        training = hashing.of_record([FORMAT, self.recipe.sha256(), self.seed, rows])
        tested = [evidence_sha256(self.test.scans), [(s.line, s.patient, s.visit) for s in self.test.scans]]
        scoring = hashing.of_record([self.test.task.code_sha256, training, self.policy.sha256, tested])
        return replace(self, training_sha256=training, scoring_sha256=scoring)

    @property
    def folder(self) -> Path:
        return self.home / self.training_sha256[:16]

    @property
    def outcome_file(self) -> Path:
        return self.folder / f"scores-{self.scoring_sha256[:16]}.json"

    def outcome(self) -> FoldScores | None:
        """None until the fold is finished."""
        try:
            return FoldScores(**json.loads(self.outcome_file.read_bytes())["outcome"])
        except (OSError, ValueError, KeyError, TypeError):
            return None


def finish(fold: Fold) -> None:
    """Do whatever is not yet done. It may be called twice: by Dask, or by a second command."""
    fold.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(fold.folder / "lock"), _one_thread(fold.recipe.kind.uses_torch):
        if fold.outcome():
            return
        remove_abandoned([fold.folder])
        _require_unchanged(fold)
        if not (fold.folder / "model" / _TRAINING).exists():
            _train(fold)
        outcome = _score(fold)
        _require_unchanged(fold)
        write_text(fold.outcome_file, json.dumps({"format": FORMAT, "outcome": asdict(outcome)}), INTERNAL)


def _train(fold: Fold) -> None:
    """The files get no lineage, without which nothing can be registered."""
    from petgate.evaluation.figures import draw_training

    checkpoints = fold.folder / "checkpoints"
    with writing(fold.folder / "model", INTERNAL) as folder:
        folder.mkdir()
        lineage = train_model(fold.recipe, fold.learning, fold.seed, folder, checkpoints / "last.safetensors")
        shutil.rmtree(checkpoints, ignore_errors=True)
        _require_unchanged(fold)
        simulated = lineage.domain.simulated
        (folder / _TRAINING).write_text(json.dumps({"simulated": simulated, "curves": lineage.curves}))
        folder.with_name("curves.png").write_bytes(draw_training(lineage.curves, fold.recipe.name, simulated))


def _score(fold: Fold) -> FoldScores:
    folder, recipe, task = fold.folder / "model", fold.recipe, fold.test.task
    training = json.loads((folder / _TRAINING).read_bytes())
    model = StoredModel.open(folder, recipe.kind_name, recipe.name, recipe.file.parent)
    scored = evaluate(Candidate(recipe.name, model.sha256, model, training=None), fold.test, fold.policy)
    figures = dict(task.pool(task.scores(scored.tables, fold.policy.limits)).figures)
    tables = {name: table.to_dict("split", index=False) for name, table in scored.tables.items()}
    return FoldScores(training["simulated"] or scored.verdict.simulated, training["curves"], figures, tables)


def _require_unchanged(fold: Fold) -> None:
    """A fold may start days after its hashes were taken, and on another machine."""
    if fold.hashed() != fold:
        raise BadInput(
            fold.recipe.file,
            "its scans, code or libraries are not as they were when the command started",
            "Run it again, with every worker in this environment",
        )


@contextmanager
def _one_thread(with_torch: bool) -> Iterator[None]:
    """The number of threads changes the order of sums, and training magnifies the difference."""
    with ExitStack() as restore:
        if with_torch:
            import torch

            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        restore.enter_context(threadpool_limits(1))
        yield


if TYPE_CHECKING:
    from petgate.registry.store import Store


@dataclass(frozen=True, eq=False)
class CrossValidation:
    folds: Sequence[Fold]
    outcomes: Sequence[FoldScores]
    pooled: Pooled
    left_out: Sequence[int]  # lines of the split train that lack this task's images

    @classmethod
    def of(cls, folds: Sequence[Fold], left_out: Sequence[int]) -> "CrossValidation":
        outcomes = []
        for fold in folds:
            if not (outcome := fold.outcome()):
                raise BadInput(fold.outcome_file, "it is missing, though its fold has ended", "Run again")
            outcomes.append(outcome)
        task = folds[0].test.task
        pooled = task.pool(task.scores(_joined(outcomes), folds[0].policy.limits))
        if _pretrained(folds):
            note = f"{pooled.table.note}\nEach fold's model was {PRETRAINED}."
            pooled = replace(pooled, table=replace(pooled.table, note=note))
        return cls(folds, outcomes, pooled, left_out)

    @property
    def simulated(self) -> bool:
        return any(outcome.simulated for outcome in self.outcomes)

    @property
    def patients(self) -> int:
        return len({scan.identity for fold in self.folds for scan in fold.test.scans})

    @property
    def scheme(self) -> str:
        return "leave-one-out" if len(self.folds) == self.patients else f"{len(self.folds)}-fold"

    @property
    def sha256(self) -> str:
        return hashing.of_record([self.folds[0].recipe.name, [fold.scoring_sha256 for fold in self.folds]])

    def write(self, target: Path) -> list[Path]:
        """Gives those of the files that name no patient."""
        data = "simulated" if self.simulated else "real"
        summary = {"format": FORMAT, "data": data, "scheme": self.scheme, "patients": self.patients}
        summary |= {"pretrained": _pretrained(self.folds)}
        summary |= {name: round(value, 4) for name, value in _finite(self.pooled.figures).items()}
        folds = [
            (number, scan.patient, scan.visit, scan.line, fold.folder.name)
            for number, fold in enumerate(self.folds, 1)
            for scan in fold.test.scans
        ]
        tables = {
            **self.pooled.tables,
            "folds": pd.DataFrame(folds, columns=["fold", "patient", "visit", "line", "folder"]),
            Path(_TABLE).stem: self.pooled.figures_table.assign(data=data, pretrained=summary["pretrained"]),
        }
        with writing(target / _SUMMARY, INTERNAL) as staged:
            write_tables(tables, staged.parent)
            staged.write_text(json.dumps(summary, indent=2) + "\n")
        return [target / _TABLE, target / _SUMMARY]

    def record(self, store: "Store", profile: str, files: Sequence[Path]) -> None:
        from petgate.registry.display import NestedRun, record_nested

        recipe, seed = self.folds[0].recipe, self.folds[0].seed
        tags = {"recipe": recipe.name, "data": "simulated" if self.simulated else "real"}
        children = (
            NestedRun(
                f"{recipe.name} fold {number}",
                {"learning_scans": len(fold.learning), "test_scans": len(fold.test.scans)},
                tags | {"folder": fold.folder.name},
                _finite(outcome.figures),
                outcome.curves,
            )
            for number, (fold, outcome) in enumerate(zip(self.folds, self.outcomes, strict=True), 1)
        )
        params = recipe.params | {"recipe": recipe.name, "profile": profile, "seed": seed}
        params |= {"scheme": self.scheme, "patients": self.patients}
        parent = NestedRun(
            f"{recipe.name}, {self.scheme}", params, tags, _finite(self.pooled.figures), files=files
        )
        record_nested(store, f"{recipe.kind.task}-crossval", self.sha256, parent, children)


def _pretrained(folds: Sequence[Fold]) -> bool:
    return bool(folds[0].recipe.params.get("pretrained"))


def _joined(outcomes: Sequence[FoldScores]) -> Tables:
    return {
        name: pd.DataFrame(
            [[*row, number] for number, one in enumerate(outcomes, 1) for row in one.tables[name]["data"]],
            columns=[*table["columns"], "fold"],
        )
        for name, table in outcomes[0].tables.items()
    }


def _finite(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Finished:
    results: CrossValidation
    folder: Path
    reused: int  # folds that an earlier run had finished


def plan_folds(workspace: Workspace, recipe: Recipe, count: int | None) -> list[Fold]:
    """Leave-one-out, unless `count` gives the number of folds. The hold-out's files are not opened."""
    seed, task, cohort = (
        workspace.params().seed,
        task_named(recipe.kind.task),
        read_cohort(workspace.cohort_csv),
    )
    divisions = divide(cohort, recipe.learning_scans(cohort), count, seed)
    policy, home = policy_for(task, workspace), workspace.results / "folds" / recipe.name
    tested = Holdout.of(
        require_checked(cohort.path, workspace.suite, splits=("train", "validation")), task, "train"
    )
    row_sha256 = cache(lambda scan: recipe.scans_sha256([scan]))
    return [
        Fold(recipe, one.learning, replace(tested, scans=one.test), seed, policy, home).hashed(row_sha256)
        for one in divisions
    ]


def cross_validate(
    workspace: Workspace, name: str, count: int | None, where: str | None, report: OnProgress
) -> Finished:
    """`where` is as for `open_workers`. MLflow comes last, so a store that is down costs no training."""
    profile, recipe = workspace.params().profile, read_recipe(workspace, name).require_trainable()
    folds = plan_folds(workspace, recipe, count)
    waiting = [fold for fold in folds if not fold.outcome()]
    reused = len(folds) - len(waiting)
    if waiting:
        with open_workers(where, folds[0].home, gpu=recipe.kind.uses_torch) as workers:
            for done, _ in enumerate(workers.map(finish, waiting), reused + 1):
                report(done, len(folds))
                if done == len(folds) - 1:
                    import_module("petgate.registry.display")  # slow, and a core has just come free
    from petgate.registry.store import Store

    results, folder = CrossValidation.of(folds, folds[0].test.left_out), workspace.results / "crossval" / name
    files = results.write(folder)
    results.record(Store(workspace.root), profile, files)
    return Finished(results, folder, reused)
