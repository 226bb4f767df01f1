"""Changing the history, and the champion with it, while others may be doing so from other hosts.

There is no lock. A change is decided on the history as read, and counts only if it becomes the very next
entry; otherwise it is decided again.

Moving the champion takes three steps: an `intended` entry, the alias, a `done` entry. Others who find an
intention wait for its alias, and in the end close it as `interrupted`. A mover that was only stalled then
cannot write `done`: it puts the alias back, and starts again.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from petgate.errors import Refused
from petgate.registry.failures import Unavailable
from petgate.registry.history import ALIAS, Entry, History, read_history
from petgate.registry.ledger import Overtaken, add_line
from petgate.registry.store import Store

T = TypeVar("T")
#: A move is one request. This is timed by the one who waits, so the hosts' clocks need not agree.
PATIENCE_S = 5.0
#: A round is lost only to someone who succeeded.
_ROUNDS = 50
_LONGEST_PAUSE_S = 2.0


def amend(store: Store, task: str, change: Callable[[History], T]) -> T:
    """Call `change`, which may `append` or `move_champion`, until nobody else gets in before it."""
    for lost in range(1, _ROUNDS + 1):
        history, started = _settled(store, task), time.monotonic()
        try:
            return change(history)
        except Overtaken:
            time.sleep(random.random() * min(lost * (time.monotonic() - started), _LONGEST_PAUSE_S))
    raise Refused(f"others keep changing the history of {task}. Try again.")


def append(store: Store, history: History, entry: Entry) -> History:
    add_line(store, history.task, len(history.entries), entry.model_dump_json())
    return replace(history, entries=(*history.entries, entry))


def move_champion(store: Store, history: History, entry: Entry) -> None:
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


def _settled(store: Store, task: str) -> History:
    """The history with no move under way."""
    deadlines: dict[int, float] = {}  # for each intention that is met
    while outcome := (history := read_history(store, task)).unsettled:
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
