"""The commands that the pipeline's stages call."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from petgate.cli.arguments import MODEL_HELP, PolicyOption, WorkersOption
from petgate.cli.console import console, tracker
from petgate.errors import BadInput


def fingerprint() -> None:
    """Hash the installed code that each stage uses."""
    from petgate.workflows.fingerprints import write_fingerprints
    from petgate.workflows.workspace import Workspace

    write_fingerprints(Workspace.find())


def check(
    cohort: Annotated[Path | None, typer.Argument(help="A cohort.csv. Otherwise the workspace's.")] = None,
    hashes: Annotated[bool, typer.Option("--hashes", hidden=True)] = False,
) -> None:
    """List every problem of a cohort at once."""
    from petgate.cli.tables import print_findings
    from petgate.cohort.check import check_cohort
    from petgate.workflows.fingerprints import write_split_hashes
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


def train(
    recipe: Annotated[str, typer.Argument(help="A file of models/ without .yaml, such as unet.")],
    then_register: Annotated[
        bool, typer.Option("--register/--no-register", help="Add it to the registry as a version.")
    ] = True,
) -> None:
    """Train a recipe on the workspace's cohort. A killed run resumes."""
    from petgate.workflows.training import train_recipe
    from petgate.workflows.workspace import Workspace

    with tracker(f"Training {recipe}") as report:
        train_recipe(Workspace.find(), recipe, report)
    if then_register:
        register(recipe)


def register(recipe: str) -> None:
    """Find or create the registered version of a trained recipe."""
    from petgate.workflows.registering import register_recipe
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

    Only a model's verdict on the workspace's own hold-out and policy is recorded for `promote`. Any other
    evaluation needs --out, and exits 3 unless it passes.
    """
    from petgate.cli.tables import print_verdict
    from petgate.cohort.manifest import read_cohort
    from petgate.workflows.cluster import open_workers
    from petgate.workflows.recipes import policy_for
    from petgate.workflows.tasks.task import TASKS, task_named
    from petgate.workflows.workspace import Workspace

    if bool(model) == bool(predictions):
        raise BadInput("evaluate", "it scores either a MODEL or --predictions", "Give one of the two")
    official = not (cohort or predictions or policy) and split == "holdout"
    if out is None and not official:
        raise BadInput(
            "--out", "it is needed with --cohort, --predictions, --policy or --split", "Name a folder"
        )
    if out and out.is_file():
        raise BadInput(out, "it is a file", "Name a folder")
    scans = read_cohort(cohort or Workspace.find().cohort_csv)
    out = out or Workspace.find().results / "evaluations" / str(model).replace("/", "-")
    with tracker(f"Scoring {model or 'predictions'}") as report:
        if predictions:
            from petgate.evaluation.attenuation.predictions import evaluate_folder

            rules = policy_for(task_named("attenuation"), Workspace.for_settings(), policy)
            with open_workers(workers, out) as pool:
                evaluation = evaluate_folder(predictions, scans, split, rules, report, pool)
        else:
            from petgate.registry import verdicts, versions
            from petgate.registry.store import Store
            from petgate.workflows.judging import evaluate_version

            store = Store(Workspace.find().root)
            version = versions.find(store, str(model), *TASKS)
            task = task_named(version.task)
            rules = policy_for(task, Workspace.find(), policy)
            holdout = task.holdout(scans, split)
            with open_workers(workers, out, gpu=task.uses_torch) as pool:
                evaluation = evaluate_version(store, version, holdout, rules, report, pool)
    evaluation = evaluation if figures else evaluation.without_pictures()
    (evaluation.anonymous() if anonymous else evaluation).write(out)
    print_verdict(evaluation.verdict, in_full=not official)
    if official:
        console.print(f"Versions tried on this hold-out: {verdicts.record(store, version, evaluation)}.")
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
    from petgate.cli.tables import print_comparison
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
