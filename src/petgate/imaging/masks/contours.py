"""From closed contours to a solid: holes within a slice, and the slices that were skipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.measure import grid_points_in_poly, points_in_poly

from petgate.errors import BadInput
from petgate.imaging.labels import connected_parts

Points = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: Two outlines that are nowhere further apart are one, stored twice and perhaps rounded.
_SAME_OUTLINE_MM = 1.0
#: How `grid_points_in_poly` marks a point that is inside and not on the path.
_INTERIOR = 1
_POINTS_COMPARED = 500

#: Beyond this, the shape between two contours is anybody's guess.
_FARTHEST_FILLED_MM = 20.0
#: Beside parts that span slices, a flat one of fewer voxels is a speck that a threshold has left.
_SPECK_VOXELS = 9
#: Two outlines are alike if they share this much of their union.
_ALIKE = 0.7
#: No two lesions face each other flatly over this many times their distance.
_WIDEST_CLEFT = 10


def fill_slice(
    outlines: Sequence[Points], shape: tuple[int, int], pixel_mm: Points, exclusive: bool, source: Path
) -> Mask:
    """The pixels whose centres lie in a slice's contours, or on the path of one (DICOM PS3.3 C.8.8.6.3).

    A contour inside another is a hole, and one inside a hole an island. A keyhole needs no care.

    Args:
        outlines: Each (points, 2), in pixels.
        shape: Of the result.
        pixel_mm: The two sides of a pixel.
        exclusive: They are CLOSEDPLANAR_XOR, so where two cross, what they share is outside. Otherwise it
            is inside.
        source: The file, for messages.
    """
    distinct: list[Points] = []
    for outline in sorted(map(_once_round, outlines), key=_area, reverse=True):
        if not any(_same(outline * pixel_mm, other * pixel_mm) for other in distinct):
            distinct.append(outline)
        elif exclusive:
            cause = "a structure has the same XOR contour twice, which may be a copy or may cancel it"
            raise BadInput(source, cause, "Export it with each contour once, or as DICOM SEG")
    depths: list[int] = []
    for outline in distinct:
        larger = () if exclusive else zip(distinct, depths, strict=False)
        around = [depth for other, depth in larger if _within(outline * pixel_mm, other * pixel_mm)]
        depths.append(max(around, default=-1) + 1)
    mask, paths = np.zeros((2, *shape), bool)
    for depth, outline in sorted(zip(depths, distinct, strict=True), key=lambda pair: pair[0]):
        low, high = np.floor(outline.min(axis=0)).astype(int), np.ceil(outline.max(axis=0)).astype(int) + 1
        box = tuple(map(slice, low, high))
        where = grid_points_in_poly(high - low, outline - low, binarize=False)
        interior = where == _INTERIOR
        mask[box][interior] = ~mask[box][interior] if exclusive else depth % 2 == 0
        paths[box] |= where > _INTERIOR
    return mask | paths


def _area(outline: Points) -> float:
    x, y = (outline - outline[0]).T
    return float(abs(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)


def _once_round(outline: Points) -> Points:
    """A path that runs round twice would enclose nothing."""
    half = len(outline) // 2
    return (
        outline[:half] if half > 2 and np.array_equal(outline[:half], outline[half : 2 * half]) else outline
    )


def _box_within(inner_mm: Points, outer_mm: Points) -> bool:
    margins = [inner_mm.min(axis=0) - outer_mm.min(axis=0), outer_mm.max(axis=0) - inner_mm.max(axis=0)]
    return bool(np.min(margins) >= -_SAME_OUTLINE_MM)


def _same(one_mm: Points, other_mm: Points) -> bool:
    """Whatever their first points, directions and numbers of points."""
    pairs = ((one_mm, other_mm), (other_mm, one_mm))
    return all(_box_within(*pair) for pair in pairs) and all(_on_path(_probes(a), b) for a, b in pairs)


def _within(inner_mm: Points, outer_mm: Points) -> bool:
    if not _box_within(inner_mm, outer_mm):
        return False
    probes = _probes(inner_mm)
    outside = ~points_in_poly(probes, outer_mm)
    return not outside.all() and _on_path(probes[outside], outer_mm)


def _probes(outline: Points) -> Points:
    """Corners and the middles of sides: a shape that fills another's notch has all its corners on it."""
    every = len(outline) // _POINTS_COMPARED + 1
    return np.concatenate([outline[::every], ((outline + np.roll(outline, -1, axis=0)) / 2)[::every]])


def _on_path(points_mm: Points, outline_mm: Points) -> bool:
    sides = np.roll(outline_mm, -1, axis=0) - outline_mm
    squares = np.maximum((sides**2).sum(axis=1), 1e-12)

    def distance_mm(point: Points) -> float:
        along = np.clip(((point - outline_mm) * sides).sum(axis=1) / squares, 0, 1)
        return float(np.linalg.norm(outline_mm + along[:, None] * sides - point, axis=1).min())

    return all(distance_mm(point) <= _SAME_OUTLINE_MM for point in points_mm)


@dataclass(frozen=True)
class _Gap:
    """Empty slices between two parts that face each other."""

    parts: tuple[int, int]  # the lower and the upper
    slices: tuple[int, int]  # on which they face each other
    both_flat: bool
    width_mm: float  # of the wider of those that are one slice thick, or else of what the two faces share

    @property
    def stride(self) -> int:
        return self.slices[1] - self.slices[0]


