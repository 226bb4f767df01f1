"""Attenuation correction without a CT."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from petgate.cohort.manifest import Cohort, Scan
from petgate.cohort.study import Study
from petgate.evaluation.attenuation import harness
from petgate.evaluation.attenuation.challenge import where_worse
from petgate.evaluation.attenuation.comparison import compare
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.pooling import pool
from petgate.evaluation.attenuation.report import verdict_table
from petgate.evaluation.attenuation.scoring import Image
from petgate.evaluation.attenuation.selftest import run_selftest
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.comparison import Comparison, Entrant
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.output import Evaluation, Tables
from petgate.evaluation.policy import Policy
from petgate.evaluation.pooling import Pooled
from petgate.evaluation.report import TextTable
from petgate.evaluation.verdict import Decision
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.recipe import Recipe
from petgate.settings import validate
from petgate.workers import IN_PROCESS, Workers
from petgate.workflows.tasks.task import Report, StoredModel, Task, Trained, TrainingJob

if TYPE_CHECKING:
    from petgate.models.attenuation.model import AttenuationModel


class Attenuation(Task):
    name = "attenuation"
    rules_type = Rules
    verdict_type = AttenuationVerdict
    needs_any = ("nac",)
    libraries = ("torch",)

    def recipe(self, defaults: dict[str, Any], own: dict[str, Any], file: Path) -> Recipe | PhysicsRecipe:
        if own.get("network") == "physics":  # a profile's settings are for networks of patches
            return validate(own, PhysicsRecipe, file)
        return validate(defaults | own, Recipe, file)

    def learning_columns(self, recipe: Recipe | PhysicsRecipe) -> tuple[str, ...]:
        return "nac", "ac", "tracer", *(("ct", "lesions") if isinstance(recipe, PhysicsRecipe) else ())

    def lacking(self, scans: Sequence[Scan]) -> str | None:
        return None if any(scan.nac for scan in scans) else "a NAC"

    def selftest_scans(self, cohort: Cohort) -> Holdout:
        """No model runs, so rows without a NAC count too."""
        return Holdout.of(cohort)

    def recipe_inputs(self, recipe: Recipe | PhysicsRecipe, recipe_file: Path) -> list[Path]:
        if isinstance(recipe, PhysicsRecipe):
            return [weights] if (weights := recipe.weights(recipe_file.parent)) else []
        return [recipe_file.parent / recipe.network] if recipe.has_own_network else []

    def train(self, job: TrainingJob) -> Trained:
        from petgate.workflows.tasks.attenuation_training import train_attenuation

        return train_attenuation(job, next(iter(self.recipe_inputs(job.recipe, job.recipe_file)), None))

    def package(self, model_folder: Path, out: Path) -> None:
        from petgate.registry.pyfunc_attenuation import package

        package(model_folder, out)

    def evaluate(
        self,
        model: StoredModel,
        holdout: Holdout,
        policy: Policy[Rules],
        report: Report,
        workers: Workers = IN_PROCESS,
    ) -> Evaluation:
        predict = partial(_predict, model.folder, model.sha256)
        candidate = harness.Candidate(model.name, model.sha256, predict, model.seen)
        return harness.evaluate(candidate, holdout, policy, report, workers)

    def pool(self, tables: Tables, policy: Policy[Rules]) -> Pooled:
        return pool(tables, policy.rules.thresholds.psnr_cap_db)

    def selftest(self, holdout: Holdout, policy: Policy[Rules], report: Report) -> dict[str, Decision]:
        return run_selftest(holdout, policy, report)

    def where_worse(self, challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
        return where_worse(challenger, champion)

    def error(self, verdict: AttenuationVerdict) -> float:
        return verdict.summary["body"].nmse

    def describe(self, verdict: AttenuationVerdict) -> Sequence[TextTable]:
        return [verdict_table(verdict)]

    def compare(self, entrants: Sequence[Entrant[AttenuationVerdict]]) -> Comparison:
        return compare(entrants)


def _predict(folder: Path, sha256: str, study: Study) -> Image | None:
    return _load(folder, sha256).correct(study.nac.array, study.nac.spacing_mm) if study.nac else None


@lru_cache(maxsize=1)
def _load(folder: Path, sha256: str) -> "AttenuationModel":
    """Once in each process. The hash tells apart the models that one folder has held."""
    from petgate.models.attenuation.model import AttenuationModel

    return AttenuationModel.load(folder)


TASK = Attenuation()
