"""Labels that are known to be bad, made from the hold-out's truth, to show that a policy refuses them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from petgate.cohort.sketch import sketch
from petgate.evaluation.fepu.exams import Exam, read_exam
from petgate.evaluation.fepu.gate import decide
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.fepu.scores import Scores
from petgate.evaluation.fepu.scoring import ScanScore, score_scan
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Sketched, find_overlap
from petgate.evaluation.policy import Policy
from petgate.evaluation.verdict import REFERENCE, Decision
from petgate.models.fepu import classifier
from petgate.models.fepu.labels import Label
from petgate.models.fepu.model import Labelling
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region, find_regions
from petgate.models.fepu.survey import Survey

#: The usual fixed threshold, for a scan whose masks give none.
_FALLBACK_SUV = 4.0


@dataclass(frozen=True)
class Target:
    """A region to mislabel."""

    truth: Label
    lesion: int  # its number, or 0
    number: int  # counted through the scan


def _renamed(names: Mapping[Label, Label]) -> Callable[[Target], Label]:
    return lambda target: names.get(target.truth, target.truth)


def _some_other_called_organ(target: Target) -> Label:
    chosen = target.truth == Label.OTHER and not target.lesion and target.number % 6 == 0
    return Label.KIDNEY_LEFT if chosen else target.truth


#: None takes the region out of the output.
CASES: dict[str, Callable[[Target], Label | None]] = {
    REFERENCE: lambda target: target.truth,
    "all other": lambda target: Label.OTHER,
    "kidneys swapped": _renamed(
        {Label.KIDNEY_LEFT: Label.KIDNEY_RIGHT, Label.KIDNEY_RIGHT: Label.KIDNEY_LEFT}
    ),
    "the heart never found": _renamed({Label.HEART: Label.OTHER}),
    "lesions called organs": lambda target: Label.BLADDER if target.lesion else target.truth,
    "one lesion a scan lost": lambda target: None if target.lesion == 1 else target.truth,
    "some of other called a kidney": _some_other_called_organ,
}
_MISSING = "a missing scan"


def run_selftest(
    holdout: Holdout, policy: Policy[Rules], report: Callable[[int, int], None] = lambda done, total: None
) -> dict[str, Decision]:
    scored: dict[str, list[ScanScore]] = {name: [] for name in (*CASES, _MISSING)}
    sketched: list[Sketched] = []
    for scan in holdout.scans:
        exam = read_exam(scan)
        threshold_suv = exam.true_threshold_suv or _FALLBACK_SUV
        survey = Survey(exam.images, None, Reference("given", threshold_suv, math.nan), (), sure=False)
        targets = _targets(exam, threshold_suv)
        for name, spoil in CASES.items():
            labels = {region: label for region, target in targets.items() if (label := spoil(target))}
            decisions = [classifier.Decision(label, 1.0) for label in labels.values()]
            scored[name].append(score_scan(exam, Labelling(replace(survey, regions=list(labels)), decisions)))
        scored[_MISSING].append(scored[REFERENCE][-1] if sketched else score_scan(exam, None))
        sketched.append((scan, [sketch(exam.pet.array)]))
        report(len(sketched), len(holdout.scans))
    overlap = find_overlap(sketched, None)
    return {name: decide(Scores.collect(scans, overlap), policy.rules) for name, scans in scored.items()}


def _targets(exam: Exam, threshold_suv: float) -> dict[Region, Target]:
    """The regions as a model would find them, but with each lesion cut out perfectly."""
    lesions, pet = exam.truth.lesions, exam.images.pet
    parts = [
        (tuple(axis[lesions[region.voxels] == 0] for axis in region.voxels), 0)
        for region in find_regions(exam.images, threshold_suv)
        if not region.in_bone
    ]
    hot = np.where(pet >= threshold_suv, lesions, 0)
    parts += [(np.nonzero(hot == number), rank) for rank, number in enumerate(np.unique(hot[hot > 0]), 1)]
    return {
        Region(voxels, number, number, in_bone=False): Target(exam.truth.label(voxels, pet), lesion, number)
        for number, (voxels, lesion) in enumerate(parts)
        if voxels[0].size
    }
