"""What the commands share: their arguments, and their output. Markup is off, so users' text stays text."""

import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from petgate.errors import require_existing


def existing(paths: Path | list[Path] | None) -> Path | list[Path] | None:
    """The callback of a path to read, which is so refused before anything slow is imported."""
    for path in paths if isinstance(paths, list) else filter(None, [paths]):
        require_existing(path)
    return paths


MODEL_HELP = "A recipe's name (its newest version), or TASK/VERSION such as attenuation/2."

ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP)]
NamedModel = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Otherwise the champion.")]
AllowUnvalidated = Annotated[
    bool,
    typer.Option(
        "--allow-unvalidated", help="Accept a scan unlike those the model passed on; mark the output."
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(help="The gate's limits: a name in evaluation/, or a file. Otherwise as in params.yaml."),
]
WORKERS_VARIABLE = "PETGATE_WORKERS"
WorkersOption = Annotated[
    str | None,
    typer.Option(
        envvar=WORKERS_VARIABLE,
        metavar="WHERE",
        help="Run on Dask: a number of processes here, a scheduler's tcp://HOST:PORT, or SLURM's FILE.yaml.",
    ),
]
Reason = Annotated[str, typer.Option(help="Why, for the history. Do not name a patient.")]


console = Console(markup=False, emoji=False, highlight=False)
_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)

_COLOURS = {"pass": "green", "fail": "red", "insufficient": "yellow"}
_SIMULATED = " (simulated data)"
_NARROWEST_NAME = 10


def new_table(*headers: str, title: str | None = None) -> Table:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


