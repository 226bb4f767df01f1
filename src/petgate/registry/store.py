"""The MLflow store: the workspace's own, or the one that MLFLOW_TRACKING_URI names.

MLflow's errors are put in petgate's words, since its own repeat the address, which can hold a password.
"""

import logging
import os
import re
import shlex
import shutil
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote, unquote

from filelock import FileLock

from petgate.errors import BadInput
from petgate.registry.records import ClientRecords, Declined, Records, TableRecords, open_database

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

T = TypeVar("T")
_VARIABLE = "MLFLOW_TRACKING_URI"
_DECLINED = ("BAD_REQUEST", "INVALID_PARAMETER_VALUE", "RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST")
_NOT_ALLOWED = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")

#: Every column in which MLflow keeps an absolute artifact path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
#: Unless the user has set them. MLflow would wait for a server that is down for a quarter of an hour.
_CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "PGCONNECT_TIMEOUT": "5",
}
#: MLflow keeps a database open for as long as the process lasts, whatever becomes of its name.
_first_opened: dict[Path, int | None] = {}


class Unavailable(BadInput):
    """The store gave no answer. This says nothing about any model, and a write may yet have been made."""

    def adding(self, advice: str) -> "Unavailable":
        return Unavailable(self.source, self.cause, f"{self.remedy}. {advice}")


def retry_declined(writes: Callable[[], None]) -> None:
    """For writes that can be repeated: of two who add one tag or dataset at once, MLflow declines one."""
    for _ in range(2):
        with suppress(Declined):
            return writes()
    writes()


def server_address(uri: str) -> str | None:
    """Without its credentials; None for a store that is no server."""
    return _without_login(uri) if uri.startswith(("http://", "https://")) else None


