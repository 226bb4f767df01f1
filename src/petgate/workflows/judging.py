"""Evaluating a registered version, and asking the gate to promote it."""

from typing import Any

from petgate.cohort.manifest import read_cohort
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.lineage import Lineage
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.registry.promotion import Promotion, Standard, promote
from petgate.registry.store import Store
from petgate.registry.versions import Version, find, model_files
from petgate.workers import IN_PROCESS, Workers
from petgate.workflows.recipes import policy_for
from petgate.workflows.tasks.task import TASKS, Report, StoredModel, task_named
from petgate.workflows.workspace import Workspace


def evaluate_version(
    store: Store,
    version: Version,
    holdout: Holdout,
    policy: Policy[Any],
    report: Report,
    workers: Workers = IN_PROCESS,
) -> Evaluation:
    """The files come from the registry, so that what is scored is what would be served."""
    with model_files(store, version) as folder:
        model = StoredModel(str(version), version.sha256, workers.share(folder), Lineage.load(folder).seen)
        return task_named(version.task).evaluate(model, holdout, policy, report, workers)


def promote_model(workspace: Workspace, model: str, reason: str = "", replace: bool = False) -> Promotion:
    store = Store(workspace.root)
    version = find(store, model, *TASKS)
    task = task_named(version.task)
    holdout = task.holdout(read_cohort(workspace.cohort_csv))
    standard = Standard(holdout.sha256(), policy_for(task, workspace).sha256, task.where_worse)
    return promote(store, version, standard, reason, replace)
