"""Fitting the codebooks, the SVMs and both levels of weights, by cross-validation over patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from petgate.imaging.labels import CLASSES
from petgate.models.fepu.classifier import Classifier, Svm, select, squared_distances
from petgate.models.fepu.features import (
    BASELINES,
    FEATURE_KINDS,
    POSITION_UNIT_MM,
    SOURCES,
    Example,
)
from petgate.models.fepu.images import Reals
from petgate.models.fepu.kind import FepuRecipe

Integers = NDArray[np.intp]

_PAIRS = list(combinations(range(len(CLASSES)), 2))
#: Turns pairwise decisions into each class's sum of them.
_VOTES = np.array([np.eye(len(CLASSES))[first] - np.eye(len(CLASSES))[second] for first, second in _PAIRS])
#: The logit of a class that training never showed.
_NEVER = -50.0

#: Real organs stray further from an atlas, and real CTs differ more, than a few dozen patients show.
_SHIFT_SD_MM, _STRETCH_SD, _CT_OFFSET_SD_HU = 8.0, 0.05, 12.0
#: Above the neck, a pillow and a turn of the head move everything by this share of its height.
_NECK_MM, _NECK_BEND_SD = 180.0, (0.08, 0.25, 0.15)
#: The columns of the CT's statistics that move with its calibration or a contrast agent.
_CT_LEVELS = np.array([1, 0, 0, 0, 1, 1, 1])
_DESCRIPTORS_A_WORD, _KMEANS_STEPS = (4, 15), 8
_RSS_SHARES = np.linspace(1, 0, 21)
_BASELINE_GAMMAS = (4.0, 24.0)
_SOURCE_WEIGHTS = (1.0, 0.8, 0.6, 0.4)
#: A kernel matrix holds the square of this in memory.
_MOST_REGIONS = 6000


@dataclass(frozen=True, eq=False)
class Fitted:
    svm: Svm
    unseen: Reals  # each region's probabilities, from the machines that were fitted without its patient
    cost: float
    gamma: float


def fit_svm(table: Reals, factors: Reals, classes: Integers, folds: Integers, recipe: FepuRecipe) -> Fitted:
    """Choose the cost and gamma by cross-validation, and then fit to all regions.

    Args:
        table: (region, feature).
        factors: (feature,), to scale them by.
        classes: (region,): places in `CLASSES`.
        folds: (region,): a number that the regions of one patient share.
        recipe: Gives the costs and gammas to try.
    """
    distances = squared_distances(table * factors, table * factors)
    unit = max(float(distances.mean()), 1e-9)
    trials: dict[tuple[float, float], Reals] = {}
    for gamma in recipe.gammas:
        kernel = np.exp(-gamma / unit * distances)
        for fold in np.unique(folds):
            seen = folds != fold
            columns = kernel.compress(seen, axis=1)
            within, beyond = columns[seen], columns[~seen]
            for cost in recipe.costs:
                decide, _ = _pairwise(within, classes[seen], cost)
                decisions = trials.setdefault((cost, gamma), np.zeros((len(table), len(_PAIRS))))
                decisions[~seen] = decide(beyond)
    cost, gamma = max(trials, key=lambda key: np.mean((np.sign(trials[key]) @ _VOTES).argmax(1) == classes))
    to_logits, logit_offsets = _calibration(trials[cost, gamma], classes)
    decide, support = _pairwise(np.exp(-gamma / unit * distances), classes, cost)
    # Decisions are linear in the kernel: a row of zeros gives their offsets, a unit row a vector's weights.
    probes = np.zeros((len(support) + 1, len(table)))
    probes[np.arange(len(support)), support] = 1
    probed = decide(probes)
    weights, offsets = probed[:-1] - probed[-1], probed[-1]
    factors = factors * np.sqrt(gamma / unit)
    vectors = (table[support] * factors).astype(np.float32)
    svm = Svm(factors, vectors, weights @ to_logits, offsets @ to_logits + logit_offsets)
    return Fitted(svm, special.softmax(trials[cost, gamma] @ to_logits + logit_offsets, axis=1), cost, gamma)


def _pairwise(kernel: Reals, classes: Integers, cost: float) -> tuple[Callable[[Reals], Reals], Integers]:
    """A machine for each pair of classes, and its support vectors.

    It takes kernel rows (n, region) to decisions (n, pair), which are positive for the first of a pair.
    """
    present = np.unique(classes).tolist()
    absent = np.array([float((first in present) - (second in present)) for first, second in _PAIRS])
    if len(present) < 2:
        return lambda rows: np.tile(absent, (len(rows), 1)), np.zeros(0, np.intp)
    machine = SVC(C=cost, kernel="precomputed", decision_function_shape="ovo").fit(kernel, classes)
    fitted = [_PAIRS.index(pair) for pair in combinations(present, 2)]
    sign = -1 if len(present) == 2 else 1  # scikit-learn turns a lone pair round

    def decide(rows: Reals) -> Reals:
        decisions = np.tile(absent, (len(rows), 1))
        decisions[:, fitted] = sign * machine.decision_function(rows).reshape(len(rows), -1)
        return decisions

    return decide, np.sort(machine.support_)


def _calibration(decisions: Reals, classes: Integers) -> tuple[Reals, Reals]:
    """Platt's scaling for many classes: a linear map from the pairwise decisions to logits."""
    weights, offsets = np.zeros((len(_PAIRS), len(CLASSES))), np.full(len(CLASSES), _NEVER)
    present = np.unique(classes)
    offsets[present] = 0
    if present.size > 1:
        logistic = LogisticRegression(solver="newton-cholesky").fit(decisions, classes)
        fitted = present[1:] if present.size == 2 else present  # two classes get one row
        weights[:, fitted], offsets[fitted] = logistic.coef_.T, logistic.intercept_
    return weights, offsets


