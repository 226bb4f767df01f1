"""Training a recipe on the workspace's cohort, into plain files."""

import shutil

import petgate
from petgate import atomic, hashing
from petgate.cohort.manifest import read_cohort
from petgate.evaluation.lineage import Lineage
from petgate.workflows import fingerprints
from petgate.workflows.recipes import read_recipe
from petgate.workflows.tasks.task import Report, TrainingJob
from petgate.workflows.workspace import Workspace


def train_recipe(workspace: Workspace, name: str, report: Report) -> None:
    """Write `results/models/<name>`. A killed run goes on from its checkpoint if nothing has changed."""
    params, recipe = workspace.params(), read_recipe(workspace, name)
    task, cohort = recipe.task, read_cohort(workspace.cohort_csv)
    data_sha256 = task.learning_sha256(cohort, recipe.learning_columns)
    key = hashing.of_record([fingerprints.training_sha256(recipe), data_sha256, params.seed])
    checkpoints = workspace.results / "checkpoints" / name
    folder = checkpoints / "files"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    job = TrainingJob(
        name=name,
        recipe=recipe.settings,
        recipe_file=recipe.file,
        scans=task.learning_scans(cohort),
        seed=params.seed,
        folder=folder,
        checkpoint=checkpoints / f"{key[:16]}.safetensors",
        plot=workspace.results / "curves" / f"{name}.png",
        report=report,
    )
    trained = task.train(job)
    Lineage(
        task=task.name,
        recipe=name,
        params=recipe.as_params() | {"profile": params.profile, "seed": params.seed},
        code_version=f"{petgate.__version__}+{fingerprints.code_sha256('train', task.name)[:12]}",
        training_sha256=data_sha256,
        curves=[dict(point) for point in trained.curves],
        domain=trained.domain,
        seen=trained.seen,
    ).save(folder)
    with atomic.staged_folder(workspace.model_folder(name)) as target:
        shutil.copytree(folder, target, dirs_exist_ok=True)
    shutil.rmtree(checkpoints)
