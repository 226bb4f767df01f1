"""One labelled scan against its truth: a row for the scan, one for each region and one for each lesion."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.evaluation.fepu.exams import Exam
from petgate.imaging.labels import Organ
from petgate.models.fepu.features import BASELINES, SOURCES
from petgate.models.fepu.labels import SUSPECT, Label
from petgate.models.fepu.model import Labelling
from petgate.quantify.lesion import find_lesions

_SCAN = ("patient", "visit", "line")
_COUNTS = ("regions", "wrong", "other", "other_called_organ", "lesions", "lesions_hidden")
ALONE = (*SOURCES, *BASELINES)
COLUMNS = {
    "metrics": (*_SCAN, "labelled", "reference", "threshold_suv", "sphere_in_liver", *_COUNTS),
    "regions": (*_SCAN, "truth", "label", "probability", "doubted", "source", *ALONE, "volume_ml"),
    "lesions": (*_SCAN, "lesion", "volume_ml", "suvpeak", "shown_percent", "hidden", "hidden_as"),
}

Row = dict[str, Any]


@dataclass(frozen=True)
class ScanScore:
    scan: Row
    regions: list[Row]
    lesions: list[Row]


def score_scan(exam: Exam, labelling: Labelling | None) -> ScanScore:
    """`labelling` is None for a scan that the model refused."""
    key: Row = {"patient": exam.scan.patient, "visit": exam.scan.visit, "line": exam.scan.line}
    labels = np.zeros(exam.pet.array.shape, np.uint8)
    row: Row = {"labelled": False, "sphere_in_liver": math.nan}
    regions, threshold_suv = [], math.inf
    if labelling:
        reference = labelling.survey.reference
        labels, threshold_suv = labelling.paint(labels.shape), reference.threshold_suv
        regions = [key | region for region in _regions(exam, labelling)]
        row |= {"labelled": True, "reference": reference.site, "threshold_suv": threshold_suv}
        if reference.site == "liver" and (exam.organs == Organ.LIVER).any():
            healthy = (exam.organs == Organ.LIVER) & (exam.truth.lesions == 0)
            row["sphere_in_liver"] = float(healthy[reference.voxels].all())
    lesions = [key | lesion for lesion in _lesions(exam, labels[exam.images.box], threshold_suv)]
    other = [region for region in regions if region["truth"] == Label.OTHER.word]
    counts = (
        len(regions),
        sum(region["label"] != region["truth"] for region in regions),
        len(other),
        sum(region["label"] != Label.OTHER.word for region in other),
        len(lesions),
        sum(lesion["hidden"] for lesion in lesions),
    )
    return ScanScore(key | row | dict(zip(_COUNTS, counts, strict=True)), regions, lesions)


def _regions(exam: Exam, labelling: Labelling) -> list[Row]:
    return [
        {
            "truth": exam.truth.label(region.voxels, exam.images.pet).word,
            "label": decision.label.word,
            "probability": decision.probability,
            "doubted": decision.doubted and decision.doubted.word,
            "source": decision.source,
            "volume_ml": region.voxels[0].size * exam.images.voxel_ml,
        }
        | {name: label.word for name, label in (decision.alone or {}).items()}
        for region, decision in zip(labelling.survey.regions, labelling.decisions, strict=True)
        if not region.in_bone
    ]


def _lesions(exam: Exam, labels: NDArray[np.uint8], threshold_suv: float) -> list[Row]:
    """The lesions with a voxel above the model's threshold, or a peak above the true one.

    The second keeps a model from losing lesions for free by setting its threshold high.
    """
    pet, rows = exam.images.pet, []
    true_suv = exam.true_threshold_suv or math.inf
    for number, lesion in find_lesions(exam.truth.lesions, exam.organs, exam.images.spacing_mm).items():
        suv, peak = lesion.values(pet), lesion.measure(pet).suvpeak
        above = suv >= threshold_suv
        if not above.any() and peak >= true_suv:
            above = suv >= min(true_suv, suv.max())
        if not above.any():
            continue
        given = labels[lesion.box][lesion.mask][above]
        shown = float(np.isin(given, SUSPECT).mean())
        commonest = int(np.bincount(given[~np.isin(given, SUSPECT)], minlength=1).argmax())
        rows.append(
            {
                "lesion": number,
                "volume_ml": given.size * exam.images.voxel_ml,
                "suvpeak": peak,
                "shown_percent": 100 * shown,
                "hidden": shown < 0.5,
                "hidden_as": None if shown >= 0.5 else Label(commonest).word if commonest else "nothing",
            }
        )
    return rows
