"""FEPU labelling as a task: the figures of its verdict, and its tables beside those of Bi et al. (2014)."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from petgate.evaluation.comparison import Entrant, PairedTests, pair_rows
from petgate.evaluation.fepu.gallery import NAMES, SELECTIVE, ProjectionGallery
from petgate.evaluation.fepu.rules import GATE, known_bad
from petgate.evaluation.fepu.scoring import (
    RATES,
    TABLE_COLUMNS,
    WORDS,
    Confusion,
    RegionScorer,
    RegionScores,
    confusion,
    paired_errors,
)
from petgate.evaluation.intervals import kappa, share_over
from petgate.evaluation.subgroups import by_size
from petgate.evaluation.tables import TextTable, figure, words
from petgate.evaluation.task import Picture, Pooled, Results, Task
from petgate.evaluation.verdict import Value, Verdict
from petgate.models.domain import Domain
from petgate.models.fepu.features import BASELINES, Example
from petgate.models.fepu.kind import FepuRecipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADERS = ("", "all", *(words(word).replace(" ", "\n") for word in WORDS))
_HEADLINE = ("accuracy", "balanced_accuracy", "heart_recall", "lesions_hidden", "position_accuracy")
#: Table I of Bi et al. (2014), in per cent: accuracy, then the recall of each class.
_PAPER_SCORES = {
    SELECTIVE: (90.55, 93.06, 79.63, 95.12, 57.50, 92.86, 95.12),
    "pet": (87.26, 88.06, 77.78, 90.24, 57.50, 90.18, 95.12),
    "ct": (85.89, 92.78, 55.56, 73.17, 30.00, 93.75, 94.31),
    "pet_ct": (88.36, 90.83, 79.63, 95.12, 52.50, 91.07, 91.87),
}
#: Their table II, in per cent: PET, CT and PET-CT.
_PAPER_SELECTION = {
    "other": (19.17, 48.61, 32.22),
    "brain": (70.37, 7.41, 22.22),
    "bladder": (12.20, 2.44, 85.37),
    "heart": (40.00, 12.50, 47.50),
    "kidney_left": (12.50, 31.25, 56.25),
    "kidney_right": (69.92, 20.33, 9.76),
}
_FIGURES = ("accuracy", *(f"{word}_recall" for word in WORDS))
#: Each half needs two, for its own cross-validation.
_FEWEST_PATIENTS = 4


class FepuResults(Results):
    """Shares are in per cent."""

    COLUMNS = _HEADLINE
    BEST_FIRST = "balanced_accuracy", False

    confusions: dict[str, Confusion]  # SELECTIVE, each source and each baseline
    selection: dict[str, dict[str, int]]
    #: The same, from the paper's protocol inside the hold-out. It has no part in the verdict.
    two_fold: dict[str, Confusion]
    other_called_organ: Value
    lesions: int
    lesions_hidden: Value
    sphere_in_liver: Value

    @classmethod
    def of(cls, scores: RegionScores, gallery: ProjectionGallery) -> Self:
        return cls(
            confusions=scores.confusions(),
            selection=scores.selection(),
            two_fold=two_fold(gallery.examples, gallery.recipe or FepuRecipe()),
            other_called_organ=scores.percent("other_called_organ", "other"),
            lesions=len(scores.tables["lesions"]),
            lesions_hidden=scores.percent("lesions_hidden", "lesions"),
            sphere_in_liver=100 * scores.metrics["sphere_in_liver"].mean(),
        )

    def figures(self) -> dict[str, float]:
        own = self.confusions[SELECTIVE]
        return {
            "accuracy": own.accuracy,
            "balanced_accuracy": own.balanced_accuracy,
            "other_called_organ": self.other_called_organ,
            "lesions_hidden": self.lesions_hidden,
            "sphere_in_liver": self.sphere_in_liver,
            **{f"{truth}_recall": own.recall(truth) for truth in own.counts},
            **{
                f"{name}_accuracy": self.confusions[name].accuracy if name in self.confusions else math.nan
                for name in NAMES
                if name != SELECTIVE
            },
        }

    def headline(self) -> dict[str, float]:
        return {name: value for name, value in self.figures().items() if name in _HEADLINE}

    def error(self) -> float:
        return 100 - self.confusions[SELECTIVE].balanced_accuracy

    def table(self) -> TextTable:
        return TextTable(
            f"Accuracy and recall over {self.confusions[SELECTIVE].size()} regions, %",
            _HEADERS,
            [_recall_row(NAMES[name], confusion) for name, confusion in self.confusions.items()],
            f"Lesions hidden: {figure(self.lesions_hidden, '.1f')}% of {self.lesions}.",
        )

    def completed(self, domain: Domain) -> Domain:
        """The CT's source has labelled every region of the scans that had one."""
        with_ct = self.confusions["ct"].size() if "ct" in self.confusions else 0
        shown = (False,) * (with_ct < self.confusions[SELECTIVE].size()) + (True,) * bool(with_ct)
        return domain.model_copy(update={"with_ct": domain.with_ct or shown})


def two_fold(examples: Sequence[Example], recipe: FepuRecipe) -> dict[str, Confusion]:
    """The paper's protocol: fit on half of the patients, test on the rest, and swap. Empty for too few."""
    from petgate.models.fepu.fitting import fit_classifier  # scikit-learn is slow to import

    patients = np.random.default_rng(0).permutation(sorted({example.patient for example in examples}))
    if len(patients) < _FEWEST_PATIENTS:
        return {}
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for half in np.array_split(patients, 2):
        classifier, _ = fit_classifier([e for e in examples if e.patient not in half], recipe, seed=0)
        for example in (e for e in examples if e.patient in half):
            for truth, given in zip(example.labels, classifier.decide(example.features), strict=True):
                for name, label in {SELECTIVE: given.label, **(given.alone or {})}.items():
                    pairs[name].append((truth.word, label.word))
    return {name: confusion(*zip(*labelled, strict=True)) for name, labelled in pairs.items()}


