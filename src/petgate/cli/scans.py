"""`import`, `fetch`, `convert` and `check`: real scans."""

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from petgate.cli.console import console, existing, new_table, print_findings, progress, tracker
from petgate.cli.public import print_collections, print_public_exams
from petgate.errors import BadInput
from petgate.imaging.units import Formula, Units

if TYPE_CHECKING:
    from petgate.cohort.importing.merge import ExamOutcome
    from petgate.workflows.importing import ImportReport
    from petgate.workflows.workspace import Workspace

_Split = Annotated[
    Literal["train", "validation", "holdout"] | None,
    typer.Option(metavar="NAME", help="Put all new patients in train, validation or holdout."),
]
_ReplaceSimulated = Annotated[bool, typer.Option("--replace-simulated", help="Delete the simulated cohort.")]
_Mix = Annotated[bool, typer.Option("--mix", help="Keep real and simulated scans together.")]

_GATE_PATIENTS = 10
_PATHS_SHOWN = 10
_WANTED = {"nac": "NAC", "ac": "AC", "ct": "CT", "organs": "organs", "lesions": "lesions"}


def import_scans(
    source: Annotated[
        Path,
        typer.Argument(
            callback=existing,
            help="A folder or .zip of DICOM, PET-BIDS or autoPET; or a .csv that lists files.",
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read and report; write nothing.")] = False,
    names: Annotated[
        Path | None, typer.Option(callback=existing, help="YAML that maps your structure names and labels.")
    ] = None,
    prefer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT",
            help="Of several reconstructions, take the one with this description, or else with this in it. "
            "May be repeated.",
        ),
    ] = None,
    split: _Split = None,
    synthesise_nac: Annotated[
        bool,
        typer.Option(
            "--synthesise-nac", help="Compute a NAC to train on, where there is only an AC and a CT."
        ),
    ] = False,
    replace_simulated: _ReplaceSimulated = False,
    mix: _Mix = False,
    show_sources: Annotated[
        bool, typer.Option("--show-sources", help="Print paths, which may name patients.")
    ] = False,
) -> None:
    """Bring your own scans into the workspace, under pseudonyms.

    They go into data/, which DVC versions. The source is never changed. Run it again to resume or add to it.
    """
    from petgate.workflows.importing import ImportRequest, import_source
    from petgate.workflows.workspace import Workspace

    request = ImportRequest(
        source, names, tuple(prefer or ()), split, dry_run, mix, replace_simulated, synthesise_nac
    )
    workspace = Workspace.find()
    _show_import(import_source(workspace, request, progress), workspace, dry_run, show_sources)


def fetch(
    collection: Annotated[str | None, typer.Argument(help="Its name. Without one, they are listed.")] = None,
    patients: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first so many.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this patient or study UID. May be repeated.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the series, size, licence and citation, with no network.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
    split: _Split = None,
    replace_simulated: _ReplaceSimulated = False,
    mix: _Mix = False,
    endpoint: Annotated[
        str, typer.Option(metavar="URL", help="Of a mirror's S3 service.")
    ] = "https://s3.amazonaws.com",
) -> None:
    """Download real paired scans from the NCI Imaging Data Commons, and import them.

    No other command reaches out of this machine. Run it again to resume, or to add patients.
    """
    from petgate.cohort.public.index import read_collections

    collections = read_collections(collection)
    if collection is None:
        return print_collections(collections, as_json)
    exams = collections[0].select(patients, only or ())
    print_public_exams(collections[0], exams, as_json, in_full=dry_run)
    if dry_run:
        return None

    from petgate.workflows import fetching
    from petgate.workflows.importing import ImportRequest
    from petgate.workflows.workspace import Workspace

    workspace = Workspace.find()
    downloads = fetching.downloads_of(workspace, collections[0])
    request = ImportRequest(downloads, split=split, mix=mix, replace_simulated=replace_simulated)
    report, failures = fetching.fetch(workspace, collections[0], exams, endpoint, request, progress)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        for failure in failures:
            _say(f"Not downloaded: {failure}")
        _say(f"The DICOM is kept in {os.path.relpath(downloads)}. Only another `fetch` reads it.")
        _show_import(report, workspace, dry_run=False, show_sources=False)
    if failures:
        raise BadInput(collection, f"{len(failures)} of its exams could not be downloaded", "Run this again")


def _show_import(report: "ImportReport", workspace: "Workspace", dry_run: bool, show_sources: bool) -> None:
    from petgate.workflows.workspace import drop_untrainable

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


def _show_exams(outcomes: list["ExamOutcome"], report: "ImportReport", show_sources: bool) -> None:
    table = new_table("patient", "exam", "visit", "split", "has", "lacks", "result")
    for one in outcomes:
        has = set(one.columns) - ({"organs"} if one.prepared and one.prepared.record.outline_only else set())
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
    with_nac = {row.nac.parent for row in report.cohort if row.nac}
    for one in outcomes:
        notes = list(one.notes)
        if one.prepared and "nac" not in one.columns:
            no_nac = "It has no NAC, so attenuation correction neither trains nor scores on it."
            notes.insert(0, "Its NAC is synthesised." if one.folder in with_nac else no_nac)
        if show_sources:
            notes.append(f"From {report.where(one.exam.origin)}")
        if notes:
            line = f" (line {one.exam.line})" if one.exam.line else ""
            _say("\n  ".join([f"{one.pseudonym} {one.folder.name}{line}:", *notes]))


