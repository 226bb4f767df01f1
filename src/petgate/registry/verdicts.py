"""Evaluations in the registry. The history says which one counts; tags and metrics only display it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import pandas as pd

from petgate import hashing
from petgate.evaluation.output import VERDICT, Evaluation, read_metrics
from petgate.evaluation.verdict import V, read_verdict
from petgate.registry.amending import amend, append
from petgate.registry.display import show_evaluation
from petgate.registry.failures import insist
from petgate.registry.history import Entry, History
from petgate.registry.store import Store
from petgate.registry.versions import Version, verified_artifacts


@dataclass(frozen=True, eq=False)
class Recorded(Generic[V]):
    verdict: V
    metrics: pd.DataFrame


def record(store: Store, version: Version, evaluation: Evaluation) -> int:
    """Store an evaluation, and return how many versions have now been tried on its hold-out."""
    verdict, evaluation = evaluation.verdict, evaluation.anonymous()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "evaluation")
        evaluation.write(folder)
        sha256 = hashing.of_path(folder)
        store.wake(version.run_id)
        store.artifacts(version.run_id).log_artifacts(str(folder), _place(sha256))

    def add(history: History) -> History:
        earlier = history.evaluations(version.number)
        if not earlier or earlier[0].evaluation_sha256 != sha256:
            entry = Entry(
                task=version.task,
                action="evaluate",
                state="done",
                version=version.number,
                recipe=version.recipe,
                verdict=verdict.verdict,
                policy=verdict.policy,
                files_sha256=verdict.hashes.model,
                holdout_sha256=verdict.hashes.holdout,
                evaluation_sha256=sha256,
            )
            return append(store, history, entry)
        return history

    history = amend(store, version.task, add)
    step = len(history.evaluations(version.number)) - 1
    insist(lambda: show_evaluation(store, version.number, version.run_id, evaluation, step))
    return history.versions_tried(verdict.hashes.holdout)


def load(store: Store, version: Version, entry: Entry, kind: type[V]) -> Recorded[V]:
    """The evaluation that an entry of the history refers to, refused if its files have been touched."""
    sha256 = entry.evaluation_sha256 or ""
    what = f"the evaluation files of {version}"
    with verified_artifacts(store, version.run_id, _place(sha256), sha256, what) as folder:
        return Recorded(read_verdict(folder / VERDICT, kind), read_metrics(folder))


def _place(sha256: str) -> str:
    return f"evaluations/{sha256[:12]}"
