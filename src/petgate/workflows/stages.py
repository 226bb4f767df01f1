"""The stages of `dvc.yaml`, and promotion. MLflow is slow to import, so only those that need it do."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import petgate.evaluation
from petgate import hashing
from petgate.cohort.check import check_cohort, require_checked
from petgate.cohort.manifest import IMAGES, Cohort, evidence_sha256, read_cohort
from petgate.errors import BadInput
from petgate.evaluation.gate import Policy
from petgate.evaluation.harness import Candidate, Holdout, evaluate, selftest
from petgate.evaluation.report import Evaluation, require_evaluation_place
from petgate.evaluation.task import Task, task_named
from petgate.evaluation.verdict import Decision
from petgate.models.lineage import Lineage, train_model
from petgate.models.model import SIGNATURES, TASKS, kind_named
from petgate.models.stored import trust_code
from petgate.outputs import INTERNAL, sole_writer, writing
from petgate.workers import OnProgress, quietly, threads
from petgate.workflows.cluster import open_workers
from petgate.workflows.workspace import Workspace, policy_for, read_recipe, read_recipes

if TYPE_CHECKING:
    from petgate.registry.promotion import Promotion
    from petgate.registry.store import Store
    from petgate.registry.versions import Version


def write_fingerprints(workspace: Workspace) -> None:
    """Hash what each stage uses but DVC cannot see: code, completed recipes, limits, outside images."""
    recipes = read_recipes(workspace)
    # `check` also hashes each recipe's scans.
    columns = {recipe.name: (recipe.kind.task, recipe.kind.columns) for recipe in recipes}
    code = hashing.of_code(check_cohort.__module__)
    fingerprints = {"check": hashing.of_record([code, columns, *_unversioned_files(workspace)])}
    templates = hashing.of_path(Path(petgate.evaluation.__file__).with_name("templates"))
    for recipe in recipes:
        task = task_named(recipe.kind.task)
        policy = policy_for(task, workspace)
        fingerprints[f"{recipe.name}.train"] = recipe.sha256()
        fingerprints[f"{recipe.name}.evaluate"] = hashing.of_record(
            [task.code_sha256, templates, policy.name, policy.sha256]
        )
    _write_hashes(fingerprints, workspace.results / "fingerprints")


def write_split_hashes(workspace: Workspace, cohort: Cohort) -> None:
    """Stages depend on these rather than on `data/`, so that a change to the hold-out retrains nothing."""
    learning: dict[str, str] = {}
    holdout = cache(partial(holdout_sha256, cohort))
    hashes = {}
    for recipe in read_recipes(workspace):
        if recipe.kind_name not in learning:
            learning[recipe.kind_name] = recipe.scans_sha256(recipe.learning_scans(cohort))
        hashes[f"{recipe.name}.training"] = learning[recipe.kind_name]
        hashes[f"{recipe.name}.holdout"] = holdout(recipe.kind.task)
    _write_hashes(hashes, workspace.results / "splits")


def holdout_sha256(cohort: Cohort, task: str) -> str:
    """As a verdict on that task's hold-out records it."""
    return evidence_sha256(cohort.rows_for("holdout", SIGNATURES[task].columns)[0])


def train_recipe(workspace: Workspace, name: str, report: OnProgress = quietly, reuse: bool = False) -> None:
    """Write `results/models/<name>`. A killed run goes on from its checkpoint if nothing has changed.

    With `reuse`, so does a finished one: going back to earlier settings then costs no training.
    """
    from petgate.evaluation.figures import draw_training

    params, recipe = workspace.params(), read_recipe(workspace, name)
    scans = recipe.learning_scans(read_cohort(workspace.cohort_csv))
    key = hashing.of_record([recipe.sha256(), recipe.scans_sha256(scans), params.seed])[:16]
    checkpoints, trained = (
        workspace.results / "checkpoints" / name,
        workspace.results / "trained" / name / key,
    )
    with sole_writer(
        checkpoints.with_suffix(".lock"), recipe.file, "another command is training this recipe"
    ):
        if not (reuse and trained.exists()):
            with writing(trained, INTERNAL) as folder:
                folder.mkdir()
                lineage = train_model(
                    recipe, scans, params.seed, folder, checkpoints / f"{key}.safetensors", report
                )
                lineage.model_copy(update={"params": lineage.params | {"profile": params.profile}}).save(
                    folder
                )
                # Failing that, the workspace's own file vouches for the code as long as it is unchanged.
                with suppress(BadInput):
                    trust_code(folder)
        lineage = Lineage.load(trained)
        with writing(workspace.model_folder(name), INTERNAL) as folder:
            shutil.copytree(trained, folder)
        with writing(_curves_file(workspace, name), INTERNAL) as plot:
            plot.write_bytes(draw_training(lineage.curves, name, lineage.domain.simulated))
        shutil.rmtree(checkpoints, ignore_errors=True)