def _show_skipped(report: "ImportReport", show_sources: bool) -> None:
    if report.skipped:
        _say("\nSkipped:")
    for pseudonym, one in report.skipped:
        _say(f"  {one.what}{f' of {pseudonym}' if pseudonym else ''}: {one.why}")
        for path in one.paths[:_PATHS_SHOWN] if show_sources else ():
            _say(f"    {report.where(path)}")


def _show_cohort(report: "ImportReport", dry_run: bool) -> None:
    from petgate.cohort.manifest import SPLITS
    from petgate.cohort.synthesis import lacks_nac

    paired = Counter({row.patient: row.split for row in report.cohort if row.nac}.values())
    counts = ", ".join(f"{paired[split]} {split}" for split in SPLITS)
    _say(f"\nPatients with NAC and AC: {counts}.")
    if count := sum(map(lacks_nac, report.cohort)):
        _say(f"--synthesise-nac would give {count} more exams a NAC to train on, from their AC and CT.")
    if paired["holdout"] < _GATE_PATIENTS:
        _say(f"The gate needs {_GATE_PATIENTS} hold-out patients with lesions: until then no model can pass.")
    if report.old_table:
        _say(f"cohort.csv is now plain CSV, with every cell; your layout is kept as {report.old_table}.")
    if dry_run:
        _say("Dry run: nothing was written, and new pseudonyms are not kept.")
    else:
        _say("data.dvc is up to date. Back up .petgate/pseudonyms.json: it alone says who is who.")
        _say("Next: `petgate check`, commit data.dvc, then `dvc repro`.")


def convert(
    dicom: Annotated[
        Path,
        typer.Argument(
            callback=existing, help="A folder with the series, at any depth; or a multi-frame file."
        ),
    ],
    out: Annotated[Path, typer.Argument(help="The .nii.gz to write; a .json goes beside it.")],
    units: Annotated[
        Units | None,
        typer.Option(
            case_sensitive=False, metavar="UNITS", help="For PET: suvbw (the default), sul or bqml."
        ),
    ] = None,
    series: Annotated[
        int | None, typer.Option(help="If the folder holds several: its number in the list that is printed.")
    ] = None,
    weight_kg: Annotated[
        float | None, typer.Option("--weight-kg", "--weight", help="Replaces the header's.")
    ] = None,
    height_cm: Annotated[
        float | None, typer.Option("--height-cm", "--height", help="Replaces the header's.")
    ] = None,
    sex: Annotated[str | None, typer.Option(help="M or F; replaces the header's.")] = None,
    dose_mbq: Annotated[
        float | None, typer.Option("--dose-mbq", "--dose", help="At injection; replaces the header's.")
    ] = None,
    uptake_min: Annotated[
        float | None, typer.Option(help="From injection to the scan's start; replaces the header's.")
    ] = None,
    injection_time: Annotated[
        str | None,
        typer.Option(metavar="HH:MM:SS", help="On the scanner's clock; replaces the header's. May be dated."),
    ] = None,
    decay_correction: Annotated[
        str | None,
        typer.Option(metavar="TO", help="start, admin (the injection) or none; replaces the header's."),
    ] = None,
    formula: Annotated[
        Formula,
        typer.Option(
            case_sensitive=False, metavar="NAME", help="SUL's lean mass: janmahasatian, james or james120."
        ),
    ] = Formula.JANMAHASATIAN,
) -> None:
    """Convert one DICOM series to NIfTI: PET in SUV, or CT.

    A JSON sidecar shows how the values were derived. It needs no workspace.
    """
    from petgate.imaging.dicom.convert import convert_series
    from petgate.imaging.dicom.suv import Supplied

    supplied = Supplied(
        weight_kg,
        height_cm,
        sex and sex.upper(),
        dose_mbq,
        uptake_min,
        injection_time,
        decay_correction and decay_correction.upper(),
    )
    done = convert_series(dicom, out, units, supplied, formula, series)
    console.print(f"{done.kind}: {done.volume.describe_grid()}", soft_wrap=True)
    console.print(f"{done.units} max {done.volume.array.max():.3f}")
    for notice in done.notices:
        console.print(notice, style="yellow", soft_wrap=True)
    console.print(f"Wrote {out} and {done.sidecar.name}", soft_wrap=True)


def check(
    cohort: Annotated[
        Path | None, typer.Argument(callback=existing, help="A cohort.csv. Otherwise the workspace's.")
    ] = None,
    hashes: Annotated[bool, typer.Option("--hashes", hidden=True)] = False,
) -> None:
    """List every problem of a cohort at once."""
    from petgate.cohort.check import check_cohort
    from petgate.workflows.stages import write_split_hashes
    from petgate.workflows.workspace import Workspace

    cohort = cohort or Workspace.find().cohort_csv
    with tracker("Checking scans") as report:
        findings = check_cohort(cohort, Workspace.for_settings().suite, report)
    print_findings(findings)
    if count := len(findings.errors):
        raise BadInput(
            cohort, f"{count} error{'s' * (count > 1)}, listed above", "Mend each, and check again"
        )
    if hashes:
        write_split_hashes(Workspace.find(), findings.cohort)
