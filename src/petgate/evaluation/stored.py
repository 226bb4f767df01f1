"""An evaluation read back from its folder, whichever petgate wrote it, with its patients as numbers."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from petgate.cohort.table import unguard
from petgate.errors import BadInput
from petgate.evaluation.gate import Scores
from petgate.evaluation.report import REPORT, VERDICT, Evaluation, charts, detail_columns
from petgate.evaluation.tables import USERS_TEXT
from petgate.evaluation.task import Picture, task_named
from petgate.evaluation.verdict import Verdict, read_verdict

_TEXT = (*USERS_TEXT, "factor", "level")
_TYPES = {"lesion": "Int64", "agree": "boolean", "number": "float"}
_GIVES = {
    "covariates": "the scans' covariates",
    "detections": "detections, MTV and TLG",
    "foci": "the list of foci",
    "histograms": "the counts of the joint histograms",
}
_AGAIN = "Evaluate again"
#: A picture of scans; and one in a page from before pictures said what they show.
_MARKED = re.compile(r'<img data-name="([\w-]+)" data-lines="([\d ]+)" data-real="(\d)" src="[^,"]+,([^"]+)"')
_UNMARKED = re.compile(r'<figure id="([\w-]+)">\s*<img src="[^,"]+,([^"]+)"(.*?)</figure>', re.DOTALL)


def read_evaluation(folder: Path, pictures_from: Sequence[Path] = ()) -> Evaluation:
    """Its charts are drawn again, as SVG too, and its pictures of scans are those of its page.

    Args:
        folder: As `Evaluation.write` left it.
        pictures_from: Other copies of it, which may have more pictures. Those of other verdicts are ignored.
    """
    if not (folder / VERDICT).is_file():
        raise BadInput(folder, f"it holds no {VERDICT}", "Name the folder that `petgate evaluate` wrote")
    verdict = read_verdict(folder / VERDICT)
    task = task_named(verdict.task)
    tables = {name: _read_table(folder, name, columns) for name, columns in task.table_columns.items()}
    if tables["metrics"]["line"].nunique() != verdict.scans:
        raise BadInput(folder / "metrics.csv", f"its scans are not the {verdict.scans} of {VERDICT}", _AGAIN)
    kept = {name: c for name, c in detail_columns(task).items() if (folder / f"{name}.csv").exists()}
    details = {name: _read_table(folder, name, columns) for name, columns in kept.items()}
    scores = task.scores(tables, verdict.rules, details=details)
    copies = [folder, *(other for other in pictures_from if _is_copy(other, folder))]
    stored = max((_pictures_in(copy / REPORT, verdict) for copy in copies), key=len)
    lacking = [name for name in detail_columns(task) if name not in kept]
    warning = (
        f"This evaluation was stored without {'; '.join(_GIVES[name] for name in lacking)}, as by an "
        "earlier petgate, so parts of this report are missing. Evaluate again to have them."
    )
    draw = cache(lambda: _with_charts(stored, verdict, scores))
    evaluation = Evaluation(
        verdict, tables, details, scores.subgroups, draw, warnings=[warning] * bool(lacking)
    )
    if _is_numbered(tables["metrics"]):
        return replace(evaluation, named=False)
    return replace(evaluation.anonymous(), shows_patients=True)


def _read_table(folder: Path, name: str, columns: Sequence[str]) -> pd.DataFrame:
    """With today's columns, of which those that it lacks are empty."""
    path = folder / f"{name}.csv"
    try:
        table = pd.read_csv(path, converters=dict.fromkeys(_TEXT, lambda cell: unguard(cell) or None))
        if list(table.columns[:3]) != list(columns[:3]):
            raise ValueError("another header")
        table = table.reindex(columns=columns)
        for column in table.select_dtypes("string").columns.difference(_TEXT):
            if table[column].str.fullmatch(r"\s*[-+]?\d[\d.,e-]*\s*").any():
                raise ValueError("text among numbers")
        return table.astype({column: kind for column, kind in _TYPES.items() if column in table})
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(path, "it is missing, or not as petgate wrote it", _AGAIN) from error


def _is_numbered(metrics: pd.DataFrame) -> bool:
    """Numbering again would change the numbers, since patient 10 sorts before patient 2."""
    patients, visits = (set(metrics[column]) for column in ("patient", "visit"))
    ranks = [
        {f"{start}{n + 1}" for n in range(len(one))} for start, one in (("patient ", patients), ("", visits))
    ]
    return [patients, visits] == ranks


def _is_copy(other: Path, folder: Path) -> bool:
    return (other / VERDICT).is_file() and (other / VERDICT).read_bytes() == (folder / VERDICT).read_bytes()


def _pictures_in(page: Path, verdict: Verdict) -> list[Picture]:
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    found = [
        Picture(name, base64.b64decode(data), tuple(map(int, lines.split())), real == "1")
        for name, lines, real, data in _MARKED.findall(text)
    ]
    # A real scan is taken only from a page that says that it left out the face.
    faceless = "less the face" in text
    for name, data, caption in _UNMARKED.findall(text):
        lines = tuple(map(int, re.findall(r"^ *Line (\d+):", caption, re.MULTILINE)))
        if not lines or faceless or (verdict.domain and verdict.domain.all_simulated):
            found.append(Picture(name, base64.b64decode(data), lines, faceless and bool(lines)))
    return found


def _with_charts(stored: Sequence[Picture], verdict: Verdict, scores: Scores) -> list[Picture]:
    from petgate.evaluation.figures import style
    from petgate.evaluation.vector import for_print

    with style():
        drawn = {name: for_print(name, chart) for name, chart in charts(verdict, scores)}
    return list(({picture.name: picture for picture in stored} | drawn).values())
