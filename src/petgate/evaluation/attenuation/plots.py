"""The pictures of `dvc plots show`. They are PNG, since DVC's own charts load scripts from the internet."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from petgate import atomic
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.verdict import AttenuationVerdict

_SIMULATED = " (simulated data)"


def plot_curves(curves: Sequence[Mapping[str, float]], recipe: str, simulated: bool, path: Path) -> None:
    panels = {"Loss": [name for name in curves[-1] if "loss" in name]}
    if "validation_nmse" in curves[0]:
        panels |= {"Validation NMSE, %": ["validation_nmse"], "Validation ME, %": ["validation_me"]}
    figure = Figure(figsize=(4 * len(panels), 3.4), layout="constrained")
    figure.suptitle(f"Training of {recipe}" + _SIMULATED * simulated)
    for axes, (label, names) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for name in names:
            legend = name.replace("loss", "").strip("_")
            axes.plot(
                [p["iteration"] for p in curves],
                [p.get(name, np.nan) for p in curves],
                marker=".",
                label=legend,
            )
        axes.set(xlabel="Iteration", ylabel=label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_yscale("log")
    figure.axes[0].legend(fontsize="small")
    _save(figure, path)


def plot_comparison(verdicts: Sequence[AttenuationVerdict], path: Path) -> None:
    vois = [voi for voi in VOIS if any(voi in verdict.summary for verdict in verdicts)]
    figure = Figure(figsize=(9, 7), layout="constrained")
    figure.suptitle("Hold-out means over patients" + _SIMULATED * any(v.simulated for v in verdicts))
    me, psnr = figure.subplots(2, 1, sharex=True)
    for number, verdict in enumerate(verdicts):
        rows = [verdict.summary[voi] for voi in vois if voi in verdict.summary]
        places = np.flatnonzero(np.isin(vois, list(verdict.summary))) + 0.6 * (
            (number + 0.5) / len(verdicts) - 0.5
        )
        label = f"{verdict.model}: {verdict.verdict}"
        me.errorbar(
            places, [row.me for row in rows], [row.me_sd for row in rows], fmt="o", capsize=3, label=label
        )
        psnr.plot(places, [row.psnr for row in rows], "o")
    if verdicts:
        limits = verdicts[0].rules["thresholds"]
        band = {"color": "tab:green", "alpha": 0.12, "linewidth": 0}
        me.axhspan(-limits["max_abs_me_percent"], limits["max_abs_me_percent"], label="within rule 1", **band)
        psnr.axhspan(limits["min_psnr_db"], limits["psnr_cap_db"], **band)
        figure.legend(loc="outside lower center", ncols=2)
    me.set_ylabel("ME ± SD, % (positive reads low)")
    psnr.set(ylabel="PSNR, dB", xticks=range(len(vois)), xticklabels=vois)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic.staged(path) as partial:
        figure.savefig(partial, dpi=100)
