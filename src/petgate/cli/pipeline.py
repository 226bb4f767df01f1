"""The commands that train and score, which the pipeline's stages call."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import typer

from petgate.cli.console import (
    MODEL_HELP,
    PolicyOption,
    WorkersOption,
    console,
    existing,
    print_comparison,
    print_table,
    print_verdict,
    tracker,
)
from petgate.errors import BadInput
from petgate.imaging.units import Gives

_GIVES = "What the predictions are: ac (SUVbw), ct (Hounsfield units) or mu (per mm)."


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


def register(recipe: Annotated[str, typer.Argument(help="A file of models/, without .yaml.")]) -> None:
    """Add a model to the registry: one from elsewhere that its recipe names, or one that has been trained.

    The same files give the same version. Any change gives a new one, which has no verdict.
    """
    from petgate.workflows.stages import register_recipe
    from petgate.workflows.workspace import Workspace

    version = register_recipe(Workspace.find(), recipe)
    console.print(
        f"{recipe} is registered as {version.name}." if version else "An experiment registers nothing."
    )


def evaluate(
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None,
    cohort: Annotated[
        Path | None, typer.Option(callback=existing, help="A cohort.csv other than the workspace's.")
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(callback=existing, help="In place of a model: a folder of PATIENT_VISIT.nii.gz."),
    ] = None,
    gives: Annotated[Gives, typer.Option(metavar="WHAT", help=_GIVES)] = "ac",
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
    recorded for `promote`. Any other evaluation needs --out, and exits 3 unless it passes. Within
    `dvc exp run` it scores the validation split.
    """
    if bool(model) == bool(predictions) or (model and gives != "ac"):
        raise BadInput(
            "evaluate", "it scores either a MODEL, or --predictions with any --gives", "Give one of the two"
        )
    official = not (cohort or predictions or policy) and split == "holdout"
    if out is None and not official:
        raise BadInput(
            "--out", "it is needed with --cohort, --predictions, --policy or --split", "Name a folder"
        )
    from petgate.models.model import TASKS
    from petgate.workflows.trial import Trial
    from petgate.workflows.workspace import Workspace, in_experiment

    cohort = cohort or Workspace.find().cohort_csv
    out = out or Workspace.find().results / "evaluations" / str(model).replace("/", "-")
    with tracker(f"Scoring {model or 'predictions'}") as report:
        trial = Trial(
            cohort, Workspace.for_settings(), policy, split, workers, out, report, figures, official
        )
        if predictions:
            evaluation = trial.of_predictions(predictions, gives)
        elif in_experiment():
            evaluation = trial.of_experiment(str(model))
        else:
            from petgate.registry.store import Store
            from petgate.registry.versions import find

            store = Store(Workspace.find().root)
            evaluation = trial.of_version(store, find(store, str(model), *TASKS), str(model))
    (evaluation.anonymous() if anonymous else evaluation).write(out)
    print_verdict(evaluation.verdict, in_full=not official)
    if evaluation.versions_tried:
        console.print(f"Versions tried on this hold-out: {evaluation.versions_tried}.")
    console.print(f"Report: {os.path.relpath(out / 'report.html')}", soft_wrap=True)
    if not official and evaluation.verdict.verdict != "pass":
        sys.exit(3)


def compare(
    models: Annotated[
        list[str] | None,
        typer.Argument(help="Recipes or versions. Otherwise each recipe's newest, and the champions."),
    ] = None,
    cohort: Annotated[
        Path | None, typer.Option(callback=existing, help="For --predictions. Otherwise the workspace's.")
    ] = None,
    predictions: Annotated[
        list[Path] | None,
        typer.Option(
            callback=existing,
            help="In place of models: a folder of PATIENT_VISIT.nii.gz. Give it once for each tool.",
        ),
    ] = None,
    gives: Annotated[
        list[str] | None, typer.Option(metavar="WHAT", help=f"{_GIVES} Once, or once for each folder.")
    ] = None,
    policy: PolicyOption = None,
    out: Annotated[
        Path | None, typer.Option(help="Write a page, tables and a plot here, instead of printing.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure and test as JSON.")] = False,
) -> None:
    """Show models, or tools' predictions, side by side: errors by organ, paired tests and verdicts."""
    if bool(models) if predictions else bool(cohort or gives or policy):
        cause = "registered models are compared as they were last evaluated"
        raise BadInput(
            "compare", cause, "Give either MODELS, or --predictions with any --cohort, --gives and --policy"
        )
    if set(gives or ()) - set(get_args(Gives)):
        raise BadInput("--gives", "it is none of ac, ct and mu", "Give one of these")
    from petgate.workflows import comparison
    from petgate.workflows.workspace import Workspace, in_experiment

    if predictions:
        from petgate.workflows.trial import Trial

        with tracker("Scoring predictions") as report:
            trial = Trial(
                cohort or Workspace.find().cohort_csv, Workspace.for_settings(), policy, report=report
            )
            standings = comparison.compare_predictions(
                trial, predictions, cast(list[Gives], gives or []), out
            )
    else:
        find = comparison.compare_experiment if in_experiment() else comparison.compare
        standings = find(Workspace.find(), models or ())
    if out:
        comparison.write_comparison(standings, out)
    if as_json:
        return print(comparison.as_json(standings))
    if predictions or not out:
        print_comparison(standings)
    if out:
        console.print(f"Comparison: {out / comparison.PAGE}", soft_wrap=True)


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
    start: Annotated[
        Path | None, typer.Option(callback=existing, metavar="FILE", help="Weights to go on from.")
    ] = None,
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
