"""FEPU's figures, after Bi et al.: labelled projections, confusion matrices and source selection."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from petgate.evaluation.comparison import Entrant
from petgate.evaluation.fepu.gallery import (
    NAMES,
    SELECTIVE,
    TRUTH,
    Projection,
    ProjectionGallery,
)
from petgate.evaluation.figures import (
    COLOURS,
    CORONAL,
    MARKERS,
    SAGITTAL,
    Sheet,
    axes_at,
    colour_bar,
    from_corner_mm,
    new_figure,
    png,
)
from petgate.evaluation.tables import words
from petgate.evaluation.task import Picture, results_of
from petgate.evaluation.verdict import Verdict
from petgate.imaging.labels import COLOURS as LABEL_COLOURS
from petgate.imaging.labels import Label
from petgate.models.fepu.picture import BLACK_AT_THRESHOLDS, tinted

_GAP_MM = 30.0


def pictures(gallery: ProjectionGallery) -> Iterator[Picture]:
    for rank, scan in enumerate(gallery.projections, 1):
        yield Picture(f"worst-{rank}", png(draw_projection(scan)), (scan.line,), not scan.simulated)


def charts(verdict: Verdict) -> Iterator[tuple[str, Figure]]:
    if results_of(verdict).confusions[SELECTIVE].size():
        yield "confusion", draw_confusions(verdict)
        yield "selection", draw_selection(verdict)


def draw_projection(scan: Projection) -> Figure:
    """The paper's figure 1; then the truth and the model's labels again, from the patient's left."""
    panels = [(name, CORONAL) for name in scan.labels] + [(TRUTH, SAGITTAL), (SELECTIVE, SAGITTAL)]
    across, deep, long = np.multiply(scan.shape, scan.spacing_mm)
    widths = np.array([across if normal == CORONAL else deep for _, normal in panels])
    lefts = np.cumsum(widths + _GAP_MM) - widths - _GAP_MM
    high_in = min(9.8 * long / (lefts[-1] + deep), 5.0)
    title = (
        f"Cohort line {scan.line}. Labelled wrongly: {len(scan.wrong[SELECTIVE])} of {scan.regions} regions."
    )
    figure = new_figure(f"{title} Lesions hidden: {len(scan.hidden)}.", high_in + 1.4, scan.simulated)
    sheet = Sheet(axes_at(figure, 0.1, 0.65, 9.8, high_in), lefts[-1] + deep, long)
    black_suv = BLACK_AT_THRESHOLDS * scan.threshold_suv
    arrow: dict[str, Any] = {
        "marker": ">",
        "color": "black",
        "markeredgecolor": "white",
        "markersize": 7,
        "linestyle": "",
    }
    ring: dict[str, Any] = {
        "marker": "o",
        "color": "black",
        "fillstyle": "none",
        "markersize": 13,
        "linestyle": "",
    }
    for (name, normal), left, width in zip(panels, lefts, widths, strict=True):
        bits = scan.labels[name][normal]
        picture = tinted(scan.pet[normal] / black_suv, {label: bits & (1 << label) > 0 for label in Label})
        sheet.show(picture, normal, scan.spacing_mm, (left, 0))
        sheet.title(
            {TRUTH: "Truth", SELECTIVE: "Model"}.get(name) or f"{NAMES[name]} alone", left + width / 2
        )
        hidden = scan.hidden if name in (TRUTH, SELECTIVE) else []
        # An arrow stands beside its region, so as not to cover it.
        for voxels, look, beside_mm in ((scan.wrong[name], arrow, 25), (hidden, ring, 0)):
            if voxels:
                x, y = np.transpose([from_corner_mm(v, scan.shape, scan.spacing_mm, normal) for v in voxels])
                sheet.axes.plot(left + x - beside_mm, y, **look)
    sheet.scale_bar(0, long, 100)
    keys = [*_label_keys(), Line2D([], [], label="labelled wrongly", **arrow)]
    keys += [Line2D([], [], label="hidden lesion", **ring)]
    note = f"Maximum-intensity projections: white is SUV 0, and black {black_suv:.1f}. The face is left out."
    figure.legend(handles=keys, loc="lower center", ncols=9, title=note, columnspacing=1.2, handlelength=1.2)
    return figure


def draw_confusions(verdict: Verdict) -> Figure:
    """The paper's table I."""
    confusions = results_of(verdict).confusions
    rows = math.ceil(len(confusions) / 3)
    figure = new_figure("Regions by their truth and the label given", 0.9 + 3.2 * rows, verdict.simulated)
    for number, (name, confusion) in enumerate(confusions.items()):
        axes = axes_at(figure, 1.15 + 3.0 * (number % 3), 0.7 + 3.2 * (number // 3), 2.6, 2.1)
        counts = np.array([list(row.values()) for row in confusion.counts.values()])
        shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(shares, "Blues", vmin=0, vmax=100, aspect="auto")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
        classes = [words(word) for word in confusion.counts]
        axes.set_xticks(range(len(classes)), [word.replace(" ", "\n") for word in classes], size=7.5)
        axes.set_yticks(range(len(classes)), classes if number % 3 == 0 else [""] * len(classes), size=8)
        axes.set(xlabel="Label given", ylabel="Truth" * (number % 3 == 0))
        axes.set_title(f"{NAMES[name]}: {confusion.accuracy:.1f}% right")
    bar = 3.9, 0.4 + 3.2 * rows, 3.0
    colour_bar(image, bar, "Share of the row's regions, %", (0, 50, 100))
    return figure


def draw_selection(verdict: Verdict) -> Figure:
    """The paper's table II."""
    selection = results_of(verdict).selection
    figure = new_figure("Which source decided each label", 2.9, verdict.simulated)
    axes = axes_at(figure, 1.5, 0.65, 8.2, 1.75)
    counts = np.array([list(row.values()) for row in selection.values()])
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [f"{words(word)} ({total})" for word, total in zip(selection, counts.sum(1), strict=True)]
    for column, source in enumerate(selection["other"]):
        start = shares[:, :column].sum(axis=1)
        bars = axes.barh(names, shares[:, column], left=start, color=COLOURS[column], label=NAMES[source])
        texts = [f"{share:.0f}" if share >= 3 else "" for share in shares[:, column]]
        axes.bar_label(bars, texts, label_type="center", color="white")
    axes.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5), xlabel="Share of the regions given that label, %")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    return figure


def draw_comparison(entrants: Sequence[Entrant]) -> Figure:
    simulated = any(entrant.verdict.simulated for entrant in entrants)
    figure = new_figure("Recall of each class", 3.2, simulated)
    axes = axes_at(figure, 0.7, 0.5, 7.0, 2.3)
    for number, entrant in enumerate(entrants):
        confusion = entrant.results.confusions[SELECTIVE]
        places = np.arange(len(confusion.counts)) + 0.6 * ((number + 0.5) / len(entrants) - 0.5)
        recalls = [confusion.recall(word) for word in confusion.counts]
        label = f"{entrant.label}: {entrant.verdict.verdict}"
        axes.plot(places, recalls, MARKERS[number % 8], color=COLOURS[number % 7], label=label)
    axes.set_xticks(range(len(confusion.counts)), [words(word) for word in confusion.counts])
    axes.set(ylabel="Recall, %", ylim=(-3, 103))
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _label_keys() -> list[Patch]:
    shown = {label: rgb for label, rgb in LABEL_COLOURS.items() if label != Label.NORMAL}
    return [Patch(color=f"#{bytes(rgb).hex()}", label=words(label.word)) for label, rgb in shown.items()]
