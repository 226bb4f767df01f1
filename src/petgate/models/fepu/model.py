"""A trained model, and what it makes of a scan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.models.fepu.atlas import Atlas
from petgate.models.fepu.classifier import Classifier, Decision
from petgate.models.fepu.images import Images
from petgate.models.fepu.labels import Label
from petgate.models.fepu.plausibility import without_implausible
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.survey import Survey, survey


@dataclass(frozen=True, eq=False)
class Labelling:
    survey: Survey
    decisions: Sequence[Decision]  # one for each of the survey's regions

    def paint(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """The label map, on the grid of the PET as it was given."""
        labels = np.zeros(shape, np.uint8)
        for region, decision in zip(self.survey.regions, self.decisions, strict=True):
            labels[self.survey.images.box][region.voxels] = decision.label
        return labels


@dataclass(frozen=True, eq=False)
class FepuModel:
    recipe: Recipe
    atlases: Sequence[Atlas]
    classifier: Classifier

    def label(self, images: Images, threshold_suv: float | None = None) -> Labelling:
        """Raises `NoThreshold` if there is neither liver nor aorta to go by."""
        found = survey(images, self.atlases, threshold_suv)
        decided = iter(self.classifier.decide(found.features) if found.features else ())
        unplaced, bone = Decision(Label.OTHER, math.nan), Decision(Label.BONE, math.nan)
        decisions = [bone if region.in_bone else next(decided, unplaced) for region in found.regions]
        return Labelling(found, without_implausible(found, decisions))
