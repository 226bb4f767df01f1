"""Charts of a whole hold-out. They need only its tables, so `report` can draw them again."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from petgate.evaluation.attenuation.bland_altman import REPEATABILITY_PERCENT, BlandAltman, agreements
from petgate.evaluation.attenuation.detection import LOWEST_LEVEL, free_response
from petgate.evaluation.attenuation.gallery import BINS_A_DECADE, LOWEST_DECADE
from petgate.evaluation.attenuation.scoring import VOIS, VoiScores
from petgate.evaluation.comparison import Entrant
from petgate.evaluation.figures import COLOURS, DOTS, MARKERS, WITHIN_LIMITS, axes_at, colour_bar, new_figure
from petgate.evaluation.tables import figure as shown
from petgate.evaluation.tables import words
from petgate.evaluation.task import results_of
from petgate.evaluation.verdict import Verdict


def charts(verdict: Verdict, scores: VoiScores) -> Iterator[tuple[str, Figure]]:
    results, details = results_of(verdict), scores.details
    if not results.summary:
        return
    yield "errors", draw_errors(scores, verdict)
    if len(details.get("histograms", ())):
        yield "joint-histograms", draw_histograms(details["histograms"], verdict.simulated)
    if single := [one for one in agreements(scores) if not one.name.startswith("Total")]:
        yield "bland-altman", draw_bland_altman(single, verdict.simulated)
        yield "lesions", draw_detection(scores, verdict)
    if results.change:
        yield "change", draw_changes(scores.tables["changes"], verdict)


def draw_errors(scores: VoiScores, verdict: Verdict) -> Figure:
    figure = new_figure("Mean error (ME) of every scan and lesion", 3.2, verdict.simulated)
    axes, limit = axes_at(figure, 0.8, 0.65, 9.0, 2.2), verdict.rules["thresholds"]["max_abs_me_percent"]
    axes.axhspan(-limit, limit, label=f"Where rule 1 wants the mean: ±{limit:g}%", **WITHIN_LIMITS)
    summary = results_of(verdict).summary
    errors = [scores.scored[voi]["me"].to_numpy(float) for voi in summary]
    places = [n + np.linspace(-0.3, 0.3, one.size + 2)[1:-1] for n, one in enumerate(errors)]
    axes.plot(
        np.concatenate(places), np.concatenate(errors), label="A scan or lesion", color=COLOURS[0], **DOTS
    )
    middles, means = np.arange(len(errors)), [row.me for row in summary.values()]
    axes.hlines(means, middles - 0.35, middles + 0.35, "black", label="Mean over patients")
    axes.set_xticks(middles, [words(voi) for voi in summary])
    axes.set_ylabel("ME, % (positive reads low)")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    return figure


def draw_histograms(table: pd.DataFrame, simulated: bool) -> Figure:
    histograms = dict(list(table.groupby("voi")))
    vois = [voi for voi in VOIS if voi in histograms]
    rows = math.ceil(len(vois) / 4)
    figure = new_figure("Joint histograms of the voxels of all scans", 1.0 + 2.55 * rows, simulated)
    decades = max(math.ceil(math.log10(table["voxels"].max())), 1)
    for number, voi in enumerate(vois):
        axes = axes_at(figure, 0.7 + 2.45 * (number % 4), 0.65 + 2.55 * (number // 4), 1.75, 1.75)
        filled = histograms[voi][["prediction_bin", "reference_bin"]].to_numpy()
        first, last = filled.min(), filled.max() + 1
        counts = np.zeros((last - first,) * 2)
        counts[*(filled - first).T] = histograms[voi]["voxels"]
        low, high = LOWEST_DECADE + np.array([first, last]) / BINS_A_DECADE
        image = axes.imshow(
            np.ma.log10(counts), "viridis_r", vmin=0, vmax=decades, origin="lower", extent=(low, high) * 2
        )
        axes.axline((low, low), slope=1, color="#D52B00", linewidth=0.8, linestyle="--")
        steps = (1,) if high - low > 2.5 else (1, 3) if high - low > 1.4 else (1, 2, 5)
        suvs = [s * 10.0**d for d in range(-2, 3) for s in steps if low <= d + math.log10(s) <= high]
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(np.log10(suvs), [f"{suv:g}" for suv in suvs])
        axes.set(title=words(voi), xlabel="Reference, SUV", ylabel="Prediction, SUV" * (number % 4 == 0))
    label, powers = "Voxels in a bin. Below the dashed line the model reads low.", range(decades + 1)
    colour_bar(image, (3.5, 0.45 + 2.55 * rows, 3.0), label, powers, texts=[f"{10**n:,}" for n in powers])
    return figure


def draw_bland_altman(panels: Sequence[BlandAltman], simulated: bool) -> Figure:
    rows = math.ceil(len(panels) / 3)
    figure = new_figure("Bland-Altman plots of the lesions", 0.75 + 2.6 * rows - 0.3 * (rows > 1), simulated)
    for number, one in enumerate(panels):
        axes = axes_at(figure, 0.85 + 3.15 * (number % 3), 0.65 + 2.6 * (number // 3), 2.6, 1.85)
        axes.plot(one.means, one.differences, color=COLOURS[0], label="A lesion at a visit", **DOTS)
        low, bias, high = (value for value, *_ in (one.limits.lower, one.limits.bias, one.limits.upper))
        axes.axhline(bias, color="black", linewidth=0.9, label="Bias")
        for limit, label in ((low, "95% limits of agreement"), (high, None)):
            axes.axhline(limit, color="black", linewidth=0.9, linestyle=":", label=label)
        if one.repeatable:
            axes.axhspan(*REPEATABILITY_PERCENT, label="Test-retest repeatability", **WITHIN_LIMITS)
        limits = f", limits {shown(low, '+.0f')} to {shown(high, '+.0f')}%" * math.isfinite(low)
        axes.set(title=f"{one.name}: {shown(bias, '+.1f')}%{limits}", xlabel=f"Mean of the two, {one.unit}")
        if number % 3 == 0:
            axes.set_ylabel("Prediction − reference, %\n(negative reads low)")
        axes.locator_params(nbins=5)
    place: dict[str, Any] = {"loc": "center", "bbox_to_anchor": (0.84, 0.27)}
    if rows == 1:
        place = {"loc": "lower center", "ncols": 4}
    figure.legend(*figure.axes[0].get_legend_handles_labels(), **place)
    return figure


def draw_detection(scores: VoiScores, verdict: Verdict) -> Figure:
    figure = new_figure("Lesions: SNR, CNR and detection", 3.35, verdict.simulated)
    measurable = scores.scored["lesion"]
    for column, name in enumerate(("SNR", "CNR")):
        axes = axes_at(figure, 0.65 + 2.8 * column, 0.7, 2.1, 2.1)
        reference, prediction = (measurable[f"{name.lower()}_{side}"] for side in ("ref", "pred"))
        axes.plot(reference, prediction, color=COLOURS[0], **DOTS)
        _square(axes)
        axes.set(title=name, xlabel=f"Reference {name}", ylabel="Prediction (below the line: low)")
    if (rows := scores.details.get("detections")) is None:
        return figure
    axes, scans = axes_at(figure, 6.4, 0.7, 3.4, 2.1), len(scores.scored["body"])
    levels = np.unique(
        [LOWEST_LEVEL, 1, np.inf, *np.maximum(rows[["level_ref", "level_pred"]], LOWEST_LEVEL).stack()]
    )
    for side, label, colour, dashes in (
        ("ref", "Reference", "black", "-"),
        ("pred", "Prediction", COLOURS[1], "--"),
    ):
        look: dict[str, Any] = {
            "marker": "o",
            "markevery": [int(np.searchsorted(levels, 1))],
            "color": colour,
        }
        axes.plot(*free_response(rows, side, scans, levels), dashes, label=label, linewidth=1.2, **look)
    axes.set(title="Free response (dot: the threshold)", ylim=(-3, 103))
    axes.set(xlabel="Marks outside the lesions, for each scan", ylabel="Lesions found, %")
    axes.locator_params(nbins=5)
    axes.legend(loc="lower right")
    return figure


def draw_changes(changes: pd.DataFrame, verdict: Verdict) -> Figure:
    """The paper's figure 9."""
    by_voi = results_of(verdict).change
    rows = math.ceil(len(by_voi) / 4)
    figure = new_figure(
        "Change of the mean uptake between visits (below the dashed line the model's is lower)",
        0.35 + 2.75 * rows,
        verdict.simulated,
    )
    for number, (voi, summary) in enumerate(by_voi.items()):
        axes = axes_at(figure, 0.7 + 2.45 * (number % 4), 0.8 + 2.75 * (number // 4), 1.75, 1.75)
        pairs = changes[changes["voi"] == voi]
        axes.plot(pairs["change_ref"], pairs["change_pred"], color=COLOURS[0], **DOTS)
        _square(axes)
        fit = "too few to fit a line"
        if math.isfinite(summary.slope):
            ends = np.array([pairs["change_ref"].min(), pairs["change_ref"].max()])
            axes.plot(ends, summary.intercept + summary.slope * ends, color=COLOURS[1], linewidth=1.2)
            sign = "−" if summary.intercept < -0.05 else "+"
            fit = f"y = {summary.slope:.2f} x {sign} {abs(summary.intercept):.1f}"
        axes.set(
            title=f"{words(voi)}\n{fit}", xlabel="Reference, %", ylabel="Prediction, %" * (number % 4 == 0)
        )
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


def _square(axes: Axes) -> None:
    """One range both ways, so that the line of identity is the diagonal."""
    both = (*axes.get_xlim(), *axes.get_ylim())
    axes.set(xlim=(min(both), max(both)), ylim=(min(both), max(both)))
    axes.axline((min(both), min(both)), slope=1, color="#5b6570", linewidth=0.8, linestyle="--")
    axes.locator_params(nbins=4)
