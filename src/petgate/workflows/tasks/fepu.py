"""Labelling of physiological uptake."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from petgate.cohort.manifest import Scan
from petgate.cohort.sketch import sketch
from petgate.cohort.study import read_suv
from petgate.errors import BadInput
from petgate.evaluation.comparison import Comparison, Entrant
from petgate.evaluation.fepu.challenge import where_worse
from petgate.evaluation.fepu.comparison import compare
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.fepu.report import verdict_table
from petgate.evaluation.fepu.verdict import SELECTIVE, FepuVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen
from petgate.evaluation.output import Evaluation, Tables
from petgate.evaluation.policy import Policy
from petgate.evaluation.pooling import Pooled
from petgate.evaluation.report import TextTable
from petgate.evaluation.verdict import Decision
from petgate.imaging.labels import Organ
from petgate.imaging.read import read_labels
from petgate.models.fepu.recipe import Recipe
from petgate.settings import validate
from petgate.workers import IN_PROCESS, Workers
from petgate.workflows.tasks.task import Report, StoredModel, Task, Trained, TrainingJob

if TYPE_CHECKING:
    from petgate.models.fepu.model import FepuModel

_LABELLED_ORGANS = (Organ.BRAIN, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.BLADDER)


class Fepu(Task):
    name = "fepu"
    rules_type = Rules
    verdict_type = FepuVerdict
    needs_any = ("regions", "organs")
    libraries = ("scikit-learn", "scikit-image")

    def recipe(self, defaults: dict[str, Any], own: dict[str, Any], file: Path) -> Recipe:
        return validate(defaults | own, Recipe, file)

    def learning_columns(self, recipe: Recipe) -> tuple[str, ...]:
        return "ac", "ct", "organs", "lesions", "regions", "tracer"

    def lacking(self, scans: Sequence[Scan]) -> str | None:
        has_liver, has_truth = False, any(scan.regions for scan in scans)
        for organs in (read_labels(scan.organs).array for scan in scans if scan.organs):
            has_liver |= Organ.LIVER in organs
            has_truth |= bool(np.isin(organs, _LABELLED_ORGANS).any())
            if has_liver and has_truth:
                return None
        return "masks of the brain, heart, kidneys or bladder" if has_liver else "a liver mask"

    def train(self, job: TrainingJob) -> Trained:
        """Validation patients are not fitted to: they are for `evaluate --split validation`."""
        from petgate.evaluation.fepu.exams import read_exam
        from petgate.evaluation.fepu.plots import plot_validation
        from petgate.models.fepu.storage import save_model
        from petgate.models.fepu.training import Case, TooLittleData, choose_atlases, train

        scans = [scan for scan in job.scans if scan.split == "train"]
        patients = list(dict.fromkeys(scan.patient for scan in scans))

        def cases(report: Report) -> Iterator[Case]:
            for done, scan in enumerate(scans, 1):
                exam = read_exam(scan)
                yield Case(patients.index(scan.patient), exam.images, exam.organs, exam.truth)
                report(done, len(scans))

        try:
            atlases = choose_atlases(cases(lambda done, total: None), job.recipe.atlases)
            model, record = train(cases(job.report), atlases, job.recipe, job.seed)
        except TooLittleData as error:
            remedy = "Add such patients, or take the fepu models out of params.yaml"
            raise BadInput("cohort.csv", str(error), remedy) from error
        save_model(model, job.folder)
        sketched, traits = [], []
        for scan in job.scans:
            pet = read_suv(scan, "ac")
            sketched.append((scan, [sketch(pet.array)]))
            traits.append(Traits.of(pet))
        domain = Domain.spanning(traits, corrected=True)
        plot_validation(record, job.name, domain.simulated, job.plot)
        return Trained(domain, Seen.of(sketched), [{"iteration": 0, **record}])

    def package(self, model_folder: Path, out: Path) -> None:
        from petgate.registry.pyfunc_fepu import package

        package(model_folder, out)

    def evaluate(
        self,
        model: StoredModel,
        holdout: Holdout,
        policy: Policy[Rules],
        report: Report,
        workers: Workers = IN_PROCESS,
    ) -> Evaluation:
        from petgate.evaluation.fepu.harness import evaluate

        load = partial(_load, model.folder, model.sha256)
        return evaluate(load, model.name, model.sha256, model.seen, holdout, policy, report, workers)

    def pool(self, tables: Tables, policy: Policy[Rules]) -> Pooled:
        from petgate.evaluation.fepu.pooling import pool

        return pool(tables)

    def selftest(self, holdout: Holdout, policy: Policy[Rules], report: Report) -> dict[str, Decision]:
        from petgate.evaluation.fepu.selftest import run_selftest

        return run_selftest(holdout, policy, report)

    def where_worse(self, challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
        return where_worse(challenger, champion)

    def error(self, verdict: FepuVerdict) -> float:
        return 100 - verdict.confusions[SELECTIVE].balanced_accuracy

    def describe(self, verdict: FepuVerdict) -> Sequence[TextTable]:
        return [verdict_table(verdict)]

    def compare(self, entrants: Sequence[Entrant[FepuVerdict]]) -> Comparison:
        return compare(entrants)


@lru_cache(maxsize=1)
def _load(folder: Path, sha256: str) -> "FepuModel":
    """Once in each process. The hash tells apart the models that one folder has held."""
    from petgate.models.fepu.storage import load_model

    return load_model(folder)


TASK = Fepu()
