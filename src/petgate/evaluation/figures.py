"""What figures share, and the curves of a training. Matplotlib is slow to import: do so only to draw."""

import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from petgate.models.model import Curves

if TYPE_CHECKING:
    from petgate.evaluation.drift import ScannerRecord

WIDTH_IN = 10.0
SIMULATED = "SIMULATED DATA"
#: Okabe and Ito's, which colour-blind readers tell apart. Markers do the same for a grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B", "#000000")
MARKERS = "os^DvPX*"
WITHIN_LIMITS: dict[str, Any] = {"color": "#009E73", "alpha": 0.13, "linewidth": 0}
DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3.5, "markeredgewidth": 0, "alpha": 0.6}
#: Where a picture leaves out the face.
WITHHELD = "#c9dbe8"

_RUNNING, _SHADES = 10, 64

_STYLE: dict[Any, Any] = {
    # A `$` in a name is no formula.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # or each title is measured against all that is near it
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "petgate",
    "image.origin": "upper",
    "image.interpolation": "nearest",
}
#: The axes that run across and down a plane, by the axis that it cuts; and the patient's sides across it.
IN_PLANE = {0: (1, 2), 1: (0, 2), 2: (0, 1)}
SAGITTAL, CORONAL, AXIAL = IN_PLANE
_SIDES = {SAGITTAL: "AP", CORONAL: "RL", AXIAL: "RL"}


def style() -> AbstractContextManager[None]:
    """Draw and encode figures within this."""
    return matplotlib.rc_context(_STYLE)


def new_figure(title: str, height_in: float, simulated: bool) -> Figure:
    """A figure gets copied out of its report, so each says for itself that it is simulated."""
    figure = Figure(figsize=(WIDTH_IN, height_in), dpi=120)
    top = 1 - 0.1 / height_in
    figure.text(0.008, top, title, va="top", size=11, weight="bold")
    if simulated:
        box = {"facecolor": "#fff3cd", "edgecolor": "#b8960c", "pad": 3}
        figure.text(0.99, top, SIMULATED, ha="right", va="top", size=8, weight="bold", bbox=box)
    return figure


