"""Figures of what a model is measured against: automatic VOIs, and a CT that does not match its PET."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from petgate.evaluation.attenuation.figures import BLACK_SUV, round_span
from petgate.evaluation.attenuation.gallery import Cut, Overview, PlaneGallery
from petgate.evaluation.figures import COLOURS, CORONAL, SAGITTAL, Sheet, axes_at, new_figure, png
from petgate.evaluation.tables import words
from petgate.evaluation.task import Picture

_COLOURS = {
    "lung": "#56B4E9",
    "liver": "#E69F00",
    "heart": "#CC79A7",
    "kidney_left": "#0072B2",
    "kidney_right": "#009E73",
    "brain": "#5D3A9B",
    "lesion": "#D52B00",
}
_A_ROW, _A_FIGURE, _GAP_MM = 4, 8, 30.0


def pictures(gallery: PlaneGallery) -> Iterator[Picture]:
    def picture(name: str, figure: Figure, scans: Sequence[Cut | Overview]) -> Picture:
        lines, real = tuple(scan.line for scan in scans), not all(scan.simulated for scan in scans)
        return Picture(name, png(figure), lines, real)

    if gallery.mismatches:
        yield picture("diaphragm", draw_mismatches(gallery.mismatches), gallery.mismatches)
    for number, first in enumerate(range(0, len(gallery.overviews), _A_FIGURE), 1):
        scans = gallery.overviews[first : first + _A_FIGURE]
        yield picture(f"vois-{number}", draw_vois(scans), scans)


def draw_vois(scans: Sequence[Overview]) -> Figure:
    """Each scan from the front and from the left, with the outlines of its automatic VOIs."""
    sizes_mm = [
        np.multiply((len(one.pet[CORONAL]), *one.pet[SAGITTAL].shape), one.spacing_mm) for one in scans
    ]
    across, deep, long = np.max(sizes_mm, axis=0)
    step_mm = across + deep + 2 * _GAP_MM, long + 3 * _GAP_MM
    width_mm, height_mm = (
        min(len(scans), _A_ROW) * step_mm[0],
        -(-len(scans) // _A_ROW) * step_mm[1] - 2.5 * _GAP_MM,
    )
    high_in = min(9.8 * height_mm / width_mm, 9.0)
    figure = new_figure("Automatic VOIs", high_in + 1.2, any(one.simulated for one in scans))
    sheet = Sheet(axes_at(figure, 0.1, 0.65, 9.8, high_in), width_mm, height_mm)
    for number, scan in enumerate(scans):
        left, top = number % _A_ROW * step_mm[0], number // _A_ROW * step_mm[1]
        sheet.title(f"Cohort line {scan.line}", left + (across + deep) / 2, top)
        for normal, corner in ((CORONAL, (left, top)), (SAGITTAL, (left + across + _GAP_MM / 2, top))):
            pet = scan.pet[normal].astype(np.float32)
            sheet.show(pet, normal, scan.spacing_mm, corner, cmap="gray_r", vmin=0, vmax=2 * BLACK_SUV)
            for name in (name for name in _COLOURS if name in scan.automatic):
                sheet.outline(scan.vois[name][normal], normal, scan.spacing_mm, corner, _COLOURS[name])
    keys = [Line2D([], [], color=colour, label=words(name)) for name, colour in _COLOURS.items()]
    note = f"Projections of the reference: black is SUV {2 * BLACK_SUV:g}. The face is left out."
    figure.legend(handles=keys, loc="lower center", ncols=len(keys), title=note)
    return figure


def draw_mismatches(cuts: Sequence[Cut]) -> Figure:
    """A row each: the NAC and the reference, in two planes through the right dome."""
    across, deep, long = np.max([np.multiply(cut.shape, cut.spacing_mm) for cut in cuts], axis=0)
    half_mm, row_mm = across + deep + 2 * _GAP_MM, long + 2 * _GAP_MM
    high_in = 9.8 * len(cuts) * row_mm / (2 * half_mm)
    title = "The largest mismatches between CT and PET at the diaphragm"
    figure = new_figure(title, high_in + 0.7, any(cut.simulated for cut in cuts))
    sheet = Sheet(axes_at(figure, 0.1, 0.65, 9.8, high_in), 2 * half_mm, len(cuts) * row_mm)
    for row, cut in enumerate(cuts):
        titles = {"nac": f"Cohort line {cut.line}, NAC. {cut.finding}", "reference": "Reference"}
        for column, (name, words_above) in enumerate(titles.items()):
            left, top = column * half_mm, row * row_mm
            black = round_span(cut.planes[name][:2], least=1e-3, percentile=92)
            sheet.title(f"{words_above} (black: {black:g})", left + (across + deep) / 2, top)
            for normal, corner in ((CORONAL, (left, top)), (SAGITTAL, (left + across + _GAP_MM / 2, top))):
                sheet.show(
                    cut.planes[name][normal],
                    normal,
                    cut.spacing_mm,
                    corner,
                    cmap="gray_r",
                    vmin=0,
                    vmax=black,
                )
                sheet.outline(cut.planes["outline"][normal], normal, cut.spacing_mm, corner, COLOURS[2])
    return figure
