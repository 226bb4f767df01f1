"""What MLflow's UI shows: runs, metrics and model cards. The history, not these, says what counts."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunData, RunInfo, RunTag

from petgate.evaluation.report import REPORT, Evaluation
from petgate.evaluation.tables import PRETRAINED, figure
from petgate.evaluation.task import policy_in_words, results_of
from petgate.evaluation.verdict import Verdict
from petgate.outputs import scratch_folder
from petgate.registry.records import says_pretrained
from petgate.registry.store import Store

#: A saved view of a task's runs. MLflow's own first view has neither a verdict nor a metric.
VIEW = "verdicts"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_FIGURES = "figures"

#: MLflow holds a description to 5,000 characters.
_OBJECTIONS_SHOWN = 6

_KEY, _PARENT = "crossval_sha256", "mlflow.parentRunId"
MOST_RUNS = 50_000  # that MLflow gives at once


def show_training(store: Store, task: str, number: int, run_id: str) -> None:
    tags = store.client.get_run(run_id).data.tags
    _show_dataset(
        store, run_id, f"{tags['training_data']} training scans", tags["training_sha256"], "training"
    )
    _show_card(store, task, number, run_id, None)


def show_evaluation(store: Store, number: int, run_id: str, evaluation: Evaluation, step: int) -> None:
    """In the same places for every run, which is how MLflow's compare view lines things up."""
    verdict, client = evaluation.verdict, store.client
    results = results_of(verdict)
    data = "simulated" if verdict.simulated else "real"
    tags = {
        "verdict": verdict.verdict,
        "policy": verdict.policy,
        "holdout_data": data,
        "holdout_sha256": verdict.hashes.holdout,
    }
    now_ms = time.time_ns() // 1_000_000
    # NaN too, or the figure of an earlier evaluation would pass for this one's.
    metrics = [Metric(name, value, now_ms, step) for name, value in results.figures().items()]
    client.log_batch(run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])
    for key, value in tags.items():
        client.set_model_version_tag(verdict.task, str(number), key, value)
    profile = {"num_rows": verdict.scans, "patients": verdict.patients}
    _show_dataset(
        store, run_id, f"{data} hold-out", verdict.hashes.holdout, "evaluation", json.dumps(profile)
    )
    _show_card(store, verdict.task, number, run_id, verdict)
    columns = ["attributes.`Dataset`", "params.`pretrained`", "tags.`verdict`"]
    columns += [f"metrics.`{name}`" for name in results.headline() if name in results.figures()]
    client.set_experiment_tag(
        store.experiment(verdict.task), VIEW_TAG, json.dumps({"selectedColumns": columns})
    )
    artifacts = store.artifacts(run_id)
    if artifacts.list_artifacts(_FIGURES):
        artifacts.delete_artifacts(_FIGURES)
    with scratch_folder() as scratch:
        Path(scratch, REPORT).write_text(evaluation.report(), encoding="utf-8")
        for picture in evaluation.pictures():
            Path(scratch, _FIGURES).mkdir(exist_ok=True)
            Path(scratch, _FIGURES, f"{picture.name}.png").write_bytes(picture.png)
        artifacts.log_artifacts(str(scratch))


def _show_dataset(
    store: Store, run_id: str, name: str, sha256: str, context: str, profile: str | None = None
) -> None:
    dataset = Dataset(name, sha256[:8], "local", json.dumps({"uri": "data/cohort.csv"}), profile=profile)
    store.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])


def _show_card(store: Store, task: str, number: int, run_id: str, verdict: Verdict | None) -> None:
    card = model_card(task, store.client.get_run(run_id).data, verdict)
    store.client.update_model_version(task, str(number), card)
    store.client.set_tag(run_id, "mlflow.note.content", card)


def model_card(task: str, run: RunData, verdict: Verdict | None) -> str:
    """The verdict comes first, since MLflow's lists show a description's start."""
    return "\n\n".join([*_verdict(verdict), _facts(task, run, verdict), *_evidence(verdict)])


def _verdict(verdict: Verdict | None) -> Iterator[str]:
    if verdict is None:
        yield "**Not evaluated.** It cannot be promoted until it has passed the gate."
        return
    under = f"under the policy {policy_in_words(verdict)}" + ", on simulated data" * verdict.simulated
    yield f"**{verdict.verdict.upper()}** {_text(under)}. {_text(verdict.reason)}"


