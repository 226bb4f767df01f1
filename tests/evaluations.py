"""Studies in memory, taken through `check` and the harness."""

from dataclasses import dataclass, replace
from typing import Any

import phantoms

from petgate.cohort.check import require_checked
from petgate.cohort.manifest import write_cohort
from petgate.errors import Refused
from petgate.evaluation.harness import Candidate, Holdout, evaluate
from petgate.evaluation.task import task_named
from petgate.imaging.nifti import write_nifti
from petgate.models.model import Prediction
from petgate.workflows.workspace import Workspace


def holdout_in(cohort_csv, task="attenuation"):
    checked = require_checked(cohort_csv, Workspace.template().suite)
    return Holdout.of(checked, task_named(task), needs_input=False)


def save_holdout(studies, folder, task="attenuation"):
    """The first study is on line 2 of its cohort, and so on."""
    scans = []
    for number, one in enumerate(studies):
        masks = {name: one.ac.with_array(getattr(one, name)) for name in ("organs", "lesions")}
        images = {"nac": one.nac, "ac": one.ac, **masks}
        paths = {column: folder / f"{number}-{column}.nii.gz" for column in images if images[column]}
        for column, path in paths.items():
            write_nifti(images[column], path)
        scans.append(replace(one.scan, **paths))
    write_cohort(folder / "cohort.csv", scans)
    return holdout_in(folder / "cohort.csv", task)


@dataclass(frozen=True)
class Answers:
    """A model that knows each scan's array, or `Prediction`, in the cohort's order. None is a refusal."""

    answers: list[Any]

    def predict(self, inputs):
        answer = self.answers[inputs.line - 2]
        if answer is None:
            raise Refused("has no answer.")
        return answer if isinstance(answer, Prediction) else Prediction(answer)


def evaluation_on(holdout, answers, policy=phantoms.DEFAULT, name="tool"):
    return evaluate(Candidate(name, "", Answers(list(answers)), None), holdout, policy)
