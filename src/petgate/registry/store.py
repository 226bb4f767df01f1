"""The MLflow store: the workspace's own, or the one that MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy.exc import SQLAlchemyError

from petgate.errors import BadInput

#: Every column in which MLflow keeps an absolute artifact path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Store:
    def __init__(self, root: Path) -> None:
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.root = root
        shared = os.environ.get("MLFLOW_TRACKING_URI")
        database = root / "mlflow.db"
        self.uri = shared or f"sqlite:///{quote(database.as_posix(), safe='/:')}"
        self._artifacts = None if shared else (root / "mlruns").as_uri()
        if self.uri.startswith("sqlite:///") and shared:
            database = Path(shared.removeprefix("sqlite:///"))
        #: Aliases have no compare-and-swap, so whoever reads one in order to act on it holds this.
        self.lock = FileLock(f"{database}.lock")
        try:
            with self.lock:
                self.client = MlflowClient(self.uri, self.uri)
                if self._artifacts:
                    self._follow_move(database)
        except (MlflowException, SQLAlchemyError, OSError) as error:
            # Neither the address nor the library's message is repeated: both can hold a password.
            raise BadInput(
                "MLFLOW_TRACKING_URI" if shared else database,
                "the MLflow store cannot be opened",
                "Check that it is reachable, whole, and of this MLflow version",
            ) from error

    def experiment(self, name: str) -> str:
        """Its ID, after making it, or bringing it back from MLflow's bin, if need be."""
        with self.lock:
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                # The tag opens the UI on the table of runs, not on its pages for language models.
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return self.client.create_experiment(
                    name, self._artifacts and f"{self._artifacts}/{name}", tags
                )
            if experiment.lifecycle_stage != "active":
                self.client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)

    def artifacts(self, run_id: str) -> ArtifactRepository:
        """The client's own methods cache this by run ID, which a workspace shares with its copies."""
        return get_artifact_repository(self.client.get_run(run_id).info.artifact_uri, tracking_uri=self.uri)

    def wake(self, run_id: str) -> None:
        """Make a run writable again if someone deleted it in MLflow's UI."""
        run = self.client.get_run(run_id)
        self.experiment(self.client.get_experiment(run.info.experiment_id).name)
        if run.info.lifecycle_stage != "active":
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
