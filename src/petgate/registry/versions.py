"""Registered versions: making one from a model's files, finding it, and getting those files back."""

import json
import re
import shutil
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.models.lineage import Lineage
from petgate.models.model import SIGNATURES, kind_named
from petgate.models.stored import StoredModel
from petgate.outputs import INTERNAL, scratch_folder, write_text
from petgate.registry.history import read_history
from petgate.registry.records import Declined, says_pretrained
from petgate.registry.store import Store, retry_declined

_FILES = "files"
_FILES_IN_RUN = f"model/data/{_FILES}"


@dataclass(frozen=True)
class Version:
    task: str
    number: int
    recipe: str
    run_id: str
    sha256: str  # of its files when it was registered

    @property
    def name(self) -> str:
        return f"{self.task}/{self.number}"

    def __str__(self) -> str:
        return f"{self.name} ({self.recipe})"


def register(
    store: Store,
    model_folder: Path,
    recipe: str,
    tags: Mapping[str, str],
    plot: Path,
    patients_store: str | None = None,
) -> Version:
    """The version with exactly these files, made if there is none. It becomes its recipe's newest.

    Args:
        store: The registry.
        model_folder: A trained model's files, with its lineage.
        recipe: The name that it goes by.
        tags: For its run, beyond those from the lineage.
        plot: A PNG of its training; it need not exist.
        patients_store: The address of another store that the workspace trusts with patients' images.

    Raises:
        Refused: If the files hold patients' images and the store is neither of those.
    """
    lineage, sha256 = Lineage.load(model_folder), hashing.of_path(model_folder)
    if lineage.holds_patient_images and not store.may_hold_patients(patients_store):
        raise Refused(
            f"{recipe} holds images of its training patients, and MLFLOW_TRACKING_URI names a store "
            f"that this workspace does not{f' ({store.address})' if store.address else ''}. "
            "Nothing was sent. Unset the variable; or, if that store may hold patient data, give its "
            "address as `registry:` in params.yaml."
        )
    version = _first_with(store, lineage.task, sha256)
    if version is None:
        made = _create(store, model_folder, lineage, {**tags, "recipe": recipe, "sha256": sha256}, plot)
        # Numbers are given out in order, so of two who registered these files at once, the second sees it.
        version = _first_with(store, lineage.task, sha256) or made
        if version != made:
            store.client.delete_model_version(lineage.task, str(made.number))
            store.client.delete_run(made.run_id)
    elif not store.shared and version != find(store, version.recipe, lineage.task):
        store.client.set_model_version_tag(lineage.task, str(version.number), "registered_ns", time.time_ns())
    return version


def all_versions(store: Store, *tasks: str) -> list[Version]:
    """Newest first. Going back to a recipe's earlier settings makes that earlier version the newest again.

    In a shared registry, that holds only in the workspace that went back: see `find`.
    """
    found = [(task, *row) for task in tasks for row in store.records.versions(task)]
    found.sort(
        key=lambda row: ("" if store.shared else row[3].get("registered_ns", ""), row[1]), reverse=True
    )
    return [
        Version(task, number, tags.get("recipe", "?"), run_id, tags.get("sha256", ""))
        for task, number, run_id, tags in found
    ]


def find(store: Store, model: str, *tasks: str) -> Version:
    """`model` is a recipe's name, for its newest version, or TASK/VERSION.

    In a shared registry a recipe that this workspace has trained never means a colleague's of that name.
    """
    known = all_versions(store, *tasks)
    if store.shared and (own := _own_version(store, model)) and own in known:
        return own
    for version in known:
        if model in (version.recipe, version.name):
            return version
    choices = ", ".join(sorted({version.recipe for version in known}))
    remedy = f"Name a recipe ({choices}) or TASK/VERSION" if known else "Train one first: dvc repro"
    raise BadInput(model, f"no such {' or '.join(tasks)} model is registered", remedy)


def is_pretrained(store: Store, version: Version) -> bool:
    run = store.records.run(version.run_id)
    return bool(run and says_pretrained(run.params))


@contextmanager
def model_files(store: Store, version: Version, sha256: str | None = None) -> Iterator[Path]:
    """A private copy of a version's files, refused unless they have this hash, or the one registered."""
    with verified_artifacts(
        store, version.run_id, _FILES_IN_RUN, sha256 or version.sha256, f"the model files of {version}"
    ) as folder:
        yield folder


@contextmanager
def opened(
    store: Store, version: Version, sha256: str | None = None
) -> Iterator[tuple[StoredModel, Lineage]]:
    """A version as a model, from `model_files`. Refused if it brings code that this user has not accepted."""
    with model_files(store, version, sha256) as folder:
        lineage = Lineage.load(folder)
        yield StoredModel.open(folder, lineage.kind_name, version.name, store.root / "models"), lineage


@contextmanager
def verified_artifacts(store: Store, run_id: str, path: str, sha256: str, what: str) -> Iterator[Path]:
    with scratch_folder() as scratch:
        if (folder := store.download(run_id, path, scratch)) is None:
            raise Refused(f"{what} are missing from the MLflow store.")
        if hashing.of_path(folder) != sha256:
            raise Refused(
                f"{what} have been changed in the MLflow store: their hash is not the one recorded."
            )
        yield folder


def _own_version(store: Store, recipe: str) -> Version | None:
    if receipt := read_receipts(store.root).get(recipe):
        same = [version for version in all_versions(store, receipt.task) if version.sha256 == receipt.sha256]
        if same:
            return next((version for version in same if version.run_id == receipt.run_id), same[-1])
    if receipt or has_trained(store.root, recipe):
        cause = "this workspace's model of that name is not in the shared registry"
        raise BadInput(recipe, cause, "Register it with `dvc repro`, or name TASK/VERSION")
    return None


