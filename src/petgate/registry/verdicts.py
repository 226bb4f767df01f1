"""Evaluations in the registry. The history says which one counts; tags and metrics only display it."""

import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import pandas as pd
from mlflow.entities import Metric, RunTag

from petgate import hashing
from petgate.evaluation.output import VERDICT, Evaluation, read_metrics
from petgate.evaluation.verdict import V, Verdict, read_verdict
from petgate.registry.history import Entry, append, read_history
from petgate.registry.store import Store
from petgate.registry.versions import Version, verified_artifacts


@dataclass(frozen=True, eq=False)
class Recorded(Generic[V]):
    verdict: V
    metrics: pd.DataFrame


def record(store: Store, version: Version, evaluation: Evaluation) -> int:
    """Store an evaluation, and return how many versions have now been tried on its hold-out."""
    verdict = evaluation.verdict
    with tempfile.TemporaryDirectory() as scratch, store.lock:
        folder = Path(scratch, "evaluation")
        evaluation.anonymous().write(folder)
        sha256 = hashing.of_path(folder)
        store.wake(version.run_id)
        store.artifacts(version.run_id).log_artifacts(str(folder), _place(sha256))
        history = read_history(store, version.task)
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
            history = append(store, history, entry)
        _display(store, version, verdict, step=len(history.evaluations(version.number)) - 1)
    return history.versions_tried(verdict.hashes.holdout)


def load(store: Store, version: Version, entry: Entry, kind: type[V]) -> Recorded[V]:
    """The evaluation that an entry of the history refers to, refused if its files have been touched."""
    sha256 = entry.evaluation_sha256 or ""
    what = f"the evaluation files of {version}"
    with verified_artifacts(store, version.run_id, _place(sha256), sha256, what) as folder:
        return Recorded(read_verdict(folder / VERDICT, kind), read_metrics(folder))


def _place(sha256: str) -> str:
    return f"evaluations/{sha256[:12]}"


def _display(store: Store, version: Version, verdict: Verdict, step: int) -> None:
    tags = {
        "verdict": verdict.verdict,
        "policy": verdict.policy,
        "holdout_data": "simulated" if verdict.simulated else "real",
        "holdout_sha256": verdict.hashes.holdout,
    }
    now_ms = time.time_ns() // 1_000_000
    metrics = [
        Metric(name, value, now_ms, step)
        for name, value in verdict.figures().items()
        if not math.isnan(value)
    ]
    store.client.log_batch(version.run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])
    for key, value in tags.items():
        store.client.set_model_version_tag(version.task, str(version.number), key, value)
    store.client.update_model_version(
        version.task, str(version.number), f"Policy {verdict.policy}: {verdict.reason}"
    )
