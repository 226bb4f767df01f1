"""Training: atlases from a few patients, then labelled regions from all of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.labels import Organ
from petgate.models.fepu.atlas import Atlas, build_atlas
from petgate.models.fepu.classifier_fitting import Example, fit_classifier
from petgate.models.fepu.images import Images
from petgate.models.fepu.implants import implant_lesions
from petgate.models.fepu.model import FepuModel
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.regions import find_regions
from petgate.models.fepu.survey import NoThreshold, Survey, survey
from petgate.models.fepu.truth import Truth

#: PERCIST's threshold rises with a scanner's noise, and cuts organs into other pieces as it does.
_LOWER, _HIGHER = (0.8, 0.97), (1.08, 1.45)


class TooLittleData(Exception):
    """Its text says what the training set lacks."""


@dataclass(frozen=True, eq=False)
class Case:
    """A training scan. Its masks are cut to `images.box`."""

    patient: int
    images: Images
    organs: NDArray[Any]
    truth: Truth


def choose_atlases(cases: Iterable[Case], count: int) -> dict[int, Atlas]:
    """The first patients whose whole liver is outlined, by patient."""
    atlases: dict[int, Atlas] = {}
    for case in cases:
        if case.patient not in atlases:
            lungs = case.organs == Organ.LUNG if case.images.lungs is None else case.images.lungs
            if atlas := build_atlas(case.images, case.organs == Organ.LIVER, lungs):
                atlases[case.patient] = atlas
        if len(atlases) == count:
            break
    if not atlases:
        raise TooLittleData("no training scan has an `organs` mask with the whole liver (7), for an atlas")
    return atlases


def train(
    cases: Iterable[Case], atlases: Mapping[int, Atlas], recipe: Recipe, seed: int
) -> tuple[FepuModel, dict[str, float]]:
    """The model, and what cross-validation chose and scored."""
    rng = np.random.default_rng(seed)
    examples: list[Example] = []
    unusable = 0
    for case in cases:
        # A patient's own atlas would fit better than any will for a new patient.
        others = [atlas for patient, atlas in atlases.items() if patient != case.patient]
        try:
            found = survey(case.images, others or list(atlases.values()))
        except NoThreshold:
            unusable += 1
            continue
        examples += _examples(found, case, rng)
    if len({example.patient for example in examples}) < 2:
        raise TooLittleData("fewer than 2 training patients show a liver or aorta, and uptake above it")
    classifier, record = fit_classifier(examples, recipe, seed)
    return FepuModel(recipe, list(atlases.values()), classifier), record | {"unusable_scans": unusable}


def example_of(found: Survey, truth: Truth, patient: int) -> Example | None:
    labels = [truth.label(region.voxels, found.images.pet) for region in found.soft_regions]
    return Example(patient, found.features, labels) if found.features else None


def _examples(found: Survey, case: Case, rng: np.random.Generator) -> Iterator[Example]:
    """The scan as it is, and twice with lesions added, at other thresholds; once as if it had no CT."""
    examples = [example_of(found, case.truth, case.patient)]
    for span, with_ct in zip((_LOWER, _HIGHER), rng.permutation([True, False]), strict=True):
        images = found.images if with_ct else found.images.without_ct()
        images, truth = implant_lesions(images, case.truth, found.reference.liver_suv, rng)
        regions = find_regions(images, found.reference.threshold_suv * rng.uniform(*span))
        examples.append(example_of(replace(found, images=images, regions=regions), truth, case.patient))
    return filter(None, examples)
