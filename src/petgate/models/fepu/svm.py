"""A fitted RBF support vector machine with probabilities, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from petgate.models.fepu.images import Floats


@dataclass(frozen=True, eq=False)
class Svm:
    """The pairwise machines and their calibration are both linear in the kernel, so they are one matrix."""

    factors: Floats  # scale each feature, gamma included
    vectors: Floats  # (support vector, feature), scaled
    weights: Floats  # (support vector, class)
    offsets: Floats  # (class,)

    def probabilities(self, table: Floats) -> Floats:
        kernel = np.exp(-squared_distances(table * self.factors, self.vectors))
        return special.softmax(kernel @ self.weights + self.offsets, axis=1)


def squared_distances(first: Floats, second: Floats) -> Floats:
    first, second = first.astype(np.float64), second.astype(np.float64)
    return np.maximum((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T, 0)
