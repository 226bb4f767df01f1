"""The gate for FEPU labelling, and the known-bad labels that it must refuse."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from petgate.errors import naming
from petgate.evaluation.fepu.scoring import WORDS, RegionScores
from petgate.evaluation.gate import (
    LEAKAGE_MEANINGS,
    FactorNames,
    Gate,
    Patients,
    Percent,
    Positive,
    at_least,
    at_most,
    check,
    no_leakage,
    none_of,
    worst_subgroups,
)
from petgate.evaluation.subgroups import Subgroup
from petgate.evaluation.tables import words
from petgate.evaluation.task import REFERENCE, Spoiled
from petgate.evaluation.verdict import Check
from petgate.imaging.labels import Label
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.images import Images, prepare
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import Labelling, Survey
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region, Truth, find_regions
from petgate.models.model import THE_CT, Prediction

GATE = Gate(shipped={"fepu": ()})
rule = GATE.rule

Count = Annotated[int, Field(ge=1)]
#: The usual fixed threshold, for a scan whose masks give none.
_FALLBACK_SUV = 4.0


@rule(
    "Accuracy",
    "too many regions are labelled wrongly",
    {
        "accuracy": "Too many regions get the wrong label",
        "balanced accuracy": "At least one kind of region is often missed",
    },
)
def accuracy(
    scores: RegionScores,
    min_percent: Annotated[Percent, at_least(90)],
    min_balanced_percent: Annotated[Percent, at_least(85)],
) -> Iterator[Check]:
    """Over all regions, and as the mean of the classes' recalls."""
    confusion, (fewest_wrong, most_wrong) = scores.confusion(), scores.interval("wrong", "regions")
    yield check(
        "accuracy",
        confusion.accuracy,
        ">=",
        min_percent,
        "%",
        interval=(100 - most_wrong, 100 - fewest_wrong),
    )
    yield check("balanced accuracy", confusion.balanced_accuracy, ">=", min_balanced_percent, "%")


@rule(
    "No disease hidden",
    "disease is called an organ, or lost",
    {
        "other called an organ": "Uptake that may be disease is passed off as an organ",
        "lesions hidden": "Known lesions are missing from what a reader is told to look at",
    },
)
def hidden_disease(
    scores: RegionScores,
    max_other_called_organ_percent: Annotated[Percent, at_most(7)],
    max_lesions_hidden_percent: Annotated[Percent, at_most(5)],
) -> Iterator[Check]:
    """Disease is in `other`, so the dangerous error is to call it an organ."""
    for name, counts, limit in (
        ("other called an organ", ("other_called_organ", "other"), max_other_called_organ_percent),
        ("lesions hidden", ("lesions_hidden", "lesions"), max_lesions_hidden_percent),
    ):
        # With none to count, the evidence rule has the word.
        if not math.isnan(percent := scores.percent(*counts)):
            yield check(name, percent, "<=", limit, "%", interval=scores.interval(*counts))


@rule(
    "Enough clean evidence",
    "the evidence is not clean",
    {"scans without labels": "Some scans could not be labelled", **LEAKAGE_MEANINGS},
)
def evidence(
    scores: RegionScores,
    min_patients: Annotated[Patients, at_least(5)],
    min_regions_per_class: Annotated[Count, at_least(10)],
    min_lesions: Annotated[Count, at_least(10)],
) -> Iterator[Check]:
    """Enough of every class, every scan labelled, none seen before."""
    confusion = scores.confusion()
    for name, count, limit in (
        ("patients", scores.patients, min_patients),
        *((f"{word} regions", confusion.size(word), min_regions_per_class) for word in WORDS),
        ("lesions above the threshold", len(scores.tables["lesions"]), min_lesions),
    ):
        yield check(name, count, ">=", limit, otherwise="insufficient")
    yield none_of("scans without labels", scores.metrics["line"][~scores.metrics["labelled"]])
    yield from no_leakage(scores.overlap)


