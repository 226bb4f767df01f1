"""Registered versions: making one from a model's files, finding it, and getting those files back."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.registry.card import says_pretrained
from petgate.registry.display import show_training
from petgate.registry.failures import Declined, insist
from petgate.registry.receipts import has_trained, read_receipts
from petgate.registry.store import Store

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


@dataclass(frozen=True)
class Run:
    """What MLflow shows of a training."""

    task: str
    recipe: str
    params: Mapping[str, object]
    tags: Mapping[str, str]  # with `training_data` and `training_sha256`
    curves: Sequence[Mapping[str, float]]
    plot: Path  # of the curves; it need not exist
    package: Callable[[Path, Path], None]  # wraps the model's files as an MLflow model


def register(store: Store, model_folder: Path, run: Run) -> Version:
    """The version with exactly these files, made if there is none. It becomes its recipe's newest."""
    sha256 = hashing.of_path(model_folder)
    version = _first_with(store, run.task, sha256)
    if version is None:
        made = _create(store, model_folder, sha256, run)
        # Numbers are given out in order, so of two who registered these files at once, the second sees it.
        version = _first_with(store, run.task, sha256) or made
        if version != made:
            store.client.delete_model_version(run.task, str(made.number))
            store.client.delete_run(made.run_id)
    elif not store.shared and version != find(store, version.recipe, run.task):
        store.client.set_model_version_tag(run.task, str(version.number), "registered_ns", time.time_ns())
    return version


def all_versions(store: Store, *tasks: str) -> list[Version]:
    """Newest first. Going back to a recipe's earlier settings makes that earlier version the newest again.

    In a shared registry, that holds only in the workspace that went back: see `find`.
    """
    found: list[Any] = []
    for task in tasks:
        page = store.client.search_model_versions(f"name = '{task}'")
        found += page
        while page.token:
            page = store.client.search_model_versions(f"name = '{task}'", page_token=page.token)
            found += page
    found.sort(key=lambda version: int(version.version), reverse=True)
    if not store.shared:
        found.sort(key=lambda version: version.tags.get("registered_ns", ""), reverse=True)
    return [
        Version(v.name, int(v.version), v.tags.get("recipe", "?"), v.run_id, v.tags.get("sha256", ""))
        for v in found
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
    return says_pretrained(store.client.get_run(version.run_id).data)


@contextmanager
def model_files(store: Store, version: Version, sha256: str | None = None) -> Iterator[Path]:
    """A private copy of a version's files, refused unless they have this hash, or the one registered."""
    with verified_artifacts(
        store, version.run_id, _FILES_IN_RUN, sha256 or version.sha256, f"the model files of {version}"
    ) as folder:
        yield folder


@contextmanager
def verified_artifacts(store: Store, run_id: str, path: str, sha256: str, what: str) -> Iterator[Path]:
    missing = Refused(f"{what} are missing from the MLflow store.")
    try:
        artifacts = store.artifacts(run_id)
    except Declined:
        raise missing from None
    # A download fails in the same way whether the files or the server are gone, and only one is a refusal.
    if not artifacts.list_artifacts(path):
        raise missing
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(artifacts.download_artifacts(path, scratch))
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


def _create(store: Store, model_folder: Path, sha256: str, run: Run) -> Version:
    client = store.client
    tags = {"recipe": run.recipe, "sha256": sha256}
    info = client.create_run(store.experiment(run.task), tags={**run.tags, **tags}, run_name=run.recipe).info
    metrics = [
        Metric(name, value, info.start_time, int(point["iteration"]))
        for point in run.curves
        for name, value in point.items()
        if name != "iteration"
    ]
    params = [Param(name, str(value)) for name, value in run.params.items()]
    client.log_batch(info.run_id, metrics, params, synchronous=True)  # the card reads them back
    with tempfile.TemporaryDirectory() as scratch:
        run.package(shutil.copytree(model_folder, Path(scratch, _FILES)), Path(scratch, "model"))
        store.artifacts(info.run_id).log_artifacts(str(Path(scratch, "model")), "model")
        if run.plot.exists():
            store.artifacts(info.run_id).log_artifact(
                str(shutil.copy(run.plot, Path(scratch, "training.png")))
            )
    client.set_terminated(info.run_id)
    with suppress(Declined):  # it is there already
        client.create_registered_model(run.task)
    tags["registered_ns"] = str(time.time_ns())
    number = int(
        client.create_model_version(run.task, f"{info.artifact_uri}/model", info.run_id, tags).version
    )
    client.update_run(info.run_id, name=f"{run.recipe} v{number}")
    insist(lambda: show_training(store, run.task, number, info.run_id))
    return Version(run.task, number, run.recipe, info.run_id, sha256)
