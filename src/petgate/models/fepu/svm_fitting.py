"""Fitting one SVM: C, gamma and the probabilities all come from patients that it has not seen."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from petgate.models.fepu.images import Floats
from petgate.models.fepu.labels import CLASSES
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.svm import Svm, squared_distances

Integers = NDArray[np.intp]

_PAIRS = list(combinations(range(len(CLASSES)), 2))
#: Turns pairwise decisions into each class's sum of them.
_VOTES = np.array([np.eye(len(CLASSES))[first] - np.eye(len(CLASSES))[second] for first, second in _PAIRS])
#: The logit of a class that training never showed.
_NEVER = -50.0


@dataclass(frozen=True, eq=False)
class Fitted:
    svm: Svm
    unseen: Floats  # each region's probabilities, from the machines that were fitted without its patient
    cost: float
    gamma: float


def fit_svm(table: Floats, factors: Floats, classes: Integers, folds: Integers, recipe: Recipe) -> Fitted:
    """`classes` are places in `CLASSES`; regions of one patient share a fold."""
    distances = squared_distances(table * factors, table * factors)
    unit = max(float(distances.mean()), 1e-9)
    trials: dict[tuple[float, float], Floats] = {}
    for gamma in recipe.gammas:
        kernel = np.exp(-gamma / unit * distances)
        for fold in np.unique(folds):
            seen = folds != fold
            columns = kernel.compress(seen, axis=1)
            within, beyond = columns[seen], columns[~seen]
            for cost in recipe.costs:
                weights, offsets = _pairwise(within, classes[seen], cost)
                decisions = trials.setdefault((cost, gamma), np.zeros((len(table), len(_PAIRS))))
                decisions[~seen] = beyond @ weights + offsets
    cost, gamma = max(trials, key=lambda key: np.mean((np.sign(trials[key]) @ _VOTES).argmax(1) == classes))
    to_logits, logit_offsets = _calibration(trials[cost, gamma], classes)
    weights, offsets = _pairwise(np.exp(-gamma / unit * distances), classes, cost)
    support, factors = weights.any(axis=1), factors * np.sqrt(gamma / unit)
    vectors = (table[support] * factors).astype(np.float32)
    svm = Svm(factors, vectors, weights[support] @ to_logits, offsets @ to_logits + logit_offsets)
    return Fitted(svm, special.softmax(trials[cost, gamma] @ to_logits + logit_offsets, axis=1), cost, gamma)


def _pairwise(kernel: Floats, classes: Integers, cost: float) -> tuple[Floats, Floats]:
    """Weights (region, pair) and offsets of a machine for each pair of classes; positive for the first."""
    weights, offsets = np.zeros((len(classes), len(_PAIRS))), np.zeros(len(_PAIRS))
    present = np.unique(classes).tolist()
    offsets[:] = [(first in present) - (second in present) for first, second in _PAIRS]
    if len(present) < 2:
        return weights, offsets
    machine = SVC(C=cost, kernel="precomputed").fit(kernel, classes)
    sign = -1 if len(present) == 2 else 1  # scikit-learn turns a lone pair round
    for intercept, (i, j) in zip(machine.intercept_, combinations(range(len(present)), 2), strict=True):
        number = _PAIRS.index((present[i], present[j]))
        offsets[number] = sign * intercept
        # libsvm's layout: a support vector has a row for each of the other classes.
        for own, row in ((i, j - 1), (j, i)):
            mine = classes[machine.support_] == present[own]
            weights[machine.support_[mine], number] = sign * machine.dual_coef_[row, mine]
    return weights, offsets


def _calibration(decisions: Floats, classes: Integers) -> tuple[Floats, Floats]:
    """Platt's scaling for many classes: a linear map from the pairwise decisions to logits."""
    weights, offsets = np.zeros((len(_PAIRS), len(CLASSES))), np.full(len(CLASSES), _NEVER)
    present = np.unique(classes)
    offsets[present] = 0
    if present.size > 1:
        logistic = LogisticRegression(solver="newton-cholesky").fit(decisions, classes)
        fitted = present[1:] if present.size == 2 else present  # two classes get one row
        weights[:, fitted], offsets[fitted] = logistic.coef_.T, logistic.intercept_
    return weights, offsets
