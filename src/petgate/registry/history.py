"""The append-only record of evaluations, promotions, rollbacks and refusals.

Entries are the numbered params of one MLflow run. MLflow lets nobody change or delete a param, and refuses
a second value for a key, so two writers cannot both add entry N.

Moving the champion takes three steps: an `intended` entry, the alias, a `done` entry. The alias is the one
that counts: after a kill between steps, it tells whether the intention was carried out.
"""

import getpass
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from pydantic import Field

from petgate.errors import BadInput, Refused
from petgate.registry.store import Store
from petgate.settings import Record

ALIAS = "champion"
#: With these an entry fits MLflow's 6,000 characters a param.
MAX_REASON, MAX_DETAIL = 500, 2_000


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers run as numbers that have no name
        return "unknown"


class Entry(Record):
    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    user: str = Field(default_factory=_user)
    task: str
    action: Literal["evaluate", "promote", "rollback"]
    state: Literal["intended", "done", "interrupted", "refused"]
    version: int | None  # None where a rollback leaves no champion
    recipe: str | None = None
    verdict: str | None = None
    policy: str | None = None
    files_sha256: str | None = None
    holdout_sha256: str | None = None
    evaluation_sha256: str | None = None
    reason: str = ""  # the user's
    detail: str = ""  # petgate's: why it refused, or what was overruled

    @property
    def model(self) -> str:
        return "no model" if self.version is None else f"{self.task}/{self.version} ({self.recipe})"

    def then(self, **changes: Any) -> "Entry":
        """A new entry, as of now, about the same version and evidence."""
        return Entry(**self.model_dump(exclude={"format", "time", "user", "reason", "detail"}) | changes)


@dataclass(frozen=True)
class History:
    """The record and the alias at one moment."""

    task: str
    entries: tuple[Entry, ...]
    alias: int | None

    @property
    def unsettled(self) -> Entry | None:
        """How the last move ended, if its process was killed before it could say."""
        if not self.entries or self.entries[-1].state != "intended":
            return None
        last = self.entries[-1]
        return last.model_copy(update={"state": "done" if last.version == self.alias else "interrupted"})

    @property
    def events(self) -> list[Entry]:
        return [entry for entry in (*self.entries, self.unsettled) if entry and entry.state != "intended"]

    @property
    def champions(self) -> list[Entry]:
        """The promotions that have not been undone, oldest first."""
        stack: list[Entry] = []
        for event in self.events:
            if event.state == "done" and event.action == "promote":
                stack = stack[:-1] if stack and stack[-1].version == event.version else stack
                stack.append(event)
            elif event.state == "done" and event.action == "rollback":
                while stack and stack[-1].version != event.version:
                    stack.pop()
        return stack

    @property
    def champion(self) -> Entry | None:
        return next(reversed(self.champions), None)

    @property
    def alias_agrees(self) -> bool:
        return self.alias == (self.champion.version if self.champion else None)

    def evaluations(self, version: int | None) -> list[Entry]:
        """Newest first."""
        return [e for e in reversed(self.entries) if e.action == "evaluate" and e.version == version]

    def versions_tried(self, holdout_sha256: str | None) -> int:
        return len(
            {e.version for e in self.entries if e.action == "evaluate" and e.holdout_sha256 == holdout_sha256}
        )


def read_history(store: Store, task: str) -> History:
    with store.lock:
        run = _ledger(store, task)
        params = run.data.params if run else {}
        models = store.client.search_registered_models(f"name = '{task}'")
        alias = store.client.get_registered_model(task).aliases.get(ALIAS) if models else None
    try:
        entries = tuple(Entry.model_validate_json(params[_key(number)]) for number in range(len(params)))
    except (KeyError, ValueError) as error:
        raise BadInput(
            _experiment(task),
            "it is damaged in MLflow, or from a newer petgate",
            "Upgrade, or restore the store",
        ) from error
    return History(task, entries, None if alias is None else int(alias))


def append(store: Store, history: History, entry: Entry | None) -> History:
    """Settle the last move, then add `entry`. The caller has held the lock since reading `history`."""
    entries = list(history.entries)
    run = _ledger(store, history.task)
    if run is None:
        note = {"mlflow.note.content": "Read this record with `petgate history`."}
        run = store.client.create_run(
            store.experiment(_experiment(history.task)), tags=note, run_name="history"
        )
        store.client.set_terminated(run.info.run_id)
    store.wake(run.info.run_id)
    for new in filter(None, (history.unsettled, entry)):
        try:
            store.client.log_param(run.info.run_id, _key(len(entries)), new.model_dump_json())
        except MlflowException as error:
            raise Refused("the history changed meanwhile, or cannot be written. Try again.") from error
        entries.append(new)
    return replace(history, entries=tuple(entries))


def move_champion(store: Store, history: History, entry: Entry) -> None:
    """Point the alias at the entry's version, on the record."""
    history = append(store, history, entry.model_copy(update={"state": "intended"}))
    if entry.version is None:
        store.client.delete_registered_model_alias(history.task, ALIAS)
    else:
        store.client.set_registered_model_alias(history.task, ALIAS, str(entry.version))
    append(store, replace(history, alias=entry.version), None)


def _ledger(store: Store, task: str) -> Any:
    experiment = store.client.get_experiment_by_name(_experiment(task))
    if experiment is None:
        return None
    runs = store.client.search_runs(
        [experiment.experiment_id], run_view_type=ViewType.ALL, max_results=1, order_by=["start_time ASC"]
    )
    return runs[0] if runs else None


def _key(number: int) -> str:
    return f"{number + 1:06}"


def _experiment(task: str) -> str:
    return f"{task}-history"
