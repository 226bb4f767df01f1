"""Pictures: a labelled projection of a scan, and what cross-validation scored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from petgate import atomic
from petgate.evaluation.report import words
from petgate.models.fepu.labels import Label
from petgate.models.fepu.model import Labelling

#: Later ones are drawn on top.
_COLOURS = {
    Label.BONE: "#E69F00",
    Label.BRAIN: "#5D3A9B",
    Label.HEART: "#CC79A7",
    Label.KIDNEY_LEFT: "#0072B2",
    Label.KIDNEY_RIGHT: "#56B4E9",
    Label.BLADDER: "#009E73",
    Label.OTHER: "#D52B00",
}
BLACK_AT_THRESHOLDS, _OPACITY = 2.0, 0.8
#: In the metadata of each picture, so that it is known for ours.
MAKER = "petgate label"


def tinted(darkness: NDArray[Any], behind: Mapping[Label, NDArray[np.bool_]]) -> NDArray[Any]:
    """A projection in inverse grey, coloured wherever a label lies behind a pixel."""
    grey = 1 - np.clip(darkness, 0, 1)
    picture = np.repeat(grey[..., None], 3, axis=2)
    for label, colour in _COLOURS.items():
        shown = behind[label]
        picture[shown] = _OPACITY * np.array(to_rgb(colour)) + (1 - _OPACITY) * grey[shown, None]
    return picture


def label_keys() -> list[Patch | Line2D]:
    return [Patch(color=colour, label=words(label.word)) for label, colour in _COLOURS.items()]


def plot_projection(labelling: Labelling, shape: tuple[int, ...], title: str, path: Path) -> None:
    """Maximum-intensity projections from the front and from the patient's left. No organ covers `other`."""
    images, reference = labelling.survey.images, labelling.survey.reference
    labels, black_suv = labelling.paint(shape)[images.box], BLACK_AT_THRESHOLDS * reference.threshold_suv
    sizes_mm = np.multiply(images.pet.shape, images.spacing_mm)
    figure = Figure(figsize=(8, 2 + 7 * min(sizes_mm[2] / sizes_mm[:2].sum(), 1.6)), layout="constrained")
    figure.suptitle(title, fontsize="medium", wrap=True)
    views = figure.subplots(1, 2, sharey=True, width_ratios=sizes_mm[:2].tolist())
    for axis, (axes, ends) in enumerate(zip(views, (("right", "left"), ("front", "back")), strict=True)):
        picture = tinted(
            images.pet.max(axis=1 - axis) / black_suv,
            {label: (labels == label).any(axis=1 - axis) for label in Label},
        )
        extent = (0, sizes_mm[axis], 0, sizes_mm[2])
        axes.imshow(picture[::-1].swapaxes(0, 1), origin="lower", extent=extent, interpolation="nearest")
        axes.set_xlabel(f"{ends[0]}  ←  mm  →  {ends[1]}")
        if reference.voxels:
            centre_mm = (np.mean(reference.voxels, axis=1) + 0.5) * images.spacing_mm
            axes.plot(sizes_mm[axis] - centre_mm[axis], centre_mm[2], "k+")
    views[0].set_ylabel(f"mm; black is SUV {black_suv:.1f}")
    keys = label_keys()
    keys += [Line2D([], [], color="k", marker="+", linestyle="", label=reference.site)] * bool(
        reference.voxels
    )
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": MAKER})


def plot_validation(record: Mapping[str, float], recipe: str, simulated: bool, path: Path) -> None:
    scores = {
        key.removesuffix(".accuracy"): 100 * v for key, v in record.items() if key.endswith(".accuracy")
    }
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(list(scores), list(scores.values())), fmt="%.1f", label_type="center", color="white"
    )
    axes.set(xlim=(0, 100), xlabel="Accuracy on training patients left out in turn, %")
    axes.set_title(f"Training of {recipe}" + " (simulated data)" * simulated)
    with atomic.staged(path) as partial:
        figure.savefig(partial, dpi=100)
