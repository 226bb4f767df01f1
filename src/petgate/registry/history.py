"""The append-only record of evaluations, promotions, rollbacks and refusals.

Its lines are the params of one MLflow run. MLflow refuses a second value for a key, so of two writers who
have read the same lines, only one can add the next. That is its only compare-and-swap, and there is no lock:
a change is decided on the history as read, and is decided again unless it becomes the very next entry.

Moving the champion takes three steps: an `intended` entry, the alias, a `done` entry. Others who find an
intention wait for its alias, and in the end close it as `interrupted`. A mover that was only stalled then
cannot write `done`: it puts the alias back, and starts again.
"""

import getpass
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar
from uuid import uuid4

from pydantic import Field

from petgate.errors import BadInput, Refused
from petgate.registry.records import ALIAS, Declined, Run
from petgate.registry.store import Store, Unavailable
from petgate.settings import Record

#: The actions that use a hold-out. A trial's verdict is not kept, and promotes nothing.
SCORINGS = ("evaluate", "trial")
#: With these an entry fits MLflow's 6,000 characters a param.
MAX_REASON, MAX_DETAIL = 500, 2_000

T = TypeVar("T")
#: A move is one request. This is timed by the one who waits, so the hosts' clocks need not agree.
PATIENCE_S = 5.0
#: A round is lost only to someone who succeeded.
_ROUNDS = 50
_LONGEST_PAUSE_S = 2.0


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers run as numbers that have no name
        return "unknown"


class HistoryEntry(Record):
    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    user: str = Field(default_factory=_user)
    task: str
    action: Literal["evaluate", "trial", "promote", "rollback"]
    state: Literal["intended", "done", "interrupted", "refused"]
    version: int | None  # None where a rollback leaves no champion, and for a folder of predictions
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
        return (
            (self.recipe or "no model")
            if self.version is None
            else f"{self.task}/{self.version} ({self.recipe})"
        )

    def then(self, **changes: Any) -> "HistoryEntry":
        """A new entry, as of now, about the same version and evidence."""
        return HistoryEntry(
            **self.model_dump(exclude={"format", "time", "user", "reason", "detail"}) | changes
        )


@dataclass(frozen=True)
class History:
    """The record and the alias at one moment."""

    task: str
    entries: tuple[HistoryEntry, ...]
    alias: int | None
    purged: bool = False  # it had entries, and they are gone

    @property
    def unsettled(self) -> HistoryEntry | None:
        """How the last move stands if its process has not said, or was killed first. The alias tells."""
        if not self.entries or self.entries[-1].state != "intended":
            return None
        last = self.entries[-1]
        return last.model_copy(update={"state": "done" if last.version == self.alias else "interrupted"})

    @property
    def events(self) -> list[HistoryEntry]:
        return [entry for entry in (*self.entries, self.unsettled) if entry and entry.state != "intended"]

    @property
    def champions(self) -> list[HistoryEntry]:
        """The promotions that have not been undone, oldest first."""
        stack: list[HistoryEntry] = []
        for event in self.events:
            if event.state == "done" and event.action == "promote":
                stack = stack[:-1] if stack and stack[-1].version == event.version else stack
                stack.append(event)
            elif event.state == "done" and event.action == "rollback":
                while stack and stack[-1].version != event.version:
                    stack.pop()
        return stack

    @property
    def champion(self) -> HistoryEntry | None:
        return next(reversed(self.champions), None)

    @property
    def alias_agrees(self) -> bool:
        return self.alias == (self.champion.version if self.champion else None)

    def has_promoted(self, version: int) -> bool:
        """Whether it is the champion, by the record and by the alias."""
        return self.alias_agrees and self.alias == version

    def evaluations(self, version: int | None, files_sha256: str | None) -> list[HistoryEntry]:
        """Of the version with that number and those files, newest first."""
        wanted = "evaluate", version, files_sha256
        return [e for e in reversed(self.entries) if (e.action, e.version, e.files_sha256) == wanted]

    def tried(self, holdout_sha256: str | None) -> set[object]:
        """Each version, and each folder of predictions, that has been scored on a hold-out."""
        scored = (e for e in self.entries if e.action in SCORINGS and e.holdout_sha256 == holdout_sha256)
        return {entry.version or entry.files_sha256 for entry in scored}

    def versions_tried(self, holdout_sha256: str | None) -> int:
        return len(self.tried(holdout_sha256))


