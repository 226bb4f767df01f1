"""What MLflow's UI shows of a version. Nothing reads it back: the history says which verdict counts."""

import json
import tempfile
import time
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, RunTag

from petgate.evaluation.output import REPORT, Evaluation
from petgate.evaluation.verdict import Verdict
from petgate.registry.card import model_card
from petgate.registry.store import Store

#: A saved view of a task's runs. MLflow's own first view has neither a verdict nor a metric.
VIEW = "verdicts"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_FIGURES = "figures"


def show_training(store: Store, task: str, number: int, run_id: str) -> None:
    tags = store.client.get_run(run_id).data.tags
    _show_dataset(
        store, run_id, f"{tags['training_data']} training scans", tags["training_sha256"], "training"
    )
    _show_card(store, task, number, run_id, None)


def show_evaluation(store: Store, number: int, run_id: str, evaluation: Evaluation, step: int) -> None:
    """In the same places for every run, which is how MLflow's compare view lines things up."""
    verdict, client = evaluation.verdict, store.client
    data = "simulated" if verdict.simulated else "real"
    tags = {
        "verdict": verdict.verdict,
        "policy": verdict.policy,
        "holdout_data": data,
        "holdout_sha256": verdict.hashes.holdout,
    }
    now_ms = time.time_ns() // 1_000_000
    # NaN too, or the figure of an earlier evaluation would pass for this one's.
    metrics = [Metric(name, value, now_ms, step) for name, value in verdict.figures().items()]
    client.log_batch(run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])
    for key, value in tags.items():
        client.set_model_version_tag(verdict.task, str(number), key, value)
    profile = {"num_rows": verdict.scans, "patients": verdict.patients}
    _show_dataset(
        store, run_id, f"{data} hold-out", verdict.hashes.holdout, "evaluation", json.dumps(profile)
    )
    _show_card(store, verdict.task, number, run_id, verdict)
    columns = ["attributes.`Dataset`", "params.`pretrained`", "tags.`verdict`"]
    columns += [f"metrics.`{name}`" for name in verdict.headline() if name in verdict.figures()]
    client.set_experiment_tag(
        store.experiment(verdict.task), VIEW_TAG, json.dumps({"selectedColumns": columns})
    )
    artifacts = store.artifacts(run_id)
    if artifacts.list_artifacts(_FIGURES):
        artifacts.delete_artifacts(_FIGURES)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, REPORT).write_text(evaluation.report(), encoding="utf-8")
        for picture in evaluation.pictures():
            Path(scratch, _FIGURES).mkdir(exist_ok=True)
            Path(scratch, _FIGURES, f"{picture.name}.png").write_bytes(picture.png)
        artifacts.log_artifacts(scratch)


def _show_dataset(
    store: Store, run_id: str, name: str, sha256: str, context: str, profile: str | None = None
) -> None:
    dataset = Dataset(name, sha256[:8], "local", json.dumps({"uri": "data/cohort.csv"}), profile=profile)
    store.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])


def _show_card(store: Store, task: str, number: int, run_id: str, verdict: Verdict | None) -> None:
    card = model_card(task, store.client.get_run(run_id).data, verdict)
    store.client.update_model_version(task, str(number), card)
    store.client.set_tag(run_id, "mlflow.note.content", card)
