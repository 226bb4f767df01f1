"""`report`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.console import MODEL_HELP, console
from petgate.errors import BadInput


def report(
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None,
    results: Annotated[
        Path | None, typer.Option(help="In place of a model: a folder that `evaluate` wrote.")
    ] = None,
    anonymous: Annotated[bool, typer.Option("--anonymous", help="Show no real scan either.")] = False,
) -> None:
    """Write a stored evaluation's report for a committee or a journal: a page, Word, SVG, CSV and LaTeX.

    No model runs. Patients are numbered, and pictures leave out the face.
    """
    if bool(model) == bool(results):
        raise BadInput("report", "it is either of a MODEL, or of --results", "Give one of the two")
    from petgate.evaluation.exports import require_report_place, write_report
    from petgate.workflows.report import of_folder, of_model
    from petgate.workflows.workspace import Workspace

    require_report_place(out)
    evaluation = of_folder(results) if results else of_model(Workspace.find(), str(model))
    write_report(replace(evaluation, shows_patients=not anonymous), out)
    verdict = evaluation.verdict
    console.print(f"{verdict.model}: {verdict.verdict}{' (simulated data)' * verdict.simulated}")
    for note in (*evaluation.warnings, *evaluation.subgroups.findings):
        console.print(note, style="yellow")
    console.print(f"Report: {os.path.relpath(out / 'report.html')}", soft_wrap=True)
    console.print("Beside it: report.docx, subgroups.csv, figures/ and tables/.")
