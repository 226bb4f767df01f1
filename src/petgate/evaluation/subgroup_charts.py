"""A forest plot of the subgroups, and the scans behind each trend that holds."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from petgate.evaluation.figures import COLOURS, DOTS, axes_at, new_figure
from petgate.evaluation.subgroups import Subgroup, Subgroups, Trend
from petgate.evaluation.tables import words

_ROW_IN, _MOST_ROWS, _TRENDS_SHOWN = 0.19, 50, 3


def charts(subgroups: Subgroups, simulated: bool) -> Iterator[tuple[str, Figure]]:
    label = "Share, %" if subgroups.shares else "ME, % (positive reads low)"
    if judged := [one for one in subgroups.groups if one.judged and np.isfinite(one.error).all()]:
        yield "forest", draw_forest(judged, label, simulated)
    if holding := [trend for trend in subgroups.trends if trend.holds]:
        yield "trends", draw_trends(subgroups, holding[:_TRENDS_SHOWN], label, simulated)


def draw_forest(groups: Sequence[Subgroup], label: str, simulated: bool) -> Figure:
    """The VOIs lie side by side on one `Axes`, each on its own scale, since an `Axes` is slow to draw."""
    rows = list(dict.fromkeys((one.title, one.level) for one in groups))[:_MOST_ROWS]
    groups = [one for one in groups if (one.title, one.level) in rows]
    vois, high_in = list(dict.fromkeys(one.voi for one in groups)), _ROW_IN * len(rows)
    figure = new_figure("Subgroups of five patients or more, with 95% intervals", high_in + 1.25, simulated)
    axes, errors = axes_at(figure, 2.5, 0.7, 7.4, high_in), np.array([one.error for one in groups])
    columns, starts = np.array([vois.index(one.voi) for one in groups]), np.arange(len(vois))
    spans = [(min(own.min(), 0), max(own.max(), 0.01)) for own in (errors[columns == n] for n in starts)]
    low, high = np.transpose([np.array(MaxNLocator(4).tick_values(*span))[[0, -1]] for span in spans])
    scale = 0.72 / (high - low)
    zero = 0.14 - low * scale
    x = (starts + zero)[columns, None] + errors * scale[columns, None]
    y = [rows.index((one.title, one.level)) for one in groups]
    axes.hlines(range(len(rows)), 0, len(vois), "#eef0f3", linewidth=0.6)
    axes.vlines(starts + zero, -0.5, len(rows) - 0.5, "#5b6570", linewidth=0.7)
    axes.hlines([len(rows) - 0.5] * len(vois), starts + 0.14, starts + 0.86, "black", lw=0.8, clip_on=False)
    axes.hlines(y, x[:, 1], x[:, 2], COLOURS[0], linewidth=1.3)
    axes.plot(x[:, 0], y, "o", color=COLOURS[0], markersize=3.5)
    for start, voi in enumerate(vois):
        axes.text(start + 0.5, -0.9, words(voi), ha="center")
        for place, tick in {0.14: low[start], 0.86: high[start]}.items():
            axes.text(start + place, len(rows) - 0.25, f"{tick:g}", ha="center", va="top", size=7.5)
    for row, (title, level) in enumerate(rows):
        name = textwrap.shorten(f"{title}: {level}", 40, placeholder="…")
        axes.text(0, row, name, ha="right", va="center", size=8.5)
    axes.text(
        len(vois) / 2,
        len(rows) + 1.5,
        f"{label}. Each has its own scale; the upright line is 0.",
        ha="center",
    )
    axes.set(xlim=(0, len(vois)), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def draw_trends(subgroups: Subgroups, trends: Sequence[Trend], label: str, simulated: bool) -> Figure:
    figure = new_figure("The surest differences between subgroups", 3.3, simulated)
    for column, trend in enumerate(trends):
        axes, factor = axes_at(figure, 0.8 + 3.15 * column, 0.65, 2.6, 2.0), trend.factor
        groups = list(factor.groups())
        if factor.numbers is None:
            places = factor.codes + np.random.default_rng(0).uniform(-0.25, 0.25, factor.codes.size)
            names = [
                textwrap.fill(level, 34 // len(groups), max_lines=2, placeholder="…")
                for level in factor.levels
            ]
            axes.set_xticks(range(len(names)), names, size=8)
        else:
            places = factor.numbers
            axes.set_xscale("log" if factor.name == "lesion_size" else "linear")
        axes.plot(places, trend.errors, color=COLOURS[0], **DOTS)
        means = {
            one.level: one.error.value
            for one in subgroups.groups
            if (one.factor, one.voi) == (factor.name, trend.voi)
        }
        ends = np.array([(places[inside].min(), places[inside].max()) for _, inside in groups])
        axes.hlines([means[level] for level, _ in groups], ends[:, 0], ends[:, 1], "black")
        unit = f",{factor.unit}" if factor.unit else ""
        axes.set(title=words(trend.voi), xlabel=factor.title[:40] + unit, ylabel=label * (column == 0))
    return figure
