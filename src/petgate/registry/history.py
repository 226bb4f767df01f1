"""The append-only record of evaluations, promotions, rollbacks and refusals.

`ledger.py` keeps its lines, and `amending.py` adds to them.
"""

import getpass
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from petgate.errors import BadInput
from petgate.registry.ledger import experiment_name, read_lines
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
        """How the last move stands if its process has not said, or was killed first. The alias tells."""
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
    """It waits for nobody. The alias is read between two equal readings of the record, so they match."""
    before, lines = None, read_lines(store, task)
    while lines != before:
        models = store.client.search_registered_models(f"name = '{task}'")
        alias = store.client.get_registered_model(task).aliases.get(ALIAS) if models else None
        before, lines = lines, read_lines(store, task)
    try:
        entries = tuple(map(Entry.model_validate_json, lines))
    except ValueError as error:
        raise BadInput(
            experiment_name(task),
            "it is damaged in MLflow, or from a newer petgate",
            "Upgrade, or restore the store",
        ) from error
    return History(task, entries, None if alias is None else int(alias))
