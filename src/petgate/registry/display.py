"""What MLflow's UI shows: runs, metrics and model cards. The history, not these, says what counts."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunData, RunInfo, RunTag

from petgate.evaluation.report import CITATION, REPORT, Evaluation
from petgate.evaluation.tables import PRETRAINED, figure
from petgate.evaluation.task import policy_in_words, results_of
from petgate.evaluation.verdict import Check, Verdict
from petgate.outputs import scratch_folder
from petgate.registry.records import STANDING, says_pretrained
from petgate.registry.store import Store

#: A saved view of a task's runs. MLflow's own first view has neither a verdict nor a metric.
VIEW = "verdicts"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_FIGURES, _SCANS = "figures", "scans"

#: MLflow holds a description to 5,000 characters.
_OBJECTIONS_SHOWN, _TRENDS_SHOWN = 5, 2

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
        "why": _why(verdict),
        "policy": verdict.policy,
        "holdout_data": data,
        "holdout_sha256": verdict.hashes.holdout,
    }
    now_ms = time.time_ns() // 1_000_000
    # NaN too, or the figure of an earlier evaluation would pass for this one's.
    figures = dict.fromkeys(results.COLUMNS, math.nan) | results.figures() | results.headline()
    metrics = [Metric(name, value, now_ms, step) for name, value in figures.items()]
    client.log_batch(run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])
    for key, value in tags.items():
        client.set_model_version_tag(verdict.task, str(number), key, value)
    profile = {"num_rows": verdict.scans, "patients": verdict.patients}
    _show_dataset(
        store, run_id, f"{data} hold-out", verdict.hashes.holdout, "evaluation", json.dumps(profile)
    )
    _show_card(store, verdict.task, number, run_id, verdict)
    _save_view(store, verdict.task, results.COLUMNS, results.BEST_FIRST)
    artifacts = store.artifacts(run_id)
    for folder in (_FIGURES, _SCANS):
        if artifacts.list_artifacts(folder):
            artifacts.delete_artifacts(folder)
    files = {REPORT: evaluation.report().encode()}
    files |= {f"{_FIGURES}/{one.name}.png": one.png for one in evaluation.pictures() if not one.is_inset}
    files |= {_scan_file(line): evaluation.scan_page(line).encode() for line in _cited(verdict, evaluation)}
    with scratch_folder() as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(content)
        artifacts.log_artifacts(str(scratch))


def _save_view(store: Store, task: str, metrics: Sequence[str], best_first: tuple[str, bool]) -> None:
    """Left to itself, MLflow puts tags last, beyond the window's edge."""
    widths = {
        "attributes.`Run Name`": 150,
        f"tags.`{STANDING}`": 100,
        "tags.`verdict`": 90,
        "tags.`why`": 290,
    }
    widths |= {f"metrics.`{name}`": 110 for name in (best_first[0], *metrics)}
    shown = [*widths, "params.`pretrained`", "attributes.`Dataset`"]
    view: dict[str, object] = {"selectedColumns": shown[1:], "columnOrder": shown, "columnWidths": widths}
    view |= {"orderByKey": f"metrics.`{best_first[0]}`", "orderByAsc": best_first[1]}
    store.client.set_experiment_tag(store.experiment(task), VIEW_TAG, json.dumps(view))


def _why(verdict: Verdict) -> str:
    """Short enough for a cell of the runs' table: the first check that is not met."""
    if not (objections := verdict.objections):
        return "meets every rule"
    first, others = objections[0], f", and {len(objections) - 1} more" * (len(objections) > 1)
    return f"{first.subject} {first.shown_value}, must be {first.shown_limit}{others}"


def _shown_objections(verdict: Verdict) -> list[Check]:
    """The first few; and the first few that cite a scan, which are the ones to go and look at."""
    objections = verdict.objections
    citing = [check for check in objections[_OBJECTIONS_SHOWN:] if CITATION.search(check.note)]
    return objections[:_OBJECTIONS_SHOWN] + citing[:_OBJECTIONS_SHOWN]


def _first_line(check: Check) -> int | None:
    found = CITATION.search(check.note)
    return int(re.findall(r"\d+", found[0])[0]) if found else None


def _cited(verdict: Verdict, evaluation: Evaluation) -> set[int]:
    cited = {_first_line(check) for check in _shown_objections(verdict)}
    return {line for line in evaluation.tables["metrics"]["line"] if line in cited}


def _scan_file(line: int) -> str:
    return f"{_SCANS}/line-{line}.html"


def _show_dataset(
    store: Store, run_id: str, name: str, sha256: str, context: str, profile: str | None = None
) -> None:
    dataset = Dataset(name, sha256[:8], "local", json.dumps({"uri": "data/cohort.csv"}), profile=profile)
    store.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])


def _show_card(store: Store, task: str, number: int, run_id: str, verdict: Verdict | None) -> None:
    run = store.client.get_run(run_id)
    card = model_card(
        task, run.data, verdict, f"#/experiments/{run.info.experiment_id}/runs/{run_id}/artifacts"
    )
    store.client.update_model_version(task, str(number), card)
    store.client.set_tag(run_id, "mlflow.note.content", card)


def model_card(task: str, run: RunData, verdict: Verdict | None, artifacts: str = "") -> str:
    """The verdict comes first, since MLflow's lists show a description's start. `artifacts` is their page."""
    return "\n\n".join([*_verdict(verdict), _facts(task, run, verdict), *_evidence(verdict, artifacts)])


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


def _evidence(verdict: Verdict | None, artifacts: str) -> Iterator[str]:
    if verdict is None:
        return
    if shown := _shown_objections(verdict):
        yield f"Checks not met: {len(verdict.objections)}" + ", among them:" * (
            len(verdict.objections) > len(shown)
        )
        yield "\n".join(f"- {_objection(check, artifacts)}" for check in shown)
    if verdict.trends:
        yield "\n".join(f"- {_text(trend)}" for trend in verdict.trends[:_TRENDS_SHOWN])
    yield f"The whole evaluation is [report.html]({artifacts}/{REPORT}), among the run's artifacts."
    yield "Promote with `petgate promote`, which asks the gate; not with this page's button or aliases."


def _objection(check: Check, artifacts: str) -> str:
    text, line = _text(str(check)), _first_line(check)
    return (
        CITATION.sub(lambda cited: f"[{cited[0]}]({artifacts}/{_scan_file(line)})", text, 1) if line else text
    )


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
