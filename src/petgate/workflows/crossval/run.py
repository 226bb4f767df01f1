"""Cross-validating a recipe on the workspace's cohort."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from petgate.cohort.manifest import Cohort, read_cohort
from petgate.workflows.cluster import open_workers
from petgate.workflows.crossval.division import divide, require_no_copies
from petgate.workflows.crossval.fold import Fold, code_hashes, finish, row_sha256
from petgate.workflows.crossval.results import Results
from petgate.workflows.recipes import NamedRecipe, policy_for, read_recipe
from petgate.workflows.tasks.task import Report
from petgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class Finished:
    results: Results
    folder: Path
    reused: int  # folds that an earlier run had finished


def plan_folds(workspace: Workspace, recipe: NamedRecipe, cohort: Cohort, count: int | None) -> list[Fold]:
    """Leave-one-out, unless `count` gives the number of folds."""
    seed, policy = workspace.params().seed, policy_for(recipe.task, workspace)
    divisions = divide(cohort, recipe.task.learning_scans(cohort), count, seed)
    home, code, row_hash = workspace.results / "folds" / recipe.name, code_hashes(recipe), cache(row_sha256)
    return [Fold.of(recipe, division, seed, policy, home, code, row_hash) for division in divisions]


def cross_validate(
    workspace: Workspace, name: str, count: int | None, where: str | None, report: Report
) -> Finished:
    """`where` is as for `open_workers`. MLflow comes last, so a store that is down costs no training."""
    profile, recipe = workspace.params().profile, read_recipe(workspace, name)
    task, cohort = recipe.task, read_cohort(workspace.cohort_csv)
    folds = plan_folds(workspace, recipe, cohort, count)
    left_out = task.holdout(cohort, "train").left_out  # and it refuses rows that could not be scored
    waiting = [fold for fold in folds if not fold.outcome()]
    reused = len(folds) - len(waiting)
    if waiting:
        require_no_copies(cohort, task.learning_scans(cohort), recipe.learning_columns)
        with open_workers(where, folds[0].home, gpu=task.uses_torch) as workers:
            for done, _ in enumerate(workers.map(finish, waiting), reused + 1):
                report(done, len(folds))
                if done == len(folds) - 1:
                    import_module("petgate.registry.nested")  # slow, and a core has just come free
    from petgate.registry.store import Store

    results, folder = Results.of(folds, left_out), workspace.results / "crossval" / name
    files = results.write(folder)
    results.record(Store(workspace.root), profile, files)
    return Finished(results, folder, reused)
