"""The folds' scores together: the pooled table, the files, and what MLflow shows. None is a verdict."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from petgate import atomic, hashing
from petgate.errors import BadInput
from petgate.evaluation.comparison import PRETRAINED
from petgate.evaluation.output import Tables, write_tables
from petgate.evaluation.pooling import Pooled
from petgate.workflows.crossval.fold import FORMAT, Fold, Outcome

if TYPE_CHECKING:
    from petgate.registry.store import Store

_TABLE, _SUMMARY = "table.csv", "summary.json"


@dataclass(frozen=True, eq=False)
class Results:
    folds: Sequence[Fold]
    outcomes: Sequence[Outcome]
    pooled: Pooled
    left_out: Sequence[int]  # lines of the split train that lack this task's images

    @classmethod
    def of(cls, folds: Sequence[Fold], left_out: Sequence[int]) -> "Results":
        outcomes = []
        for fold in folds:
            if not (outcome := fold.outcome()):
                raise BadInput(fold.outcome_file, "it is missing, though its fold has ended", "Run again")
            outcomes.append(outcome)
        pooled = folds[0].recipe.task.pool(_joined(outcomes), folds[0].policy)
        if _pretrained(folds):
            note = f"{pooled.table.note}\nEach fold's model was {PRETRAINED}."
            pooled = replace(pooled, table=replace(pooled.table, note=note))
        return cls(folds, outcomes, pooled, left_out)

    @property
    def simulated(self) -> bool:
        return any(outcome.simulated for outcome in self.outcomes)

    @property
    def patients(self) -> int:
        return len({scan.identity for fold in self.folds for scan in fold.division.test})

    @property
    def scheme(self) -> str:
        return "leave-one-out" if len(self.folds) == self.patients else f"{len(self.folds)}-fold"

    @property
    def sha256(self) -> str:
        return hashing.of_record([self.folds[0].recipe.name, [fold.scoring_sha256 for fold in self.folds]])

    def write(self, target: Path) -> list[Path]:
        """Gives those of the files that name no patient."""
        data = "simulated" if self.simulated else "real"
        summary = {"format": FORMAT, "data": data, "scheme": self.scheme, "patients": self.patients}
        summary |= {"pretrained": _pretrained(self.folds)}
        summary |= {name: round(value, 4) for name, value in _finite(self.pooled.figures).items()}
        folds = [
            (number, scan.patient, scan.visit, scan.line, fold.folder.name)
            for number, fold in enumerate(self.folds, 1)
            for scan in fold.division.test
        ]
        tables = {
            **self.pooled.tables,
            "folds": pd.DataFrame(folds, columns=["fold", "patient", "visit", "line", "folder"]),
            Path(_TABLE).stem: self.pooled.figures_table.assign(data=data, pretrained=summary["pretrained"]),
        }
        with atomic.staged_folder(target) as folder:
            write_tables(tables, folder)
            (folder / _SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
        return [target / _TABLE, target / _SUMMARY]

    def record(self, store: "Store", profile: str, files: Sequence[Path]) -> None:
        from petgate.registry.nested import Shown, record_nested

        recipe, seed = self.folds[0].recipe, self.folds[0].seed
        tags = {"recipe": recipe.name, "data": "simulated" if self.simulated else "real"}
        children = (
            Shown(
                f"{recipe.name} fold {number}",
                {"learning_scans": len(fold.division.learning), "test_scans": len(fold.division.test)},
                tags | {"folder": fold.folder.name},
                _finite(outcome.figures),
                outcome.curves,
            )
            for number, (fold, outcome) in enumerate(zip(self.folds, self.outcomes, strict=True), 1)
        )
        params = recipe.as_params() | {"recipe": recipe.name, "profile": profile, "seed": seed}
        params |= {"scheme": self.scheme, "patients": self.patients}
        parent = Shown(
            f"{recipe.name}, {self.scheme}", params, tags, _finite(self.pooled.figures), files=files
        )
        record_nested(store, f"{recipe.task.name}-crossval", self.sha256, parent, children)


def _pretrained(folds: Sequence[Fold]) -> bool:
    return bool(folds[0].recipe.as_params().get("pretrained"))


def _joined(outcomes: Sequence[Outcome]) -> Tables:
    return {
        name: pd.DataFrame(
            [[*row, number] for number, one in enumerate(outcomes, 1) for row in one.tables[name]["data"]],
            columns=[*table["columns"], "fold"],
        )
        for name, table in outcomes[0].tables.items()
    }


def _finite(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if math.isfinite(value)}
