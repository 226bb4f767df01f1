"""Figures as SVG, for a journal."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from PIL import Image

from petgate.evaluation.figures import png
from petgate.evaluation.task import Picture

#: For `starts_like`.
SVG_START = rb"<\?xml.{0,1500}<dc:title>petgate</dc:title>"
_PRINT_DPI, _SHADES = 180, 32


def for_print(name: str, chart: Figure) -> Picture:
    """With an SVG in which nothing is a bitmap. The chart is changed by it."""
    chart.set_dpi(_PRINT_DPI)
    pixels = png(chart)
    for axes in chart.axes:
        for image in list(axes.images):
            _trace(image)
    return Picture(name, pixels, svg=_svg(chart))


def as_svg(picture: Picture) -> bytes:
    """A picture of a scan is pixels by nature, and stays so inside its SVG."""
    if picture.svg:
        return picture.svg
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)))
    figure = Figure(figsize=(pixels.shape[1] / 120, pixels.shape[0] / 120), dpi=120)
    figure.figimage(pixels, origin="upper")
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", dpi=figure.dpi, metadata={"Creator": "petgate", "Date": None})
    return stream.getvalue()


def _trace(image: AxesImage) -> None:
    """Put in its place one path for each shade, of the runs of cells that have it."""
    values = np.ma.filled(image.norm(np.ma.asarray(image.get_array())), np.nan)
    shades = np.nan_to_num(np.rint(np.clip(values, 0, 1) * _SHADES), nan=-1)
    left, right, bottom, top = image.get_extent()
    first, last = (bottom, top) if image.origin == "lower" else (top, bottom)
    x, y = np.linspace(left, right, shades.shape[1] + 1), np.linspace(first, last, len(shades) + 1)
    for shade in np.unique(shades[shades >= 0]):
        rows, edges = np.nonzero(np.diff(np.pad(shades == shade, ((0, 0), (1, 1)))))
        row, start, end = rows[::2], x[edges[::2]], x[edges[1::2]]
        corners = np.transpose(
            [(start, y[row]), (end, y[row]), (end, y[row + 1]), (start, y[row + 1])], (2, 0, 1)
        )
        path = Path.make_compound_path_from_polys(corners)
        image.axes.add_artist(
            PathPatch(path, color=image.get_cmap()(shade / _SHADES), linewidth=0.1, zorder=0)
        )
    image.remove()
