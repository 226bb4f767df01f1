"""Registered models side by side, each with its latest verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from petgate import atomic
from petgate.errors import BadInput
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.verdict import Verdict
from petgate.registry import verdicts
from petgate.registry.history import read_history
from petgate.registry.store import Store
from petgate.registry.versions import Version, all_versions, find
from petgate.workflows.tasks.task import TASKS, task_named
from petgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class Standing:
    version: Version
    verdict: Verdict | None
    champion: bool
    versions_tried: int  # on the hold-out of its verdict


def compare(workspace: Workspace, models: Sequence[str] = ()) -> list[Standing]:
    """The named models; or else each recipe's newest version, and the champions."""
    store = Store(workspace.root)
    histories, known = {task: read_history(store, task) for task in TASKS}, all_versions(store, *TASKS)
    champions = [
        v for v in known if (champion := histories[v.task].champion) and champion.version == v.number
    ]
    if not models:
        recipes = {version.recipe for version in known}
        models = [name for name in workspace.params().models if name in recipes]
        models += sorted(recipes) + [version.name for version in champions]
    if not models:
        raise BadInput(workspace.root, "no model is registered yet", "Train them first: dvc repro")
    standings = []
    for version in dict.fromkeys(find(store, model, *TASKS) for model in models):
        history, kind = histories[version.task], task_named(version.task).verdict_type
        entry = next(iter(history.evaluations(version.number)), None)
        verdict = verdicts.load(store, version, entry, kind).verdict if entry else None
        tried = history.versions_tried(entry.holdout_sha256) if entry else 0
        standings.append(Standing(version, verdict, version in champions, tried))
    return standings


def best_that_passed(standings: Sequence[Standing]) -> list[Version]:
    """One for each task that has any."""
    passed = [s for s in standings if s.verdict and s.verdict.verdict == "pass"]
    passed.sort(key=lambda s: task_named(s.version.task).error(s.verdict), reverse=True)
    return list({standing.version.task: standing.version for standing in passed}.values())


def write_comparison(standings: Sequence[Standing], folder: Path) -> None:
    from petgate.evaluation.attenuation.plots import plot_comparison

    judged = [standing.verdict for standing in standings if standing.verdict]
    rows = [
        v.model_dump(include={"model", "verdict", "policy", "simulated"})
        | {"holdout_sha256": v.hashes.holdout}
        | v.figures()
        for v in judged
    ]
    plotted = [verdict for verdict in judged if isinstance(verdict, AttenuationVerdict)]
    with atomic.staged_files(folder) as staging:
        pd.DataFrame(rows).to_csv(staging / "comparison.csv", index=False, float_format="%.6g")
        plot_comparison(
            [v for v in plotted if v.hashes.holdout == plotted[0].hashes.holdout], staging / "comparison.png"
        )