def fill_skipped_slices(mask: Mask, spacing_mm: Points, source: Path) -> Mask:
    """Interpolate where a structure was contoured only every few slices; keep the gaps between lesions.

    The sign of skipping is a contour that has no neighbour, but others at like distances above and below;
    or a cut of one slice straight through the structure, if it is wide, recurs or parts one contour from it.

    Args:
        mask: (x, y, slice), as drawn.
        spacing_mm: Of its three axes.
        source: The file, for messages.

    Raises:
        BadInput: If lone contours lie close together, but show no such rhythm or are too far apart to fill.
    """
    parts = connected_parts(mask)
    gaps = _gaps(parts, spacing_mm)
    strides = [
        gap.stride
        for below in gaps
        for above in gaps
        if below.slices[1] == above.slices[0] and below.parts[1] == above.parts[0]
        if max(below.stride, above.stride) < 2 * min(below.stride, above.stride)
        for gap in (below, above)
    ]
    usual = np.median(strides) if strides else 0
    filled = mask.copy()
    for gap in gaps:
        apart_mm, in_rhythm = gap.stride * spacing_mm[2], gap.stride < 2 * usual
        close = gap.stride == 2 or apart_mm - spacing_mm[2] <= gap.width_mm / 2
        if in_rhythm and apart_mm <= _FARTHEST_FILLED_MM:
            filled[:, :, gap.slices[0] + 1 : gap.slices[1]] |= _between(parts, gap, spacing_mm)
        elif gap.both_flat and (in_rhythm or close):
            cause = (
                f"a structure has lone contours {apart_mm:.3g} mm apart on slices of {spacing_mm[2]:.3g} mm, "
                "which may be one solid or several"
            )
            remedy = "Interpolate the contours before exporting, or give each lesion its own structure"
            raise BadInput(source, cause, remedy)
    cuts = _cuts(parts, spacing_mm)
    for cut in cuts:
        recurs = any(cut.parts[1] == other.parts[0] or cut.parts[0] == other.parts[1] for other in cuts)
        to_lone_contour = any(gap.parts == cut.parts for gap in gaps)
        if recurs or to_lone_contour or cut.width_mm >= _WIDEST_CLEFT * spacing_mm[2]:
            filled[:, :, cut.slices[0] + 1 : cut.slices[1]] |= _between(parts, cut, spacing_mm)
    return filled


def _cuts(parts: NDArray[np.int32], spacing_mm: Points) -> list[_Gap]:
    """Where one part ends, a slice is empty, and another part goes on with a like outline."""
    cuts = []
    for lower, (*box, own) in enumerate(ndimage.find_objects(parts), 1):
        low, high = own.stop - 1, own.stop + 1
        if high >= parts.shape[2]:
            continue
        face = parts[(*box, low)] == lower
        facing = np.bincount(parts[(*box, high)][face], minlength=2)[1:]
        upper, shared = int(facing.argmax()) + 1, int(facing.max())
        if shared < _SPECK_VOXELS or (parts[:, :, low + 1] == upper).any():
            continue
        if shared >= _ALIKE * (face.sum() + (parts[:, :, high] == upper).sum() - shared):
            cuts.append(_Gap((lower, upper), (low, high), False, float(_width_mm(shared, spacing_mm))))
    return cuts


def _width_mm(voxels: ArrayLike, spacing_mm: Points) -> Points:
    """The diameter of a disc of that many."""
    return 2 * np.sqrt(np.asarray(voxels) * spacing_mm[0] * spacing_mm[1] / np.pi)


def _gaps(parts: NDArray[np.int32], spacing_mm: Points) -> list[_Gap]:
    """Those beside a part that is one slice thick."""
    boxes = dict(enumerate(ndimage.find_objects(parts), 1))
    flat = {part: box for part, box in boxes.items() if box[2].stop - box[2].start == 1}
    voxels = np.bincount(parts.ravel())
    if len(flat) < len(boxes):
        flat = {part: box for part, box in flat.items() if voxels[part] >= _SPECK_VOXELS}
    widths_mm = _width_mm(voxels, spacing_mm)
    gaps: dict[_Gap, None] = {}
    for part, (*box, own) in flat.items():
        footprint = parts[(*box, own.start)] == part
        column = parts[tuple(box)][footprint]  # (pixel, slice)
        occupied = np.flatnonzero(column.any(axis=0))
        for z in (*occupied[occupied < own.start][-1:], *occupied[occupied > own.start][:1]):
            for other in np.setdiff1d(column[:, z], [0]).tolist():
                (low, lower), (high, upper) = sorted([(own.start, part), (int(z), other)])
                width_mm = max(widths_mm[one] for one in (part, other) if one in flat)
                # No lesion is a thin disc; but contours further apart than they are wide share no solid.
                if (high - low - 1) * spacing_mm[2] <= width_mm:
                    gaps[_Gap((lower, upper), (low, high), other in flat, float(width_mm))] = None
    return list(gaps)


def _between(parts: NDArray[np.int32], gap: _Gap, spacing_mm: Points) -> Mask:
    """Shape-based interpolation: the signed distances to the two outlines are blended."""

    def depth_mm(part: int, z: int) -> Points:
        inside = np.pad(parts[:, :, z] == part, 1)
        inwards, outwards = (
            ndimage.distance_transform_edt(side, spacing_mm[:2]) for side in (inside, ~inside)
        )
        return (inwards - outwards)[1:-1, 1:-1, None]

    lower, upper = map(depth_mm, gap.parts, gap.slices)
    share = np.arange(1, gap.stride) / gap.stride
    return (1 - share) * lower + share * upper > 0
