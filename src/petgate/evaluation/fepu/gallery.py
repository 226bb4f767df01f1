"""What the report's pictures need of the scans: projections of the few that were labelled worst."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.evaluation.fepu.exams import Exam
from petgate.evaluation.fepu.scoring import ScanScore
from petgate.evaluation.fepu.verdict import SELECTIVE
from petgate.models.fepu.features import SOURCES
from petgate.models.fepu.labels import Label
from petgate.models.fepu.model import Labelling

TRUTH = "truth"
_SCANS_SHOWN = 3

#: From the side and from the front: by the axis that is projected away.
Views = tuple[NDArray[Any], ...]
Voxel = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Projection:
    """`labels` and `wrong` are by who labelled: TRUTH, each source that the scan has, and SELECTIVE."""

    pet: Views
    labels: Mapping[str, Views]  # in each pixel, the bit of every label that lies behind it
    wrong: Mapping[str, list[Voxel]]  # the middle of each region that is labelled wrongly
    hidden: list[Voxel]  # and of each lesion that the model hides
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    threshold_suv: float
    regions: int
    line: int
    simulated: bool
    severity: tuple[int, ...]


def project(exam: Exam, labelling: Labelling, score: ScanScore) -> Projection:
    pet = exam.images.pet
    views = pet.max(axis=0), pet.max(axis=1)
    sources = [name for name in SOURCES if any(name in (one.alone or {}) for one in labelling.decisions)]
    names = TRUTH, *sources, SELECTIVE
    labels = {name: tuple(np.zeros(view.shape, np.uint16) for view in views) for name in names}
    wrong: dict[str, list[Voxel]] = {name: [] for name in names}
    for region, decision in zip(labelling.survey.regions, labelling.decisions, strict=True):
        truth = Label.BONE if region.in_bone else exam.truth.label(region.voxels, pet)
        given = {TRUTH: truth, SELECTIVE: decision.label, **(decision.alone or {})}
        x, y, z = region.voxels
        for name, (side, front) in labels.items():
            label = given.get(name, decision.label)
            side[y, z] |= 1 << label
            front[x, z] |= 1 << label
            wrong[name] += [(x.mean(), y.mean(), z.mean())] * (label != truth)
    hidden = [row["lesion"] for row in score.lesions if row["hidden"]]
    return Projection(
        pet=views,
        labels=labels,
        wrong=wrong,
        hidden=[tuple(np.argwhere(exam.truth.lesions == number).mean(axis=0)) for number in hidden],
        shape=pet.shape,
        spacing_mm=exam.images.spacing_mm,
        threshold_suv=labelling.survey.reference.threshold_suv,
        regions=score.scan["regions"],
        line=exam.scan.line,
        simulated=exam.pet.provenance.simulated,
        severity=tuple(score.scan[count] for count in ("lesions_hidden", "other_called_organ", "wrong")),
    )


def worst(projections: Iterable[Projection]) -> list[Projection]:
    """Hidden lesions count first, then other uptake called an organ, then any wrong label."""
    return sorted(projections, key=lambda one: (one.severity, -one.line), reverse=True)[:_SCANS_SHOWN]
