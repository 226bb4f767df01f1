"""One fold: a training and a scoring, each kept under a hash of all that it depends on."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from threadpoolctl import threadpool_limits

from petgate import atomic, hashing
from petgate.cohort.manifest import Scan
from petgate.cohort.study import content_sha256
from petgate.errors import BadInput
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.policy import Policy
from petgate.workflows import fingerprints
from petgate.workflows.crossval.division import Division
from petgate.workflows.recipes import NamedRecipe
from petgate.workflows.tasks.task import StoredModel, TrainingJob

FORMAT = 1
_TRAINING = "training.json"

RowHash = Callable[[Scan, Sequence[str]], str]


def row_sha256(scan: Scan, columns: Sequence[str]) -> str:
    return content_sha256([scan], columns)


@dataclass(frozen=True)
class Outcome:
    simulated: bool  # whether any scan that it learned from, or was tested on, is
    curves: list[dict[str, float]]
    figures: dict[str, float]  # of its own test patients
    tables: dict[str, dict[str, list[Any]]]  # by name: `columns`, and `data` by row


@dataclass(frozen=True)
class Fold:
    recipe: NamedRecipe
    division: Division
    seed: int
    policy: Policy[Any]  # it defines some of the measurements; nothing is judged
    home: Path  # of all this recipe's folds
    training_sha256: str
    scoring_sha256: str

    @classmethod
    def of(
        cls,
        recipe: NamedRecipe,
        division: Division,
        seed: int,
        policy: Policy[Any],
        home: Path,
        code: Sequence[str],
        row_hash: RowHash = row_sha256,
    ) -> "Fold":
        """`code` is from `code_hashes`. A change that touches only the scoring retrains nothing."""
        learned = [
            row_hash(scan, ("patient", "split", *recipe.learning_columns)) for scan in division.learning
        ]
        training = hashing.of_record([code[0], seed, learned])
        tested = [Holdout(division.test).sha256(), [(s.line, s.patient, s.visit) for s in division.test]]
        scoring = hashing.of_record([code[1], training, policy.sha256, tested])
        return cls(recipe, division, seed, policy, home, training, scoring)

    @property
    def folder(self) -> Path:
        return self.home / self.training_sha256[:16]

    @property
    def outcome_file(self) -> Path:
        return self.folder / f"scores-{self.scoring_sha256[:16]}.json"

    def outcome(self) -> Outcome | None:
        """None until the fold is finished."""
        try:
            return Outcome(**json.loads(self.outcome_file.read_bytes())["outcome"])
        except (OSError, ValueError, KeyError, TypeError):
            return None


def code_hashes(recipe: NamedRecipe) -> tuple[str, str]:
    """Of training, with the recipe and the files that it names, and of scoring."""
    training = hashing.of_record([fingerprints.training_sha256(recipe), hashing.of_path(Path(__file__))])
    return training, fingerprints.code_sha256("evaluate", recipe.task.name)


def finish(fold: Fold) -> None:
    """Do whatever is not yet done. It may be called twice: by Dask, or by a second command."""
    fold.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(fold.folder / "lock"), _one_thread(fold.recipe.task.uses_torch):
        if fold.outcome():
            return
        for abandoned in fold.folder.glob(".partial-*"):
            shutil.rmtree(abandoned)
        _require_unchanged(fold)
        if not (fold.folder / "model" / _TRAINING).exists():
            _train(fold)
        outcome = _score(fold)
        _require_unchanged(fold)
        atomic.write_text(fold.outcome_file, json.dumps({"format": FORMAT, "outcome": asdict(outcome)}))


def _train(fold: Fold) -> None:
    """The files get no lineage, without which nothing can be registered."""
    recipe, checkpoints = fold.recipe, fold.folder / "checkpoints"
    with atomic.staged_folder(fold.folder / "model") as folder:
        job = TrainingJob(
            name=recipe.name,
            recipe=recipe.settings,
            recipe_file=recipe.file,
            scans=fold.division.learning,
            seed=fold.seed,
            folder=folder,
            checkpoint=checkpoints / "last.safetensors",
            plot=fold.folder / "curves.png",
            report=lambda done, total: None,
        )
        trained = recipe.task.train(job)
        shutil.rmtree(checkpoints, ignore_errors=True)
        _require_unchanged(fold)
        record = {"simulated": trained.domain.simulated, "curves": [dict(point) for point in trained.curves]}
        (folder / _TRAINING).write_text(json.dumps(record))


def _score(fold: Fold) -> Outcome:
    folder = fold.folder / "model"
    training = json.loads((folder / _TRAINING).read_bytes())
    model = StoredModel(fold.recipe.name, hashing.of_path(folder), folder, seen=None)
    scored = fold.recipe.task.evaluate(
        model, Holdout(fold.division.test), fold.policy, lambda done, total: None
    )
    figures = dict(fold.recipe.task.pool(scored.tables, fold.policy).figures)
    tables = {name: table.to_dict("split", index=False) for name, table in scored.tables.items()}
    return Outcome(training["simulated"] or scored.verdict.simulated, training["curves"], figures, tables)


def _require_unchanged(fold: Fold) -> None:
    """A fold may start days after its hashes were taken, and on another machine."""
    if (
        Fold.of(fold.recipe, fold.division, fold.seed, fold.policy, fold.home, code_hashes(fold.recipe))
        != fold
    ):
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
