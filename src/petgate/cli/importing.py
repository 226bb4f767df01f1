"""`petgate import`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from petgate.cli.console import console, new_table, progress
from petgate.errors import BadInput

if TYPE_CHECKING:
    from petgate.cohort.importing.merge import Outcome
    from petgate.workflows.importing import Report

_GATE_PATIENTS = 10
_PATHS_SHOWN = 10
_WANTED = {"nac": "NAC", "ac": "AC", "ct": "CT", "organs": "organs", "lesions": "lesions"}


def import_scans(
    source: Annotated[Path, Argument(help="A folder tree or .zip of DICOM, or a .csv that lists files.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Read and report; write nothing.")] = False,
    names: Annotated[Path | None, Option(help="YAML that maps your structure names and labels.")] = None,
    prefer: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT", help="Of several reconstructions, take the one so described. May be repeated."
        ),
    ] = None,
    split: Annotated[
        Literal["train", "validation", "holdout"] | None,
        Option(metavar="NAME", help="Put all new patients in train, validation or holdout."),
    ] = None,
    replace_simulated: Annotated[
        bool, Option("--replace-simulated", help="Delete the simulated cohort.")
    ] = False,
    mix: Annotated[bool, Option("--mix", help="Keep real and simulated scans together.")] = False,
    show_sources: Annotated[
        bool, Option("--show-sources", help="Print paths, which may name patients.")
    ] = False,
) -> None:
    """Bring your own scans into the workspace, under pseudonyms.

    They go into data/, which DVC versions. The source is never changed. Run it again to resume or add to it.
    """
    from petgate.workflows.importing import Request, import_source
    from petgate.workflows.recipes import drop_untrainable
    from petgate.workflows.workspace import Workspace

    request = Request(source, names, tuple(prefer or ()), split, dry_run, mix, replace_simulated)
    workspace = Workspace.find()
    report = import_source(workspace, request, progress)
    outcomes = sorted(report.outcomes, key=lambda one: (one.pseudonym, int(one.folder.name[4:])))
    _show_exams(outcomes, report, show_sources)
    _show_skipped(report, show_sources)
    locate = "" if show_sources else "; --show-sources prints their paths"
    if not report.imported:
        raise BadInput("the source", "it holds no exam with a usable AC", f"See the reasons above{locate}")
    for name, missing in ({} if dry_run else drop_untrainable(workspace, report.cohort)).items():
        _say(f"No exam has {missing}, so {name} is taken out of params.yaml. Put it back when some do.")
    _show_cohort(report, dry_run)
    if report.faults:
        cause = f"some of it was refused, and the rest {'can be' if dry_run else 'was'} imported"
        raise BadInput("the source", cause, f"Mend the scans above and import again{locate}")


def _say(text: str) -> None:
    console.print(text.encode(errors="replace").decode(), soft_wrap=True)


def _show_exams(outcomes: list["Outcome"], report: "Report", show_sources: bool) -> None:
    table = new_table("patient", "exam", "visit", "split", "has", "lacks", "result")
    for one in outcomes:
        has = set(one.columns) - ({"organs"} if one.receipt and one.receipt.outline_only else set())
        table.add_row(
            one.pseudonym,
            one.folder.name,
            one.row.visit if one.row else "",
            one.row.split if one.row else "",
            " ".join(name for column, name in _WANTED.items() if column in has),
            " ".join(
                name for column, name in _WANTED.items() if column not in has and one.state != "refused"
            ),
            one.state,
        )
    if outcomes:
        console.print(table)
    for one in outcomes:
        notes = list(one.notes)
        if one.receipt and "nac" not in one.columns:
            notes.insert(0, "It has no NAC, so attenuation correction neither trains nor scores on it.")
        if show_sources:
            notes.append(f"From {report.where(one.exam.origin)}")
        if notes:
            line = f" (line {one.exam.line})" if one.exam.line else ""
            _say("\n  ".join([f"{one.pseudonym} {one.folder.name}{line}:", *notes]))


def _show_skipped(report: "Report", show_sources: bool) -> None:
    if report.skipped:
        _say("\nSkipped:")
    for pseudonym, one in report.skipped:
        _say(f"  {one.what}{f' of {pseudonym}' if pseudonym else ''}: {one.why}")
        for path in one.paths[:_PATHS_SHOWN] if show_sources else ():
            _say(f"    {report.where(path)}")


def _show_cohort(report: "Report", dry_run: bool) -> None:
    from petgate.cohort.manifest import SPLITS

    paired = Counter({row.patient: row.split for row in report.cohort if row.nac}.values())
    counts = ", ".join(f"{paired[split]} {split}" for split in SPLITS)
    _say(f"\nPatients with NAC and AC: {counts}.")
    if paired["holdout"] < _GATE_PATIENTS:
        _say(f"The gate needs {_GATE_PATIENTS} hold-out patients with lesions: until then no model can pass.")
    if report.old_table:
        _say(f"cohort.csv now has petgate's columns only; your version is kept as {report.old_table}.")
    if dry_run:
        _say("Dry run: nothing was written, and new pseudonyms are not kept.")
    else:
        _say("data.dvc is up to date. Back up .petgate/pseudonyms.json: it alone says who is who.")
        _say("Next: `petgate check`, commit data.dvc, then `dvc repro`.")