def _first_with(store: Store, task: str, sha256: str) -> Version | None:
    same = sorted((v for v in all_versions(store, task) if v.sha256 == sha256), key=lambda v: v.number)
    return next((version for version in same if _is_intact(store, version)), None)


def _is_intact(store: Store, version: Version) -> bool:
    try:
        with model_files(store, version):
            return True
    except Refused:
        return False


def _create(
    store: Store, model_folder: Path, lineage: Lineage, tags: Mapping[str, str], plot: Path
) -> Version:
    from petgate.registry.display import log_training, show_training

    client, task, recipe = store.client, lineage.task, tags["recipe"]
    highest = _highest_number(store, task)
    from_lineage = {
        "code_version": lineage.code_version,
        "training_sha256": lineage.training_sha256,
        "training_data": lineage.training.basis or lineage.domain.evidence,
    }
    # MLflow shows a run's end less its start, and the training was over before this run began.
    start_ms = round(1000 * (time.time() - float(tags.get("training_seconds", 0))))
    info = store.start_run(store.experiment(task), recipe, from_lineage | dict(tags), start_ms)
    log_training(store, info, lineage.params | {"recipe": recipe}, lineage.curves)
    with scratch_folder() as scratch:
        package(shutil.copytree(model_folder, scratch / _FILES), lineage, scratch / "model")
        store.artifacts(info.run_id).log_artifacts(str(scratch / "model"), "model")
        if plot.exists():
            store.artifacts(info.run_id).log_artifact(str(shutil.copy(plot, scratch / "training.png")))
    client.set_terminated(info.run_id)
    with suppress(Declined):  # it is there already
        client.create_registered_model(task)
    own = {"recipe": recipe, "sha256": tags["sha256"], "registered_ns": str(time.time_ns())}
    # Once a registered model is deleted, MLflow counts from 1 again. Old evidence must not fit new weights.
    while (
        number := int(
            client.create_model_version(task, f"{info.artifact_uri}/model", info.run_id, own).version
        )
    ) <= highest:
        client.delete_model_version(task, str(number))
    client.update_run(info.run_id, name=f"{recipe} v{number}")
    retry_declined(lambda: show_training(store, task, number, info.run_id))
    return Version(task, number, recipe, info.run_id, tags["sha256"])


def _highest_number(store: Store, task: str) -> int:
    """That any version of the task has ever had, by the history and by the names of the runs."""
    from mlflow.entities import ViewType

    from petgate.registry.display import MOST_RUNS

    runs = store.client.search_runs(
        [store.experiment(task)], run_view_type=ViewType.ALL, max_results=MOST_RUNS
    )
    named = (re.search(r" v(\d{1,4})$", run.info.run_name or "") for run in runs if "sha256" in run.data.tags)
    numbers = [entry.version or 0 for entry in read_history(store, task).entries]
    return max([0, *numbers, *(int(found[1]) for found in named if found)])


def write_receipt(root: Path, recipe: str, version: Version) -> None:
    """Note in a workspace which version it last registered for a recipe."""
    write_text(_folder(root) / f"{recipe}.json", json.dumps(asdict(version), indent=2) + "\n", INTERNAL)


def read_receipts(root: Path) -> dict[str, Version]:
    """By recipe."""
    receipts = {}
    for path in sorted(_folder(root).glob("*.json")):
        try:
            if "experiment" not in (receipt := json.loads(path.read_bytes())):
                receipts[path.stem] = TypeAdapter(Version).validate_python(receipt)
        except (OSError, ValueError, TypeError) as error:
            raise BadInput(path, "it is damaged", "Delete it, and run dvc repro") from error
    return receipts


def drop_stale_receipts(root: Path) -> None:
    """Delete each that `register` would not write again, so that DVC runs only those stages."""
    standing = {}
    with suppress(BadInput):  # `register` will say what is wrong, once the models are trained
        if (receipts := read_receipts(root)) and (store := Store(root)):
            standing = {
                recipe: version
                for recipe, version in receipts.items()
                if version == _first_with(store, version.task, version.sha256)
                and (store.shared or version == find(store, version.recipe, version.task))
            }
    for path in _folder(root).glob("*.json"):
        if path.stem not in standing:
            path.unlink()


def has_trained(root: Path, recipe: str) -> bool:
    """A failed registration leaves no receipt, since DVC deletes a stage's outputs before it runs."""
    return any(folder.name == recipe for folder in root.glob("results/models/*"))


def _folder(root: Path) -> Path:
    return root / "results" / "receipts"


def package(model_folder: Path, lineage: Lineage, out: Path) -> None:
    """Wrap a model's files, without pickle, for `mlflow.pyfunc.load_model`. They end up in `out/data/`."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    signature, shape = SIGNATURES[lineage.task], (-1, -1, -1)
    names = ["pet" if signature.corrected else "nac", *["ct"] * signature.takes_ct]
    inputs = [TensorSpec(np.dtype(np.float32), shape, name) for name in names]
    libraries = ("mlflow", "numpy", "safetensors", "scipy", *kind_named(lineage.kind_name).libraries)
    # An example would have to be a whole scan.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        str(out),
        loader_module=f"petgate.registry.pyfunc_{lineage.task}",
        data_path=str(model_folder),
        signature=ModelSignature(
            Schema([*inputs, TensorSpec(np.dtype(np.float64), (3,), "spacing_mm")]),
            Schema([TensorSpec(np.dtype(np.uint8 if signature.corrected else np.float32), shape)]),
            ParamSchema([ParamSpec("allow_unvalidated", "boolean", False)]),
        ),
        # Inferred requirements would pin a `+cpu` torch, which PyPI lacks. Nor is petgate on PyPI.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in libraries],
    )
