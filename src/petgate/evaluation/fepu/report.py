"""The report, and the terminal's tables, for FEPU labelling."""

from collections.abc import Mapping

from petgate.evaluation.fepu.verdict import SELECTIVE, Confusion, FepuVerdict
from petgate.evaluation.output import Tables
from petgate.evaluation.report import TextTable, figure, render

_RULE_TITLES = {
    "accuracy": "Accuracy",
    "hidden_disease": "No disease hidden",
    "evidence": "Enough clean evidence",
}
_NAMES = {
    SELECTIVE: "Selective",
    "pet": "PET",
    "ct": "CT",
    "pet_ct": "PET-CT",
    "position": "Image position",
    "atlas_position": "Atlas position",
}
#: Accuracy on the patients of Bi et al. (2014), in per cent.
_PAPER = {SELECTIVE: 90.55, "pet": 87.26, "ct": 85.89, "pet_ct": 88.36}


def render_report(verdict: FepuVerdict, tables: Tables) -> str:
    lesions = tables["lesions"]
    hidden = lesions[lesions["hidden"].astype(bool)].sort_values("volume_ml", ascending=False)
    return render(
        "fepu.html",
        verdict=verdict,
        titles=_RULE_TITLES,
        names=_NAMES,
        paper=_PAPER,
        hidden=hidden.to_dict("records"),
    )


def verdict_table(verdict: FepuVerdict) -> TextTable:
    return TextTable(
        f"Accuracy and recall over {verdict.confusions[SELECTIVE].size()} regions, %",
        _headers(verdict),
        [_row(_NAMES[name], confusion) for name, confusion in verdict.confusions.items()],
        f"Lesions hidden: {figure(verdict.lesions_hidden, '.1f')}% of {verdict.lesions}.",
    )


def comparison_table(verdicts: Mapping[str, FepuVerdict]) -> TextTable:
    """Models that were scored on one hold-out."""
    first = next(iter(verdicts.values()))
    rows = [_row(name, verdict.confusions[SELECTIVE]) for name, verdict in verdicts.items()]
    rows += [_row(_NAMES[name], one) for name, one in first.confusions.items() if name.endswith("position")]
    hidden = ", ".join(f"{name} {figure(v.lesions_hidden, '.1f')}%" for name, v in verdicts.items())
    return TextTable(
        f"FEPU accuracy and recall, %: {first.patients} hold-out patients, {first.scans} scans",
        _headers(first),
        rows,
        f"Lesions hidden: {hidden}. The position rows see nothing but where a region is.",
    )


def _headers(verdict: FepuVerdict) -> list[str]:
    return ["", "all", *(word.replace("_", "\n") for word in verdict.confusions[SELECTIVE].counts)]


def _row(name: str, confusion: Confusion) -> list[str]:
    return [
        name,
        *(figure(value, ".1f") for value in (confusion.accuracy, *map(confusion.recall, confusion.counts))),
    ]