def _page_context(scores: RegionScores) -> dict[str, object]:
    lesions, regions, metrics = scores.tables["lesions"], scores.tables["regions"], scores.metrics
    hidden = lesions[lesions["hidden"].astype(bool)].sort_values("volume_ml", ascending=False)
    return {
        "names": NAMES,
        "paper": _PAPER_SCORES,
        "paper_selection": _PAPER_SELECTION,
        "hidden": hidden.to_dict("records"),
        "rates": {
            name: share_over(metrics["patient"], metrics[n], metrics[of]) for name, (n, of) in RATES.items()
        },
        "kappa": kappa(regions["patient"], regions["truth"], regions["label"]),
        "by_size": [
            (level, len(rows), rows["hidden"].sum(), share_over(rows["patient"], rows["hidden"]))
            for level, rows in by_size(lesions)
        ],
    }


def _recall_row(name: str, confusion: Confusion) -> list[str]:
    return [
        name,
        *(figure(value, ".1f") for value in (confusion.accuracy, *map(confusion.recall, confusion.counts))),
    ]


def _pool(scores: RegionScores) -> Pooled:
    """Table I of Bi et al.: accuracy and recall over all the regions of a cross-validation."""
    own, confusions = scores.confusion(), scores.confusions()
    recalls = {
        name: dict(zip(_FIGURES, (one.accuracy, *map(one.recall, WORDS)), strict=True))
        for name, one in confusions.items()
    }
    rows = [
        {"source": name, "regions": confusions[name].size(), **ours}
        | {f"paper_{k}": v for k, v in zip(_FIGURES, _PAPER_SCORES.get(name, ()), strict=False)}
        for name, ours in recalls.items()
    ]
    hidden, unscored = scores.percent("lesions_hidden", "lesions"), int((~scores.metrics["labelled"]).sum())
    figures = recalls[SELECTIVE] | {
        "balanced_accuracy": own.balanced_accuracy,
        "other_called_organ": scores.percent("other_called_organ", "other"),
        "lesions_hidden": hidden,
        "scans_unscored": unscored,
    }
    note = f"Lesions hidden: {figure(hidden, '.1f')}% of {len(scores.tables['lesions'])}."
    if unscored:
        note += f"\nThe table leaves out {unscored} scans that could not be labelled."
    table = TextTable(
        f"Accuracy and recall over {own.size()} regions, %",
        _HEADERS,
        [
            *(_recall_row(NAMES[name], one) for name, one in confusions.items()),
            ["The paper, in two folds of its 11 real patients"],
            *([NAMES[name], *(figure(v, ".1f") for v in values)] for name, values in _PAPER_SCORES.items()),
        ],
        note,
    )
    return Pooled(table, pd.DataFrame(rows), figures, scores.tables)


def _comparison(
    entrants: Sequence[Entrant], tests: PairedTests
) -> tuple[str, list[TextTable], list[TextTable]]:
    first = entrants[0]
    size = f"{first.verdict.patients} hold-out patients, {first.verdict.scans} scans"
    rows = [_recall_row(entrant.label, entrant.results.confusions[SELECTIVE]) for entrant in entrants]
    rows += [
        _recall_row(NAMES[name], one) for name, one in first.results.confusions.items() if name in BASELINES
    ]
    hidden = ", ".join(f"{one.label} {figure(one.results.lesions_hidden, '.1f')}%" for one in entrants)
    note = f"Lesions hidden: {hidden}. The position rows see nothing but where a region is."
    means = TextTable("Accuracy and recall, %", _HEADERS, rows, note)
    pairs = TextTable(
        "Paired tests",
        ["", *(name.removeprefix("the share of ") for name in RATES)],
        pair_rows(tests, list(RATES)),
        "The first model's share minus the second's, in percentage points: positive means that the first "
        "is worse. Two-sided paired t-tests by patient, with Holm's correction; * marks p < 0.05.",
    )
    more = [pairs] if tests else []
    return (
        f"FEPU labelling: {size}",
        [replace(means, title=f"FEPU accuracy and recall, %: {size}"), *more],
        [means, *more],
    )


def _pictures(gallery: ProjectionGallery) -> Iterator[Picture]:
    from petgate.evaluation.fepu.figures import pictures

    return pictures(gallery)


def _charts(verdict: Verdict, scores: RegionScores) -> Iterator[tuple[str, "Figure"]]:
    from petgate.evaluation.fepu.figures import charts

    return charts(verdict)


def _comparison_figure(entrants: Sequence[Entrant]) -> "Figure":
    from petgate.evaluation.fepu.figures import draw_comparison

    return draw_comparison(entrants)


TASK = Task(
    name="fepu",
    columns=("ct", "organs", "lesions", "regions"),
    table_columns=TABLE_COLUMNS,
    detail_columns={},
    scorer=RegionScorer,
    scores=RegionScores,
    results=FepuResults,
    paired_errors=paired_errors,
    pool=_pool,
    gate=GATE,
    known_bad=known_bad,
    vois=(),
    page_context=_page_context,
    pictures=_pictures,
    charts=_charts,
    comparison=_comparison,
    comparison_figure=_comparison_figure,
)
