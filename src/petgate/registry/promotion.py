"""The only ways in which the champion changes. Each refusal is recorded too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd

from petgate.errors import BadInput, Refused
from petgate.evaluation.verdict import Verdict
from petgate.registry import verdicts
from petgate.registry.amending import amend, append, move_champion
from petgate.registry.history import MAX_DETAIL, MAX_REASON, Entry, History, read_history
from petgate.registry.store import Store
from petgate.registry.versions import Version, all_versions, model_files


@dataclass(frozen=True)
class Promotion:
    entry: Entry
    moved: bool  # False if it was the champion already, on the same evidence
    versions_tried: int


@dataclass(frozen=True)
class Standard:
    """What a verdict is held to today."""

    holdout_sha256: str
    policy_sha256: str
    where_worse: Callable[[pd.DataFrame, pd.DataFrame], list[str]]  # a challenger's metrics, the champion's


class NoChampion(Refused):
    pass


def promote(
    store: Store, version: Version, standard: Standard, reason: str = "", replace: bool = False
) -> Promotion:
    """Make a version the champion, if its verdict is a pass on today's hold-out, policy and files."""
    reason = _one_line(reason)
    if replace and not reason:
        raise BadInput("--replace", "it needs a reason for the history", 'Add --reason "..."')

    def decide(history: History) -> Promotion:
        evaluated = next(iter(history.evaluations(version.number)), None)
        unevaluated = Entry(
            task=version.task, action="promote", state="done", version=version.number, recipe=version.recipe
        )
        entry = (evaluated or unevaluated).then(action="promote", reason=reason)
        with _refusal_recorded(store, history, entry):
            challenger = _require_pass(store, version, entry, standard)
            if objection := _champion_objects(store, history, version, challenger, standard):
                if not replace:
                    raise Refused(f'{objection}\nTo promote it all the same, add --replace --reason "...".')
                entry = entry.model_copy(update={"detail": f"replaced although {objection}"[:MAX_DETAIL]})
        champion = history.champion
        moved = not (
            champion and history.alias_agrees and champion.evaluation_sha256 == entry.evaluation_sha256
        )
        if moved:
            move_champion(store, history, entry)
        return Promotion(entry, moved, history.versions_tried(standard.holdout_sha256))

    return amend(store, version.task, decide)


def rollback(store: Store, task: str, reason: str = "", withdraw: bool = False) -> Entry:
    """Undo the last promotion; or a move of the alias by hand; or, with `withdraw`, leave no champion."""
    reason, found = _one_line(reason), read_history(store, task)

    def decide(history: History) -> Entry:
        earlier = history.champions[:-1] if history.alias_agrees else history.champions
        entry = Entry(task=task, action="rollback", state="done", version=None, reason=reason)
        if earlier and not withdraw:
            entry = earlier[-1].then(action="rollback", reason=reason)
        if not history.alias_agrees:
            entry = entry.model_copy(update={"detail": "the alias had been changed by hand"})
        with _refusal_recorded(store, history, entry):
            # Two people who undo the same promotion at once must not go back two steps.
            if (history.champion, history.alias_agrees) != (found.champion, found.alias_agrees):
                raise Refused(f"the champion of {task} has just been changed. See `petgate history` first.")
            if entry.version is not None:
                _require_still_good(store, history, entry)
            elif history.alias_agrees and history.champion is None:
                raise Refused(f"{task} has no champion, so there is nothing to undo.")
            elif history.alias_agrees and not withdraw:
                raise Refused(f"{task} has no earlier champion. To have none at all, add --withdraw.")
        move_champion(store, history, entry)
        return entry

    return amend(store, task, decide)


