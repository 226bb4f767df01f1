"""Registered models side by side, each with its latest verdict."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from petgate.errors import BadInput
from petgate.evaluation.comparison import Comparison, Entrant, PairedTest
from petgate.evaluation.report import PAGE_START, render
from petgate.evaluation.tables import write_tables
from petgate.evaluation.task import results_of
from petgate.evaluation.verdict import Value, Verdict
from petgate.models.model import TASKS
from petgate.outputs import OutputKind, header_pattern, starts_like, writing
from petgate.registry.history import read_history
from petgate.registry.promotion import load_evaluation
from petgate.registry.store import Store
from petgate.registry.versions import Version, all_versions, find, is_pretrained, read_receipts
from petgate.workflows.workspace import Workspace

PAGE = "comparison.html"
_TEST_COLUMNS = ["task", *PairedTest.model_fields, "model_pretrained", "against_pretrained", "simulated"]


@dataclass(frozen=True, eq=False)
class ComparedVersion:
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


def compare(workspace: Workspace, models: Sequence[str] = ()) -> list[ComparedVersion]:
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
        for entry in history.evaluations(version.number, version.sha256)[:1]:
            recorded = load_evaluation(store, version, entry)
            verdict, metrics = recorded.verdict, recorded.metrics
            tried = history.versions_tried(entry.holdout_sha256)
        pretrained = is_pretrained(store, version)
        standings.append(ComparedVersion(version, verdict, metrics, version in champions, pretrained, tried))
    return standings


def best_that_passed(standings: Sequence[ComparedVersion]) -> list[Version]:
    """One for each task that has any."""
    return best([s for s in standings if s.verdict and s.verdict.verdict == "pass"])


def best(standings: Sequence[ComparedVersion]) -> list[Version]:
    """Of each task, the evaluated version with the lowest error, whatever its verdict."""
    errors = {one.version: results_of(one.verdict).error() for one in standings if one.verdict}
    return list(
        {version.task: version for version in sorted(errors, key=errors.__getitem__, reverse=True)}.values()
    )


def side_by_side(standings: Sequence[ComparedVersion]) -> list[tuple[Comparison, list[ComparedVersion]]]:
    """One for each task and hold-out: figures from two hold-outs cannot be compared."""
    groups = defaultdict(list)
    for one in sorted(standings, key=lambda standing: TASKS.index(standing.version.task)):
        if one.verdict and one.metrics is not None:
            entrant = Entrant(one.name, one.verdict, one.metrics, one.pretrained)
            groups[one.version.task, one.verdict.hashes.holdout].append((entrant, one))
    return [
        (Comparison.of([entrant for entrant, _ in group]), [one for _, one in group])
        for group in groups.values()
    ]


def as_json(standings: Sequence[ComparedVersion]) -> str:
    """Strict JSON, with what is undefined or infinite written as in `verdict.json`."""
    figures = TypeAdapter(dict[str, Value])
    models = [
        _facts(one)
        | {"champion": one.champion, "versions_tried": one.versions_tried}
        | {"reason": one.verdict and one.verdict.reason}
        | {
            "figures": figures.dump_python(
                results_of(one.verdict).figures() if one.verdict else {}, mode="json"
            )
        }
        for one in standings
    ]
    tests = _test_rows([comparison for comparison, _ in side_by_side(standings)])
    return json.dumps({"format": 1, "models": models, "paired_tests": tests}, indent=2, allow_nan=False)


def write_comparison(standings: Sequence[ComparedVersion], folder: Path) -> None:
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
    tables = {
        "comparison": pd.DataFrame(
            [_facts(one) | results_of(one.verdict).figures() for one in standings if one.verdict]
        ),
        "paired_tests": pd.DataFrame(_test_rows(comparisons), columns=_TEST_COLUMNS),
    }
    with writing(folder / PAGE, _COMPARISON) as staged:
        staged.write_text(page, encoding="utf-8")
        write_tables(tables, staged.parent, digits=6)
        for picture in pictures[:1]:
            staged.with_name("comparison.png").write_bytes(picture.png)


def _is_comparison(path: Path) -> bool:
    starts = {
        PAGE: PAGE_START,
        "comparison.csv": rb"(model,verdict,policy,simulated,holdout_sha256,[\w,]*)?\r?\n",
        "paired_tests.csv": header_pattern(_TEST_COLUMNS),
    }
    # The picture bears no sign of its own, and is never written without the page.
    return starts_like(path.with_name(PAGE) if path.suffix == ".png" and path.is_file() else path, starts)


_COMPARISON = OutputKind("a file of an earlier comparison", _is_comparison)


def _facts(standing: ComparedVersion) -> dict[str, Any]:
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
