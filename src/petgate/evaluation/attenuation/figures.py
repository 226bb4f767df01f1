"""The report's figures, as Dong et al. draw theirs: charts of a whole hold-out, and the worst scans."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import sparse

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.gallery import (
    BINS_A_DECADE,
    LESION_REACH_MM,
    LOWEST_DECADE,
    Cut,
    PlaneGallery,
)
from petgate.evaluation.attenuation.scoring import VOIS, VoiScores
from petgate.evaluation.comparison import Entrant
from petgate.evaluation.figures import (
    AXIAL,
    COLOURS,
    CORONAL,
    IN_PLANE,
    MARKERS,
    SAGITTAL,
    WITHIN_LIMITS,
    Sheet,
    axes_at,
    colour_bar,
    from_corner_mm,
    new_figure,
    png,
)
from petgate.evaluation.tables import figure as shown
from petgate.evaluation.tables import words
from petgate.evaluation.task import Picture, results_of
from petgate.evaluation.verdict import Verdict

_DOTS: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markersize": 3.5,
    "markeredgewidth": 0,
    "alpha": 0.6,
}

#: The usual window for whole-body FDG.
BLACK_SUV = 5.0
_GAP_MM = 25.0
_PROFILES = ((2, "head", "feet"), (0, "right", "left"), (1, "front", "back"))


def pictures(verdict: Verdict, scores: VoiScores, gallery: PlaneGallery) -> Iterator[Picture]:
    """All of a report's."""
    results = results_of(verdict)
    if not results.summary:
        return
    yield Picture("errors", png(draw_errors(scores, verdict)))
    yield Picture("joint-histograms", png(draw_histograms(gallery.histograms, verdict.simulated)))
    for kind, cut in gallery.scans.items():
        yield Picture(f"worst-{kind}", png(draw_scan(cut)), (cut.line,), not cut.simulated)
    if cuts := gallery.lesions:
        lines, real = tuple(cut.line for cut in cuts), not all(cut.simulated for cut in cuts)
        yield Picture("worst-lesions", png(draw_lesions(cuts)), lines, real)
        yield Picture("lesions", png(draw_lesion_agreement(scores, verdict)))
    if results.change:
        yield Picture("change", png(draw_changes(scores.tables["changes"], verdict)))


def draw_errors(scores: VoiScores, verdict: Verdict) -> Figure:
    figure = new_figure("Mean error (ME) of every scan and lesion", 3.2, verdict.simulated)
    axes, limit = axes_at(figure, 0.8, 0.65, 9.0, 2.2), verdict.rules["thresholds"]["max_abs_me_percent"]
    axes.axhspan(-limit, limit, label=f"Where rule 1 wants the mean: ±{limit:g}%", **WITHIN_LIMITS)
    summary = results_of(verdict).summary
    errors = [scores.scored[voi]["me"].to_numpy(float) for voi in summary]
    places = [n + np.linspace(-0.3, 0.3, one.size + 2)[1:-1] for n, one in enumerate(errors)]
    axes.plot(
        np.concatenate(places), np.concatenate(errors), label="A scan or lesion", color=COLOURS[0], **_DOTS
    )
    middles, means = np.arange(len(errors)), [row.me for row in summary.values()]
    axes.hlines(means, middles - 0.35, middles + 0.35, "black", label="Mean over patients")
    axes.set_xticks(middles, [words(voi) for voi in summary])
    axes.set_ylabel("ME, % (positive reads low)")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    return figure


