"""Registered versions: making one from a model's files, finding it, and getting those files back."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.registry.card import says_pretrained
from petgate.registry.display import show_training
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
    with store.lock:
        known = all_versions(store, run.task)
        version = next((v for v in known if v.sha256 == sha256 and _is_intact(store, v)), None)
        if version is None:
            return _create(store, model_folder, sha256, run)
        if version != next(other for other in known if other.recipe == version.recipe):
            store.client.set_model_version_tag(run.task, str(version.number), "registered_ns", time.time_ns())
        return version


def all_versions(store: Store, *tasks: str) -> list[Version]:
    """Newest first. Going back to a recipe's earlier settings makes that earlier version the newest again."""
    found: list[Any] = []
    for task in tasks:
        page = store.client.search_model_versions(f"name = '{task}'")
        found += page
        while page.token:
            page = store.client.search_model_versions(f"name = '{task}'", page_token=page.token)
            found += page
    found.sort(
        key=lambda version: (version.tags.get("registered_ns", ""), int(version.version)), reverse=True
    )
    return [
        Version(v.name, int(v.version), v.tags.get("recipe", "?"), v.run_id, v.tags.get("sha256", ""))
        for v in found
    ]


def find(store: Store, model: str, *tasks: str) -> Version:
    """`model` is a recipe's name, for its newest version, or TASK/VERSION."""
    known = all_versions(store, *tasks)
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
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = Path(store.artifacts(run_id).download_artifacts(path, scratch))
        except (MlflowException, OSError) as error:
            raise Refused(f"{what} are missing from the MLflow store.") from error
        if hashing.of_path(folder) != sha256:
            raise Refused(
                f"{what} have been changed in the MLflow store: their hash is not the one recorded."
            )
        yield folder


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
    client.log_batch(info.run_id, metrics, [Param(name, str(value)) for name, value in run.params.items()])
    with tempfile.TemporaryDirectory() as scratch:
        run.package(shutil.copytree(model_folder, Path(scratch, _FILES)), Path(scratch, "model"))
        store.artifacts(info.run_id).log_artifacts(str(Path(scratch, "model")), "model")
        if run.plot.exists():
            store.artifacts(info.run_id).log_artifact(
                str(shutil.copy(run.plot, Path(scratch, "training.png")))
            )
    client.set_terminated(info.run_id)
    if not client.search_registered_models(f"name = '{run.task}'"):
        client.create_registered_model(run.task)
    tags["registered_ns"] = str(time.time_ns())
    number = int(
        client.create_model_version(run.task, f"{info.artifact_uri}/model", info.run_id, tags).version
    )
    client.update_run(info.run_id, name=f"{run.recipe} v{number}")
    show_training(store, run.task, number, info.run_id)
    return Version(run.task, number, run.recipe, info.run_id, sha256)
