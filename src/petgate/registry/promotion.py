"""Verdicts in the registry, and the only ways in which the champion changes. Refusals are recorded too."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.evaluation.comparison import where_worse
from petgate.evaluation.report import VERDICT, Evaluation, read_metrics
from petgate.evaluation.task import task_named
from petgate.evaluation.verdict import Verdict, read_verdict
from petgate.outputs import scratch_folder
from petgate.registry.history import (
    MAX_DETAIL,
    MAX_REASON,
    History,
    HistoryEntry,
    amend,
    append,
    move_champion,
    read_history,
)
from petgate.registry.records import STANDING
from petgate.registry.store import Store, retry_declined
from petgate.registry.versions import Version, all_versions, model_files, verified_artifacts


@dataclass(frozen=True, eq=False)
class Recorded:
    verdict: Verdict
    metrics: pd.DataFrame


def record_evaluation(store: Store, version: Version, evaluation: Evaluation) -> int:
    """Store an evaluation, and return how many versions have now been tried on its hold-out."""
    from petgate.registry.display import show_evaluation

    verdict, evaluation = evaluation.verdict, evaluation.anonymous()
    with scratch_folder() as scratch:
        folder = scratch / "evaluation"
        evaluation.write(folder)
        sha256 = hashing.of_path(folder)
        store.wake(version.run_id)
        store.artifacts(version.run_id).log_artifacts(str(folder), _place(sha256))

    def add(history: History) -> History:
        earlier = history.evaluations(version.number, version.sha256)
        if not earlier or earlier[0].evaluation_sha256 != sha256:
            entry = HistoryEntry(
                task=version.task,
                action="evaluate",
                state="done",
                version=version.number,
                recipe=version.recipe,
                verdict=verdict.verdict,
                policy=verdict.policy,
                files_sha256=verdict.hashes.model,
                holdout_sha256=verdict.hashes.holdout,
                evaluation_sha256=sha256,
            )
            return append(store, history, entry)
        return history

    history = amend(store, version.task, add)
    step = len(history.evaluations(version.number, version.sha256)) - 1
    retry_declined(lambda: show_evaluation(store, version.number, version.run_id, evaluation, step))
    show_standings(store, version.task)
    return history.versions_tried(verdict.hashes.holdout)


def record_trial(store: Store, version: Version | None, verdict: Verdict) -> int:
    """Count a use of the hold-out whose verdict is not kept. Returns as `record_evaluation` does."""
    hashes = verdict.hashes
    entry = HistoryEntry(
        task=verdict.task,
        action="trial",
        state="done",
        version=version.number if version else None,
        recipe=version.recipe if version else "predictions",
        verdict=verdict.verdict,
        policy=verdict.policy,
        files_sha256=hashes.model,
        holdout_sha256=hashes.holdout,
    )

    def add(history: History) -> History:
        counted = (entry.version or hashes.model) in history.tried(hashes.holdout)
        return history if counted else append(store, history, entry)

    return amend(store, verdict.task, add).versions_tried(hashes.holdout)


def load_evaluation(store: Store, version: Version, entry: HistoryEntry) -> Recorded:
    """The evaluation that an entry of the history refers to, refused if its files have been touched."""
    with evaluation_files(store, version, entry) as folder:
        return Recorded(read_verdict(folder / VERDICT), read_metrics(folder))


def evaluation_files(store: Store, version: Version, entry: HistoryEntry) -> AbstractContextManager[Path]:
    """A private copy of that evaluation's folder."""
    sha256, what = entry.evaluation_sha256 or "", f"the evaluation files of {version}"
    return verified_artifacts(store, version.run_id, _place(sha256), sha256, what)


def scored_scans(store: Store, task: str) -> frozenset[str]:
    """The hashes of the scans on which anyone has recorded a verdict, as far as its files are still there."""
    history, found = read_history(store, task), dict[str | None, tuple[str, ...]]()
    for version in all_versions(store, task):
        for entry in history.evaluations(version.number, version.sha256):
            if not found.get(entry.holdout_sha256):
                with suppress(Refused):
                    found[entry.holdout_sha256] = (
                        load_evaluation(store, version, entry).verdict.hashes.scans or ()
                    )
    return frozenset().union(*found.values())


