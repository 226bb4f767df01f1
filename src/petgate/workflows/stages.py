"""The stages of `dvc.yaml`, and promotion."""

import json
import re
import shutil
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import petgate.evaluation
from petgate import hashing
from petgate.cohort.check import check_cohort, require_checked
from petgate.cohort.manifest import IMAGES, Cohort, evidence_sha256, read_cohort
from petgate.errors import BadInput
from petgate.evaluation.covariates import covariates_sha256
from petgate.evaluation.task import task_named
from petgate.models.lineage import Lineage, train_model
from petgate.models.model import SIGNATURES, TASKS
from petgate.models.stored import trust_code
from petgate.outputs import INTERNAL, sole_writer, write_text, writing
from petgate.registry.promotion import Promotion, Standard, promote
from petgate.registry.store import Store, Unavailable
from petgate.registry.versions import Version, drop_stale_receipts, find, register, write_receipt
from petgate.workers import OnProgress, quietly
from petgate.workflows.workspace import Workspace, in_experiment, policy_for, read_recipe, read_recipes


def write_fingerprints(workspace: Workspace) -> None:
    """Hash what each stage uses but DVC cannot see: code, completed recipes, limits, outside images.

    Nor can DVC see the registry. So the receipt of a version that is no longer there is deleted.
    """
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
    if in_experiment():
        shutil.rmtree(workspace.results / "receipts", ignore_errors=True)
    else:
        drop_stale_receipts(workspace.root)


def write_split_hashes(workspace: Workspace, cohort: Cohort) -> None:
    """Stages depend on these rather than on `data/`, so that a change to the hold-out retrains nothing."""
    learning: dict[object, str] = {}
    holdout = cache(lambda task: " ".join(filter(None, holdout_hashes(cohort, task))))
    hashes = {}
    for recipe in read_recipes(workspace):
        if (key := (recipe.kind_name, scans := recipe.learning_scans(cohort))) not in learning:
            learning[key] = recipe.scans_sha256(scans)
        hashes[f"{recipe.name}.training"] = learning[key]
        hashes[f"{recipe.name}.holdout"] = holdout(recipe.kind.task)
    _write_hashes(hashes, workspace.results / "splits")


def holdout_hashes(cohort: Cohort, task: str) -> tuple[str, str | None]:
    """As a verdict on that task's hold-out records them: its own, and that of any further covariates."""
    scans = cohort.rows_for("holdout", SIGNATURES[task].columns)[0]
    return evidence_sha256(scans), covariates_sha256(scans)


def train_recipe(workspace: Workspace, name: str, report: OnProgress = quietly, reuse: bool = False) -> None:
    """Write `results/models/<name>`. A killed run goes on from its checkpoint if nothing has changed.

    With `reuse`, so does a finished one: going back to earlier settings then costs no training.
    """
    params, recipe, model = workspace.params(), read_recipe(workspace, name), workspace.model_folder(name)
    no_cohort = recipe.is_outside and not workspace.cohort_csv.exists()
    scans = () if no_cohort else recipe.learning_scans(read_cohort(workspace.cohort_csv))
    key = hashing.of_record([recipe.sha256(), recipe.scans_sha256(scans), params.seed])[:16]
    # An experiment's training outlives its copy of the workspace, so the best one is not trained twice.
    checkpoints, trained = (
        workspace.results / "checkpoints" / name,
        workspace.home.results / "trained" / name / key,
    )
    with sole_writer(
        checkpoints.with_suffix(".lock"), recipe.file, "another command is training this recipe"
    ):
        if not (reuse and trained.exists()):
            with writing(trained, INTERNAL) as folder:
                folder.mkdir()
                start = time.monotonic()
                lineage = train_model(
                    recipe, scans, params.seed, folder, checkpoints / f"{key}.safetensors", report
                )
                profile = {} if recipe.is_outside else {"profile": params.profile}
                lineage.model_copy(update={"params": lineage.params | profile}).save(folder)
                write_text(_duration_file(workspace, folder), f"{time.monotonic() - start:.0f}", INTERNAL)
                # Failing that, the workspace's own file vouches for a network as long as it is unchanged.
                with suppress(BadInput):
                    trust_code(folder, recipe.kind_name)
        plot = _curves_file(workspace, name)
        if not (plot.exists() and model.exists() and hashing.of_path(model) == hashing.of_path(trained)):
            from petgate.evaluation.figures import draw_training

            lineage = Lineage.load(trained)
            with writing(plot, INTERNAL) as staged:
                staged.write_bytes(draw_training(lineage.curves, name, lineage.domain.simulated))
            with writing(model, INTERNAL) as folder:
                shutil.copytree(trained, folder)
        shutil.rmtree(checkpoints, ignore_errors=True)


def register_recipe(workspace: Workspace, name: str) -> Version | None:
    """Find or make a recipe's version. Its receipt changes with the store, so DVC evaluates again.

    A model from elsewhere is gathered first. An experiment registers nothing, and its receipt says so.
    """
    if read_recipe(workspace, name).is_outside:
        train_recipe(workspace, name, reuse=True)
    if in_experiment():
        scans = read_cohort(workspace.cohort_csv).split("validation")
        receipt = {"experiment": [hashing.of_path(workspace.model_folder(name)), evidence_sha256(scans)]}
        write_text(workspace.results / "receipts" / f"{name}.json", json.dumps(receipt), INTERNAL)
        return None
    pointer, tags = workspace.root / "data.dvc", {}
    if pointer.exists() and (md5 := re.search(r"md5: (\S+)", pointer.read_text())):
        tags["cohort_md5"] = md5[1]
    folder, plot = workspace.model_folder(name), _curves_file(workspace, name)
    if folder.exists() and (duration := _duration_file(workspace, folder)).exists():
        tags["training_seconds"] = duration.read_text()
    try:
        version = register(Store(workspace.root), folder, name, tags, plot, workspace.params().registry)
    except Unavailable as failure:
        raise failure.adding(
            f"The trained model is kept: `petgate register {name}` needs no training"
        ) from None
    write_receipt(workspace.root, name, version)
    return version


def promote_model(workspace: Workspace, model: str, reason: str = "", replace: bool = False) -> Promotion:
    """Ask the gate to make a version the champion. `model` is a recipe's name or TASK/VERSION."""
    store = Store(workspace.root)
    version = find(store, model, *TASKS)
    holdout, covariates = holdout_hashes(read_cohort(workspace.cohort_csv), version.task)
    standard = Standard(
        holdout,
        policy_for(task_named(version.task), workspace).sha256,
        partial(require_checked, workspace.cohort_csv, workspace.suite),
        covariates,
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


def _duration_file(workspace: Workspace, model: Path) -> Path:
    """Not among the model's files, since the same training must give the same hash."""
    return workspace.home.results / "durations" / hashing.of_path(model)[:16]


def _curves_file(workspace: Workspace, recipe: str) -> Path:
    return workspace.results / "curves" / f"{recipe}.png"


def _write_hashes(hashes: dict[str, str], target: Path) -> None:
    with writing(target, INTERNAL) as folder:
        folder.mkdir()
        for name, sha256 in hashes.items():
            (folder / name).write_text(sha256 + "\n")
