"""Attenuation correction without a CT."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from petgate.cohort.manifest import Cohort, Scan
from petgate.cohort.sketch import sketch
from petgate.cohort.study import Study, on_grid, read_suv
from petgate.errors import BadInput
from petgate.evaluation.attenuation import harness
from petgate.evaluation.attenuation.challenge import where_worse
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.report import comparison_table, verdict_table
from petgate.evaluation.attenuation.scoring import Image
from petgate.evaluation.attenuation.selftest import run_selftest
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.evaluation.report import TextTable
from petgate.evaluation.verdict import Decision
from petgate.models.attenuation.recipe import Recipe
from petgate.workflows.tasks.task import Report, StoredModel, Task, Trained, TrainingJob


class Attenuation(Task):
    name = "attenuation"
    recipe_type = Recipe
    rules_type = Rules
    verdict_type = AttenuationVerdict
    needs_any = ("nac",)
    learning_columns = ("nac", "ac", "tracer")
    libraries = ("torch",)

    def lacking(self, scans: Sequence[Scan]) -> str | None:
        return None if any(scan.nac for scan in scans) else "a NAC"

    def selftest_scans(self, cohort: Cohort) -> Holdout:
        """No model runs, so rows without a NAC count too."""
        return Holdout.of(cohort)

    def recipe_inputs(self, recipe: Recipe, recipe_file: Path) -> list[Path]:
        return [recipe_file.parent / recipe.network] if recipe.has_own_network else []

    def train(self, job: TrainingJob) -> Trained:
        from petgate.evaluation.attenuation.plots import plot_curves
        from petgate.models.attenuation.patches import Pair
        from petgate.models.attenuation.training import Diverged, train

        pairs: dict[str | None, list[Pair]] = {"train": [], "validation": []}
        sketched, traits = [], []
        for scan in job.scans:
            assert scan.nac
            ac = read_suv(scan, "ac")
            nac = on_grid(read_suv(scan, "nac"), ac, scan.nac)
            pairs[scan.split].append(Pair(nac.array, ac.array, ac.spacing_mm).without_air())
            sketched.append((scan, [sketch(nac.array), sketch(ac.array)]))
            traits.append(Traits.of(nac))
        network = next(iter(self.recipe_inputs(job.recipe, job.recipe_file)), None)
        try:
            model, curves = train(
                job.recipe, pairs["train"], pairs["validation"], job.seed, job.checkpoint, network, job.report
            )
        except Diverged as error:
            raise BadInput(job.recipe_file, str(error), "Lower its learning_rate") from error
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
            if network is None:
                raise
            raise BadInput(
                network, f"training it raised {error!r}", "Make it work for any batch size"
            ) from error
        model.save(job.folder, network)
        domain = Domain.spanning(traits, corrected=False)
        plot_curves(curves, job.name, domain.simulated, job.plot)
        return Trained(domain, Seen.of(sketched), curves)

    def package(self, model_folder: Path, out: Path) -> None:
        from petgate.registry.pyfunc_attenuation import package

        package(model_folder, out)

    def evaluate(
        self, model: StoredModel, holdout: Holdout, policy: Policy[Rules], report: Report
    ) -> Evaluation:
        from petgate.models.attenuation.model import AttenuationModel

        loaded = AttenuationModel.load(model.folder)

        def predict(study: Study) -> Image | None:
            return loaded.correct(study.nac.array, study.nac.spacing_mm) if study.nac else None

        return harness.evaluate(
            harness.Candidate(model.name, model.sha256, predict, model.seen), holdout, policy, report
        )

    def selftest(self, holdout: Holdout, policy: Policy[Rules], report: Report) -> dict[str, Decision]:
        return run_selftest(holdout, policy, report)

    def where_worse(self, challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
        return where_worse(challenger, champion)

    def error(self, verdict: AttenuationVerdict) -> float:
        return verdict.summary["body"].nmse

    def describe(self, verdict: AttenuationVerdict) -> Sequence[TextTable]:
        return [verdict_table(verdict)]

    def compare(self, verdicts: Mapping[str, AttenuationVerdict]) -> Sequence[TextTable]:
        return [comparison_table(verdicts)]


TASK = Attenuation()