def _facts(task: str, run: RunData, verdict: Verdict | None) -> str:
    facts = {"Model": f"{task}, from the recipe {run.tags.get('recipe')}"}
    if says_pretrained(run.params):
        facts["Head start"] = PRETRAINED
    facts["Trained on"] = f"{run.tags.get('training_data')} scans"
    if verdict:
        kind = "simulated" if verdict.simulated else "real"
        size = f"{verdict.scans} {kind} scans of {verdict.patients} patients"
        facts["Tested on"] = f"{size} (hold-out {verdict.hashes.holdout[:8]})"
        if headline := results_of(verdict).headline():
            facts["Scores"] = "; ".join(_score(name, value) for name, value in headline.items())
        if verdict.domain and verdict.domain.tracers:
            facts["Tracers tested"] = ", ".join(verdict.domain.tracers)[:200]
    facts["Use"] = "research, not clinical" + "; no evidence on patients" * (not verdict or verdict.simulated)
    facts["Files"] = (
        f"SHA-256 {run.tags.get('sha256', '')[:12]}, made by petgate {run.tags.get('code_version')}"
    )
    return "\n".join(f"- **{name}:** {_text(fact)}" for name, fact in facts.items())


def _evidence(verdict: Verdict | None) -> Iterator[str]:
    if verdict is None:
        return
    if objections := verdict.objections:
        yield f"Checks not met: {len(objections)}" + ", among them:" * (len(objections) > _OBJECTIONS_SHOWN)
        yield "\n".join(f"- {_text(str(check))}" for check in objections[:_OBJECTIONS_SHOWN])
    yield "The whole evaluation is `report.html`, among the run's artifacts."
    yield "Promote with `petgate promote`, which asks the gate; not with this page's button or aliases."


def _score(name: str, value: float) -> str:
    spoken = " ".join(word.upper() if word in ("me", "nmse", "psnr") else word for word in name.split("_"))
    return f"{spoken} {figure(value, '.1f')}{' dB' if 'psnr' in name else '%'}"


def _text(text: str) -> str:
    """Names of policies, recipes and tracers are the user's, and must not turn into markup."""
    return re.sub(r"[][<>&*`|~\\!#\n]|\b_|_\b", lambda found: f"&#{ord(found[0])};", text)


@dataclass(frozen=True)
class NestedRun:
    name: str
    params: Mapping[str, object]
    tags: Mapping[str, str]
    figures: Mapping[str, float]
    curves: Sequence[Mapping[str, float]] = ()
    files: Sequence[Path] = ()


def record_nested(
    store: Store, experiment: str, sha256: str, parent: NestedRun, children: Iterable[NestedRun]
) -> None:
    """Once for each `sha256`. The parent ends last, so an interrupted writing is completed by the next."""
    client, place = store.client, store.experiment(experiment)

    def found(tag: str, value: str) -> list[RunInfo]:
        runs = client.search_runs([place], f"tags.`{tag}` = '{value}'", max_results=MOST_RUNS)
        return [run.info for run in runs]

    def started(run: NestedRun, tags: Mapping[str, str]) -> RunInfo:
        return store.start_run(place, run.name, {**run.tags, **tags})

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


def _fill(store: Store, info: RunInfo, run: NestedRun) -> None:
    log_training(store, info, run.params, (*run.curves, run.figures))
    for file in run.files:
        store.artifacts(info.run_id).log_artifact(str(file))
    store.client.set_terminated(info.run_id)


def log_training(
    store: Store, info: RunInfo, params: Mapping[str, object], curves: Sequence[Mapping[str, float]]
) -> None:
    """A run's params, and its metrics by the `iteration` of each point."""
    # At the run's own start time, since MLflow drops a point that it already has.
    metrics = [
        Metric(name, value, info.start_time, int(point.get("iteration", 0)))
        for point in curves
        for name, value in point.items()
        if name != "iteration"
    ]
    logged = [Param(name, str(value)) for name, value in params.items()]
    store.client.log_batch(info.run_id, metrics, logged, synchronous=True)  # the card reads them back


def links(store: Store, address: str) -> dict[str, str]:
    """To each task's runs. Without `workflowType`, MLflow opens an empty page for language models."""
    view = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return {
        experiment.name: f"{address.rstrip('/')}/#/experiments/{experiment.experiment_id}/runs?{view}"
        for experiment in store.client.search_experiments(order_by=["name"])
        if VIEW_TAG in experiment.tags
    }


def become_ui(store: Store, port: int) -> NoReturn:
    """Replace this process with the UI's server, so that stopping one stops the other."""
    for task, link in links(store, f"http://127.0.0.1:{port}").items():
        print(f"The {task} runs: {link}", flush=True)
    settings = {
        # Not as an argument, where other users could read a password in it.
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        # MLflow's features for language models call other hosts.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "ui",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    os.execve(sys.executable, command, os.environ | settings)