def draw_histograms(histograms: Mapping[str, sparse.csr_array], simulated: bool) -> Figure:
    vois = [voi for voi in VOIS if voi in histograms]
    rows = math.ceil(len(vois) / 4)
    figure = new_figure("Joint histograms of the voxels of all scans", 0.85 + 2.55 * rows, simulated)
    decades = max(math.ceil(math.log10(max(counts.max() for counts in histograms.values()))), 1)
    for number, voi in enumerate(vois):
        axes = axes_at(figure, 0.7 + 2.45 * (number % 4), 0.65 + 2.55 * (number // 4), 1.75, 1.75)
        filled = np.concatenate(histograms[voi].nonzero())
        first, last = filled.min(), filled.max() + 1
        counts = histograms[voi][first:last, first:last].toarray().T
        low, high = LOWEST_DECADE + np.array([first, last]) / BINS_A_DECADE
        image = axes.imshow(
            np.ma.log10(counts), "viridis_r", vmin=0, vmax=decades, origin="lower", extent=(low, high) * 2
        )
        axes.axline((low, low), slope=1, color="#D52B00", linewidth=0.8, linestyle="--")
        steps = (1,) if high - low > 2.5 else (1, 3) if high - low > 1.4 else (1, 2, 5)
        suvs = [s * 10.0**d for d in range(-2, 3) for s in steps if low <= d + math.log10(s) <= high]
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(np.log10(suvs), [f"{suv:g}" for suv in suvs])
        axes.set(title=words(voi), xlabel="Reference, SUV", ylabel="Prediction, SUV")
    bar = axes_at(figure, 3.5, 0.5 + 2.55 * rows, 3.0, 0.08)
    figure.colorbar(image, bar, orientation="horizontal")
    bar.set_xticks(range(decades + 1), [f"{10**power:,}" for power in range(decades + 1)])
    bar.text(-0.03, 0.5, "Voxels in a bin", ha="right", va="center", transform=bar.transAxes)
    return figure


def limits_of_agreement(lesions: pd.DataFrame) -> tuple[float, float, float]:
    """Of SUVpeak, in per cent of the reference: the mean over patients, ± 1.96 SD of single lesions."""
    errors = _peak_errors(lesions)
    bias = statistics.mean(statistics.by_patient(lesions["patient"], errors))
    return bias - 1.96 * statistics.sd(errors), bias, bias + 1.96 * statistics.sd(errors)


def draw_lesion_agreement(scores: VoiScores, verdict: Verdict) -> Figure:
    figure = new_figure("Lesions: SNR, CNR and SUVpeak", 3.35, verdict.simulated)
    measurable = scores.scored["lesion"]
    for column, name in enumerate(("SNR", "CNR")):
        axes = axes_at(figure, 0.65 + 2.8 * column, 0.7, 2.1, 2.1)
        reference, prediction = (measurable[f"{name.lower()}_{side}"] for side in ("ref", "pred"))
        axes.plot(reference, prediction, color=COLOURS[0], **_DOTS)
        _square(axes)
        axes.set(title=name, xlabel=f"Reference {name}, ratio", ylabel=f"Predicted {name}, ratio")
    lesions = scores.metrics.query("voi == 'lesion' and status == 'scored'")
    axes, limit = axes_at(figure, 6.5, 0.7, 2.55, 2.1), verdict.rules["hidden_errors"]["max_error_percent"]
    means = (lesions["suvpeak_ref"] + lesions["suvpeak_pred"]) / 2
    axes.plot(means, _peak_errors(lesions), color=COLOURS[0], **_DOTS)
    axes.axhspan(-limit, limit, **WITHIN_LIMITS)
    low, bias, high = limits_of_agreement(lesions)
    # Close limits would print over each other, so their values stand in a list beside the chart.
    for value, name in ((high, "+1.96 SD"), (bias, "Bias"), (low, "−1.96 SD")):
        label, dashes = f"{name}\n{shown(value, '+.1f')}%", "-" if name == "Bias" else ":"
        axes.axhline(value, label=label, color="black", linewidth=0.9, linestyle=dashes)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2, handletextpad=0.4, fontsize=8)
    axes.set(
        title=f"Bland-Altman of SUVpeak (rule 4: ±{limit:g}%)",
        xlabel="Mean of the two, SUV",
        ylabel="Prediction − reference,\n% of the reference",
    )
    return figure


def draw_changes(changes: pd.DataFrame, verdict: Verdict) -> Figure:
    """The paper's figure 9."""
    by_voi = results_of(verdict).change
    rows = math.ceil(len(by_voi) / 4)
    figure = new_figure("Change of the mean uptake between visits", 0.35 + 2.75 * rows, verdict.simulated)
    for number, (voi, summary) in enumerate(by_voi.items()):
        axes = axes_at(figure, 0.7 + 2.45 * (number % 4), 0.8 + 2.75 * (number // 4), 1.75, 1.75)
        pairs = changes[changes["voi"] == voi]
        axes.plot(pairs["change_ref"], pairs["change_pred"], color=COLOURS[0], **_DOTS)
        _square(axes)
        fit = "too few to fit a line"
        if math.isfinite(summary.slope):
            ends = np.array([pairs["change_ref"].min(), pairs["change_ref"].max()])
            axes.plot(ends, summary.intercept + summary.slope * ends, color=COLOURS[1], linewidth=1.2)
            sign = "−" if summary.intercept < -0.05 else "+"
            fit = f"y = {summary.slope:.2f} x {sign} {abs(summary.intercept):.1f}"
        axes.set(title=f"{words(voi)}\n{fit}", xlabel="Reference, %", ylabel="Prediction, %")
    return figure


def draw_comparison(entrants: Sequence[Entrant], vois: Sequence[str]) -> Figure:
    verdicts = [entrant.verdict for entrant in entrants]
    figure = new_figure(
        "Means over patients",
        5.45 + 0.2 * (len(entrants) // 3 + 1),
        any(verdict.simulated for verdict in verdicts),
    )
    me, psnr = axes_at(figure, 0.8, 0.45, 9.0, 2.35), axes_at(figure, 0.8, 3.3, 9.0, 1.5)
    for number, (entrant, verdict) in enumerate(zip(entrants, verdicts, strict=True)):
        rows = list(entrant.results.summary.values())
        places = [
            vois.index(voi) + 0.7 * ((number + 0.5) / len(entrants) - 0.5) for voi in entrant.results.summary
        ]
        look: dict[str, Any] = {"marker": MARKERS[number % 8], "color": COLOURS[number % 7]}
        look |= {"linestyle": "", "markersize": 5}
        label = f"{entrant.label}: {verdict.verdict}"
        me.errorbar(places, [row.me for row in rows], [row.me_sd for row in rows], label=label, **look)
        psnr.plot(places, [row.psnr for row in rows], **look)
    limits = verdicts[0].rules["thresholds"]
    if all(verdict.rules["thresholds"] == limits for verdict in verdicts):
        within = limits["max_abs_me_percent"]
        me.axhspan(-within, within, label="within rule 1", **WITHIN_LIMITS)
        psnr.axhspan(limits["min_psnr_db"], limits["psnr_cap_db"], **WITHIN_LIMITS)
    for axes, label in ((me, "ME ± SD, % (positive reads low)"), (psnr, "PSNR, dB")):
        axes.set(ylabel=label, xlim=(-0.5, max(len(vois), 1) - 0.5))
        axes.set_xticks(range(len(vois)), [words(voi) for voi in vois])
        axes.vlines(np.arange(1, len(vois)) - 0.5, 0, 1, "#e6e9ed", transform=axes.get_xaxis_transform())
    note = "† pretrained on simulated patients" if any(entrant.pretrained for entrant in entrants) else None
    figure.legend(loc="lower center", ncols=3, title=note)
    return figure


def _peak_errors(lesions: pd.DataFrame) -> statistics.Values:
    return (100 * (lesions["suvpeak_pred"] / lesions["suvpeak_ref"] - 1)).to_numpy(float)


def _square(axes: Axes) -> None:
    """One range both ways, so that the line of identity is the diagonal."""
    both = (*axes.get_xlim(), *axes.get_ylim())
    axes.set(xlim=(min(both), max(both)), ylim=(min(both), max(both)))
    axes.axline((min(both), min(both)), slope=1, color="#5b6570", linewidth=0.8, linestyle="--")
    axes.locator_params(nbins=4)


def draw_scan(cut: Cut) -> Figure:
    """Three planes of NAC, reference, prediction and difference; and profiles where the planes cross."""
    planes = {**cut.planes, "difference": _difference(cut)}
    panels = {
        "reference": ("Reference", "gray_r", 0, BLACK_SUV),
        "prediction": ("Prediction", "gray_r", 0, BLACK_SUV),
        "difference": ("Difference", "RdBu_r", -(span := round_span(planes["difference"], least=0.1)), span),
    }
    if "nac" in planes:
        panels = {"nac": ("NAC", "gray_r", 0, round_span(planes["nac"], least=1e-3, percentile=97)), **panels}
    across, deep, long = np.multiply(cut.shape, cut.spacing_mm)
    step_mm = across + deep + 3 * _GAP_MM
    width_mm, height_mm = len(panels) * step_mm - 2 * _GAP_MM, long + _GAP_MM + deep
    high_in = min(9.8 * height_mm / width_mm, 6.0)
    figure = new_figure(f"{cut.finding} (cohort line {cut.line})", high_in + 3.45, cut.simulated)
    sheet = Sheet(axes_at(figure, 0.1, 0.65, 9.8, high_in), width_mm, height_mm)
    corners = {CORONAL: (0, 0), SAGITTAL: (across + _GAP_MM, 0), AXIAL: (0, long + _GAP_MM)}
    for column, (name, (title, cmap, low, high)) in enumerate(panels.items()):
        sheet.title(title, column * step_mm + (across + _GAP_MM + deep) / 2)
        for normal, (x, y) in corners.items():
            corner = column * step_mm + x, y
            image = sheet.show(
                planes[name][normal], normal, cut.spacing_mm, corner, cmap=cmap, vmin=low, vmax=high
            )
            if name == "reference":
                _cross(sheet, cut, normal, corner)
        bar = axes_at(figure, 0.1 + 9.8 * (column + 0.5) / len(panels) - 0.85, high_in + 0.75, 1.7, 0.08)
        if low:
            colour_bar(image, bar, "Prediction − reference, SUV", (low, 0, high), "+")
        else:
            colour_bar(image, bar, "SUV", (0, high))
    sheet.scale_bar(across + _GAP_MM + deep / 2 - 50, long + _GAP_MM + deep / 2, 100)
    for column, (axis, start, end) in enumerate(_PROFILES):
        axes = axes_at(figure, 0.6 + 3.25 * column, high_in + 1.55, 2.75, 1.45)
        _profile(axes, cut, axis)
        axes.set(xlabel=f"{start}  ←  mm from the cross  →  {end}", ylabel="SUV")
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="upper center",
        ncols=3,
        bbox_to_anchor=(0.5, 2.2 / (high_in + 3.45)),
    )
    return figure


def draw_lesions(cuts: Sequence[Cut]) -> Figure:
    """A row each, in two planes through its hottest voxel, in per cent of that voxel in the reference."""
    side_mm, row_in = 2 * LESION_REACH_MM, 1.4
    step_mm, high_in = side_mm + 6, row_in * len(cuts)
    title = "The lesions with the largest error in SUVpeak"
    figure = new_figure(title, high_in + 1.3, any(cut.simulated for cut in cuts))
    sheet = Sheet(axes_at(figure, 1.5, 0.65, 6 * row_in, high_in), 6 * step_mm, len(cuts) * step_mm)
    scaled = []
    for cut in cuts:
        hottest = cut.planes["reference"][AXIAL][cut.voxel[:2]]
        planes = {**cut.planes, "difference": _difference(cut)}
        scaled.append({name: [100 / hottest * plane for plane in three] for name, three in planes.items()})
    span = round_span([plane for planes in scaled for plane in planes["difference"]], least=5, percentile=100)
    grey, signed = {"cmap": "gray_r", "vmin": 0, "vmax": 100}, {"cmap": "RdBu_r", "vmin": -span, "vmax": span}
    columns = [
        (normal, name) for normal in (AXIAL, CORONAL) for name in ("reference", "prediction", "difference")
    ]
    images = {}
    for row, (cut, percent) in enumerate(zip(cuts, scaled, strict=True)):
        label = f"Cohort line {cut.line}\n{cut.finding}"
        figure.text(0.01, 1 - (0.65 + (row + 0.5) * row_in) / (high_in + 1.3), label, va="center", size=8.5)
        for column, (normal, name) in enumerate(columns):
            middle = np.array([column, row]) * step_mm + side_mm / 2
            x, y = middle - from_corner_mm(cut.voxel, cut.shape, cut.spacing_mm, normal)
            colouring = signed if name == "difference" else grey
            images[name] = sheet.show(percent[name][normal], normal, cut.spacing_mm, (x, y), **colouring)
            sheet.outline(cut.planes["outline"][normal], normal, cut.spacing_mm, (x, y), COLOURS[2])
    for column, (normal, name) in enumerate(columns):
        sheet.title(
            f"{name.capitalize()}, {'axial' if normal == AXIAL else 'coronal'}",
            column * step_mm + side_mm / 2,
        )
    sheet.scale_bar(0, len(cuts) * step_mm, 50)
    of = "% of the lesion's SUVmax in the reference"
    colour_bar(images["reference"], axes_at(figure, 2.9, high_in + 0.75, 2.4, 0.08), of, (0, 50, 100))
    bar = axes_at(figure, 6.7, high_in + 0.75, 2.4, 0.08)
    colour_bar(images["difference"], bar, "Prediction − reference, % of the same", (-span, 0, span), "+")
    return figure


def _difference(cut: Cut) -> tuple[NDArray[np.float64], ...]:
    pairs = zip(cut.planes["prediction"], cut.planes["reference"], strict=True)
    return tuple(predicted.astype(np.float64) - reference for predicted, reference in pairs)


def round_span(planes: Sequence[NDArray[Any]], least: float, percentile: float = 99) -> float:
    """The round number that all but the most extreme voxels lie within."""
    value = max(np.percentile(np.abs(np.nan_to_num(np.concatenate(planes, axis=None))), percentile), least)
    decade = 10.0 ** math.floor(math.log10(value))
    return next((step * decade for step in (1, 2, 5) if step * decade >= value), 10 * decade)


def _cross(sheet: Sheet, cut: Cut, normal: int, corner: tuple[float, float]) -> None:
    """Open in the middle, so as not to cover what it points at."""
    centre = np.add(corner, from_corner_mm(cut.voxel, cut.shape, cut.spacing_mm, normal))
    arms = [[centre + 15 * way, centre + 45 * way] for way in np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])]
    sheet.axes.add_collection(LineCollection(arms, colors=COLOURS[1], linewidths=1), autolim=False)


def _profile(axes: Axes, cut: Cut, axis: int) -> None:
    normal = CORONAL if axis == 2 else AXIAL
    line = tuple(slice(None) if other == axis else cut.voxel[other] for other in IN_PLANE[normal])
    distance_mm = (cut.voxel[axis] - np.arange(cut.shape[axis])) * cut.spacing_mm[axis]
    for name, label, colour, dashes in (
        ("nac", "NAC", "#9aa3ad", "-"),
        ("reference", "Reference", "black", "-"),
        ("prediction", "Prediction", COLOURS[1], "--"),
    ):
        if name in cut.planes:
            suv = cut.planes[name][normal][line]
            axes.plot(distance_mm, suv, label=label, color=colour, linestyle=dashes, linewidth=1.1)
    axes.locator_params(nbins=5)
