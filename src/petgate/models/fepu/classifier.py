"""From features to labels: an RBF SVM for each source and kind, and the paper's two levels of weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from petgate.imaging.labels import CLASSES, Label
from petgate.models.fepu.features import FEATURE_KINDS, SOURCES, Features
from petgate.models.fepu.images import Reals

#: How far outside the positions that an organ had in training it may still be found.
_LEEWAY_MM = 40.0


@dataclass(frozen=True, eq=False)
class Svm:
    """The pairwise machines and their calibration are both linear in the kernel, so they are one matrix."""

    factors: Reals  # scale each feature, gamma included
    vectors: Reals  # (support vector, feature), scaled
    weights: Reals  # (support vector, class)
    offsets: Reals  # (class,)

    def probabilities(self, table: Reals) -> Reals:
        """From unscaled (region, feature) to (region, class)."""
        kernel = np.exp(-squared_distances(table * self.factors, self.vectors))
        return special.softmax(kernel @ self.weights + self.offsets, axis=1)


def squared_distances(first: Reals, second: Reals) -> Reals:
    """Between the rows of (n, feature) and of (m, feature), as (n, m)."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    return np.maximum((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T, 0)


@dataclass(frozen=True)
class Classification:
    label: Label
    probability: float  # of that label: the sources' scores, averaged by their weights
    source: str | None = None  # whose weighted score was the highest
    #: The organ that scored highest, where that was not sure enough to take the region out of `other`.
    doubted: Label | None = None
    #: What each source, and each baseline, would have said alone.
    alone: Mapping[str, Label] | None = None


@dataclass(frozen=True, eq=False)
class Classifier:
    codebooks: Mapping[str, Reals]
    svms: Mapping[str, Svm]  # by "source.kind", and by baseline
    kind_weights: Mapping[str, Reals]  # by source, over FEATURE_KINDS
    source_weights: Mapping[str, Reals]  # by source, over CLASSES
    ranges_mm: Reals  # (class, lowest and highest, axis)
    least_probability: float

    def decide(self, features: Features) -> list[Classification]:
        scores: dict[str, Any] = {
            source: sum(
                weight
                * self.svms[f"{source}.{kind}"].probabilities(features.table(source, kind, self.codebooks))
                for kind, weight in zip(FEATURE_KINDS, self.kind_weights[source], strict=True)
                if weight
            )
            for source in SOURCES
            if source in self.kind_weights and features.has(source)
        }
        sources = list(scores)
        weights = np.array([self.source_weights[source] for source in sources])
        stacked = np.stack(list(scores.values()), axis=1)
        if len(sources) == 1:
            weights = np.ones_like(weights)  # they were chosen to compare sources
        winners, classes = select(stacked, weights)
        probabilities = (stacked * weights).sum(axis=1) / weights.sum(axis=0)
        scores |= {name: self.svms[name].probabilities(table) for name, table in features.baselines().items()}
        classifications = []
        for row, (winner, best) in enumerate(zip(winners, classes, strict=True)):
            low_mm, high_mm = self.ranges_mm[best] + [[-_LEEWAY_MM], [_LEEWAY_MM]]
            in_place = np.all((features.position_mm[row] >= low_mm) & (features.position_mm[row] <= high_mm))
            chosen = best if in_place and probabilities[row, best] >= self.least_probability else 0
            classifications.append(
                Classification(
                    CLASSES[chosen],
                    float(probabilities[row, chosen]),
                    sources[winner],
                    None if chosen == best else CLASSES[best],
                    {name: CLASSES[np.argmax(score[row])] for name, score in scores.items()},
                )
            )
        return classifications


def select(scores: Reals, weights: Reals) -> tuple[NDArray[np.intp], ...]:
    """The paper's equation 3: for each region, the source and class of the highest weighted score.

    Args:
        scores: (region, source, class).
        weights: (source, class).
    """
    return np.unravel_index((scores * weights).reshape(len(scores), -1).argmax(axis=1), weights.shape)
