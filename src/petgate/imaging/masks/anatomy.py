"""Whether the numbers of an organ map mean what petgate takes them to. Every tool has its own.

Sizes are shares of the body's cross-section, so they hold for a child and for a scan of part of the body.
A patient may have one anomaly, such as a transplanted kidney or situs inversus; a wrong numbering has
several, or puts organs in an order that no body has.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.errors import BadInput
from petgate.imaging.body import SKIN_SUV
from petgate.imaging.labels import Organ
from petgate.imaging.volume import Volume

_COARSEST_MM = 6.0
_MISFITS_SHOWN = 3
#: Less is a sliver at the edge of the scan, or a stray.
_SMALLEST_ML = 2.0
#: Of what the PET shows in the same slices. A trunk without arms is twice this; liver or lungs are below it.
_SMALLEST_BODY = 1 / 3
#: The same for one that ends within the scan at both ends, as lungs do, which are large in a thin chest.
_SMALLEST_SHORT_BODY = 1 / 2

_KIDNEYS = (Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT)
_CHEST = (Organ.LUNG, Organ.HEART)
#: An upper and a lower organ: those that share no level, that may share one, and that can be inverted.
_APART = (
    *product([Organ.BRAIN], [*_CHEST, Organ.LIVER, *_KIDNEYS, Organ.BLADDER]),
    *product([*_CHEST, Organ.LIVER], [Organ.BLADDER]),
)
_ADJACENT = tuple(product(_CHEST, [Organ.LIVER, *_KIDNEYS]))
_USUAL = (*product([Organ.LIVER], _KIDNEYS), *product(_KIDNEYS, [Organ.BLADDER]))
#: The least and the most of the body's cross-section that an organ takes where it is widest.
_SHARES = {
    Organ.BRAIN: (0.08, 1.0),
    Organ.LUNG: (0.05, 1.0),
    Organ.HEART: (0.0, 0.33),
    **dict.fromkeys(_KIDNEYS, (0.0, 0.14)),
    Organ.BLADDER: (0.0, 0.33),
}
#: How far an organ's centre may lie to the right of the midline, in radii of the body. A kidney is at 0.45.
_SIDES = {
    Organ.KIDNEY_LEFT: (-np.inf, 0.15),
    Organ.KIDNEY_RIGHT: (-0.15, np.inf),
    Organ.LIVER: (-0.15, np.inf),
    Organ.HEART: (-np.inf, 0.2),
    **dict.fromkeys((Organ.BRAIN, Organ.BLADDER), (-0.3, 0.3)),
}
#: Air-filled lung takes up no more than the body at large, of any tracer.
_HOTTEST_LUNG = 2.0
#: Raised arms have about this many times the brain's volume above it, at most.
_MOST_ABOVE_BRAIN = 5.0
_LARGEST_BRAIN_ML = 2_200.0


@dataclass(frozen=True)
class _Measures:
    bottom: float  # these three in slices
    middle: float
    top: float
    volume_ml: float
    share: float  # of the body's cross-section, at most
    rightward: float  # from the midline, in radii of the body
    uptake: float  # over the body's, by their medians
    above: float  # how much of the body lies above it, in its own volumes
    whole: bool  # it reaches neither end of the map


def require_anatomy(organs: NDArray[Any], ac: Volume, source: Path | str, declared: bool = False) -> None:
    """Refuse a map whose anatomy does not fit `Organ`.

    Args:
        organs: (x, y, z) on the grid of `ac`, with labels up to the largest `Organ`. Any may be absent.
        ac: Corrected PET in SUVbw.
        source: For the message.
        declared: The user has said what the numbers mean. If not, to lack a body is itself an anomaly, since
            label 1 as the body is what sets petgate's numbering apart.
    """
    steps = [max(int(_COARSEST_MM / mm), 1) for mm in ac.spacing_mm]
    coarse = tuple(slice(None, None, step) for step in steps)
    organs, suv, voxel_ml = organs[coarse], ac.array[coarse], ac.voxel_ml * float(np.prod(steps))
    has_body = bool((organs == Organ.REST).any())
    misfits = list(_body_misfits(organs, suv)) if has_body else []
    if not misfits and (organs > Organ.REST).any():
        body = organs > 0 if has_body else (organs > 0) | (suv > SKIN_SUV)
        found: dict[Organ, _Measures] = {
            organ: _measure(mask, body, suv, voxel_ml)
            for organ in Organ
            if organ is not Organ.REST
            if np.count_nonzero(mask := organs == organ) * voxel_ml >= _SMALLEST_ML
        }
        anomalies = dict(_anomalies(found))
        # Few tracers but FDG enter the brain, so a cold one only bears out another doubt.
        if anomalies and Organ.BRAIN in found and found[Organ.BRAIN].uptake < 1:
            anomalies["uptake"] = f"the {_named(Organ.BRAIN)} has less uptake than the body"
        if not (has_body or declared):
            anomalies["body"] = f"there is no {_named(Organ.REST)}"
        misfits = list(_impossibilities(found)) or [*anomalies.values()] * (len(anomalies) > 1)
    if misfits:
        numbers = ", ".join(f"{organ.value} {_word(organ)}" for organ in Organ)
        raise BadInput(
            source,
            "the labels do not fit the anatomy, as in another tool's map, or a mirrored or shifted one: "
            + "; ".join(misfits[:_MISFITS_SHOWN]),
            f"Import it with its numbers under organ_labels in a --names file, or use {numbers}",
        )


def _word(organ: Organ) -> str:
    return "body" if organ is Organ.REST else " ".join(reversed(organ.name.lower().split("_")))


def _named(organ: Organ) -> str:
    return f"{_word(organ)} (label {organ.value})"


def _body_misfits(organs: NDArray[Any], suv: NDArray[Any]) -> Iterator[str]:
    rest, inner = organs == Organ.REST, organs > Organ.REST
    levels = rest.any(axis=(0, 1))
    # The second threshold holds if the PET is in another unit, which is for others to report.
    shown = suv > max(SKIN_SUV, 0.1 * float(np.median(suv[rest])))
    ends = np.flatnonzero(shown.any(axis=(0, 1)) | levels)[[0, -1]]
    least = _SMALLEST_BODY if levels[ends].any() else _SMALLEST_SHORT_BODY
    around = ndimage.maximum_filter(inner, (3, 3, 1)) & ~inner
    if np.count_nonzero(organs[:, :, levels]) < least * np.count_nonzero(shown[:, :, levels]):
        yield f"the {_named(Organ.REST)} is far smaller than the patient"
    elif 2 * np.count_nonzero((around & rest)[:, :, levels]) < np.count_nonzero(around[:, :, levels]):
        yield f"the {_named(Organ.REST)} does not surround the organs"


def _measure(
    mask: NDArray[np.bool_], body: NDArray[np.bool_], suv: NDArray[Any], voxel_ml: float
) -> _Measures:
    x, _, z = np.nonzero(mask)
    areas = np.count_nonzero(body, axis=(0, 1))
    own = np.bincount(z, minlength=len(areas))
    midline = np.nonzero(body[:, :, own > 0])[0].mean()
    ends = np.flatnonzero(areas)[[0, -1]]
    bottom, middle, top = np.percentile(z, [25, 50, 95])  # so that stray voxels do not count
    return _Measures(
        bottom,
        middle,
        top,
        volume_ml=len(z) * voxel_ml,
        share=float(own.max() / areas[own.argmax()]),
        rightward=float((x.mean() - midline) / np.sqrt(areas[z].mean() / np.pi)),
        uptake=float(np.median(suv[mask]) / max(np.median(suv[body]), 1e-6)),
        above=float(areas[z.max() + 1 :].sum() / own.sum()),
        whole=not own[ends].any(),
    )


def _impossibilities(found: Mapping[Organ, _Measures]) -> Iterator[str]:
    for upper, lower in (*_APART, *_ADJACENT):
        if upper in found and lower in found:
            highest = found[upper].bottom if (upper, lower) in _APART else found[upper].top
            if found[lower].middle > highest:
                yield f"the {_named(upper)} does not lie above the {_named(lower)}"
    if all(kidney in found and _is_displaced(kidney, found[kidney]) for kidney in _KIDNEYS):
        yield "the left and right kidney are swapped (labels 5 and 6)"


def _is_displaced(organ: Organ, measures: _Measures) -> bool:
    leftmost, rightmost = _SIDES.get(organ, (-np.inf, np.inf))
    return not leftmost <= measures.rightward <= rightmost


def _anomalies(found: Mapping[Organ, _Measures]) -> Iterator[tuple[str, str]]:
    """Each with its kind. Those of one kind count once, as one condition may cause them all."""
    for organ, measures in found.items():
        least, most = _SHARES.get(organ, (0, 1))
        if measures.share > most or (measures.whole and measures.share < least):
            size = "large" if measures.share > most else "small"
            yield "size", f"the {_named(organ)} is too {size}, at {measures.share:.0%} of the body's section"
        if _is_displaced(organ, measures):
            side = "right" if measures.rightward > 0 else "left"
            yield "side", f"the {_named(organ)} lies on the patient's {side}"
    for upper, lower in _USUAL:
        if upper in found and lower in found and found[lower].middle > found[upper].top:
            yield "level", f"the {_named(lower)} lies above the {_named(upper)}"
    brain, lung, heart = map(found.get, (Organ.BRAIN, *_CHEST))
    if brain and brain.above > _MOST_ABOVE_BRAIN:
        yield "level", f"the {_named(Organ.BRAIN)} is not in the head"
    if brain and brain.volume_ml > _LARGEST_BRAIN_ML:
        yield "size", f"the {_named(Organ.BRAIN)} is too large, at {brain.volume_ml:,.0f} mL"
    if lung and heart and lung.whole and heart.top > lung.top:
        yield "level", f"the {_named(Organ.HEART)} reaches higher than the {_named(Organ.LUNG)}"
    if lung and lung.uptake > _HOTTEST_LUNG:
        yield "uptake", f"the {_named(Organ.LUNG)} has {lung.uptake:.1f} times the body's uptake"
    # Cysts enlarge both kidneys. Elsewhere 5 or 6 is often the liver.
    enlarged = [kidney for kidney in _KIDNEYS if kidney in found and found[kidney].share > _SHARES[kidney][1]]
    if len(enlarged) == 1 and Organ.LIVER not in found:
        yield "liver", f"there is no {_named(Organ.LIVER)}"
