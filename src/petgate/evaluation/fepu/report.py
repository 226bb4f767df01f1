"""The report, and the terminal's table, for FEPU labelling."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from petgate.evaluation.explanation import RuleTable, faults
from petgate.evaluation.fepu.verdict import NAMES, SELECTIVE, Confusion, FepuVerdict
from petgate.evaluation.report import Picture, TextTable, figure

if TYPE_CHECKING:
    from petgate.evaluation.fepu.gallery import Projection

_RULE_TITLES = {
    "accuracy": "Accuracy",
    "hidden_disease": "No disease hidden",
    "evidence": "Enough clean evidence",
}
_MEANINGS = {
    "accuracy": "Too many regions get the wrong label",
    "balanced accuracy": "At least one kind of region is often missed",
    "other called an organ": "Uptake that may be disease is passed off as an organ",
    "lesions hidden": "Known lesions are missing from what a reader is told to look at",
    "scans without labels": "Some scans could not be labelled",
}
#: Table I of Bi et al. (2014), in per cent: accuracy, then the recall of each class.
PAPER_SCORES = {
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


def draw_pictures(verdict: FepuVerdict, worst: Sequence["Projection"]) -> list[Picture]:
    from petgate.evaluation.drawing import png, style
    from petgate.evaluation.fepu import figures

    with style():
        pictures = [
            Picture(f"worst-{rank}", png(figures.draw_projection(scan)), (scan.line,), not scan.simulated)
            for rank, scan in enumerate(worst, 1)
        ]
        if verdict.confusions[SELECTIVE].size():
            pictures.append(Picture("confusion", png(figures.draw_confusions(verdict))))
            pictures.append(Picture("selection", png(figures.draw_selection(verdict))))
    return pictures


def page_context(verdict: FepuVerdict, tables: Mapping[str, pd.DataFrame]) -> dict[str, object]:
    lesions = tables["lesions"]
    hidden = lesions[lesions["hidden"].astype(bool)].sort_values("volume_ml", ascending=False)
    return {
        "rules": {rule: (title, RuleTable.of(verdict, rule)) for rule, title in _RULE_TITLES.items()},
        "faults": faults(verdict, _MEANINGS),
        "names": NAMES,
        "paper": PAPER_SCORES,
        "paper_selection": _PAPER_SELECTION,
        "hidden": hidden.to_dict("records"),
    }


def verdict_table(verdict: FepuVerdict) -> TextTable:
    return TextTable(
        f"Accuracy and recall over {verdict.confusions[SELECTIVE].size()} regions, %",
        ["", "all", *(word.replace("_", "\n") for word in verdict.confusions[SELECTIVE].counts)],
        [recall_row(NAMES[name], confusion) for name, confusion in verdict.confusions.items()],
        f"Lesions hidden: {figure(verdict.lesions_hidden, '.1f')}% of {verdict.lesions}.",
    )


def recall_row(name: str, confusion: Confusion) -> list[str]:
    return [
        name,
        *(figure(value, ".1f") for value in (confusion.accuracy, *map(confusion.recall, confusion.counts))),
    ]