def fit_classifier(
    examples: Sequence[Example], recipe: FepuRecipe, seed: int
) -> tuple[Classifier, dict[str, float]]:
    """The classifier, and what cross-validation chose and scored. Needs two patients or more."""
    rng = np.random.default_rng(seed)
    examples = _thinned([_jittered(example, rng) for example in examples], rng)
    # Sums over threads come out in any order, and a model is known by the hash of its bytes.
    with threadpool_limits(1):
        return _fit(examples, recipe, rng)


def _fit(
    examples: Sequence[Example], recipe: FepuRecipe, rng: np.random.Generator
) -> tuple[Classifier, dict[str, float]]:
    groups = {source: [e for e in examples if e.features.has(source)] for source in SOURCES}
    groups = {source: group for source, group in groups.items() if len({e.patient for e in group}) > 1}
    codebooks: dict[str, Reals] = {
        image: _codebook(groups[image], image, recipe, rng) for image in ("pet", "ct") if image in groups
    }
    fitted: dict[str, Fitted] = {}
    kind_weights, scores, record = {}, {}, {}
    for source, group in groups.items():
        classes, folds = _classes(group), _folds(group, recipe.folds)
        for kind in FEATURE_KINDS:
            table = np.vstack([e.features.table(source, kind, codebooks) for e in group])
            fitted[f"{source}.{kind}"] = fit_svm(table, _factors(table, kind), classes, folds, recipe)
        unseen = np.stack([fitted[f"{source}.{kind}"].unseen for kind in FEATURE_KINDS], axis=-1)
        kind_weights[source] = _weigh_kinds(unseen, classes)
        scores[source] = unseen @ kind_weights[source]
        record[f"{source}.accuracy"] = _accuracy(scores[source].argmax(axis=1), classes)
        record[f"{source}.rss.weight"] = float(kind_weights[source][0])

    complete = np.concatenate([[all(map(e.features.has, groups))] * len(e.labels) for e in examples])
    classes = _classes(examples)
    stacked = np.stack(
        [scores[source][complete] if source == "pet" else scores[source] for source in groups], 1
    )
    source_weights = _weigh_sources(stacked, classes[complete])
    record["selective.accuracy"] = _accuracy(select(stacked, source_weights)[1], classes[complete])

    positions_mm = np.vstack([e.features.position_mm for e in examples])
    # Three features need a narrower kernel than thirty, or the baselines would be straw men.
    sharper = recipe.model_copy(update={"gammas": _BASELINE_GAMMAS, "costs": recipe.costs[:1]})
    for name in BASELINES:
        table = np.vstack([e.features.baselines()[name] for e in examples])
        factors = 1 / np.maximum(table.std(axis=0), 1e-3) if name == "position" else np.ones(3)
        fitted[name] = fit_svm(table, factors, classes, _folds(examples, recipe.folds), sharper)
    for name, fit in fitted.items():
        record |= {f"{name}.cost": fit.cost, f"{name}.gamma": fit.gamma}
    ranges_mm = [
        [
            positions_mm[classes == n].min(0, initial=np.inf),
            positions_mm[classes == n].max(0, initial=-np.inf),
        ]
        for n in range(len(CLASSES))
    ]
    classifier = Classifier(
        codebooks,
        {name: fit.svm for name, fit in fitted.items()},
        kind_weights,
        dict(zip(groups, source_weights, strict=True)),
        np.array(ranges_mm),
        recipe.least_probability,
    )
    return classifier, record


