"""The pictures of `dvc plots show`. They are PNG, since DVC's own charts load scripts from the internet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from petgate import atomic
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.comparison import Entrant
from petgate.evaluation.drawing import COLOURS, MARKERS, WITHIN_LIMITS, axes_at, new_figure
from petgate.evaluation.report import words

_SIMULATED = " (simulated data)"


def plot_curves(curves: Sequence[Mapping[str, float]], recipe: str, simulated: bool, path: Path) -> None:
    logged = dict.fromkeys(name for point in curves for name in point)
    panels = {"Loss": [name for name in logged if "loss" in name]}
    if "validation_nmse" in logged:
        panels |= {"Validation NMSE, %": ["validation_nmse"], "Validation ME, %": ["validation_me"]}
    figure = Figure(figsize=(4 * len(panels) + 1.6, 3.4), layout="constrained")
    figure.suptitle(f"Training of {recipe}" + _SIMULATED * simulated)
    for axes, (label, names) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for name in names:
            legend = name.replace("loss", "").replace("__", " ").strip("_")
            axes.plot(
                [p["iteration"] for p in curves],
                [p.get(name, np.nan) for p in curves],
                marker=".",
                label=legend,
            )
        axes.set(xlabel="Iteration", ylabel=label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_yscale("log")
    if curves:  # a pretrained model may be calibrated and no more
        figure.axes[0].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    with atomic.staged(path) as partial:
        figure.savefig(partial, dpi=100)


def draw_comparison(entrants: Sequence[Entrant[AttenuationVerdict]], vois: Sequence[str]) -> Figure:
    verdicts = [entrant.verdict for entrant in entrants]
    figure = new_figure(
        "Means over patients",
        5.45 + 0.2 * (len(entrants) // 3 + 1),
        any(verdict.simulated for verdict in verdicts),
    )
    me, psnr = axes_at(figure, 0.8, 0.45, 9.0, 2.35), axes_at(figure, 0.8, 3.3, 9.0, 1.5)
    for number, (entrant, verdict) in enumerate(zip(entrants, verdicts, strict=True)):
        rows = list(verdict.summary.values())
        places = [vois.index(voi) + 0.7 * ((number + 0.5) / len(entrants) - 0.5) for voi in verdict.summary]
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