def axes_at(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """In inches from the top left. Fixed places take half the time that a layout engine does."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def colour_bar(
    image: AxesImage,
    place: tuple[float, float, float],
    label: str,
    ticks: Sequence[float],
    sign: str = "",
    texts: Sequence[str] = (),
) -> None:
    """From the first tick to the last. `place` is its left, top and width, as for `axes_at`.

    Matplotlib's own is an `Axes`, which takes ten times as long, and is a bitmap in an SVG.
    """
    figure, (left, top, width) = image.get_figure(root=True), place
    assert figure is not None
    inches, y = figure.dpi_scale_trans, figure.get_figheight() - top
    edges = np.linspace(left, left + width, _SHADES + 1)
    boxes = [[(x, y), (edges[-1], y), (edges[-1], y - 0.08), (x, y - 0.08)] for x in edges[:-1]]
    shades = image.get_cmap()(np.linspace(0, 1, _SHADES))
    figure.add_artist(PolyCollection(boxes, facecolors=shades, linewidths=0, transform=inches))
    figure.add_artist(PolyCollection(boxes[:1], facecolors="none", edgecolors="k", lw=0.6, transform=inches))
    texts = texts or [format(tick, sign + "g") if tick else "0" for tick in ticks]
    for x, text in zip(np.interp(ticks, (ticks[0], ticks[-1]), edges[[0, -1]]), texts, strict=True):
        figure.text(x, y - 0.23, text, ha="center", transform=inches)
    figure.text(left + width / 2, y - 0.39, label, ha="center", transform=inches)


def png(figure: Figure) -> bytes:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return encoded(np.asarray(canvas.buffer_rgba()))


def encoded(pixels: NDArray[np.uint8]) -> bytes:
    """Rows of RGB, or of opaque RGBA, as a PNG."""
    stream, about = io.BytesIO(), PngInfo()
    about.add_text("Software", "petgate")
    Image.fromarray(pixels).convert("RGB").save(stream, "png", compress_level=2, pnginfo=about)
    return stream.getvalue()


class Sheet:
    """Planes of a scan, side by side in millimetres from the top left, so that each has its true aspect."""

    def __init__(self, axes: Axes, width_mm: float, height_mm: float) -> None:
        self.axes = axes
        axes.set(xlim=(0, width_mm), ylim=(height_mm, 0), aspect="equal", autoscale_on=False)
        axes.set_axis_off()

    def show(
        self,
        plane: NDArray[Any],
        normal: int,
        spacing_mm: Sequence[float],
        corner_mm: tuple[float, float],
        **colouring: Any,
    ) -> AxesImage:
        """As radiologists read it: the head or the front is up, and the patient's right is on the left."""
        left, top = corner_mm
        width, height = (n * spacing_mm[a] for n, a in zip(plane.shape[:2], IN_PLANE[normal], strict=True))
        for side, x, align in zip(_SIDES[normal], (left, left + width), ("left", "right"), strict=True):
            box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
            self.axes.text(x, top, side, ha=align, va="top", size=8, weight="bold", bbox=box)
        if "cmap" in colouring:
            colouring["cmap"] = matplotlib.colormaps[colouring["cmap"]].with_extremes(bad=WITHHELD)
        return self.axes.imshow(as_read(plane), extent=(left, left + width, top + height, top), **colouring)

    def outline(
        self,
        mask: NDArray[np.bool_],
        normal: int,
        spacing_mm: Sequence[float],
        corner_mm: tuple[float, float],
        colour: str,
    ) -> None:
        """Along the edges of a plane's voxels, as `show` lays them out."""
        padded = np.pad(as_read(mask), 1)
        edges = [[(x, y - 1), (x, y)] for y, x in np.argwhere(np.diff(padded, axis=1))]
        edges += [[(x - 1, y), (x, y)] for y, x in np.argwhere(np.diff(padded, axis=0))]
        in_mm = np.reshape(edges, (-1, 2, 2)) * [spacing_mm[axis] for axis in IN_PLANE[normal]] + corner_mm
        self.axes.add_collection(LineCollection(list(in_mm), colors=colour, linewidths=0.8), autolim=False)

    def title(self, text: str, x_mm: float, y_mm: float = 0) -> None:
        self.axes.annotate(text, (x_mm, y_mm), (0, 4), textcoords="offset points", ha="center", size=9.5)

    def scale_bar(self, x_mm: float, y_mm: float, length_mm: float) -> None:
        self.axes.plot([x_mm, x_mm + length_mm], [y_mm, y_mm], color="black", linewidth=2, clip_on=False)
        middle = x_mm + length_mm / 2, y_mm
        self.axes.annotate(
            f"{length_mm:g} mm", middle, (0, -11), textcoords="offset points", ha="center", size=8
        )


def as_read(plane: NDArray[Any]) -> NDArray[Any]:
    """Arrays run to the right, front and head; a picture's columns and rows run away from them."""
    return np.swapaxes(plane[::-1, ::-1], 0, 1)


def from_corner_mm(
    voxel: Sequence[float], shape: Sequence[int], spacing_mm: Sequence[float], normal: int
) -> NDArray[np.float64]:
    """Where a voxel's centre lies on a sheet, across and down from the corner of its plane."""
    return np.array([(shape[axis] - voxel[axis] - 0.5) * spacing_mm[axis] for axis in IN_PLANE[normal]])


def draw_training(curves: Curves, recipe: str, simulated: bool) -> bytes:
    """A PNG for `dvc plots show`, since DVC's own charts load scripts from the internet."""
    scores = {
        name.removesuffix(".accuracy"): 100 * value
        for point in curves
        for name, value in point.items()
        if name.endswith(".accuracy")
    }
    figure = _draw_accuracies(scores) if scores else _draw_curves(curves)
    figure.suptitle(f"Training of {recipe}" + " (simulated data)" * simulated)
    return png(figure)


def _draw_curves(curves: Curves) -> Figure:
    logged = dict.fromkeys(name for point in curves for name in point)
    panels = {"Loss": [name for name in logged if "loss" in name]}
    if "validation_nmse" in logged:
        panels |= {"Validation NMSE, %": ["validation_nmse"], "Validation ME, %": ["validation_me"]}
    figure = Figure(figsize=(4 * len(panels) + 1.6, 3.4), layout="constrained")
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
    if curves:
        figure.axes[0].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    else:
        figure.axes[0].set_axis_off()
        figure.text(0.5, 0.5, "It was not trained here, so it has no curves.", ha="center")
    return figure


def _draw_accuracies(scores: Mapping[str, float]) -> Figure:
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(list(scores), list(scores.values())), fmt="%.1f", label_type="center", color="white"
    )
    axes.set(xlim=(0, 100), xlabel="Accuracy on training patients left out in turn, %")
    return figure


def draw_control_charts(record: "ScannerRecord", simulated: bool) -> Figure:
    figure = new_figure(record.name, 0.9 + 2.3 * -(-len(record.charts) // 2), simulated)
    for number, chart in enumerate(record.charts):
        axes = axes_at(figure, 0.65 + 4.9 * (number % 2), 0.7 + 2.3 * (number // 2), 4.25, 1.55)
        scans = np.arange(1, len(chart.values) + 1)
        if chart.holdout.size:
            axes.axhspan(
                chart.holdout.min(), chart.holdout.max(), label="The hold-out's range", **WITHIN_LIMITS
            )
        axes.plot(scans, chart.values, ".", color=COLOURS[0], markersize=4, label="A scan")
        if len(scans) >= _RUNNING:
            means = np.convolve(chart.values, np.ones(_RUNNING) / _RUNNING, "valid")
            axes.plot(scans[_RUNNING - 1 :], means, color="black", linewidth=1, label=f"Mean of {_RUNNING}")
        if chart.alarm:
            axes.axvspan(len(scans) - chart.since + 0.5, len(scans) + 0.5, color=COLOURS[1], alpha=0.18, lw=0)
        axes.set_title(
            chart.measure.title + ": DRIFT" * bool(chart.alarm), color=COLOURS[1 if chart.alarm else -1]
        )
        axes.set_xlabel("Scans, oldest first")
        axes.locator_params("x", integer=True)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="lower center", ncols=3)
    return figure
