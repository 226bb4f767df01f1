"""An evaluation's files: its tables, its verdict, and a report that is one page and loads nothing."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.evaluation.covariates import COVARIATE_COLUMNS
from petgate.evaluation.gate import Rule, Scores, Tables
from petgate.evaluation.population import Population
from petgate.evaluation.sample_size import SampleSize
from petgate.evaluation.subgroups import SUBGROUP_COLUMNS, Subgroups, subgroup_table
from petgate.evaluation.tables import USERS_TEXT, figure, p_value, with_interval, words, write_tables
from petgate.evaluation.task import (
    Gallery,
    Picture,
    Task,
    cautions_on,
    loosened,
    notes_on,
    policy_in_words,
    results_of,
    task_named,
)
from petgate.evaluation.verdict import Check, Verdict
from petgate.outputs import OutputKind, header_pattern, require_replaceable, starts_like, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERDICT, REPORT, SUMMARY = "verdict.json", "report.html", "summary.json"
#: For `starts_like`: every page of petgate's begins so.
PAGE_START = (
    rb"<!doctype html>.{0,120}content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
#: As `cohort_lines` cites scans.
CITATION = re.compile(r"[Cc]ohort lines? \d+(?:, \d+\b(?![.%]\d|%))*")


@dataclass(frozen=True, eq=False)
class Evaluation:
    verdict: Verdict
    tables: Tables  # each becomes a CSV of that name; `metrics` has a row for every scan
    details: Tables  # likewise: what only the report reads. An earlier petgate's evaluation has none.
    subgroups: Subgroups
    draw: Callable[[], Sequence[Picture]]  # slow the first time
    excluded: Mapping[int, Scan] = field(default_factory=dict)  # by line, for their reasons
    named: bool = True  # whether it tells who the patients are
    shows_patients: bool = True  # whether it has the pictures of real scans, which leave out the face
    versions_tried: int | None = None  # on its hold-out, this one included, where a registry counts them
    origin: Mapping[str, str] = field(default_factory=dict)  # for a report that is rebuilt: facts, by name
    warnings: Sequence[str] = ()  # likewise

    def pictures(self) -> list[Picture]:
        """Pictures of real scans are patient data even without a face."""
        return [picture for picture in self.draw() if self.shows_patients or not picture.of_patients]

    def report(self) -> str:
        """The text of `report.html`."""
        return self._page

    def scan_page(self, line: int) -> str:
        """What the report holds of one scan, as a page of its own."""
        return render(
            "scan.html", **self._context, line=line, rows=self.tables["metrics"].query(f"line == {line}")
        )

    @cached_property
    def _page(self) -> str:
        return render(f"{self.verdict.task}.html", **self._context)

    @cached_property
    def _context(self) -> dict[str, object]:
        verdict, task, pictures = self.verdict, task_named(self.verdict.task), self.pictures()
        rules, scans = task.gate.rules, self.tables["metrics"].drop_duplicates("line").sort_values("line")
        return {
            "verdict": verdict,
            "results": results_of(verdict),
            "loosened": loosened(verdict),
            "rules": {
                name: (rule.title, RuleTable.of(verdict, name, task.vois)) for name, rule in rules.items()
            },
            "faults": faults(verdict, rules),
            "notes": [*self.warnings, *(n for n in notes_on(verdict) if n not in (verdict.trends or ()))],
            "excluded": self.excluded,
            "named": self.named,
            "origin": self.origin,
            "pictures": {picture.name: picture for picture in pictures},
            "pictured": _by_line(pictures),
            "withheld": len(pictures) < len(self.draw()),
            "scans": {row["line"]: row for row in scans.to_dict("records")},
            "population": Population.of(scans, self.details.get("covariates")),
            "subgroups": self.subgroups,
            "sample_size": SampleSize.of(verdict),
            **task.page_context(task.scores(self.tables, verdict.rules, details=self.details)),
        }

    def write(self, folder: str | PathLike[str]) -> None:
        """Write its files into a folder. They may replace an earlier evaluation's, but nothing else."""
        verdict = self.verdict
        summary: dict[str, object] = {
            "verdict": verdict.verdict,
            "data": "simulated" if verdict.simulated else "real",
            "split": verdict.split or "holdout",
        }
        summary |= {
            name: round(v, 2) for name, v in results_of(verdict).headline().items() if math.isfinite(v)
        }
        with writing(Path(folder, VERDICT), _evaluation_kind(task_named(verdict.task))) as staged:
            write_tables(
                {**self.tables, **self.details, "subgroups": subgroup_table(self.subgroups.groups)},
                staged.parent,
            )
            staged.with_name(REPORT).write_text(self.report(), encoding="utf-8")
            staged.with_name(SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
            staged.write_text(verdict.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def anonymous(self) -> "Evaluation":
        """Patients and visits by their rank, for the registry's copy. One hold-out gives one numbering."""
        patients, visits = (sorted(set(self.tables["metrics"][column])) for column in ("patient", "visit"))
        names = {name: f"patient {rank}" for rank, name in enumerate(patients, 1)}
        numbers = {name: str(rank) for rank, name in enumerate(visits, 1)}
        tables = {
            name: table.assign(
                **{c: table[c].map(names if c == "patient" else numbers) for c in USERS_TEXT if c in table}
            )
            for name, table in self.tables.items()
        }
        return replace(self, tables=tables, excluded={}, named=False, shows_patients=False)

    def without_pictures(self) -> "Evaluation":
        return replace(self, draw=tuple)


def _by_line(pictures: Iterable[Picture]) -> dict[int, list[str]]:
    """The names of those that show each scan. Its largest focus stands for them all."""
    found: dict[int, dict[str, str]] = {}
    for picture in pictures:
        for line in picture.lines:
            kind = "focus" if picture.is_inset else picture.name
            found.setdefault(line, {}).setdefault(kind, picture.name)
    return {line: list(names.values()) for line, names in found.items()}


def require_evaluation_place(folder: Path, task: Task) -> None:
    """Raise `BadInput` now, rather than after the scoring, if `Evaluation.write` would refuse this folder."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(folder, "it is a file", "Name a folder")
    names = VERDICT, REPORT, SUMMARY, *(f"{name}.csv" for name in _columns(task))
    require_replaceable(_evaluation_kind(task), *(folder / name for name in names))


def detail_columns(task: Task) -> dict[str, Sequence[str]]:
    return {"covariates": COVARIATE_COLUMNS, **task.detail_columns}


def _columns(task: Task) -> dict[str, Sequence[str]]:
    return {**task.table_columns, **detail_columns(task), "subgroups": SUBGROUP_COLUMNS}


def _evaluation_kind(task: Task) -> OutputKind:
    starts = {f"{name}.csv": header_pattern(columns) for name, columns in _columns(task).items()} | {
        VERDICT: rb'{\s*"format": \d+,\s*"task": "%b",\s*"verdict":' % task.name.encode(),
        REPORT: PAGE_START,
        SUMMARY: rb'{\s*"verdict": "\w+",\s*"data": "(simulated|real)"',
    }
    return OutputKind(f"a file of an earlier {task.name} evaluation", partial(starts_like, patterns=starts))


def draw_all(verdict: Verdict, scores: Scores, gallery: Gallery | None) -> list[Picture]:
    """The task's charts and its pictures of scans, in the style that all share."""
    from petgate.evaluation.figures import png, style

    with style():
        drawn = [Picture(name, png(chart)) for name, chart in charts(verdict, scores)]
        return [*drawn, *(task_named(verdict.task).pictures(gallery) if gallery else ())]


def charts(verdict: Verdict, scores: Scores) -> Iterator[tuple[str, "Figure"]]:
    """By name. Draw them within `figures.style`."""
    from petgate.evaluation import subgroup_charts

    yield from subgroup_charts.charts(scores.subgroups, verdict.simulated)
    yield from task_named(verdict.task).charts(verdict, scores)


def read_metrics(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "metrics.csv", converters={"patient": str, "visit": str})


def render(template: str, **context: object) -> str:
    """A page from `templates/`, in which the context's text stays text."""
    return _templates().get_template(template).render(context)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("petgate.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": figure, "p_value": p_value, "words": words, "policy": policy_in_words}
    templates.filters |= {"cautions": cautions_on, "with_interval": with_interval, "linked": _linked}
    return templates


@pass_context
def _linked(context: Context, text: object) -> Markup:
    """Text in which each cohort line that is cited, or a bare line, leads to its row in the report."""
    known = {*context["scans"], *(one.line for one in context["verdict"].excluded or ())}

    def link(line: re.Match[str]) -> str:
        return f'<a href="#line-{line[0]}">{line[0]}</a>' if int(line[0]) in known else line[0]

    cited = CITATION if isinstance(text, str) else re.compile(r"\d+")
    return Markup(cited.sub(lambda found: re.sub(r"\d+", link, found[0]), str(escape(text))))


@dataclass(frozen=True)
class Fault:
    meaning: str
    worst: Check
    elsewhere: list[str]  # the other VOIs that fail the same check


@dataclass(frozen=True)
class RuleTable:
    """A check made in several VOIs is a row across them, and any other a line of its own."""

    checks: list[Check]
    vois: list[str]
    across: list[dict[str | None, Check]]
    single: list[Check]

    @classmethod
    def of(cls, verdict: Verdict, rule: str, order: Iterable[str] = ()) -> "RuleTable":
        checks = [check for check in verdict.checks if check.rule == rule]
        groups = _by_name(checks)
        across = [{check.voi: check for check in group} for group in groups if len(group) > 1]
        vois = [voi for voi in order if any(voi in row for row in across)]
        return cls(checks, vois, across, [group[0] for group in groups if len(group) == 1])

    def count(self, outcome: str) -> int:
        return sum(check.outcome == outcome for check in self.checks)


def faults(verdict: Verdict, rules: Mapping[str, Rule]) -> list[Fault]:
    """One for each kind of check that failed, with its worst case."""
    found = []
    for group in _by_name(check for check in verdict.checks if check.outcome == "fail"):
        worst = max(group, key=lambda c: math.inf if math.isnan(c.value) else abs(c.value - c.limit))
        known = rules[worst.rule].meanings
        meaning = next((text for start, text in known.items() if worst.name.startswith(start)), "Not met")
        found.append(Fault(meaning, worst, [words(str(c.voi)) for c in group if c is not worst]))
    return found


def _by_name(checks: Iterable[Check]) -> list[list[Check]]:
    groups = defaultdict(list)
    for check in checks:
        groups[check.rule, check.name, check.voi is None].append(check)
    return list(groups.values())