def _jittered(example: Example, rng: np.random.Generator) -> Example:
    features = example.features
    position_mm = features.position_mm * rng.normal(1, _STRETCH_SD, 3) + rng.normal(0, _SHIFT_SD_MM, 3)
    position_mm += np.maximum(position_mm[:, 2:] - _NECK_MM, 0) * rng.normal(0, _NECK_BEND_SD)
    statistics = dict(features.statistics)
    if "ct" in statistics:
        statistics["ct"] = statistics["ct"] + _CT_LEVELS * rng.normal(
            0, _CT_OFFSET_SD_HU, (len(position_mm), 1)
        )
    return replace(example, features=replace(features, position_mm=position_mm, statistics=statistics))


def _thinned(examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    order = rng.permutation(len(examples))
    within = np.cumsum([len(examples[n].labels) for n in order]) <= _MOST_REGIONS
    return [examples[n] for n in sorted(order[within])]


def _codebook(examples: Sequence[Example], image: str, recipe: FepuRecipe, rng: np.random.Generator) -> Reals:
    rows = np.unique(np.vstack([rows for e in examples for rows in e.features.descriptors[image]]), axis=0)
    fewest, most = _DESCRIPTORS_A_WORD
    words = max(min(recipe.words, len(rows) // fewest), 1)
    rows = rng.permutation(rows)[: most * words]
    return KMeans(words, init=rows[:words], n_init=1, max_iter=_KMEANS_STEPS).fit(rows).cluster_centers_


def _factors(table: Reals, kind: str) -> Reals:
    if kind == "hog":
        return np.ones(table.shape[1])
    return 1 / np.r_[[POSITION_UNIT_MM] * 3, np.maximum(table[:, 3:].std(axis=0), 1e-3)]


def _weigh_kinds(unseen: Reals, classes: Integers) -> Reals:
    """By the likelihood of the true labels: accuracy ties too often to choose by."""
    right = unseen[np.arange(len(classes)), classes]
    return max(
        (np.array([share, 1 - share]) for share in _RSS_SHARES), key=lambda w: np.log(right @ w + 1e-9).sum()
    )


def _weigh_sources(scores: Reals, classes: Integers) -> Reals:
    """From equal weights, change one at a time for as long as that labels more regions rightly."""
    weights = np.ones(scores.shape[1:])
    best, improved = _accuracy(select(scores, weights)[1], classes), True
    while improved:
        improved = False
        for place, value in product(np.ndindex(weights.shape), _SOURCE_WEIGHTS):
            trial = weights.copy()
            trial[place] = value
            if (accuracy := _accuracy(select(scores, trial)[1], classes)) > best:
                weights, best, improved = trial, accuracy, True
    return weights


def _classes(examples: Sequence[Example]) -> Integers:
    return np.array([CLASSES.index(label) for example in examples for label in example.labels])


def _folds(examples: Sequence[Example], count: int) -> Integers:
    patients = np.concatenate([[example.patient] * len(example.labels) for example in examples])
    return np.unique(patients, return_inverse=True)[1] % count


def _accuracy(predicted: Integers, classes: Integers) -> float:
    return float(np.mean(predicted == classes))
