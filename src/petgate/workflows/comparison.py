"""Registered models side by side, each with its latest verdict."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from petgate import atomic
from petgate.cohort.table import as_text
from petgate.errors import BadInput
from petgate.evaluation.comparison import Comparison, Entrant, PairedTest
from petgate.evaluation.report import render
from petgate.evaluation.verdict import Figure, Verdict
from petgate.registry import verdicts
from petgate.registry.history import read_history
from petgate.registry.receipts import read_receipts
from petgate.registry.store import Store
from petgate.registry.versions import Version, all_versions, find, is_pretrained
from petgate.workflows.tasks.task import TASKS, task_named
from petgate.workflows.workspace import Workspace

PAGE = "comparison.html"


@dataclass(frozen=True, eq=False)
class Standing:
    version: Version
    verdict: Verdict | None
    metrics: pd.DataFrame | None
    champion: bool
    pretrained: bool
    versions_tried: int  # on the hold-out of its verdict

    @property
    def name(self) -> str:
        """As its run is called in MLflow."""
        return f"{self.version.recipe} v{self.version.number}"


def compare(workspace: Workspace, models: Sequence[str] = ()) -> list[Standing]:
    """The named models; or else each recipe's newest version, and the champions."""
    store = Store(workspace.root)
    histories, known = {task: read_history(store, task) for task in TASKS}, all_versions(store, *TASKS)
    champions = [
        v for v in known if (champion := histories[v.task].champion) and champion.version == v.number
    ]
    if not models:
        recipes = {version.recipe for version in known}
        if store.shared and (receipts := read_receipts(workspace.root)):  # leave out the colleagues' models
            hashes = {version.sha256 for version in known}
            recipes = {name for name, receipt in receipts.items() if receipt.sha256 in hashes}
        models = [name for name in workspace.params().models if name in recipes]
        models += sorted(recipes) + [version.name for version in champions]
    if not models:
        raise BadInput(workspace.root, "no model is registered yet", "Train them first: dvc repro")
    standings = []
    for version in dict.fromkeys(find(store, model, *TASKS) for model in models):
        history, verdict, metrics, tried = histories[version.task], None, None, 0
        for entry in history.evaluations(version.number)[:1]:
            recorded = verdicts.load(store, version, entry, task_named(version.task).verdict_type)
            verdict, metrics = recorded.verdict, recorded.metrics
            tried = history.versions_tried(entry.holdout_sha256)
        pretrained = is_pretrained(store, version)
        standings.append(Standing(version, verdict, metrics, version in champions, pretrained, tried))
    return standings


def best_that_passed(standings: Sequence[Standing]) -> list[Version]:
    """One for each task that has any."""
    return best([s for s in standings if s.verdict and s.verdict.verdict == "pass"])


def best(standings: Sequence[Standing]) -> list[Version]:
    """Of each task, the evaluated version with the lowest error, whatever its verdict."""
    judged = [standing for standing in standings if standing.verdict]
    judged.sort(key=lambda s: task_named(s.version.task).error(s.verdict), reverse=True)
    return list({standing.version.task: standing.version for standing in judged}.values())


def side_by_side(standings: Sequence[Standing]) -> list[tuple[Comparison, list[Standing]]]:
    """One for each task and hold-out: figures from two hold-outs cannot be compared."""
    groups = defaultdict(list)
    for one in sorted(standings, key=lambda standing: TASKS.index(standing.version.task)):
        if one.verdict and one.metrics is not None:
            entrant = Entrant(one.name, one.verdict, one.metrics, one.pretrained)
            groups[one.version.task, one.verdict.hashes.holdout].append((entrant, one))
    return [
        (task_named(task).compare([entrant for entrant, _ in group]), [one for _, one in group])
        for (task, _), group in groups.items()
    ]


def as_json(standings: Sequence[Standing]) -> str:
    """Strict JSON, with what is undefined or infinite written as in `verdict.json`."""
    figures = TypeAdapter(dict[str, Figure])
    models = [
        _facts(one)
        | {"champion": one.champion, "versions_tried": one.versions_tried}
        | {"reason": one.verdict and one.verdict.reason}
        | {"figures": figures.dump_python(one.verdict.figures() if one.verdict else {}, mode="json")}
        for one in standings
    ]
    tests = _test_rows([comparison for comparison, _ in side_by_side(standings)])
    return json.dumps({"format": 1, "models": models, "paired_tests": tests}, indent=2, allow_nan=False)


def write_comparison(standings: Sequence[Standing], folder: Path) -> None:
    """The files do not name the champion, since they outlive a promotion."""
    comparisons = [comparison for comparison, _ in side_by_side(standings)]
    pictures = [comparison.draw() for comparison in comparisons]
    page = render(
        PAGE,
        comparisons=list(zip(comparisons, pictures, strict=True)),
        simulated=any(comparison.simulated for comparison in comparisons),
        tried={one.verdict.hashes.holdout: one.versions_tried for one in standings if one.verdict},
        unevaluated=[one.version for one in standings if not one.verdict],
    )
    columns = ["task", *PairedTest.model_fields, "model_pretrained", "against_pretrained", "simulated"]
    tables = {
        "comparison": pd.DataFrame([_facts(one) | one.verdict.figures() for one in standings if one.verdict]),
        "paired_tests": pd.DataFrame(_test_rows(comparisons), columns=columns),
    }
    with atomic.staged_files(folder) as staging:
        (staging / PAGE).write_text(page, encoding="utf-8")
        for name, table in tables.items():
            guarded = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
            guarded.to_csv(staging / f"{name}.csv", index=False, float_format="%.6g")
        for picture in pictures[:1]:
            (staging / "comparison.png").write_bytes(picture.png)


def _facts(standing: Standing) -> dict[str, Any]:
    verdict = standing.verdict
    return {
        "model": str(standing.version),
        "verdict": verdict and verdict.verdict,
        "policy": verdict and verdict.policy,
        "simulated": verdict and verdict.simulated,
        "holdout_sha256": verdict and verdict.hashes.holdout,
        "name": standing.name,
        "task": standing.version.task,
        "version": standing.version.number,
        "recipe": standing.version.recipe,
        "pretrained": standing.pretrained,
    }


def _test_rows(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    return [
        {"task": model.verdict.task, **test.model_dump(mode="json")}
        | {"model_pretrained": model.pretrained, "against_pretrained": other.pretrained}
        | {"simulated": comparison.simulated}
        for comparison in comparisons
        for (model, other), tests in comparison.tests.items()
        for test in tests.values()
    ]
