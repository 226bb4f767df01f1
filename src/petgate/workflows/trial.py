"""Scoring a model on a cohort. Every use of a workspace's hold-out passes here, and is counted."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from petgate.cohort.check import require_checked
from petgate.errors import BadInput
from petgate.evaluation.gate import Policy
from petgate.evaluation.harness import Candidate, Holdout, evaluate, selftest
from petgate.evaluation.report import Evaluation, require_evaluation_place
from petgate.evaluation.task import Task, task_named
from petgate.evaluation.verdict import Decision
from petgate.imaging.units import Gives
from petgate.models.lineage import Lineage
from petgate.models.model import kind_named
from petgate.models.outside.kind import is_as_stored
from petgate.models.stored import StoredModel
from petgate.registry.promotion import record_evaluation, record_trial, scored_scans
from petgate.registry.store import Store
from petgate.registry.versions import Version, opened
from petgate.workers import OnProgress, quietly, threads
from petgate.workflows.cluster import open_workers
from petgate.workflows.workspace import Workspace, in_experiment, policy_for, read_recipe


@dataclass(frozen=True)
class Trial:
    """What a model is judged on. Within `dvc exp run`, that is always the validation split."""

    cohort_csv: Path
    settings: Workspace  # gives the suite of checks, and the policies
    policy: str | None = None  # a name or a file; otherwise as in `params.yaml`
    split: str = "holdout"
    workers: str | None = None  # as `--workers` gives it
    out: Path | None = None  # where the evaluation will be written
    report: OnProgress = quietly
    figures: bool = True
    official: bool = False  # whether a version's verdict is kept, for `promote`

    def of_predictions(self, folder: Path, gives: Gives = "ac") -> Evaluation:
        """Score a folder of `<patient>_<visit>.nii.gz`."""
        holdout, policy = self._prepare(task_named("attenuation"), needs_input=gives != "ac")
        evaluation = self._evaluate(
            Candidate.from_folder(folder, holdout, gives), holdout, policy, gives != "ac"
        )
        if not (owner := self._owner(holdout)) or evaluation.verdict.split:
            return evaluation

        return self._counted(evaluation, Store(owner.root), None)

    def of_version(self, store: Store, version: Version, asked: str = "") -> Evaluation:
        """The files come from the registry, so that what is scored is what would be served.

        `asked` is what the user called it. A recipe's name must not stand for files that have since changed.
        """

        with opened(store, version) as (model, lineage):
            recipe = (
                read_recipe(self.settings, asked)
                if model.kind_name == "outside" and self.settings.has_recipe(asked)
                else None
            )
            if (
                recipe
                and recipe.is_outside
                and not is_as_stored(recipe.settings, recipe.file.parent, model.folder)
            ):
                cause = f"it or its files have changed since {version.name} was registered"
                raise BadInput(recipe.file, cause, f"Run `petgate register {asked}`, or name {version.name}")
            holdout, policy = self._prepare(task_named(version.task))
            if holdout.excluded:
                holdout = replace(holdout, scored_by_others=scored_scans(store, version.task))
            evaluation = self._of_model(str(version), model, lineage, holdout, policy)
        return evaluation if evaluation.verdict.split else self._counted(evaluation, store, version)

    def of_experiment(self, recipe: str) -> Evaluation:
        """Score a recipe's trained files, which no registry holds."""
        lineage = Lineage.load(folder := self.settings.model_folder(recipe))
        model = StoredModel.open(folder, lineage.kind_name, recipe, self.settings.root / "models")
        prepared = replace(self, split="validation")._prepare(task_named(lineage.task))
        return self._of_model(recipe, model, lineage, *prepared)

    def selftest(self, task: Task) -> tuple[Policy, dict[str, Decision]]:
        holdout, policy = self._prepare(task, needs_input=False)
        return policy, selftest(holdout, policy, self.report)

    def _owner(self, holdout: Holdout) -> Workspace | None:
        """The workspace that holds the cohort's table, or else its scans."""
        files = self.cohort_csv, holdout.scans[0].ac or self.cohort_csv
        return next(filter(None, (Workspace.here(file.parent) for file in files)), None)

    def _of_model(
        self, name: str, model: StoredModel, lineage: Lineage, holdout: Holdout, policy: Policy
    ) -> Evaluation:
        training = lineage.training
        if training.basis == "declared":
            from petgate.cohort.importing.key import KEY_NAME, Key

            key = Key.read((self._owner(holdout) or self.settings).home.private / KEY_NAME)
            training = training.with_pseudonyms(key.source_ids({scan.identity for scan in holdout.scans}))
        gpu = kind_named(model.kind_name).uses_torch
        return self._evaluate(Candidate(name, model.sha256, model, training), holdout, policy, gpu)

    def _evaluate(self, candidate: Candidate, holdout: Holdout, policy: Policy, gpu: bool) -> Evaluation:
        with open_workers(self.workers, self.out or self.cohort_csv, gpu, partial(threads, gpu)) as workers:
            if isinstance(model := candidate.model, StoredModel):
                candidate = replace(candidate, model=replace(model, folder=workers.share(model.folder)))
            evaluation = evaluate(candidate, holdout, policy, self.report, workers)
        return evaluation if self.figures else evaluation.without_pictures()

    def _counted(self, evaluation: Evaluation, store: Store, version: Version | None) -> Evaluation:

        if self.official and version:
            return replace(evaluation, versions_tried=record_evaluation(store, version, evaluation))
        return replace(evaluation, versions_tried=record_trial(store, version, evaluation.verdict))

    def _prepare(self, task: Task, needs_input: bool = True) -> tuple[Holdout, Policy]:
        policy, split = (
            policy_for(task, self.settings, self.policy),
            "validation" if in_experiment() else self.split,
        )
        if self.out:
            require_evaluation_place(self.out, task)
        return Holdout.of(
            require_checked(self.cohort_csv, self.settings.suite), task, split, needs_input
        ), policy
