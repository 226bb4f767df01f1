"""Table I of Bi et al. (2014): accuracy and recall over all the regions of a cross-validation."""

import pandas as pd

from petgate.evaluation.fepu.report import PAPER_SCORES, recall_row
from petgate.evaluation.fepu.scores import WORDS, Scores
from petgate.evaluation.fepu.scoring import ALONE
from petgate.evaluation.fepu.verdict import NAMES, SELECTIVE
from petgate.evaluation.leakage import Overlap
from petgate.evaluation.output import Tables
from petgate.evaluation.pooling import Pooled
from petgate.evaluation.report import TextTable, figure

_FIGURES = ("accuracy", *(f"{word}_recall" for word in WORDS))


def pool(tables: Tables) -> Pooled:
    scores = Scores(tables["metrics"], tables["regions"], tables["lesions"], Overlap())
    own = scores.confusion()
    confusions = {SELECTIVE: own} | {name: one for name in ALONE if (one := scores.confusion(name)).size()}
    recalls = {
        name: dict(zip(_FIGURES, (one.accuracy, *map(one.recall, WORDS)), strict=True))
        for name, one in confusions.items()
    }
    rows = [
        {"source": name, "regions": confusions[name].size(), **ours}
        | {f"paper_{k}": v for k, v in zip(_FIGURES, PAPER_SCORES.get(name, ()), strict=False)}
        for name, ours in recalls.items()
    ]
    hidden, unscored = scores.percent("lesions_hidden", "lesions"), int((~scores.metrics["labelled"]).sum())
    figures = recalls[SELECTIVE] | {
        "balanced_accuracy": own.balanced_accuracy,
        "other_called_organ": scores.percent("other_called_organ", "other"),
        "lesions_hidden": hidden,
        "scans_unscored": unscored,
    }
    note = f"Lesions hidden: {figure(hidden, '.1f')}% of {len(scores.lesions)}."
    if unscored:
        note += f"\nThe table leaves out {unscored} scans that could not be labelled."
    table = TextTable(
        f"Accuracy and recall over {own.size()} regions, %",
        ["", "all", *(word.replace("_", "\n") for word in WORDS)],
        [
            *(recall_row(NAMES[name], one) for name, one in confusions.items()),
            ["The paper, in two folds of its 11 real patients"],
            *([NAMES[name], *(figure(v, ".1f") for v in values)] for name, values in PAPER_SCORES.items()),
        ],
        note,
    )
    return Pooled(table, pd.DataFrame(rows), figures, tables)
