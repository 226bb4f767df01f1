"""The stored evaluation that `petgate report` writes out: a version's latest, or any folder's."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from petgate.cohort.manifest import read_cohort
from petgate.errors import BadInput, Refused
from petgate.evaluation.report import Evaluation
from petgate.evaluation.stored import read_evaluation
from petgate.evaluation.task import task_named
from petgate.evaluation.verdict import Verdict
from petgate.models.model import TASKS
from petgate.workflows.stages import holdout_hashes
from petgate.workflows.workspace import Workspace, policy_for


def of_folder(folder: Path) -> Evaluation:
    origin = {"Source": "a folder of results, which no registry vouches for"}
    return replace(read_evaluation(folder), origin=origin)


def of_model(workspace: Workspace, model: str) -> Evaluation:
    """From the registry's verified copy. Pictures of real scans are only in the workspace's own copy."""
    from petgate.registry.history import read_history
    from petgate.registry.promotion import evaluation_files
    from petgate.registry.store import Store
    from petgate.registry.versions import find

    store = Store(workspace.root)
    version = find(store, model, *TASKS)
    history = read_history(store, version.task)
    if not (entries := history.evaluations(version.number, version.sha256)):
        raise Refused(f"{version} has no verdict. Run `petgate evaluate {version.name}`.")
    with evaluation_files(store, version, entry := entries[0]) as folder:
        evaluation = read_evaluation(folder, sorted(workspace.results.glob("evaluations/*/")))
    origin = {
        "Source": "the registry, whose history vouches for these files",
        "Evaluated": f"{entry.time:%Y-%m-%d %H:%M} UTC",
        "Champion": "yes" if history.has_promoted(version.number) else "no",
        "Versions tried on this hold-out": str(history.versions_tried(entry.holdout_sha256)),
        "SHA-256 of the evaluation": str(entry.evaluation_sha256),
    }
    warnings = list(evaluation.warnings)
    if changed := _changed_since(evaluation.verdict, workspace):
        warnings.append(f"Changed since this evaluation: {', and '.join(changed)}. Evaluate again.")
    return replace(evaluation, origin=origin, warnings=warnings)


def _changed_since(verdict: Verdict, workspace: Workspace) -> list[str]:
    """As far as the workspace can tell: it need not have the scans."""
    changed, hashes = [], verdict.hashes
    with suppress(BadInput):
        limits = policy_for(task_named(verdict.task), workspace).limits
        # A rule that is newer than the verdict, and that the policy does not apply, is no change.
        applied = {
            name: one for name, one in limits.items() if name in verdict.rules or any((one or {}).values())
        }
        changed += ["the policy"] * (applied != verdict.rules)
    with suppress(BadInput):
        holdout, covariates = holdout_hashes(read_cohort(workspace.cohort_csv), verdict.task)
        changed += ["the hold-out"] * (holdout != hashes.holdout)
        changed += ["the cohort's ages or own columns"] * (covariates != hashes.covariates)
    return changed
