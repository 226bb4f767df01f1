"""From features to labels: an SVM for each source and kind, and the paper's two levels of weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.models.fepu.features import KINDS, SOURCES, Features
from petgate.models.fepu.images import Floats
from petgate.models.fepu.labels import CLASSES, Label
from petgate.models.fepu.svm import Svm

#: How far outside the positions that an organ had in training it may still be found.
_LEEWAY_MM = 40.0


@dataclass(frozen=True)
class Decision:
    label: Label
    probability: float  # of that label: the sources' scores, averaged by their weights
    source: str | None = None  # whose weighted score was the highest
    #: The organ that scored highest, where that was not sure enough to take the region out of `other`.
    doubted: Label | None = None
    #: What each source, and each baseline, would have said alone.
    alone: Mapping[str, Label] | None = None


@dataclass(frozen=True, eq=False)
class Classifier:
    codebooks: Mapping[str, Floats]
    svms: Mapping[str, Svm]  # by "source.kind", and by baseline
    kind_weights: Mapping[str, Floats]  # by source, over KINDS
    source_weights: Mapping[str, Floats]  # by source, over CLASSES
    ranges_mm: Floats  # (class, lowest and highest, axis)
    least_probability: float

    def decide(self, features: Features) -> list[Decision]:
        scores: dict[str, Any] = {
            source: sum(
                weight
                * self.svms[f"{source}.{kind}"].probabilities(features.table(source, kind, self.codebooks))
                for kind, weight in zip(KINDS, self.kind_weights[source], strict=True)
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
        decisions = []
        for row, (winner, best) in enumerate(zip(winners, classes, strict=True)):
            low_mm, high_mm = self.ranges_mm[best] + [[-_LEEWAY_MM], [_LEEWAY_MM]]
            in_place = np.all((features.position_mm[row] >= low_mm) & (features.position_mm[row] <= high_mm))
            chosen = best if in_place and probabilities[row, best] >= self.least_probability else 0
            decisions.append(
                Decision(
                    CLASSES[chosen],
                    float(probabilities[row, chosen]),
                    sources[winner],
                    None if chosen == best else CLASSES[best],
                    {name: CLASSES[np.argmax(score[row])] for name, score in scores.items()},
                )
            )
        return decisions


def select(scores: Floats, weights: Floats) -> tuple[NDArray[np.intp], ...]:
    """The paper's equation 3: the source and class of the highest weighted score (region, source, class)."""
    return np.unravel_index((scores * weights).reshape(len(scores), -1).argmax(axis=1), weights.shape)
