"""A labelled scan as projections. It is drawn with Pillow, since Matplotlib would double `label`'s time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from petgate.imaging.labels import COLOURS, Label
from petgate.models.fepu.findings import Findings
from petgate.models.fepu.model import Labelling
from petgate.quantify.outline import face_mask

#: From the side, and from the front.
Views = tuple[NDArray[Any], ...]
BLACK_AT_THRESHOLDS = 2.0
_OPACITY, _NUMBERS_SHOWN = 0.8, 30
#: In pixels.
_WIDTH, _TALLEST, _MARGIN, _LINE = 880, 1300, 20, 22


def views_without_face(labelling: Labelling, lungs: NDArray[np.bool_] | None = None) -> Views:
    """Maximum-intensity projections of the PET, in which the face is empty but for its labelled regions.

    Args:
        labelling: Of the scan.
        lungs: A mask cut to the labelling's box, for a scan whose CT does not give them.
    """
    images = labelling.survey.images
    face = face_mask(images.pet, images.spacing_mm, lungs if images.lungs is None else images.lungs)
    for region in labelling.survey.regions:
        face[region.voxels] = False
    pet = np.where(face, 0, images.pet)
    return pet.max(axis=0), pet.max(axis=1)


def tinted(darkness: NDArray[Any], behind: Mapping[Label, NDArray[np.bool_]]) -> NDArray[Any]:
    """A projection in inverse grey, coloured wherever a label lies behind a pixel."""
    grey = 1 - np.clip(darkness, 0, 1)
    picture = np.repeat(grey[..., None], 3, axis=2)
    for label, colour in COLOURS.items():
        shown = behind[label]
        picture[shown] = _OPACITY * np.divide(colour, 255) + (1 - _OPACITY) * grey[shown, None]
    return picture


def draw_labels(labelling: Labelling, findings: Findings, titles: list[str]) -> Image.Image:
    """Maximum-intensity projections from the front and from the patient's left, with the foci's numbers.

    A pixel has the label of its hottest labelled voxel, but no organ covers a focus that counts as tumour.
    """
    images, reference = labelling.survey.images, labelling.survey.reference
    voxels = np.nonzero(foci := findings.foci[images.box])
    numbers, labels = foci[voxels], findings.labels[images.box][voxels]
    tumour = [row.region for row in findings.rows if row.in_tumour_volume]
    order = np.lexsort((images.pet[voxels], np.isin(numbers, tumour)))  # the last is painted on top
    black_suv, sizes_mm = (
        BLACK_AT_THRESHOLDS * reference.threshold_suv,
        np.multiply(foci.shape, images.spacing_mm),
    )
    per_mm = min((_WIDTH - 3 * _MARGIN) / sizes_mm[:2].sum(), _TALLEST / sizes_mm[2])
    sizes, steps = np.ceil(per_mm * sizes_mm).astype(int), per_mm * np.array(images.spacing_mm)
    titles = [*titles, f"Black is SUV {black_suv:.1f}. The face is left out."]
    top = _MARGIN + _LINE * len(titles)
    page = Image.new("RGB", (_WIDTH, top + sizes[2] + 5 * _LINE), "white")
    pen, font, bottom = ImageDraw.Draw(page), ImageFont.load_default(15), top + sizes[2]

    def write(x: float, y: float, text: str, anchor: str) -> None:
        pen.text((x, y), text, "black", font, anchor, stroke_width=2, stroke_fill="white")

    for line, title in enumerate(titles):
        write(_WIDTH / 2, _MARGIN + line * _LINE, title, "mm")
    left, projections = (_WIDTH - _MARGIN - sizes[:2].sum()) // 2, views_without_face(labelling)
    for axis, ends in enumerate((("right", "left"), ("front", "back"))):
        shown = np.zeros(projections[1 - axis].shape, np.uint8)
        shown[voxels[axis][order], voxels[2][order]] = labels[order]
        colours = tinted(projections[1 - axis] / black_suv, {label: shown == label for label in Label})
        view = Image.fromarray(np.uint8(255 * colours[::-1, ::-1].swapaxes(0, 1)))
        page.paste(view.resize((sizes[axis], sizes[2]), Image.Resampling.NEAREST), (left, top))
        pen.rectangle((left, top, right := left + sizes[axis], bottom), outline="grey")
        write(left, bottom + 4, ends[0], "la")
        write(right, bottom + 4, ends[1], "ra")
        for number in tumour[:_NUMBERS_SHOWN]:
            across, along = (voxels[n][numbers == number] for n in (axis, 2))
            write(
                right - across.min() * steps[axis] + 3,
                bottom - (along.mean() + 0.5) * steps[2],
                str(number),
                "lm",
            )
        if reference.voxels:
            centre = (np.mean(reference.voxels, axis=1) + 0.5) * steps
            write(right - centre[axis], bottom - centre[2], "+", "mm")
        left = right + _MARGIN
    pen.line((_MARGIN, y := bottom + 1.7 * _LINE, _MARGIN + 100 * per_mm, y), "black", 3)
    write(
        _MARGIN + 100 * per_mm + 6,
        y,
        "100 mm" + f"        + marks the {reference.site}" * bool(reference.voxels),
        "lm",
    )
    for place, label in enumerate(label for label in COLOURS if label != Label.NORMAL or label in labels):
        x, y = _MARGIN + place % 4 * _WIDTH // 4, bottom + (3 + place // 4) * _LINE
        pen.rectangle((x, y - 6, x + 28, y + 6), COLOURS[label])
        write(x + 36, y, " ".join(reversed(label.word.split("_"))), "lm")
    return page
