"""What petgate looks up in a store: through MLflow's client, or straight from a workspace's own database.

Importing MLflow takes seconds, which is longer than most commands' work. Its tables are used directly only at
a revision that the tests hold against the client.
"""

import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from petgate.errors import BadInput

if TYPE_CHECKING:
    from mlflow import MlflowClient

ALIAS = "champion"
#: The tag of a run that says, for the UI alone, what the gate last decided about its version.
STANDING = "standing"
_REVISIONS = ("a8f7c2d654e9",)
_RUNS = "runs JOIN experiments e USING (experiment_id)"
_VERSIONS = "model_versions LEFT JOIN model_version_tags USING (name, version)"
#: A version's number, its run's ID and its tags.
VersionRow = tuple[int, str, Mapping[str, str]]


class Declined(BadInput):
    """The store answered no: a name is taken, or a thing is not there."""


@dataclass(frozen=True)
class Run:
    run_id: str
    active: bool  # or else it is in MLflow's bin
    artifact_uri: str
    params: Mapping[str, str]


def says_pretrained(params: Mapping[str, str]) -> bool:
    """The param is true, false, or the name of a file of weights."""
    return params.get("pretrained", "False") != "False"


class Records(Protocol):
    """Each method sees what is in the bin too."""

    def has_experiment(self, name: str) -> bool: ...

    def first_run(self, experiment: str) -> Run | None: ...

    def has_verdict(self, experiment: str) -> bool:
        """Whether any of its runs shows one."""

    def run(self, run_id: str) -> Run | None: ...

    def versions(self, task: str) -> list[VersionRow]: ...

    def alias(self, task: str) -> int | None: ...

    def add_param(self, run_id: str, key: str, value: str) -> None:
        """To an active run. Raises `Declined` if the key has another value."""

    def set_tag(self, run_id: str, key: str, value: str) -> None: ...


@dataclass(frozen=True)
class ClientRecords:
    client: "MlflowClient"

    def has_experiment(self, name: str) -> bool:
        return self.client.get_experiment_by_name(name) is not None

    def first_run(self, experiment: str) -> Run | None:
        return self._first(experiment, "")

    def has_verdict(self, experiment: str) -> bool:
        return self._first(experiment, "tags.verdict != ''") is not None

    def run(self, run_id: str) -> Run | None:
        with suppress(Declined):
            return _as_run(self.client.get_run(run_id))
        return None

    def versions(self, task: str) -> list[VersionRow]:
        found = list(page := self.client.search_model_versions(f"name = '{task}'"))
        while page.token:
            found += (page := self.client.search_model_versions(f"name = '{task}'", page_token=page.token))
        return [(int(one.version), str(one.run_id), one.tags) for one in found]

    def alias(self, task: str) -> int | None:
        models = self.client.search_registered_models(f"name = '{task}'")
        number = self.client.get_registered_model(task).aliases.get(ALIAS) if models else None
        return None if number is None else int(number)

    def add_param(self, run_id: str, key: str, value: str) -> None:
        # MLFLOW_ENABLE_ASYNC_LOGGING would have every writer believe that it had won.
        self.client.log_param(run_id, key, value, synchronous=True)

    def set_tag(self, run_id: str, key: str, value: str) -> None:
        self.client.set_tag(run_id, key, value, synchronous=True)

    def _first(self, name: str, condition: str) -> Run | None:
        from mlflow.entities import ViewType

        if (experiment := self.client.get_experiment_by_name(name)) is None:
            return None
        runs = self.client.search_runs(
            [experiment.experiment_id], condition, ViewType.ALL, 1, ["start_time ASC"]
        )
        return _as_run(runs[0]) if runs else None


def _as_run(run: Any) -> Run:
    return Run(run.info.run_id, run.info.lifecycle_stage == "active", run.info.artifact_uri, run.data.params)


@dataclass(frozen=True)
class TableRecords:
    database: Path

    def is_usable(self, artifacts: str) -> bool:
        """Whether its tables are known ones, and it has not been moved from the folder of these artifacts."""
        with suppress(sqlite3.Error):
            places = self._rows("SELECT name, artifact_location FROM experiments")
            stays = all(
                uri.startswith(f"{artifacts}/") for name, uri in places if uri.endswith(f"/mlruns/{name}")
            )
            return stays and any(
                row[0] in _REVISIONS for row in self._rows("SELECT version_num FROM alembic_version")
            )
        return False

    def has_experiment(self, name: str) -> bool:
        return bool(self._rows("SELECT 1 FROM experiments WHERE name = ?", name))

    def first_run(self, experiment: str) -> Run | None:
        query = f"SELECT run_uuid FROM {_RUNS} WHERE e.name = ? ORDER BY start_time, run_uuid"
        return next((self.run(run_id) for (run_id,) in self._rows(query, experiment)), None)

    def has_verdict(self, experiment: str) -> bool:
        tagged = f"SELECT 1 FROM {_RUNS} JOIN tags USING (run_uuid)"
        return bool(self._rows(f"{tagged} WHERE e.name = ? AND key = 'verdict' AND value != ''", experiment))

    def run(self, run_id: str) -> Run | None:
        for stage, uri in self._rows(
            "SELECT lifecycle_stage, artifact_uri FROM runs WHERE run_uuid = ?", run_id
        ):
            params = dict(self._rows("SELECT key, value FROM params WHERE run_uuid = ?", run_id))
            return Run(run_id, stage == "active", uri, params)
        return None

    def versions(self, task: str) -> list[VersionRow]:
        tagged = f"SELECT version, run_id, key, value FROM {_VERSIONS}"
        found: dict[tuple[int, str], dict[str, str]] = {}
        for number, run_id, *tag in self._rows(
            f"{tagged} WHERE name = ? AND current_stage != 'Deleted_Internal'", task
        ):
            found.setdefault((number, run_id), {}).update([tag] if tag[0] else [])
        return [(*version, tags) for version, tags in found.items()]

    def alias(self, task: str) -> int | None:
        query = "SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?"
        return next((int(number) for (number,) in self._rows(query, task, ALIAS)), None)

    def add_param(self, run_id: str, key: str, value: str) -> None:
        self._rows("INSERT OR IGNORE INTO params (run_uuid, key, value) VALUES (?, ?, ?)", run_id, key, value)
        if self._rows("SELECT value FROM params WHERE run_uuid = ? AND key = ?", run_id, key) != [(value,)]:
            raise Declined(self.database, "another value was first", "Try again")

    def set_tag(self, run_id: str, key: str, value: str) -> None:
        self._rows("INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)", run_id, key, value)

    def _rows(self, statement: str, *values: str) -> list[Any]:
        with closing(open_database(self.database)) as connection:
            return connection.execute(statement, values).fetchall()


def open_database(database: Path) -> sqlite3.Connection:
    """It makes no new file, commits each statement, and waits for other writers as long as MLflow does."""
    uri = f"{database.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, timeout=20, isolation_level=None, check_same_thread=False, uri=True)
