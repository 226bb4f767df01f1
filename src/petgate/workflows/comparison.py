"""Registered models side by side, each with its latest verdict."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import TypeAdapter

from petgate.errors import BadInput, require_existing
from petgate.evaluation.comparison import Comparison, Entrant, PairedTest
from petgate.evaluation.report import PAGE_START, VERDICT, read_metrics, render, require_evaluation_place
from petgate.evaluation.tables import write_tables
from petgate.evaluation.task import results_of, task_named
from petgate.evaluation.verdict import Value, Verdict, read_verdict
from petgate.imaging.units import Gives
from petgate.models.lineage import Lineage
from petgate.models.model import TASKS
from petgate.outputs import OutputKind, header_pattern, require_replaceable, starts_like, writing
from petgate.registry.history import read_history
from petgate.registry.promotion import load_evaluation
from petgate.registry.store import Store
from petgate.registry.versions import Version, all_versions, find, is_pretrained, read_receipts
from petgate.workflows.workspace import Workspace

if TYPE_CHECKING:
    from petgate.workflows.trial import Trial

PAGE = "comparison.html"
_TEST_COLUMNS = ["task", *PairedTest.model_fields, "model_pretrained", "against_pretrained", "simulated"]


@dataclass(frozen=True, eq=False)
class Compared:
    """A registered version; or with no version, a folder of predictions or an experiment's model."""

    recipe: str
    verdict: Verdict | None
    metrics: pd.DataFrame | None
    version: Version | None = None
    champion: bool = False
    pretrained: bool = False
    versions_tried: int | None = None  # on the hold-out of its verdict, where a registry counts them

    @property
    def name(self) -> str:
        """As its run is called in MLflow."""
        return f"{self.recipe} v{self.version.number}" if self.version else self.recipe

    def __str__(self) -> str:
        return str(self.version or self.recipe)


def compare_predictions(
    trial: "Trial", folders: Sequence[Path], gives: Sequence[Gives], out: Path | None
) -> list[Compared]:
    """Score each folder, and write its evaluation into a folder of its name in `out`."""
    places = [Path(os.path.abspath(require_existing(folder))) for folder in folders]  # noqa: PTH100 (keeps links)
    if len({place.resolve() for place in places}) < len(places):
        raise BadInput("--predictions", "one folder is named twice", "Name each once")
    if len(gives) not in (0, 1, len(folders)):
        raise BadInput("--gives", "it is given for some folders only", "Give it once, or once for each")
    spellings = (["-".join(place.parts[1:][-depth:]) for place in places] for depth in range(1, 100))
    names = next(names for names in spellings if len({*map(str.casefold, names)}) == len(names))
    if out:
        require_replaceable(_COMPARISON, *(out / name for name in _STARTS))
        for name in names:
            require_evaluation_place(out / name, task_named("attenuation"))
    scored = [
        replace(trial, out=out and out / name).of_predictions(folder, kind)
        for name, folder, kind in zip(names, folders, cycle(gives or list[Gives](["ac"])), strict=False)
    ]
    compared = []
    for name, evaluation in zip(names, scored, strict=True):
        verdict = evaluation.verdict.model_copy(update={"model": name})
        if out:
            replace(evaluation, verdict=verdict).write(out / name)
        compared.append(
            Compared(name, verdict, evaluation.tables["metrics"], versions_tried=scored[-1].versions_tried)
        )
    return compared


def compare_experiment(workspace: Workspace, models: Sequence[str]) -> list[Compared]:
    """The evaluations that an experiment's stages have just written."""
    compared = []
    for name in models or workspace.params().models:
        folder, params = (
            workspace.results / "evaluations" / name,
            Lineage.load(workspace.model_folder(name)).params,
        )
        verdict = read_verdict(require_existing(folder / VERDICT))
        compared.append(
            Compared(name, verdict, read_metrics(folder), pretrained=bool(params.get("pretrained")))
        )
    return compared


def compare(workspace: Workspace, models: Sequence[str] = ()) -> list[Compared]:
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
        standings.append(
            Compared(version.recipe, verdict, metrics, version, version in champions, pretrained, tried)
        )
    return standings


def best_that_passed(standings: Sequence[Compared]) -> list[Version]:
    """One for each task that has any."""
    return best([s for s in standings if s.verdict and s.verdict.verdict == "pass"])


def best(standings: Sequence[Compared]) -> list[Version]:
    """Of each task, the evaluated version with the lowest error, whatever its verdict."""
    errors = {
        one.version: results_of(one.verdict).error() for one in standings if one.verdict and one.version
    }
    return list(
        {version.task: version for version in sorted(errors, key=errors.__getitem__, reverse=True)}.values()
    )


def side_by_side(standings: Sequence[Compared]) -> list[tuple[Comparison, list[Compared]]]:
    """One for each task and hold-out: figures from two hold-outs cannot be compared."""
    groups = defaultdict(list)
    for one in standings:
        if one.verdict and one.metrics is not None:
            entrant = Entrant(one.name, one.verdict, one.metrics, one.pretrained)
            groups[TASKS.index(one.verdict.task), one.verdict.hashes.holdout].append((entrant, one))
    return [
        (Comparison.of([entrant for entrant, _ in group]), [one for _, one in group])
        for _, group in sorted(groups.items(), key=lambda item: item[0][0])
    ]


def as_json(standings: Sequence[Compared]) -> str:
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


def write_comparison(standings: Sequence[Compared], folder: Path) -> None:
    """The files do not name the champion, since they outlive a promotion."""
    comparisons = [comparison for comparison, _ in side_by_side(standings)]
    pictures = [comparison.draw() for comparison in comparisons]
    page = render(
        PAGE,
        comparisons=list(zip(comparisons, pictures, strict=True)),
        simulated=any(comparison.simulated for comparison in comparisons),
        tried={one.verdict.hashes.holdout: one.versions_tried for one in standings if one.verdict},
        unevaluated=[one for one in standings if not one.verdict],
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


_STARTS = {
    PAGE: PAGE_START,
    "comparison.csv": rb"(model,verdict,policy,simulated,holdout_sha256,[\w,]*)?\r?\n",
    "paired_tests.csv": header_pattern(_TEST_COLUMNS),
    "comparison.png": b".{0,200}Software.petgate",
}


def _is_comparison(path: Path) -> bool:
    """A picture with no sign of its own is known by the page beside it."""
    is_ours = partial(starts_like, patterns=_STARTS)
    return is_ours(path) or (path.suffix == ".png" and path.is_file() and is_ours(path.with_name(PAGE)))


_COMPARISON = OutputKind("a file of an earlier comparison", _is_comparison)


def _facts(standing: Compared) -> dict[str, Any]:
    verdict = standing.verdict
    return {
        "model": str(standing),
        "verdict": verdict and verdict.verdict,
        "policy": verdict and verdict.policy,
        "simulated": verdict and verdict.simulated,
        "holdout_sha256": verdict and verdict.hashes.holdout,
        "name": standing.name,
        "task": standing.version.task if standing.version else verdict and verdict.task,
        "version": standing.version and standing.version.number,
        "recipe": standing.recipe,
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
