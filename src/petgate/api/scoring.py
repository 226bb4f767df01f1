"""Metrics and verdicts, as `petgate evaluate` gives them. None is recorded, so none can promote a model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from petgate.api.registered import Place, RegisteredModel
from petgate.cohort.manifest import Scan, read_cohort
from petgate.cohort.study import Study, numbered_lesions, require_organs, require_suv
from petgate.errors import BadInput
from petgate.evaluation.attenuation.predictions import evaluate_folder
from petgate.evaluation.attenuation.scores import COLUMNS
from petgate.evaluation.attenuation.scoring import Scorer
from petgate.evaluation.output import Evaluation
from petgate.imaging.labels import connected_parts, is_binary
from petgate.imaging.read import as_labels
from petgate.imaging.volume import Provenance, Volume
from petgate.workflows.recipes import policy_for
from petgate.workflows.tasks.task import task_named
from petgate.workflows.workspace import Workspace

Split = Literal["holdout", "validation"]


def score_arrays(
    reference: ArrayLike,
    prediction: ArrayLike,
    *,
    spacing_mm: Sequence[float],
    organs: ArrayLike,
    lesions: ArrayLike | None = None,
) -> pd.DataFrame:
    """A row for each VOI and each lesion, with the columns of `metrics.csv`.

    The arrays are 3D and of one shape, with `spacing_mm` along their axes; the images are in SUV. `organs`
    holds a cohort's organ labels, or is a mask of the body.
    """
    if np.shape(spacing_mm) != (3,) or not np.all(np.greater(spacing_mm, 0)):
        raise BadInput("spacing_mm", "it is not three positive numbers", "Give one for each axis")

    def volume(array: ArrayLike, name: str) -> Volume:
        voxels = np.asarray(array)
        if voxels.dtype.kind not in "biuf" or voxels.ndim != 3 or not voxels.size:
            raise BadInput(name, "it is not a 3D array of numbers", "Give one volume's voxels")
        if voxels.shape != np.shape(reference):
            cause = f"its shape is {voxels.shape}, and the reference's {np.shape(reference)}"
            raise BadInput(name, cause, "Resample it to that grid")
        voxels = np.ascontiguousarray(voxels, np.float32)
        return Volume.from_stored(voxels, np.diag([*spacing_mm, 1.0]), Provenance(), Path("spacing_mm"))

    ac = require_suv(volume(reference, "reference"), Path("reference"))
    organ_map, lesion_map = (
        as_labels(volume(mask, name), Path(name)).array
        for name, mask in (("organs", organs), ("lesions", 0 * ac.array if lesions is None else lesions))
    )
    values = np.unique(lesion_map[lesion_map > 0]).tolist()
    binary = is_binary(values, int(connected_parts(lesion_map).max()), [values])
    study = Study(
        Scan("", ac=Path("reference")),
        ac,
        None,
        require_organs(organ_map, Path("organs")),
        numbered_lesions(lesion_map, binary, Path("lesions")),
    )
    limits = policy_for(task_named("attenuation"), Workspace.for_settings()).rules.hidden_errors
    rows = pd.DataFrame(Scorer(study).score(volume(prediction, "prediction").array, limits).rows)
    columns = [
        c for c in COLUMNS if c not in ("patient", "visit", "line") and not c.startswith(("nac", "gain"))
    ]
    return rows.reindex(columns=columns).astype({"lesion": "Int64"})


def score_cohort(
    cohort: Place, candidate: Place | RegisteredModel, *, split: Split = "holdout"
) -> pd.DataFrame:
    """The table of `metrics.csv`. `candidate` is a folder of `<patient>_<visit>.nii.gz`, or a model."""
    return apply_policy(cohort, candidate, split=split).tables["metrics"]


def apply_policy(
    cohort: Place,
    candidate: Place | RegisteredModel,
    policy: Place | None = None,
    *,
    split: Split = "holdout",
) -> Evaluation:
    """Score a cohort and give the gate's verdict. `policy` is a name or a file; otherwise the workspace's."""
    if split not in ("holdout", "validation"):
        raise BadInput("split", f"it is {split!r}", "Use 'holdout' or 'validation'")
    scans, name = read_cohort(Path(cohort)), None if policy is None else os.fspath(policy)
    if not isinstance(candidate, RegisteredModel):
        rules = policy_for(task_named("attenuation"), Workspace.for_settings(), name)
        return evaluate_folder(Path(candidate), scans, split, rules)

    from petgate.workflows.judging import evaluate_version

    task = task_named(candidate.version.task)
    rules = policy_for(task, Workspace(candidate.store.root), name)
    holdout = task.holdout(scans, split)
    return evaluate_version(candidate.store, candidate.version, holdout, rules, lambda done, total: None)