@dataclass(frozen=True)
class Failures:
    source: str  # what the user would have to mend
    address: str | None

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            from mlflow.exceptions import MlflowException
            from sqlalchemy.exc import SQLAlchemyError

            # A malformed address is a ValueError, and a database without its driver an ImportError.
            if isinstance(
                error, MlflowException | SQLAlchemyError | sqlite3.Error | OSError | ValueError | ImportError
            ):
                raise self._explain(error) from None
            raise

    def guard(self, target: T) -> T:
        """An object with the same methods, each of which raises only these errors."""
        return cast(T, _Guarded(target, self))

    def _explain(self, error: Exception) -> BadInput:
        code = getattr(error, "error_code", "")
        if "mlflow db upgrade" in str(error) and not self.address:
            uri = (
                '"$MLFLOW_TRACKING_URI"'
                if self.source == _VARIABLE
                else shlex.quote(_sqlite_uri(self.source))
            )
            return Unavailable(
                self.source,
                f"its tables are those of another MLflow than this one, {metadata.version('mlflow')}",
                f"If that was newer, upgrade MLflow. Otherwise back it up, and run `mlflow db upgrade {uri}`",
            )
        if code in _DECLINED:
            return Declined(self.source, f"MLflow declined a request ({code})", "Check it, and try again")
        if code in _NOT_ALLOWED:
            cause = f"the MLflow server at {self.address} does not accept your credentials"
            return Unavailable(
                self.source, cause, "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )
        if self.address:
            cause = f"the MLflow server at {self.address} is down, failing or too slow"
            remedy = "Check the address, the server and its database, then run this again"
            return Unavailable(self.source, cause, remedy)
        remedy = "Check that it is reachable, writable, whole, and of this MLflow version"
        return Unavailable(self.source, "the MLflow store cannot be opened or used", remedy)


@dataclass(frozen=True)
class _Guarded:
    _target: object
    _failures: Failures

    def __getattr__(self, method: str) -> Any:
        return self._failures.explained()(getattr(self._target, method))


class Store:
    """Its `client`, `records` and `artifacts` raise `Unavailable` or `Declined`, never MLflow's errors."""

    def __init__(self, root: Path, uri: str | None = None) -> None:
        """The store of the workspace at `root`, unless `uri` or MLFLOW_TRACKING_URI names another."""
        # MLflow would print the address of each finished run, password and all.
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
        for name, value in _CLIENT_SETTINGS.items():
            os.environ.setdefault(name, value)
        named, database = uri or os.environ.get(_VARIABLE), root / "mlflow.db"
        self.root, self.shared = root, bool(named)
        #: It may hold a password. `address` is fit to be shown.
        self.uri = named or _sqlite_uri(database)
        self.address = server_address(self.uri)
        self._artifacts = None if named else (root / "mlruns").as_uri()
        self._failures = Failures(_VARIABLE if named else str(database), self.address)
        if named and named.startswith("sqlite:///"):
            database = Path(named.removeprefix("sqlite:///"))
        #: It holds on one host only, and so the history does not rest on it.
        self.lock = FileLock(f"{database}.lock")
        self._database = database.absolute() if self.uri.startswith("sqlite:///") else None
        self._is_own = (
            self._database is not None and self._database.resolve() == (root / "mlflow.db").resolve()
        )
        tables = TableRecords(database)
        is_quick = self._artifacts and tables.is_usable(self._artifacts)
        self.records: Records = self._failures.guard(tables) if is_quick else ClientRecords(self.client)
        if self._database:
            _first_opened.setdefault(self._database, _inode(self._database))

    @cached_property
    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        # Whoever first opens a database makes its tables.
        with self._failures.explained(), nullcontext() if self.address else self.lock:
            client = self._failures.guard(MlflowClient(self.uri, self.uri))
            if self._artifacts:
                self._follow_move(client)
        return client

    def require_same_database(self) -> None:
        """For what runs for days: in a file that a backup has replaced, it would never see a rollback."""
        if self._database and _inode(self._database) != _first_opened[self._database]:
            cause = "it has been replaced or deleted since it was opened"
            raise Unavailable(self._database, cause, "Start the server, or Python, again")

    def may_hold_patients(self, allowed: str | None) -> bool:
        """Whether it is the workspace's own store, or the one that `allowed` names, credentials aside."""
        ours, theirs = (_without_login(uri).rstrip("/") for uri in (self.uri, allowed or ""))
        return self._is_own or ours == theirs

    def start_run(
        self, experiment_id: str, name: str, tags: Mapping[str, str], start_ms: int | None = None
    ) -> Any:
        """A run's info. It reads KILLED until it is finished, which is true if this process dies."""
        for run in self.client.search_runs(
            [experiment_id], "attributes.status = 'RUNNING' and tags.recipe != ''"
        ):
            self.client.set_terminated(
                run.info.run_id, "KILLED"
            )  # its process died between the next two lines
        info = self.client.create_run(experiment_id, start_ms, tags=dict(tags), run_name=name).info
        self.client.set_terminated(info.run_id, "KILLED")
        return info

    def experiment(self, name: str) -> str:
        """Its ID, after making it, or bringing it back from MLflow's bin, if need be."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return self.new_experiment(name, folder=name)
            except Declined:  # someone else was first
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage != "active":
            with suppress(Declined):
                self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def new_experiment(self, name: str, folder: str) -> str:
        # The tag opens the UI on the table of runs, not on its pages for language models.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(name, self._artifacts and f"{self._artifacts}/{folder}", tags)

    def artifacts(self, run_id: str) -> "ArtifactRepository":
        """The client's own methods cache this by run ID, which a workspace shares with its copies."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        place = self.client.get_run(run_id).info.artifact_uri
        with self._failures.explained():
            return self._failures.guard(get_artifact_repository(place, tracking_uri=self.uri))

    def download(self, run_id: str, path: str, into: Path) -> Path | None:
        """A copy of a folder among a run's artifacts; None if the run or the folder is gone."""
        if (run := self.records.run(run_id)) is None:
            return None
        if run.artifact_uri.startswith("file:///"):
            folder = Path(unquote(run.artifact_uri.removeprefix("file://")), path)
            with self._failures.explained():
                return (
                    shutil.copytree(folder, into / folder.name, copy_function=shutil.copyfile)
                    if folder.is_dir()
                    else None
                )
        # A download fails in the same way whether the files or the server are gone.
        artifacts = self.artifacts(run_id)
        return Path(artifacts.download_artifacts(path, str(into))) if artifacts.list_artifacts(path) else None

    def wake(self, run_id: str) -> None:
        """Make a run writable again if someone deleted it in MLflow's UI."""
        info = self.client.get_run(run_id).info
        if info.lifecycle_stage != "active":
            self.experiment(self.client.get_experiment(info.experiment_id).name)
            self.client.restore_run(run_id)

    def _follow_move(self, client: "MlflowClient") -> None:
        """Without this a moved workspace would lose its models, and a copy would use the original's."""
        from mlflow.entities import ViewType

        homes = {
            experiment.artifact_location.removesuffix(experiment.name)
            for experiment in client.search_experiments(ViewType.ALL)
            if experiment.artifact_location.endswith(f"/mlruns/{experiment.name}")
        }
        for old in homes - {f"{self._artifacts}/"}:
            with closing(sqlite3.connect(self.root / "mlflow.db")) as connection, connection:
                for table, column in _PATH_COLUMNS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": f"{self._artifacts}/"},
                    )


def _sqlite_uri(database: str | Path) -> str:
    return f"sqlite:///{quote(Path(database).as_posix(), safe='/:')}"


def _inode(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None


class Revision:
    """For one thread at a time. SQLite counts other connections' commits, so this keeps one of its own."""

    def __init__(self, store: Store) -> None:
        self._store, self._connection = store, None
        if store.uri.startswith("sqlite:///"):
            with suppress(sqlite3.Error):
                self._connection = open_database(Path(unquote(store.uri.removeprefix("sqlite:///"))))
                weakref.finalize(self, self._connection.close)

    def now(self) -> object:
        """Equal to an earlier one only if nothing has changed. Of a remote store that is never known."""
        self._store.require_same_database()
        if self._connection is not None:
            # The store, which is then asked, says what is wrong with a locked or damaged file.
            with suppress(sqlite3.Error):
                return self._connection.execute("PRAGMA data_version").fetchall()
        return object()


def _without_login(uri: str) -> str:
    return re.sub("://.*@", "://", uri, flags=re.S)
