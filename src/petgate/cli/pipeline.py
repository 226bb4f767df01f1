"""The commands that train and score, which the pipeline's stages call."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from petgate.cli.console import (
    MODEL_HELP,
    PolicyOption,
    WorkersOption,
    console,
    print_comparison,
    print_table,
    print_verdict,
    tracker,
)
from petgate.errors import BadInput


def fingerprint() -> None:
    """Hash the installed code that each stage uses."""
    from petgate.workflows.stages import write_fingerprints
    from petgate.workflows.workspace import Workspace

    write_fingerprints(Workspace.find())


def train(
    recipe: Annotated[str, typer.Argument(help="A file of models/ without .yaml, such as unet.")],
    then_register: Annotated[
        bool, typer.Option("--register/--no-register", help="Add it to the registry as a version.")
    ] = True,
    reuse: Annotated[
        bool, typer.Option("--reuse", help="Take an earlier training of the same settings, scans and code.")
    ] = False,
) -> None:
    """Train a recipe on the workspace's cohort. A killed run resumes."""
    from petgate.workflows.stages import train_recipe
    from petgate.workflows.workspace import Workspace

    with tracker(f"Training {recipe}") as report:
        train_recipe(Workspace.find(), recipe, report, reuse)
    if then_register:
        register(recipe)


def register(recipe: str) -> None:
    """Find or create the registered version of a trained recipe."""
    from petgate.workflows.stages import register_recipe
    from petgate.workflows.workspace import Workspace

    console.print(f"{recipe} is registered as {register_recipe(Workspace.find(), recipe).name}.")


def evaluate(
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None,
    cohort: Annotated[Path | None, typer.Option(help="A cohort.csv other than the workspace's.")] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="In place of a model: a folder of PATIENT_VISIT.nii.gz in SUV.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The report's folder. Otherwise one in results/evaluations/.")
    ] = None,
    policy: PolicyOption = None,
    split: Annotated[
        Literal["holdout", "validation"],
        typer.Option(metavar="NAME", help="The patients to score: holdout, or validation while tuning."),
    ] = "holdout",
    figures: Annotated[bool, typer.Option(help="Draw the report's figures, which takes seconds.")] = True,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Number the patients, and show no real scan.")
    ] = False,
    workers: WorkersOption = None,
) -> None:
    """Score a registered model, or any tool's predictions, and give the gate's verdict.

    The cohort must pass `check`. Only a model's verdict on the workspace's own hold-out and policy is
    recorded for `promote`. Any other evaluation needs --out, and exits 3 unless it passes.
    """
    from petgate.models.model import TASKS
    from petgate.workflows.stages import Trial
    from petgate.workflows.workspace import Workspace

    if bool(model) == bool(predictions):
        raise BadInput("evaluate", "it scores either a MODEL or --predictions", "Give one of the two")
    official = not (cohort or predictions or policy) and split == "holdout"
    if out is None and not official:
        raise BadInput(
            "--out", "it is needed with --cohort, --predictions, --policy or --split", "Name a folder"
        )
    cohort = cohort or Workspace.find().cohort_csv
    out = out or Workspace.find().results / "evaluations" / str(model).replace("/", "-")
    with tracker(f"Scoring {model or 'predictions'}") as report:
        trial = Trial(cohort, Workspace.for_settings(), policy, split, workers, out, report)
        if predictions:
            evaluation = trial.of_predictions(predictions)
        else:
            from petgate.registry.promotion import record_evaluation
            from petgate.registry.store import Store
            from petgate.registry.versions import find

            store = Store(Workspace.find().root)
            version = find(store, str(model), *TASKS)
            evaluation = trial.of_version(store, version)
    evaluation = evaluation if figures else evaluation.without_pictures()
    tried = record_evaluation(store, version, evaluation) if official else None
    (evaluation.anonymous() if anonymous else evaluation).write(out)
    print_verdict(evaluation.verdict, in_full=not official)
    if official:
        console.print(f"Versions tried on this hold-out: {tried}.")
    console.print(f"Report: {os.path.relpath(out / 'report.html')}", soft_wrap=True)
    if not official and evaluation.verdict.verdict != "pass":
        sys.exit(3)


def compare(
    models: Annotated[
        list[str] | None,
        typer.Argument(help="Recipes or versions. Otherwise each recipe's newest, and the champions."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write a page, tables and a plot here, instead of printing.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure and test as JSON.")] = False,
) -> None:
    """Show the models side by side: errors by organ, paired tests and verdicts."""
    from petgate.workflows import comparison
    from petgate.workflows.workspace import Workspace

    standings = comparison.compare(Workspace.find(), models or ())
    if out:
        comparison.write_comparison(standings, out)
    if as_json:
        print(comparison.as_json(standings))
    elif out:
        console.print(f"Comparison: {out / comparison.PAGE}; `petgate compare` prints it.", soft_wrap=True)
    else:
        print_comparison(standings)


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
    from petgate.workflows.crossval import cross_validate
    from petgate.workflows.workspace import Workspace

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


def pretrain(
    out: Annotated[
        Path, typer.Argument(help="A .safetensors file, for a recipe's `pretrained`; a .zip for fepu.")
    ],
    model: Annotated[str, typer.Option(metavar="RECIPE", help="A file of models/.")] = "physics",
    patients: Annotated[int | None, typer.Option(min=2, max=100_000, help="How many to simulate.")] = None,
    iterations: Annotated[int | None, typer.Option(min=1, help="Of learning.")] = None,
    anatomy_iterations: Annotated[
        int | None, typer.Option(min=0, help="For physics: before those, which learn no image.")
    ] = None,
    start: Annotated[Path | None, typer.Option(metavar="FILE", help="Weights to go on from.")] = None,
    first: Annotated[
        int | None, typer.Option(min=1, help="The first patient's number. Otherwise the first that is new.")
    ] = None,
    scans: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keeps the simulated scans, 3 MB each, for other runs."),
    ] = None,
) -> None:
    """Pretrain a model on simulated patients and scanners. A killed run goes on."""
    from petgate.models import pretraining
    from petgate.workflows.workspace import Workspace, read_profile, read_recipe

    workspace = Workspace.for_settings()
    recipe, spacing_mm = read_recipe(workspace, model), read_profile(workspace).simulation.scanner.spacing_mm
    budget = patients, iterations, anatomy_iterations
    with tracker("Simulating and training") as report:
        pretraining.pretrain(
            pretraining.PretrainingJob(recipe, out, spacing_mm, report, *budget, start, first, scans)
        )
    console.print(f"Wrote {out}.")
