"""FEPU models side by side, with paired tests."""

from collections.abc import Sequence
from dataclasses import replace

from petgate.evaluation.comparison import Comparison, Entrant, paired_tests
from petgate.evaluation.fepu.challenge import RATES, paired_errors
from petgate.evaluation.fepu.report import recall_row
from petgate.evaluation.fepu.verdict import NAMES, SELECTIVE, FepuVerdict
from petgate.evaluation.report import Picture, TextTable, figure, p_value, words


def compare(entrants: Sequence[Entrant[FepuVerdict]]) -> Comparison:
    def draw() -> Picture:
        from petgate.evaluation.drawing import png, style
        from petgate.evaluation.fepu.figures import draw_comparison

        with style():
            return Picture("comparison", png(draw_comparison(entrants)))

    first = entrants[0].verdict
    size = f"{first.patients} hold-out patients, {first.scans} scans"
    rows = [recall_row(entrant.label, entrant.verdict.confusions[SELECTIVE]) for entrant in entrants]
    rows += [recall_row(NAMES[name], one) for name, one in first.confusions.items() if "position" in name]
    hidden = ", ".join(f"{one.label} {figure(one.verdict.lesions_hidden, '.1f')}%" for one in entrants)
    means = TextTable(
        "Accuracy and recall, %",
        ["", "all", *(words(word).replace(" ", "\n") for word in first.confusions[SELECTIVE].counts)],
        rows,
        f"Lesions hidden: {hidden}. The position rows see nothing but where a region is.",
    )
    tests = paired_tests(entrants, paired_errors, lambda v: -v.confusions[SELECTIVE].balanced_accuracy)
    pairs = TextTable(
        "Paired tests",
        ["", *(name.removeprefix("the share of ") for name in RATES)],
        [
            [
                f"{model.label} − {other.label}",
                *(f"{t.shown}\np {p_value(t.p_holm)}" if (t := found.get(name)) else "–" for name in RATES),
            ]
            for (model, other), found in tests.items()
        ],
        "The first model's share minus the second's, in percentage points: positive means that the first "
        "is worse. Two-sided paired t-tests by patient, with Holm's correction; * marks p < 0.05.",
    )
    more = [pairs] if tests else []
    terminal = [replace(means, title=f"FEPU accuracy and recall, %: {size}"), *more]
    return Comparison(f"FEPU labelling: {size}", entrants, tests, terminal, [means, *more], draw)
