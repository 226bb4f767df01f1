"""`init`, `simulate` and `demo`."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from petgate.cli.console import WORKERS_VARIABLE, WorkersOption, console, print_comparison, tracker
from petgate.errors import Refused

if TYPE_CHECKING:
    from petgate.workflows.workspace import Workspace

_PROFILE_HELP = "The job's size, a file of pipelines/: smoke (a trial), demo (two cores) or paper (a GPU)."


def init(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    profile: Annotated[str, typer.Option(help=_PROFILE_HELP)] = "demo",
) -> None:
    """Make a workspace: the folder that the other commands run in.

    It holds a pipeline, recipes for models and the gate's policies, under git and DVC.
    """
    from petgate.workflows.workspace import create_workspace

    create_workspace(folder, profile)
    console.print(f"Made the workspace {folder}, with the profile {profile}.")
    console.print("In it, run `petgate demo` on simulated scans, or `petgate import SOURCE` on your own.")


def simulate(
    profile: Annotated[str | None, typer.Option(help=f"{_PROFILE_HELP} Otherwise as in params.yaml.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Picks the patients. Otherwise as in params.yaml.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. Otherwise the workspace's data/.")
    ] = None,
    workers: WorkersOption = None,
) -> None:
    """Simulate a cohort of PET/CT exams, with masks.

    Files that it did not write are never overwritten.
    """
    from petgate.simulation.cohort import simulate_cohort
    from petgate.workers import threads
    from petgate.workflows.cluster import open_workers
    from petgate.workflows.workspace import Workspace, read_profile

    workspace = Workspace.here()
    settings = Workspace.for_settings()
    out = out or (workspace.data if workspace else Path("data"))
    simulation = read_profile(settings, profile).simulation
    versioned = workspace if workspace and out.resolve() == workspace.data.resolve() else None
    if versioned:
        versioned.require_data_pulled()
    seed = settings.params().seed if seed is None else seed
    with tracker("Simulating scans") as report:
        count = simulate_cohort(
            simulation, seed, out, report, partial(open_workers, workers, out, default=threads)
        )
    if versioned:
        versioned.version_data(simulated=True)
    console.print(f"Wrote {count} simulated scans and their cohort.csv to {out}.")


def demo() -> None:
    """Train, score and gate each model, and promote what passed.

    It simulates a cohort if the workspace has none, runs `dvc repro`, and says what to try next.
    """
    from petgate.workflows.workspace import Workspace

    workspace = Workspace.find()
    if not workspace.cohort_csv.exists():
        simulate(workers=os.environ.get(WORKERS_VARIABLE))
    elif not (workspace.root / "data.dvc").exists():
        workspace.version_data()
    workspace.run("dvc", "repro", capture=False)
    _conclude(workspace)


def _conclude(workspace: "Workspace") -> None:
    from petgate.cli import gate
    from petgate.workflows.comparison import best, best_that_passed, compare

    console.rule()
    for version in best_that_passed(compare(workspace)):
        try:
            gate.promote(version.name, reason="the best of those that passed in the demo")
        except Refused as refusal:
            console.print(f"Not promoted: {refusal}")
    standings = compare(workspace)
    print_comparison(standings)
    champions = {one.version.task for one in standings if one.champion and one.version}
    recipes = {version.task: version.recipe for version in best(standings)}
    for task in sorted(recipes.keys() - champions):
        console.print(f"No {task} model was promoted: the gate has not found one to trust.")
    console.print("\nTry next:")
    for line in _suggestions(workspace, recipes, champions):
        console.print(f"  {line}", soft_wrap=True)


def _suggestions(workspace: "Workspace", recipes: dict[str, str], champions: set[str]) -> Iterator[str]:
    from petgate.cohort.manifest import read_cohort
    from petgate.models.model import SIGNATURES

    if (workspace.root / ".venv").is_dir():
        yield "source .venv/bin/activate"
    for task, recipe in sorted(recipes.items()):
        scan = read_cohort(workspace.cohort_csv).rows_for("holdout", SIGNATURES[task].columns)[0][0]
        nac, ac, ct = (path and shlex.quote(os.path.relpath(path)) for path in (scan.nac, scan.ac, scan.ct))
        option = "" if task in champions else f" --model {recipe}"
        if task not in champions:
            yield f"petgate promote {recipe}    # the gate's answer, rule by rule"
        if task == "attenuation":
            yield f"petgate correct {nac} results/corrected.nii.gz{option}"
        else:
            yield f"petgate label {ac} results/labels.nii.gz{f' --ct {ct}' if ct else ''}{option}"
    yield "petgate selftest    # see each policy refuse known-bad predictions"
    unpromoted = sorted(recipes.keys() - champions)
    yield "petgate serve" + (f" --model {recipes[unpromoted[0]]}" if unpromoted else "")
    yield "petgate ui    # the runs in MLflow; reports are in results/evaluations/"
