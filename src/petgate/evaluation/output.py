"""The files of an evaluation."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from petgate import atomic
from petgate.cohort.table import as_text
from petgate.evaluation.verdict import Verdict

VERDICT = "verdict.json"
#: The columns, in any table, that hold the user's own words: the patient, and visits.
_USERS_TEXT = ("patient", "visit", "earlier", "later")

Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Evaluation:
    verdict: Verdict
    tables: Tables  # each becomes a CSV of that name; `metrics` has a row for every scan
    render_report: Callable[[Any, Tables], str]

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
            for name, table in self._with_text(lambda column: as_text).items():
                table.to_csv(staging / f"{name}.csv", index=False, float_format="%.10g", lineterminator="\n")
            (staging / "report.html").write_text(self.render_report(verdict, self.tables), encoding="utf-8")
            (staging / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
            (staging / VERDICT).write_text(verdict.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def anonymous(self) -> "Evaluation":
        """Patients and visits by their rank, for the registry's copy. One hold-out gives one numbering."""
        patients, visits = (sorted(set(self.tables["metrics"][column])) for column in ("patient", "visit"))
        names = {name: f"patient {rank}" for rank, name in enumerate(patients, 1)}
        numbers = {name: str(rank) for rank, name in enumerate(visits, 1)}
        return replace(self, tables=self._with_text(lambda column: names if column == "patient" else numbers))

    def _with_text(self, mapping_for: Callable[[str], Any]) -> Tables:
        return {
            name: table.assign(**{c: table[c].map(mapping_for(c)) for c in _USERS_TEXT if c in table})
            for name, table in self.tables.items()
        }


def read_metrics(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "metrics.csv", converters={"patient": str, "visit": str})
