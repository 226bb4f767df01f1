"""The paper's protocol: fit the classifier on half of the patients, test it on the rest, and swap."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from petgate.evaluation.fepu.scores import confusion
from petgate.evaluation.fepu.verdict import SELECTIVE, Confusion
from petgate.models.fepu.classifier_fitting import Example, fit_classifier
from petgate.models.fepu.recipe import Recipe

#: Each half needs two, for its own cross-validation.
_FEWEST_PATIENTS = 4
#: As many as the paper had. Fitting takes time and memory by the square of their number.
MOST_SCANS = 43


def two_fold(examples: Sequence[Example], recipe: Recipe) -> dict[str, Confusion]:
    """Empty for too small a cohort."""
    patients = np.random.default_rng(0).permutation(sorted({example.patient for example in examples}))
    if len(patients) < _FEWEST_PATIENTS:
        return {}
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for half in np.array_split(patients, 2):
        classifier, _ = fit_classifier([e for e in examples if e.patient not in half], recipe, seed=0)
        for example in (e for e in examples if e.patient in half):
            for truth, decision in zip(example.labels, classifier.decide(example.features), strict=True):
                for name, label in {SELECTIVE: decision.label, **(decision.alone or {})}.items():
                    pairs[name].append((truth.word, label.word))
    return {name: confusion(*zip(*labelled, strict=True)) for name, labelled in pairs.items()}
