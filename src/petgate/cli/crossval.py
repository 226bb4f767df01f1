"""`crossval`."""

import atexit
import gc
import os
from typing import Annotated

import typer

from petgate.cli.arguments import WorkersOption
from petgate.cli.console import console, tracker


def crossval(
    recipe: Annotated[str, typer.Argument(help="A file of models/, without .yaml.")],
    folds: Annotated[
        int | None, typer.Option(min=2, help="How many folds. Otherwise one for each patient.")
    ] = None,
    workers: WorkersOption = None,
) -> None:
    """Cross-validate a recipe over the training patients. A killed run resumes.

    It is no verdict: no fold is registered, and the hold-out is not read. A fold takes one core, so give
    --workers to run several at once.
    """
    from petgate.cli.tables import print_table
    from petgate.workflows.crossval.run import cross_validate
    from petgate.workflows.workspace import Workspace

    atexit.register(gc.freeze)  # collecting MLflow's and torch's garbage would delay the exit by a second
    with tracker(f"Folds of {recipe}") as report:
        finished = cross_validate(Workspace.find(), recipe, folds, workers, report)
    results = finished.results
    console.print(
        f"{recipe}, {results.scheme} over {results.patients} patients. "
        f"Folds: {len(results.folds)}, of which an earlier run had finished {finished.reused}.\n"
    )
    print_table(results.pooled.table, results.simulated)
    if results.left_out:
        lines = ", ".join(map(str, results.left_out))
        console.print(f"Left out, for lack of this task's images: cohort lines {lines}.")
    console.print("This is not a verdict: only `petgate evaluate`, on the hold-out, can pass a model.")
    console.print(f"Tables: {os.path.relpath(finished.folder)}", soft_wrap=True)