def verified_champion(history: History) -> Entry:
    """The promotion behind the alias. Its `files_sha256` is what the weights must hash to."""
    champion = history.champion
    if not history.alias_agrees:
        points = "has been removed" if history.alias is None else f"points at {history.task}/{history.alias}"
        promoted = champion.model if champion else "no model"
        late = any(e.state == "interrupted" and e.version == history.alias for e in history.entries)
        raise Refused(
            f"the champion alias was changed by hand{', or late by an interrupted move' * late}: "
            f"it {points}, but the gate promoted {promoted}. "
            f"`petgate rollback {history.task}` puts it back."
        )
    if champion is None:
        raise NoChampion(
            f"{history.task} has no champion. Promote a model that passed (`petgate compare`, then "
            "`petgate promote MODEL`), or try an unpromoted one with --model."
        )
    return champion


def version_of(store: Store, entry: Entry) -> Version:
    for version in all_versions(store, entry.task):
        if version.number == entry.version:
            return version
    raise Refused(f"{entry.model} has been deleted from the registry.")


def _require_pass(
    store: Store, version: Version, entry: Entry, standard: Standard
) -> verdicts.Recorded[Verdict]:
    again = f"Run `petgate evaluate {version.name}`."
    if entry.evaluation_sha256 is None:
        raise Refused(f"{version} has no verdict. {again}")
    recorded = verdicts.load(store, version, entry, Verdict)
    verdict = recorded.verdict
    try:
        with model_files(store, version, verdict.hashes.model):
            pass
    except Refused as refusal:
        raise Refused(f"the verdict is stale: {refusal}") from refusal
    stale = ["the hold-out"] * (verdict.hashes.holdout != standard.holdout_sha256)
    stale += ["the policy"] * (verdict.hashes.policy != standard.policy_sha256)
    if stale:
        cause = f"{' and '.join(stale)} changed after it"
        cause += ", or it was given in another workspace" * store.shared
        raise Refused(f"the verdict on {version} is stale: {cause}. {again}")
    if verdict.verdict != "pass":
        heading = f"{version} has the verdict '{verdict.verdict}' under the policy {verdict.policy}"
        heading += ", on simulated data" * verdict.simulated
        raise Refused("\n  ".join([f"{heading}. {verdict.reason}", *map(str, verdict.objections)]))
    return recorded


def _champion_objects(
    store: Store,
    history: History,
    version: Version,
    challenger: verdicts.Recorded[Verdict],
    standard: Standard,
) -> str | None:
    champion = history.champion
    if champion is None or champion.version == version.number:
        return None
    entry = next(
        (e for e in history.evaluations(champion.version) if e.holdout_sha256 == standard.holdout_sha256),
        None,
    )
    if entry is None:
        return (
            f"the champion, {champion.model}, has not been scored on this hold-out, so the two cannot be "
            f"compared (`petgate evaluate {history.task}/{champion.version}` does that)."
        )
    try:
        title_holder = verdicts.load(store, version_of(store, champion), entry, Verdict)
    except Refused as refusal:
        return f"it cannot be compared with the champion: {refusal}"
    worse = standard.where_worse(challenger.metrics, title_holder.metrics)
    heading = f"{version} is significantly worse than the champion, {champion.model}:"
    return "\n  ".join([heading, *worse]) if worse else None


def _require_still_good(store: Store, history: History, entry: Entry) -> None:
    with model_files(store, version_of(store, entry), entry.files_sha256):
        latest = history.evaluations(entry.version)[0]
    if history.alias_agrees and latest.verdict != "pass":
        raise Refused(
            f"the earlier champion, {entry.model}, has since had the verdict '{latest.verdict}'. "
            "Promote another, or add --withdraw to have none."
        )


@contextmanager
def _refusal_recorded(store: Store, history: History, entry: Entry) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        append(
            store, history, entry.model_copy(update={"state": "refused", "detail": str(refusal)[:MAX_DETAIL]})
        )
        raise


def _one_line(reason: str) -> str:
    reason = " ".join("".join(c if c.isprintable() else " " for c in reason).split())
    if len(reason) > MAX_REASON:
        raise BadInput("--reason", f"it is longer than {MAX_REASON} characters", "Shorten it")
    return reason