@contextmanager
def tracker(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `report(done, total)`: a bar on a terminal, and a line at each quarter in a log."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_stderr, disable=not _stderr.is_terminal) as bar:
        task = bar.add_task(label, total=None)

        def report(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if not _stderr.is_terminal and 4 * done // total > 4 * (done - 1) // total:
                _stderr.print(f"{label}: {done}/{total}")

        yield report


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield `advance()`, for a job whose length is known at the start."""
    steps = iter(range(1, total + 1))
    with tracker(label) as report:
        yield lambda: report(next(steps, total), max(total, 1))


if TYPE_CHECKING:
    from petgate.cohort.check import CheckReport
    from petgate.evaluation.tables import TextTable
    from petgate.evaluation.verdict import Verdict
    from petgate.registry.history import History, HistoryEntry
    from petgate.workflows.comparison import Compared


def print_findings(findings: "CheckReport") -> None:
    """A row is never broken across lines, so that it can be searched for and its path clicked."""
    cohort = findings.cohort
    rows = [("error", problem) for problem in findings.errors] + [("warning", p) for p in findings.warnings]
    if rows:
        console.print(f"{'':7}  {'Line':>4}  File: cause. Remedy.", style="bold")
    for severity, problem in rows:
        text = (
            f"  {problem.line or '':>4}  {os.path.relpath(problem.file)}: {problem.cause}. {problem.remedy}."
        )
        console.print(
            Text.assemble((f"{severity:7}", "red" if severity == "error" else "yellow"), text), soft_wrap=True
        )
    patients = len({scan.patient for scan in cohort.scans})
    console.print(
        f"Scans: {len(cohort.scans)}. Patients: {patients}. "
        f"Errors: {len(findings.errors)}. Warnings: {len(findings.warnings)}."
    )


def print_verdict(verdict: "Verdict", in_full: bool) -> None:
    from petgate.evaluation.task import notes_on, results_of

    results = results_of(verdict)
    for table in (results.table(), *results.details()) if in_full else ():
        print_table(table, verdict.simulated)
    console.print(_headline(verdict.model, verdict), verdict.reason, sep="\n")
    for check in verdict.objections if in_full else ():
        console.print(f"  {check}", soft_wrap=True)
    for note in notes_on(verdict):
        console.print(note, style="yellow")
    skipped = [check.voi or check.name for check in verdict.checks if check.outcome == "not_assessed"]
    if skipped:
        console.print(f"Not assessed: {'; '.join(dict.fromkeys(skipped))}.")


def print_comparison(standings: Sequence["Compared"]) -> None:
    from petgate.evaluation.task import cautions_on
    from petgate.workflows.comparison import side_by_side

    for comparison, group in side_by_side(standings):
        for table in comparison.terminal:
            print_table(table, comparison.simulated)
        if comparison.caveat:
            console.print(comparison.caveat)
        holdout = comparison.entrants[0].verdict.hashes.holdout
        if tried := group[0].versions_tried:
            console.print(f"Versions tried on this hold-out ({holdout[:8]}): {tried}.\n")
        for standing, entrant in zip(group, comparison.entrants, strict=True):
            name = str(standing) + ", pretrained" * standing.pretrained
            console.print(_headline(name + ", the champion" * standing.champion, entrant.verdict))
            console.print(
                Padding(
                    Text(" ".join([entrant.verdict.reason, *cautions_on(entrant.verdict)])),
                    (0, 0, 0, 2),
                    expand=False,
                )
            )
        console.print()
    for standing in standings:
        if standing.verdict is None:
            console.print(f"{standing}: not evaluated")


def print_history(records: Sequence["History"], events: Sequence["HistoryEntry"]) -> None:
    for event in events:
        outcome = "" if event.state == "done" else f" {event.state.upper()}"
        heading = f"{event.time:%Y-%m-%d %H:%M:%S} UTC  {event.user}  {event.action} {event.model}{outcome}"
        console.print(heading, style="bold", soft_wrap=True)
        if event.verdict:
            hashes = f"files {str(event.files_sha256)[:8]}, hold-out {str(event.holdout_sha256)[:8]}"
            console.print(f"  verdict: {event.verdict}, policy {event.policy}, {hashes}", soft_wrap=True)
        for label, text in (("reason", event.reason), ("note", event.detail.partition("\n")[0])):
            if text:
                console.print(f"  {label}: {text}", soft_wrap=True)
    for record in records:
        console.print(f"Champion of {record.task}: {record.champion.model if record.champion else 'none'}.")
        if not record.alias_agrees:
            console.print(
                f"Its alias was changed by hand; `petgate rollback {record.task}` puts it back.", style="red"
            )


def _headline(name: str, verdict: "Verdict") -> Text:
    from petgate.evaluation.task import policy_in_words

    outcome = verdict.verdict, f"bold {_COLOURS[verdict.verdict]}"
    return Text.assemble(
        f"{name}: ", outcome, f" under the policy {policy_in_words(verdict)}", _SIMULATED * verdict.simulated
    )


def print_table(text: "TextTable", simulated: bool) -> None:
    """Figures are never cut: a long name folds, and a heading takes a whole line."""
    console.print(text.title + _SIMULATED * simulated, style="bold")
    rows = [row for row in (text.headers, *text.rows) if len(row) > 1]
    # Every figure leaves room for a `*` after it, so that decimal points line up.
    longest, *widths = (
        max(len(line.rstrip("*")) for cell in column for line in cell.split("\n")) + 1
        for column in zip(*rows, strict=True)
    )
    name_width = max(min(longest, console.width - sum(widths) - len(widths)), _NARROWEST_NAME)
    for name, *cells in (text.headers, *text.rows):
        if not cells:
            console.print(name, style="bold underline")
            continue
        columns = textwrap.wrap(name, name_width), *(cell.split("\n") for cell in cells)
        for first, *others in zip_longest(*columns, fillvalue=""):
            figures = (
                (line if line.endswith("*") else line + " ").rjust(width + 1)
                for line, width in zip(others, widths, strict=True)
            )
            line = (first.ljust(name_width) + "".join(figures)).rstrip()
            console.print(line, style="bold" if cells == list(text.headers[1:]) else None, soft_wrap=True)
    if text.note:
        console.print(text.note)