def register_recipe(workspace: Workspace, name: str) -> "Version":
    """Find or make a trained recipe's version. Its receipt changes with the store, so DVC evaluates again."""
    from petgate.registry.store import Store, Unavailable
    from petgate.registry.versions import register, write_receipt

    workspace.recipe_file(name)
    pointer, tags = workspace.root / "data.dvc", {}
    if pointer.exists() and (md5 := re.search(r"md5: (\S+)", pointer.read_text())):
        tags["cohort_md5"] = md5[1]
    folder, plot = workspace.model_folder(name), _curves_file(workspace, name)
    try:
        version = register(Store(workspace.root), folder, name, tags, plot, workspace.params().registry)
    except Unavailable as failure:
        raise failure.adding(
            f"The trained model is kept: `petgate register {name}` needs no training"
        ) from None
    write_receipt(workspace.root, name, version)
    return version


@dataclass(frozen=True)
class Trial:
    """What a model is judged on."""

    cohort_csv: Path
    settings: Workspace  # gives the suite of checks, and the policies
    policy: str | None = None  # a name or a file; otherwise as in `params.yaml`
    split: str = "holdout"
    workers: str | None = None  # as `--workers` gives it
    out: Path | None = None  # where the evaluation will be written
    report: OnProgress = quietly

    def of_predictions(self, folder: Path) -> Evaluation:
        """Score a folder of `<patient>_<visit>.nii.gz`."""
        holdout, policy = self._prepare(task_named("attenuation"), needs_input=False)
        with open_workers(self.workers, self.out or folder, default=threads) as workers:
            return evaluate(Candidate.from_folder(folder, holdout), holdout, policy, self.report, workers)

    def of_version(self, store: "Store", version: "Version") -> Evaluation:
        """The files come from the registry, so that what is scored is what would be served."""
        from petgate.registry.promotion import scored_scans
        from petgate.registry.versions import opened

        with opened(store, version) as (model, lineage):
            holdout, policy = self._prepare(task_named(version.task))
            if holdout.excluded:
                holdout = replace(holdout, scored_by_others=scored_scans(store, version.task))
            gpu = kind_named(model.kind_name).uses_torch
            with open_workers(self.workers, self.out or store.root, gpu, partial(threads, gpu)) as workers:
                shared = replace(model, folder=workers.share(model.folder))
                candidate = Candidate(str(version), version.sha256, shared, lineage.training)
                return evaluate(candidate, holdout, policy, self.report, workers)

    def selftest(self, task: Task) -> tuple[Policy, dict[str, Decision]]:
        holdout, policy = self._prepare(task, needs_input=False)
        return policy, selftest(holdout, policy, self.report)

    def _prepare(self, task: Task, needs_input: bool = True) -> tuple[Holdout, Policy]:
        policy = policy_for(task, self.settings, self.policy)
        if self.out:
            require_evaluation_place(self.out, task)
        return Holdout.of(
            require_checked(self.cohort_csv, self.settings.suite), task, self.split, needs_input
        ), policy


def promote_model(workspace: Workspace, model: str, reason: str = "", replace: bool = False) -> "Promotion":
    """Ask the gate to make a version the champion. `model` is a recipe's name or TASK/VERSION."""
    from petgate.registry.promotion import Standard, promote
    from petgate.registry.store import Store
    from petgate.registry.versions import find

    store = Store(workspace.root)
    version = find(store, model, *TASKS)
    standard = Standard(
        holdout_sha256(read_cohort(workspace.cohort_csv), version.task),
        policy_for(task_named(version.task), workspace).sha256,
        partial(require_checked, workspace.cohort_csv, workspace.suite),
    )
    return promote(store, version, standard, reason, replace)


def _unversioned_files(workspace: Workspace) -> list[tuple[str, int, int]]:
    """Each file that the cohort reads from outside `data/`, by path or by link, with its size and time."""
    data, found = workspace.data.resolve(), []
    with suppress(BadInput):  # `check` says what is wrong with the table
        for scan in read_cohort(workspace.cohort_csv).scans:
            for path in filter(None, (getattr(scan, column) for column in IMAGES)):
                for file in map(Path.resolve, hashing.files_below(path) if path.is_dir() else [path]):
                    if file.is_file() and not file.is_relative_to(data):
                        # Unlike the time of modification, no copy preserves this one.
                        found.append((str(file), file.stat().st_size, file.stat().st_ctime_ns))
    return found


def _curves_file(workspace: Workspace, recipe: str) -> Path:
    return workspace.results / "curves" / f"{recipe}.png"


def _write_hashes(hashes: dict[str, str], target: Path) -> None:
    with writing(target, INTERNAL) as folder:
        folder.mkdir()
        for name, sha256 in hashes.items():
            (folder / name).write_text(sha256 + "\n")
