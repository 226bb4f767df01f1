"""`promote`, `rollback`, `history`, `selftest` and `trust`."""

import heapq
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.console import (
    ModelArgument,
    PolicyOption,
    Reason,
    console,
    existing,
    new_table,
    print_history,
    tracker,
)
from petgate.errors import Refused


def promote(
    model: ModelArgument,
    reason: Reason = "",
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Accept a passing model that is worse than the champion. Needs --reason."
        ),
    ] = False,
) -> None:
    """Make a model that passed the gate the champion: the one that gets used.

    The pass must be on today's hold-out and policy. Otherwise this exits 3 and says why.
    """
    from petgate.workflows.stages import promote_model
    from petgate.workflows.workspace import Workspace

    done = promote_model(Workspace.find(), model, reason, replace)
    state = "now" if done.moved else "already"
    console.print(f"{done.entry.model} is {state} the champion, under the policy {done.entry.policy}.")
    console.print(f"Versions tried on this hold-out: {done.versions_tried}.")


def rollback(
    task: Annotated[str, typer.Argument(help="attenuation or fepu.")],
    reason: Reason = "",
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Leave the task with no champion.")] = False,
) -> None:
    """Go back to the previous champion.

    If someone has moved MLflow's `champion` alias by hand, this puts it back instead.
    """
    from petgate.models.model import require_task
    from petgate.registry import promotion
    from petgate.registry.store import Store
    from petgate.workflows.workspace import Workspace

    entry = promotion.rollback(Store(Workspace.find().root), require_task(task), reason, withdraw)
    console.print(
        f"{task} has no champion now." if entry.version is None else f"{entry.model} is the champion again."
    )


def models(
    as_json: Annotated[bool, typer.Option("--json", help="Print a list, with the hashes.")] = False,
) -> None:
    """List the registered versions, newest first, with their verdicts and the champions."""
    from petgate.models.model import TASKS
    from petgate.registry.history import read_history
    from petgate.registry.store import Store
    from petgate.registry.versions import all_versions
    from petgate.workflows.workspace import Workspace

    store, rows = Store(Workspace.find().root), []
    for record in (read_history(store, task) for task in TASKS):
        for version in sorted(all_versions(store, record.task), key=lambda one: -one.number):
            latest = next(iter(record.evaluations(version.number, version.sha256)), None)
            rows.append(
                {
                    "model": version.name,
                    "task": version.task,
                    "version": version.number,
                    "recipe": version.recipe,
                }
                | {"verdict": latest and latest.verdict, "policy": latest and latest.policy}
                | {"champion": record.has_promoted(version.number), "sha256": version.sha256}
                | {"holdout_sha256": latest and latest.holdout_sha256}
            )
    if as_json:
        return print(json.dumps(rows, indent=2))
    table = new_table("Model", "Recipe", "Verdict", "Policy", "Hold-out", "")
    for row in rows:
        cells = row["model"], row["recipe"], row["verdict"] or "none", row["policy"] or ""
        table.add_row(
            *map(str, cells), str(row["holdout_sha256"] or "")[:8], "champion" * bool(row["champion"])
        )
    console.print(
        table if rows else "No model is registered yet: see `petgate register --help`, or run `dvc repro`."
    )


def history(
    everything: Annotated[bool, typer.Option("--all", help="Include evaluations and trials.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every field, with the hashes.")] = False,
) -> None:
    """Show who promoted, rolled back or was refused what, when and on which evidence."""
    from petgate.models.model import TASKS
    from petgate.registry.history import SCORINGS, read_history
    from petgate.registry.store import Store
    from petgate.workflows.workspace import Workspace

    store = Store(Workspace.find().root)
    records = [read_history(store, task) for task in TASKS]
    # Not sorted: hosts' clocks differ, and each record is in its true order.
    merged = heapq.merge(*(record.events for record in records), key=lambda event: event.time)
    events = [event for event in merged if everything or event.action not in SCORINGS]
    if as_json:
        print(json.dumps([event.model_dump(mode="json") for event in events], indent=2))
    else:
        print_history(records, events)


def selftest(
    cohort: Annotated[
        Path | None, typer.Option(callback=existing, help="A cohort.csv other than the workspace's.")
    ] = None,
    policy: PolicyOption = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="attenuation or fepu. Otherwise each that params.yaml trains; "
            "with --cohort or --policy, attenuation."
        ),
    ] = None,
) -> None:
    """Show that the policy refuses known-bad predictions of your hold-out, and passes the reference."""
    from petgate.evaluation.task import REFERENCE, task_named
    from petgate.workflows.trial import Trial
    from petgate.workflows.workspace import Workspace, read_recipes

    cohort_csv, settings = cohort or Workspace.find().cohort_csv, Workspace.for_settings()
    tasks = [task_named(task or "attenuation")]
    if not (task or cohort or policy):
        tasks = list(dict.fromkeys(task_named(recipe.kind.task) for recipe in read_recipes(settings)))
    faults = []
    for one in tasks:
        with tracker(f"Spoiling and scoring for {one.name}") as report:
            rules, decisions = Trial(cohort_csv, settings, policy, report=report).selftest(one)
        table = new_table("Prediction", "Verdict", "Refused by", title=f"{one.name}, policy {rules.name}")
        for name, decision in decisions.items():
            table.add_row(name, decision.verdict, ", ".join(decision.failed_rules))
        console.print(table)
        reference = decisions.pop(REFERENCE)
        if reference.verdict != "pass":
            faults.append(
                f"for {one.name} not even the reference passes, so this proves nothing. {reference.reason}"
            )
        elif missed := [name for name, decision in decisions.items() if decision.verdict == "pass"]:
            faults.append(f"the policy {rules.name} lets through: {'; '.join(missed)}. Tighten it.")
        else:
            console.print(
                f"The reference passes, and all {len(decisions)} known-bad predictions are refused.\n"
            )
    if faults:
        raise Refused("\n".join(faults))


def trust(model: ModelArgument) -> None:
    """Show the Python code or the command that a version brings, and accept it for this user.

    petgate runs stored code only if you wrote it or have accepted its hash. On a terminal it asks first.
    """
    from petgate.models.lineage import Lineage
    from petgate.models.model import TASKS
    from petgate.models.stored import stored_code, trust_code
    from petgate.registry.store import Store
    from petgate.registry.versions import find, model_files
    from petgate.workflows.workspace import Workspace

    store = Store(Workspace.find().root)
    version = find(store, model, *TASKS)
    with model_files(store, version) as folder:
        kind = Lineage.load(folder).kind_name
        if not (codes := stored_code(folder, kind)):
            return console.print(f"{version} holds no code, so there is nothing to trust.")
        for code in codes:
            console.rule(f"{version} brings {code.name}")
            # A terminal would obey control characters, and could be made to hide a line.
            shown = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in code.text)
            console.print(f"{shown}\nSHA-256 {code.sha256}", soft_wrap=True)
        if sys.stdin.isatty() and not typer.confirm("Run this code, as you, whenever that model is loaded?"):
            raise Refused(f"the code of {version} is not trusted.")
        trust_code(folder, kind)
    console.print(f"The code of {version} is now trusted, for this user.")