def read_history(store: Store, task: str, even_if_purged: bool = False) -> History:
    """It waits for nobody. The alias is read between two equal readings of the record, so they match.

    Raises:
        Refused: If the history has been purged: it would seem that no model had been tried or refused.
    """
    before, lines = None, read_lines(store, task)
    while lines != before:
        alias = store.records.alias(task)
        purged = not lines and _is_purged(store, task)
        before, lines = lines, read_lines(store, task)
    if purged and not even_if_purged:
        raise Refused(
            f"the history of {task} has been purged from MLflow (the experiment {experiment_name(task)}), "
            "so no verdict or promotion can be verified. Restore the store from a backup. Or start a new "
            f'history, with no champion and no verdicts: petgate rollback {task} --withdraw --reason "..."'
        )
    try:
        entries = tuple(map(HistoryEntry.model_validate_json, lines))
    except ValueError as error:
        raise BadInput(
            experiment_name(task),
            "it is damaged in MLflow, or from a newer petgate",
            "Upgrade, or restore the store",
        ) from error
    return History(task, entries, alias, purged)


def amend(store: Store, task: str, change: Callable[[History], T], even_if_purged: bool = False) -> T:
    """Call `change`, which may `append` or `move_champion`, until nobody else gets in before it."""
    for lost in range(1, _ROUNDS + 1):
        history, started = _settled(store, task, even_if_purged), time.monotonic()
        try:
            return change(history)
        except Overtaken:
            time.sleep(random.random() * min(lost * (time.monotonic() - started), _LONGEST_PAUSE_S))
    raise Refused(f"others keep changing the history of {task}. Try again.")


def append(store: Store, history: History, entry: HistoryEntry) -> History:
    add_line(store, history.task, len(history.entries), entry.model_dump_json())
    return replace(history, entries=(*history.entries, entry))


def move_champion(store: Store, history: History, entry: HistoryEntry) -> None:
    """Point the alias at the entry's version, on the record."""
    try:
        history = append(store, history, entry.model_copy(update={"state": "intended"}))
        if history.alias != entry.version:
            _point_alias(store, history.task, entry.version)
        with suppress(Overtaken):
            append(store, history, entry)
        # An alias is written blindly, perhaps late and over a later move. So every write is checked.
        while not (now := _settled(store, history.task)).alias_agrees:
            _point_alias(store, now.task, now.champion.version if now.champion else None)
    except Unavailable as failure:
        raise failure.adding("First see in `petgate history` whether the champion has moved") from None
    if now.entries[len(history.entries)].state != "done":
        raise Overtaken


def _settled(store: Store, task: str, even_if_purged: bool = False) -> History:
    """The history with no move under way."""
    deadlines: dict[int, float] = {}  # for each intention that is met
    while outcome := (history := read_history(store, task, even_if_purged)).unsettled:
        deadline = deadlines.setdefault(len(history.entries), time.monotonic() + PATIENCE_S)
        if outcome.state == "done" or time.monotonic() > deadline:
            with suppress(Overtaken):
                append(store, history, outcome)
        else:
            time.sleep(0.2)
    return history


def _point_alias(store: Store, task: str, version: int | None) -> None:
    if version is None:
        store.client.delete_registered_model_alias(task, ALIAS)
    else:
        store.client.set_registered_model_alias(task, ALIAS, str(version))


class Overtaken(Exception):
    """Someone else has added a line since they were read."""


def read_lines(store: Store, task: str) -> list[str]:
    """A missing line comes back empty."""
    run = store.records.first_run(experiment_name(task))
    params = run.params if run else {}
    return [params.get(_key(number), "") for number in range(len(params))]


def add_line(store: Store, task: str, number: int, line: str) -> None:
    """`number` counts from 0. Adding the same line twice does no harm."""
    run = store.records.first_run(experiment_name(task)) or _create(store, task)
    if not run.active:
        store.wake(run.run_id)
    try:
        store.records.add_param(run.run_id, _key(number), line)
    except Declined:
        if len(read_lines(store, task)) > number:
            raise Overtaken from None
        raise


def experiment_name(task: str) -> str:
    return f"{task}-history"


def _is_purged(store: Store, task: str) -> bool:
    """Its experiment never exists without its run, and a model's run shows only recorded verdicts."""
    if store.records.has_experiment(name := experiment_name(task)):
        return store.records.first_run(name) is None
    return store.records.has_verdict(task)


def _create(store: Store, task: str) -> Run:
    """Runs have no unique names, but experiments do: one is made whole, and then claims the name."""
    client, name = store.client, experiment_name(task)
    present = client.get_experiment_by_name(name)
    if present and (first := store.records.first_run(name)):
        return first
    if present:  # it has lost its run to `mlflow gc`
        with suppress(Declined):
            client.restore_experiment(present.experiment_id)
        client.rename_experiment(present.experiment_id, f"{name}-empty-{present.experiment_id}")
    draft = store.new_experiment(f"{name}-draft-{uuid4().hex}", folder=name)
    note = {"mlflow.note.content": "Read this record with `petgate history`."}
    run = client.create_run(draft, tags=note, run_name="history")
    client.set_terminated(run.info.run_id)
    try:
        client.rename_experiment(draft, name)
    except Declined:
        client.delete_experiment(draft)
        raise Overtaken from None
    return Run(run.info.run_id, True, run.info.artifact_uri, {})


def _key(number: int) -> str:
    return f"{number + 1:06}"
