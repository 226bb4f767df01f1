"""A cross-validation in MLflow: a parent run with a child for each fold. They hold no model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import Metric, Param, RunInfo

from petgate.registry.store import Store

_KEY, _PARENT = "crossval_sha256", "mlflow.parentRunId"
_MOST_RUNS = 50_000  # that MLflow gives at once


@dataclass(frozen=True)
class Shown:
    name: str
    params: Mapping[str, object]
    tags: Mapping[str, str]
    figures: Mapping[str, float]
    curves: Sequence[Mapping[str, float]] = ()
    files: Sequence[Path] = ()


def record_nested(
    store: Store, experiment: str, sha256: str, parent: Shown, children: Iterable[Shown]
) -> None:
    """Once for each `sha256`. The parent ends last, so an interrupted writing is completed by the next."""
    client, place = store.client, store.experiment(experiment)

    def found(tag: str, value: str) -> list[RunInfo]:
        runs = client.search_runs([place], f"tags.`{tag}` = '{value}'", max_results=_MOST_RUNS)
        return [run.info for run in runs]

    def started(run: Shown, tags: Mapping[str, str]) -> RunInfo:
        return client.create_run(place, tags={**run.tags, **tags}, run_name=run.name).info

    with store.lock:
        top = next(iter(found(_KEY, sha256)), None) or started(parent, {_KEY: sha256})
        if top.status == "FINISHED":
            return
        known = {info.run_name: info for info in found(_PARENT, top.run_id)}
        for child in children:
            info = known.get(child.name) or started(child, {_PARENT: top.run_id})
            if info.status != "FINISHED":
                _fill(store, info, child)
        _fill(store, top, parent)


def _fill(store: Store, info: RunInfo, run: Shown) -> None:
    # At the run's own start time, since MLflow drops a point that it already has.
    metrics = [
        Metric(name, value, info.start_time, int(point.get("iteration", 0)))
        for point in (*run.curves, run.figures)
        for name, value in point.items()
        if name != "iteration"
    ]
    store.client.log_batch(info.run_id, metrics, [Param(name, str(v)) for name, v in run.params.items()])
    for file in run.files:
        store.artifacts(info.run_id).log_artifact(str(file))
    store.client.set_terminated(info.run_id)
