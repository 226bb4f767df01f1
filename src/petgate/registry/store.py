"""The MLflow store: the workspace's own, or the one that MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from petgate.registry.failures import Declined, Failures, Unavailable, server_address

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


class Store:
    """Its `client` and `artifacts` raise `Unavailable` or `Declined`, never MLflow's own errors."""

    def __init__(self, root: Path) -> None:
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        # MLflow would print the address of each finished run, password and all.
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
        for name, value in _CLIENT_SETTINGS.items():
            os.environ.setdefault(name, value)
        named, database = os.environ.get("MLFLOW_TRACKING_URI"), root / "mlflow.db"
        self.root, self.shared = root, bool(named)
        #: It may hold a password. `address` is fit to be shown.
        self.uri = named or f"sqlite:///{quote(database.as_posix(), safe='/:')}"
        self.address = server_address(self.uri)
        self._artifacts = None if named else (root / "mlruns").as_uri()
        self._failures = Failures("MLFLOW_TRACKING_URI" if named else str(database), self.address)
        if named and named.startswith("sqlite:///"):
            database = Path(named.removeprefix("sqlite:///"))
        #: It holds on one host only, and so the history does not rest on it.
        self.lock = FileLock(f"{database}.lock")
        # Whoever first opens a database makes its tables.
        with self._failures.explained(), nullcontext() if self.address else self.lock:
            self.client = self._failures.guard(MlflowClient(self.uri, self.uri))
            if self._artifacts:
                self._follow_move(database)
        self._database = database.absolute() if self.uri.startswith("sqlite:///") else None
        if self._database:
            _first_opened.setdefault(self._database, _inode(self._database))

    def require_same_database(self) -> None:
        """For what runs for days: in a file that a backup has replaced, it would never see a rollback."""
        if self._database and _inode(self._database) != _first_opened[self._database]:
            cause = "it has been replaced or deleted since it was opened"
            raise Unavailable(self._database, cause, "Start the server, or Python, again")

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

    def artifacts(self, run_id: str) -> ArtifactRepository:
        """The client's own methods cache this by run ID, which a workspace shares with its copies."""
        place = self.client.get_run(run_id).info.artifact_uri
        with self._failures.explained():
            return self._failures.guard(get_artifact_repository(place, tracking_uri=self.uri))

    def wake(self, run_id: str) -> None:
        """Make a run writable again if someone deleted it in MLflow's UI."""
        info = self.client.get_run(run_id).info
        if info.lifecycle_stage != "active":
            self.experiment(self.client.get_experiment(info.experiment_id).name)
            self.client.restore_run(run_id)

    def _follow_move(self, database: Path) -> None:
        """Without this a moved workspace would lose its models, and a copy would use the original's."""
        homes = {
            experiment.artifact_location.removesuffix(experiment.name)
            for experiment in self.client.search_experiments(ViewType.ALL)
            if experiment.artifact_location.endswith(f"/mlruns/{experiment.name}")
        }
        for old in homes - {f"{self._artifacts}/"}:
            with closing(sqlite3.connect(database)) as connection, connection:
                for table, column in _PATH_COLUMNS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": f"{self._artifacts}/"},
                    )


def _inode(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None
