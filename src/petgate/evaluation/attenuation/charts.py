"""Charts of a whole hold-out: errors by VOI, joint histograms, lesions, and change between visits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.gallery import BINS_A_DECADE, LOWEST_DECADE
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.drawing import COLOURS, WITHIN_LIMITS, axes_at, new_figure
from petgate.evaluation.report import figure as shown
from petgate.evaluation.report import words

_DOTS: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markersize": 3.5,
    "markeredgewidth": 0,
    "alpha": 0.6,
}


def draw_errors(scores: Scores, verdict: AttenuationVerdict) -> Figure:
    figure = new_figure("Mean error (ME) of every scan and lesion", 3.2, verdict.simulated)
    axes, limit = axes_at(figure, 0.8, 0.65, 9.0, 2.2), verdict.rules["thresholds"]["max_abs_me_percent"]
    axes.axhspan(-limit, limit, label=f"Where rule 1 wants the mean: ±{limit:g}%", **WITHIN_LIMITS)
    errors = [scores.scored[voi]["me"].to_numpy(float) for voi in verdict.summary]
    places = [n + np.linspace(-0.3, 0.3, one.size + 2)[1:-1] for n, one in enumerate(errors)]
    axes.plot(
        np.concatenate(places), np.concatenate(errors), label="A scan or lesion", color=COLOURS[0], **_DOTS
    )
    middles, means = np.arange(len(errors)), [row.me for row in verdict.summary.values()]
    axes.hlines(means, middles - 0.35, middles + 0.35, "black", label="Mean over patients")
    axes.set_xticks(middles, [words(voi) for voi in verdict.summary])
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


def draw_lesion_agreement(scores: Scores, verdict: AttenuationVerdict) -> Figure:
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


def draw_changes(changes: pd.DataFrame, verdict: AttenuationVerdict) -> Figure:
    """The paper's figure 9."""
    rows = math.ceil(len(verdict.change) / 4)
    figure = new_figure("Change of the mean uptake between visits", 0.35 + 2.75 * rows, verdict.simulated)
    for number, (voi, summary) in enumerate(verdict.change.items()):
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


def _peak_errors(lesions: pd.DataFrame) -> statistics.Values:
    return (100 * (lesions["suvpeak_pred"] / lesions["suvpeak_ref"] - 1)).to_numpy(float)


def _square(axes: Axes) -> None:
    """One range both ways, so that the line of identity is the diagonal."""
    both = (*axes.get_xlim(), *axes.get_ylim())
    axes.set(xlim=(min(both), max(both)), ylim=(min(both), max(both)))
    axes.axline((min(both), min(both)), slope=1, color="#5b6570", linewidth=0.8, linestyle="--")
    axes.locator_params(nbins=4)
