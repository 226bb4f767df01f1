"""The files of an evaluation."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from petgate import atomic
from petgate.cohort.table import as_text
from petgate.evaluation.report import Picture, render
from petgate.evaluation.verdict import Verdict

VERDICT, REPORT = "verdict.json", "report.html"
#: The columns, in any table, that hold the user's own words: the patient, and visits.
_USERS_TEXT = ("patient", "visit", "earlier", "later")

Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Evaluation:
    verdict: Verdict
    tables: Tables  # each becomes a CSV of that name; `metrics` has a row for every scan
    page_context: Callable[[Any, Tables], Mapping[str, object]]  # what the task's template needs
    draw: Callable[[], Sequence[Picture]]  # slow the first time
    named: bool = True  # whether it tells who the patients are

    def pictures(self) -> list[Picture]:
        """A plane through a head, or a projection of it, can show a face: they go where names go."""
        return [picture for picture in self.draw() if self.named or not picture.of_patients]

    def report(self) -> str:
        pictures = self.pictures()
        return render(
            f"{self.verdict.task}.html",
            verdict=self.verdict,
            pictures={picture.name: picture for picture in pictures},
            withheld=len(pictures) < len(self.draw()),
            scans={
                row["line"]: row for row in self.tables["metrics"].drop_duplicates("line").to_dict("records")
            },
            **self.page_context(self.verdict, self.tables),
        )

    def write(self, folder: Path) -> None:
        verdict = self.verdict
        summary: dict[str, object] = {
            "verdict": verdict.verdict,
            "data": "simulated" if verdict.simulated else "real",
        }
        summary |= {
            name: round(value, 2) for name, value in verdict.headline().items() if math.isfinite(value)
        }
        with atomic.staged_files(folder) as staging:
            write_tables(self.tables, staging)
            (staging / REPORT).write_text(self.report(), encoding="utf-8")
            (staging / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
            (staging / VERDICT).write_text(verdict.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def anonymous(self) -> "Evaluation":
        """Patients and visits by their rank, for the registry's copy. One hold-out gives one numbering."""
        patients, visits = (sorted(set(self.tables["metrics"][column])) for column in ("patient", "visit"))
        names = {name: f"patient {rank}" for rank, name in enumerate(patients, 1)}
        numbers = {name: str(rank) for rank, name in enumerate(visits, 1)}
        tables = _with_text(self.tables, lambda column: names if column == "patient" else numbers)
        return replace(self, tables=tables, named=False)

    def without_pictures(self) -> "Evaluation":
        return replace(self, draw=tuple)


def write_tables(tables: Tables, folder: Path) -> None:
    for name, table in _with_text(tables, lambda column: as_text).items():
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.10g", lineterminator="\n")


def _with_text(tables: Tables, mapping_for: Callable[[str], Any]) -> Tables:
    return {
        name: table.assign(**{c: table[c].map(mapping_for(c)) for c in _USERS_TEXT if c in table})
        for name, table in tables.items()
    }


def read_metrics(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "metrics.csv", converters={"patient": str, "visit": str})
