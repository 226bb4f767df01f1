"""A task's numbered lines of text, which can be added to and never changed.

They are the params of one MLflow run. MLflow refuses a second value for a key, so of two writers who have
read the same lines, only one can add the next. That is the only compare-and-swap that it has.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from mlflow.entities import ViewType

from petgate.registry.failures import Declined
from petgate.registry.store import Store


class Overtaken(Exception):
    """Someone else has added a line since they were read."""


def read_lines(store: Store, task: str) -> list[str]:
    """A missing line comes back empty."""
    _, run = _find(store, task)
    params = run.data.params if run else {}
    return [params.get(_key(number), "") for number in range(len(params))]


def add_line(store: Store, task: str, number: int, line: str) -> None:
    """`number` counts from 0. Adding the same line twice does no harm."""
    run_id = (_find(store, task)[1] or _create(store, task)).info.run_id
    store.wake(run_id)
    try:
        # MLFLOW_ENABLE_ASYNC_LOGGING would have every writer believe that it had won.
        store.client.log_param(run_id, _key(number), line, synchronous=True)
    except Declined:
        if len(read_lines(store, task)) > number:
            raise Overtaken from None
        raise


def experiment_name(task: str) -> str:
    return f"{task}-history"


def _find(store: Store, task: str) -> tuple[Any, Any]:
    experiment = store.client.get_experiment_by_name(experiment_name(task))
    if experiment is None:
        return None, None
    runs = store.client.search_runs(
        [experiment.experiment_id], run_view_type=ViewType.ALL, max_results=1, order_by=["start_time ASC"]
    )
    return experiment, runs[0] if runs else None


def _create(store: Store, task: str) -> Any:
    """Runs have no unique names, but experiments do: one is made whole, and then claims the name."""
    client, name = store.client, experiment_name(task)
    present, run = _find(store, task)
    if run:
        return run
    if present:  # it has lost its run to `mlflow gc`
        with suppress(Declined):
            client.restore_experiment(present.experiment_id)
        client.rename_experiment(present.experiment_id, f"{name}-empty-{present.experiment_id}")
    draft = store.new_experiment(f"{name}-draft-{uuid4().hex}", folder=name)
    note = {"mlflow.note.content": "Read this record with `petgate history`."}
    run = client.create_run(draft, tags=note, run_name="history")
    client.set_terminated(run.info.run_id)
    try:
        client.rename_experiment(draft, name)
    except Declined:
        client.delete_experiment(draft)
        raise Overtaken from None
    return run


def _key(number: int) -> str:
    return f"{number + 1:06}"
