"""Pictures of scans, as Dong et al. draw theirs: the worst scans and lesions, and every focus."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from petgate.evaluation.attenuation.gallery import LESION_REACH_MM, Cut, PlaneGallery
from petgate.evaluation.figures import (
    AXIAL,
    COLOURS,
    CORONAL,
    IN_PLANE,
    SAGITTAL,
    WITHHELD,
    Sheet,
    as_read,
    axes_at,
    colour_bar,
    encoded,
    from_corner_mm,
    new_figure,
    png,
)
from petgate.evaluation.task import Picture

#: The usual window for whole-body FDG.
BLACK_SUV = 5.0
_GAP_MM, _RING_MM = 25.0, 22.0
_PROFILES = ((2, "head", "feet"), (0, "right", "left"), (1, "front", "back"))


def pictures(gallery: PlaneGallery) -> Iterator[Picture]:
    for kind, cut in gallery.scans.items():
        # With a focus of its kind on show, the largest lesion is left to the table of all.
        if kind == kind.removesuffix("-lesion") or kind.removesuffix("-lesion") not in gallery.scans:
            yield Picture(f"worst-{kind}", png(draw_scan(cut)), (cut.line,), not cut.simulated)
    if cuts := gallery.lesions:
        lines, real = tuple(cut.line for cut in cuts), not all(cut.simulated for cut in cuts)
        yield Picture("worst-lesions", png(draw_lesions(cuts)), lines, real)
    for cut in gallery.foci:
        yield Picture(
            f"focus-{cut.line}-{cut.finding}", encoded(focus_strip(cut)), (cut.line,), not cut.simulated
        )


def focus_strip(cut: Cut) -> NDArray[np.uint8]:
    """RGB: the reference and the prediction about a focus, axial and then coronal. A ring marks it.

    There may be hundreds, so this does without Matplotlib. Black is the highest SUV about its centre.
    """
    near = tuple(slice(max(at - 1, 0), at + 2) for at in cut.voxel[:2])
    black = max(np.nan_to_num(cut.planes[name][AXIAL][near]).max() for name in ("reference", "prediction"))
    offsets_mm = np.arange(-LESION_REACH_MM, LESION_REACH_MM) + 0.5
    ring = np.abs(np.hypot(offsets_mm, offsets_mm[:, None]) - _RING_MM) < 0.5
    panels = []
    for normal in (AXIAL, CORONAL):
        centre_mm = from_corner_mm(cut.voxel, cut.shape, cut.spacing_mm, normal)
        across, down = (
            np.clip((at + offsets_mm) // cut.spacing_mm[axis], -1, cut.shape[axis]).astype(int) + 1
            for at, axis in zip(centre_mm, IN_PLANE[normal], strict=True)
        )
        for name in ("reference", "prediction"):
            suv = np.pad(as_read(cut.planes[name][normal]), 1)[down][:, across]
            grey = 255 - 255 * np.clip(np.nan_to_num(suv) / (black if black > 0 else BLACK_SUV), 0, 1)
            panel = np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
            panel[np.isnan(suv)], panel[ring] = (list(bytes.fromhex(c[1:])) for c in (WITHHELD, COLOURS[1]))
            panels.append(np.pad(panel, ((0, 0), (2, 2), (0, 0)), constant_values=255))
    return np.concatenate(panels, axis=1)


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
        bar = 0.1 + 9.8 * (column + 0.5) / len(panels) - 0.85, high_in + 0.75, 1.7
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
    colour_bar(images["reference"], (2.9, high_in + 0.75, 2.4), of, (0, 50, 100))
    bar = 6.7, high_in + 0.75, 2.4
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