def _place(sha256: str) -> str:
    return f"evaluations/{sha256[:12]}"


@dataclass(frozen=True)
class Promotion:
    entry: HistoryEntry
    moved: bool  # False if it was the champion already, on the same evidence
    versions_tried: int


@dataclass(frozen=True)
class Standard:
    """What a verdict is held to today."""

    holdout_sha256: str
    policy_sha256: str
    require_checked: Callable[[], object]  # raises `BadInput` unless the cohort passes `check`
    covariates_sha256: str | None = None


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
        evaluated = next(iter(history.evaluations(version.number, version.sha256)), None)
        unevaluated = HistoryEntry(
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

    with _standings_shown(store, version.task):
        return amend(store, version.task, decide)


def rollback(store: Store, task: str, reason: str = "", withdraw: bool = False) -> HistoryEntry:
    """Undo the last promotion; or a move of the alias by hand; or, with `withdraw`, leave no champion.

    With `withdraw` and a reason, it is also the one way to go on after the history has been purged.
    """
    reason = _one_line(reason)
    restart = withdraw and bool(reason)
    found = read_history(store, task, restart)

    def decide(history: History) -> HistoryEntry:
        earlier = history.champions[:-1] if history.alias_agrees else history.champions
        entry = HistoryEntry(task=task, action="rollback", state="done", version=None, reason=reason)
        if earlier and not withdraw:
            entry = earlier[-1].then(action="rollback", reason=reason)
        if history.purged:
            entry = entry.model_copy(update={"detail": "the history before this entry had been purged"})
        elif not history.alias_agrees:
            entry = entry.model_copy(update={"detail": "the alias had been changed by hand"})
        with _refusal_recorded(store, history, entry):
            # Two people who undo the same promotion at once must not go back two steps.
            if (history.champion, history.alias_agrees) != (found.champion, found.alias_agrees):
                raise Refused(f"the champion of {task} has just been changed. See `petgate history` first.")
            if entry.version is not None:
                _require_still_good(store, history, entry)
            elif history.alias_agrees and history.champion is None and not history.purged:
                raise Refused(f"{task} has no champion, so there is nothing to undo.")
            elif history.alias_agrees and not withdraw:
                raise Refused(f"{task} has no earlier champion. To have none at all, add --withdraw.")
        move_champion(store, history, entry)
        return entry

    with _standings_shown(store, task):
        return amend(store, task, decide, restart)


def verified_champion(history: History) -> HistoryEntry:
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


def version_of(store: Store, entry: HistoryEntry) -> Version:
    for version in all_versions(store, entry.task):
        if version.number == entry.version:
            return version
    raise Refused(f"{entry.model} has been deleted from the registry.")


def _require_pass(store: Store, version: Version, entry: HistoryEntry, standard: Standard) -> Recorded:
    again = f"Run `petgate evaluate {version.name}`."
    if entry.evaluation_sha256 is None:
        raise Refused(f"{version} has no verdict. {again}")
    recorded = load_evaluation(store, version, entry)
    verdict = recorded.verdict
    try:
        with model_files(store, version, verdict.hashes.model):
            pass
    except Refused as refusal:
        raise Refused(f"the verdict is stale: {refusal}") from refusal
    stale = ["the hold-out"] * (verdict.hashes.holdout != standard.holdout_sha256)
    stale += ["the policy"] * (verdict.hashes.policy != standard.policy_sha256)
    regrouped = verdict.gates_on_subgroups and verdict.hashes.covariates != standard.covariates_sha256
    stale += ["the cohort's ages or own columns"] * regrouped
    stale += ["the code that scores"] * (verdict.hashes.code != task_named(version.task).code_sha256)
    if stale:
        cause = f"{' and '.join(stale)} changed after it"
        cause += ", or it was given in another workspace" * store.shared
        raise Refused(f"the verdict on {version} is stale: {cause}. {again}")
    if verdict.verdict != "pass":
        heading = f"{version} has the verdict '{verdict.verdict}' under the policy {verdict.policy}"
        heading += ", on simulated data" * verdict.simulated
        raise Refused("\n  ".join([f"{heading}. {verdict.reason}", *map(str, verdict.objections)]))
    try:
        standard.require_checked()
    except BadInput as error:
        # The cause names files, whose names may be patients', and a refusal goes into the history.
        raise Refused("the cohort does not pass its checks. `petgate check` lists the errors.") from error
    return recorded


def _champion_objects(
    store: Store,
    history: History,
    version: Version,
    challenger: Recorded,
    standard: Standard,
) -> str | None:
    champion = history.champion
    if champion is None or champion.version == version.number:
        return None
    entry = next(
        (
            e
            for e in history.evaluations(champion.version, champion.files_sha256)
            if e.holdout_sha256 == standard.holdout_sha256
        ),
        None,
    )
    if entry is None:
        return (
            f"the champion, {champion.model}, has not been scored on this hold-out, so the two cannot be "
            f"compared (`petgate evaluate {history.task}/{champion.version}` does that)."
        )
    try:
        title_holder = load_evaluation(store, version_of(store, champion), entry)
    except Refused as refusal:
        return f"it cannot be compared with the champion: {refusal}"
    if title_holder.verdict.hashes.code != challenger.verdict.hashes.code:
        return (
            f"the champion, {champion.model}, was scored by other code, so the two cannot be compared "
            f"(`petgate evaluate {history.task}/{champion.version}` scores it again)."
        )
    worse = where_worse(task_named(version.task), challenger.metrics, title_holder.metrics)
    heading = f"{version} is significantly worse than the champion, {champion.model}:"
    return "\n  ".join([heading, *worse]) if worse else None


def _require_still_good(store: Store, history: History, entry: HistoryEntry) -> None:
    with model_files(store, version_of(store, entry), entry.files_sha256):
        latest = history.evaluations(entry.version, entry.files_sha256)[0]
    if history.alias_agrees and latest.verdict != "pass":
        raise Refused(
            f"the earlier champion, {entry.model}, has since had the verdict '{latest.verdict}'. "
            "Promote another, or add --withdraw to have none."
        )


@contextmanager
def _refusal_recorded(store: Store, history: History, entry: HistoryEntry) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        append(
            store, history, entry.model_copy(update={"state": "refused", "detail": str(refusal)[:MAX_DETAIL]})
        )
        raise


@contextmanager
def _standings_shown(store: Store, task: str) -> Iterator[None]:
    """Afterwards, tag each run with its version's standing. A failure to do so changes no outcome."""
    try:
        yield
    except Refused:
        show_standings(store, task)
        raise
    show_standings(store, task)


def show_standings(store: Store, task: str) -> None:
    """A refusal stands until the version is evaluated again, or promoted."""
    with suppress(BadInput, Refused):
        history, standings = read_history(store, task), dict[int | None, str]()
        for event in history.events:
            if event.action == "promote" and event.state == "refused":
                standings[event.version] = (
                    "refused" if event.verdict != "pass" else f"refused: {event.detail}"
                )
            elif event.action == "promote" and event.state == "done":
                standings[event.version] = "former champion"
            elif event.action == "evaluate" and standings.get(event.version, "").startswith("refused"):
                standings[event.version] = ""
        if history.champion:
            standings[history.champion.version] = "champion"
        for version in all_versions(store, task):
            if version.number in standings:
                with suppress(BadInput):  # its run may be in the bin
                    store.records.set_tag(
                        version.run_id, STANDING, " ".join(standings[version.number].split())
                    )


def _one_line(reason: str) -> str:
    reason = " ".join("".join(c if c.isprintable() else " " for c in reason).split())
    if len(reason) > MAX_REASON:
        raise BadInput("--reason", f"it is longer than {MAX_REASON} characters", "Shorten it")
    return reason
