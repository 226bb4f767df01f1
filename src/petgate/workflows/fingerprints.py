"""Hashes of what each stage reads but DVC cannot see, or sees too coarsely."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import petgate
from petgate import atomic, hashing
from petgate.cohort.manifest import Cohort
from petgate.workflows.recipes import NamedRecipe, policy_for, read_recipe
from petgate.workflows.workspace import Workspace

_READING = ("imaging/**/*.py", "quantify/*.py", "cohort/*.py")
_PHYSICS = ("simulation/projector.py", "simulation/acquisition.py")
_MODEL = (*_READING, *_PHYSICS, "models/{task}/**/*.py", "workflows/tasks/{task}*.py")
_CODE = {
    "check": _READING,
    "train": (
        *_MODEL,
        "workflows/training.py",
        "evaluation/lineage.py",
        "evaluation/leakage.py",
        "evaluation/fitness.py",
    ),
    "pretrain": (*_MODEL, "simulation/*.py"),
    "evaluate": (*_MODEL, "evaluation/*.py", "evaluation/{task}/*.py", "evaluation/templates/*.html"),
}


def code_sha256(stage: str, task: str = "") -> str:
    package = Path(petgate.__file__).parent
    files = sorted({file for pattern in _CODE[stage] for file in package.glob(pattern.format(task=task))})
    return hashing.of_record([hashing.of_path(file) for file in files])


def training_sha256(recipe: NamedRecipe) -> str:
    """The code, the recipe as its profile completes it, and the files that it names."""
    task = recipe.task
    inputs = [hashing.of_path(file) for file in task.recipe_inputs(recipe.settings, recipe.file)]
    libraries = [version(library) for library in task.libraries]
    return hashing.of_record([code_sha256("train", task.name), libraries, recipe.as_params(), inputs])


def write_fingerprints(workspace: Workspace) -> None:
    recipes = [read_recipe(workspace, name) for name in workspace.params().models]
    fingerprints = {
        "check": hashing.of_record([code_sha256("check"), {r.name: r.task.name for r in recipes}])
    }
    for recipe in recipes:
        policy = policy_for(recipe.task, workspace)
        fingerprints[f"{recipe.name}.train"] = training_sha256(recipe)
        fingerprints[f"{recipe.name}.evaluate"] = hashing.of_record(
            [code_sha256("evaluate", recipe.task.name), policy.name, policy.sha256]
        )
    _write(fingerprints, workspace.results / "fingerprints")


def write_split_hashes(workspace: Workspace, cohort: Cohort) -> None:
    """Stages depend on these rather than on `data/`, so that a change to the hold-out retrains nothing."""
    learning = cache(lambda task, columns: task.learning_sha256(cohort, columns))
    holdout = cache(lambda task: task.holdout(cohort).sha256())
    hashes = {}
    for recipe in (read_recipe(workspace, name) for name in workspace.params().models):
        hashes[f"{recipe.name}.training"] = learning(recipe.task, recipe.learning_columns)
        hashes[f"{recipe.name}.holdout"] = holdout(recipe.task)
    _write(hashes, workspace.results / "splits")


def _write(hashes: dict[str, str], target: Path) -> None:
    with atomic.staged_folder(target) as folder:
        for name, sha256 in hashes.items():
            (folder / name).write_text(sha256 + "\n")