@rule(
    "Subgroups",
    "it errs too often in a subgroup",
    {"": "It errs often in one kind of patient, scan or lesion"},
)
def subgroups(
    scores: RegionScores,
    max_error_percent: Annotated[Positive | None, at_most(None)],
    factors: Annotated[FactorNames, at_most(None)],
) -> Iterator[Check]:
    """Only where a policy asks: each rate of error in each subgroup too, by default to the whole's limit."""
    hidden = scores.limits["hidden_disease"]
    overall = {
        "regions_labelled_wrongly": 100 - scores.limits["accuracy"]["min_percent"],
        "other_called_an_organ": hidden["max_other_called_organ_percent"],
        "lesions_hidden": hidden["max_lesions_hidden_percent"],
    }

    def judge(worst: Subgroup) -> Check:
        name, (value, *interval) = f"{words(worst.voi)}, by {worst.title}", worst.error
        limit = max_error_percent or overall[worst.voi]
        return check(name, value, "<=", limit, "%", interval=interval, note=worst.level)

    if max_error_percent or factors:
        yield from worst_subgroups(scores, factors, judge)


#: From a region's true label, the rank of its lesion or 0, and its number in the scan. None takes it out.
_MISLABELLED: dict[str, Callable[[Label, int, int], Label | None]] = {
    REFERENCE: lambda truth, lesion, number: truth,
    "all other": lambda truth, lesion, number: Label.OTHER,
    "kidneys swapped": lambda truth, lesion, number: {
        Label.KIDNEY_LEFT: Label.KIDNEY_RIGHT,
        Label.KIDNEY_RIGHT: Label.KIDNEY_LEFT,
    }.get(truth, truth),
    "the heart never found": lambda truth, lesion, number: Label.OTHER if truth == Label.HEART else truth,
    "lesions called organs": lambda truth, lesion, number: Label.BLADDER if lesion else truth,
    "one lesion a scan lost": lambda truth, lesion, number: None if lesion == 1 else truth,
    "some of other called a kidney": lambda truth, lesion, number: (
        Label.KIDNEY_LEFT if truth == Label.OTHER and not lesion and number % 6 == 0 else truth
    ),
    "a missing scan": lambda truth, lesion, number: truth,
}


def known_bad(scan: Spoiled) -> Iterator[tuple[str, Prediction | None]]:
    """The true labels, and each way of spoiling them, one at a time."""
    study = scan.study
    with naming(study.scan.ct, THE_CT):
        images, threshold_suv = prepare(study.ac, study.ct), study.threshold_suv or _FALLBACK_SUV
    survey = Survey(images, None, Reference("given", threshold_suv, math.nan), (), sure=False)
    regions = _perfect_regions(images, Truth.in_study(study).cut(images.box), threshold_suv)
    for name, spoil in _MISLABELLED.items():
        labels = {region: label for region, facts in regions.items() if (label := spoil(*facts))}
        given = [Classification(label, 1.0) for label in labels.values()]
        labelling = Labelling(replace(survey, regions=list(labels)), given, FepuRecipe())
        missing = name == "a missing scan" and scan.chosen
        yield name, None if missing else Prediction(labelling.paint(study.organs.shape), labelling)


def _perfect_regions(
    images: Images, truth: Truth, threshold_suv: float
) -> dict[Region, tuple[Label, int, int]]:
    """The regions as a model would find them, but with each lesion cut out perfectly."""
    lesions, pet = truth.lesions, images.pet
    parts = [
        (tuple(axis[lesions[region.voxels] == 0] for axis in region.voxels), 0)
        for region in find_regions(images, threshold_suv)
        if not region.in_bone
    ]
    hot = np.where(pet >= threshold_suv, lesions, 0)
    parts += [(np.nonzero(hot == number), rank) for rank, number in enumerate(np.unique(hot[hot > 0]), 1)]
    return {
        Region(voxels, number, number, in_bone=False): (truth.label(voxels, pet), lesion, number)
        for number, (voxels, lesion) in enumerate(parts)
        if voxels[0].size
    }
