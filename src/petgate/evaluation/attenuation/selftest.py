"""Predictions that are known to be bad, made from the hold-out, to show that a policy refuses them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petgate.cohort.study import Study, read_studies
from petgate.evaluation.attenuation.gate import decide
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import Image, ScanScore, Scorer
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import find_overlap, sketch_study
from petgate.evaluation.policy import Policy
from petgate.evaluation.verdict import REFERENCE, Decision
from petgate.imaging.labels import Organ

_BLUR_SD_MM = 5.0
_FOCUS_RADIUS_MM, _FOCUS_SUV = 9.0, 8.0


@dataclass(frozen=True)
class Target:
    """A scan to spoil."""

    study: Study
    patient: int  # counted from 0
    chosen: bool  # for the faults that touch a single scan: the first that has a lesion

    @property
    def image(self) -> Image:
        return self.study.ac.array


def _cancelling(target: Target) -> Image:
    return target.image * (0.8, 1.2)[target.patient % 2]


def _a_third_off(target: Target) -> Image:
    return target.image * (0.75, 1, 1, 1.25, 1, 1)[target.patient % 6]


def _blurred(target: Target) -> Image:
    return ndimage.gaussian_filter(
        target.image, [max(_BLUR_SD_MM / mm, 0.8) for mm in target.study.ac.spacing_mm]
    )


def _clipped(target: Target) -> Image:
    lesions = target.image[target.study.lesions > 0]
    return np.minimum(target.image, 0.4 * lesions.max()) if lesions.size else target.image


def _lung_bias(target: Target) -> Image:
    lung = (target.study.organs == Organ.LUNG) & (target.study.lesions == 0)
    return np.where(lung, 0.92 * target.image, target.image)


def _lesion_erased(target: Target) -> Image:
    if not target.chosen:
        return target.image
    lesions = target.study.lesions
    hottest = lesions == lesions[lesions > 0][target.image[lesions > 0].argmax()]
    return np.where(hottest, np.median(target.image[target.study.organs > 0]), target.image)


def _focus_invented(target: Target) -> Image:
    if not target.chosen:
        return target.image
    study = target.study
    plain = (study.organs == Organ.REST) & (study.lesions == 0)
    plain &= target.image < _FOCUS_SUV / 4
    depth_mm = ndimage.distance_transform_edt(np.pad(plain, 1), study.ac.spacing_mm)[1:-1, 1:-1, 1:-1]
    reach = [max(int(_FOCUS_RADIUS_MM / mm), 1) for mm in study.ac.spacing_mm]
    centre = np.unravel_index(depth_mm.argmax(), plain.shape)
    image = target.image.copy()
    image[tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(centre, reach, strict=True))] = _FOCUS_SUV
    return image


def _one_nan(target: Target) -> Image:
    image = target.image.copy()
    if target.chosen:
        image[0, 0, 0] = np.nan
    return image


CASES: dict[str, Callable[[Target], Image | None]] = {
    REFERENCE: lambda target: target.image,
    "a 5% gain": lambda target: target.image * 1.05,
    "errors that cancel across patients": _cancelling,
    "a third of the patients 25% off": _a_third_off,
    "blur": _blurred,
    "clipped peaks": _clipped,
    "a lung-only bias": _lung_bias,
    "one lesion erased": _lesion_erased,
    "one focus invented": _focus_invented,
    "a mirror image": lambda target: target.image[::-1].copy(),
    "a NaN": _one_nan,
    "a missing scan": lambda target: None if target.chosen else target.image,
}


def run_selftest(
    holdout: Holdout, policy: Policy[Rules], report: Callable[[int, int], None] = lambda done, total: None
) -> dict[str, Decision]:
    scored: dict[str, list[ScanScore]] = {name: [] for name in CASES}
    patients: dict[str, int] = {}
    sketched, choosing = [], True
    for study in read_studies(holdout.scans):
        sketched.append(sketch_study(study))
        chosen = choosing and bool(study.lesions.any())
        choosing &= not chosen
        target = Target(study, patients.setdefault(study.scan.patient, len(patients)), chosen)
        scorer = Scorer(study)
        for name, spoil in CASES.items():
            scored[name].append(scorer.score(spoil(target), policy.rules.hidden_errors))
        report(len(sketched), len(holdout.scans))
    overlap = find_overlap(sketched, None)
    return {name: decide(Scores.collect(scans, overlap), policy.rules) for name, scans in scored.items()}
