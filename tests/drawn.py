"""Reading a figure as a reader sees it: from its pixels."""

import io

import numpy as np
from matplotlib.image import imread
from scipy import ndimage

from petgate.evaluation.figures import png


def pixels(figure):
    return 255 * imread(io.BytesIO(png(figure)))[..., :3]


def blobs(shown, image, matches):
    """Each solid patch within an image: its centre in shares from the top left, and its size in pixels."""
    left, right, bottom, top = image.get_extent()
    (x0, y0), (x1, y1) = image.axes.transData.transform([(left, top), (right, bottom)]).round().astype(int)
    mask = ndimage.binary_opening(matches(shown[len(shown) - y0 : len(shown) - y1, x0:x1]), np.ones((5, 5)))
    return [
        (
            (x.start + x.stop) / 2 / mask.shape[1],
            (y.start + y.stop) / 2 / len(mask),
            x.stop - x.start,
            y.stop - y.start,
        )
        for y, x in ndimage.find_objects(ndimage.label(mask)[0])
    ]


def label_positions(image):
    """The letters along an image's top edge: 0 at its left end, and 1 at its right."""
    left, right, _, top = image.get_extent()
    return {
        text.get_text(): round((x - left) / (right - left))
        for text in image.axes.texts
        for x, y in [text.get_position()]
        if len(text.get_text()) == 1 and y == top and left <= x <= right
    }
