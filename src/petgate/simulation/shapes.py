"""Shapes as signed distances in mm, negative inside, and the voxel grid on which they are painted.

A minimum joins shapes, and a maximum intersects them. Each tissue is painted over the ones before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.labels import Organ
from petgate.tomography.scanner import Floats

Point = tuple[float, float, float]
#: Rows of (z, half width, front y, back y), from the feet up.
Profile = Sequence[tuple[float, float, float, float]]

#: Trunks are squarer than an ellipse, whose exponent is 2.
_SECTION_EXPONENT = 2.5
_EPSILON = 1e-6

AIR_HU = -1000.0
#: A random field repeats after this many of its features.
_LATTICE = 32
#: In lattice steps: wide enough that the lattice does not show.
_FIELD_SIGMA = 0.6

Axes = tuple[Floats, Floats, Floats]


@dataclass(frozen=True)
class Points:
    """Positions in the reference body, as three arrays that broadcast together.

    The reference body is 1750 mm tall. x is 0 on the midline, y at mid-depth and z at the top of the head.
    """

    x: Floats
    y: Floats
    z: Floats

    def mirrored(self) -> "Points":
        """Points on which a shape drawn on the right appears on both sides."""
        return Points(np.abs(self.x), self.y, self.z)

    def ellipsoid(self, centre: Point, radii: Point, lean: tuple[float, float] = (0.0, 0.0)) -> Floats:
        """`centre` and `radii` are (x, y, z) in mm. `lean` is the shift in x and y for each mm up."""
        z = self.z - centre[2]
        offsets = (self.x - centre[0] - lean[0] * z, self.y - centre[1] - lean[1] * z, z)
        squares = [(offset / radius) ** 2 + _EPSILON for offset, radius in zip(offsets, radii, strict=True)]
        level = np.sqrt(squares[0] + squares[1] + squares[2])
        slope = np.sqrt(squares[0] / radii[0] ** 2 + squares[1] / radii[1] ** 2 + squares[2] / radii[2] ** 2)
        return level * (level - 1) / slope

    def tube(self, path: Sequence[Point], radius: float | Sequence[float]) -> Floats:
        """A tube through (x, y, z) points, with one radius or one for each point; all in mm."""
        radii = np.broadcast_to(radius, len(path)).tolist()
        distance = np.full((1, 1, 1), np.inf, np.float32)
        for (start, first), (end, last) in pairwise(zip(path, radii, strict=True)):
            dx, dy, dz = (b - a for a, b in zip(start, end, strict=True))
            x, y, z = self.x - start[0], self.y - start[1], self.z - start[2]
            along = np.clip((x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz), 0, 1)
            to_axis = np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2 + (z - along * dz) ** 2)
            distance = np.minimum(distance, to_axis - (first + along * (last - first)))
        return distance

    def column(self, profile: Profile) -> Floats:
        """A stack of rounded cross-sections."""
        heights, widths, fronts, backs = np.transpose(profile)
        half_width, front, back = (self.by_height(heights, row) for row in (widths, fronts, backs))
        x, y = np.abs(self.x) + _EPSILON, np.abs(self.y - (front + back) / 2)
        level = (x / half_width) ** _SECTION_EXPONENT + (2 * y / (front - back)) ** _SECTION_EXPONENT
        across = np.sqrt(x * x + y * y) * (1 - level ** (-1 / _SECTION_EXPONENT))
        return np.maximum(across, self.slab(profile[0][0], profile[-1][0]))

    def slab(self, bottom: float, top: float) -> Floats:
        """All that lies between two heights, given as z in mm."""
        return np.maximum(bottom - self.z, self.z - top)

    def by_height(self, heights: Sequence[float], values: Sequence[float]) -> Floats:
        """A table of `values` at rising `heights` in mm, read at each point's z.

        Looking up whole millimetres is several times faster than interpolating.
        """
        table = np.interp(np.arange(heights[0], heights[-1] + 1), heights, values).astype(np.float32)
        return table.take((self.z - float(heights[0] - 0.5)).astype(np.intp), mode="clip")


def blend(first: Floats, second: Floats, width_mm: float) -> Floats:
    """Join two shapes, filling the crease between them."""
    overlap = np.maximum(width_mm - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width_mm)


def bands(position_mm: Floats, period_mm: float, width_mm: float) -> Floats:
    """Evenly spaced layers, such as ribs or discs."""
    return np.abs(position_mm - period_mm * np.rint(position_mm / period_mm)) - width_mm / 2


def random_field(axes: Axes, feature_mm: float, rng: np.random.Generator) -> Floats:
    """Smooth noise of unit variance. It is a function of position, so every grid samples the same field.

    Args:
        axes: The voxels' positions in mm along x, along y and along z. The field is (x, y, z).
        feature_mm: The size of its bumps.
        rng: Chooses the field.
    """
    field = rng.standard_normal((_LATTICE,) * 3, np.float32)
    for axis in axes:
        steps = (axis[:, None] / feature_mm - np.arange(_LATTICE) + _LATTICE / 2) % _LATTICE - _LATTICE / 2
        weights = np.exp(-0.5 * np.minimum((steps / _FIELD_SIGMA) ** 2, 50))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        field = np.tensordot(field, weights.astype(np.float32), axes=(0, 1))
    return field


@dataclass(frozen=True)
class Block(Points):
    """A box of the canvas. Working in boxes keeps small organs cheap."""

    box: tuple[slice, ...]
    axes: Axes

    def noise(self, feature_mm: float, rng: np.random.Generator) -> Floats:
        return random_field(self.axes, feature_mm, rng)

    def mottle(self, feature_mm: float, spread: float, rng: np.random.Generator) -> Floats:
        """A positive factor with a mean of 1, whose logarithm has the SD `spread`."""
        return np.exp(spread * self.noise(feature_mm, rng) - spread**2 / 2)


class Canvas:
    """Activity, density and labels on a grid whose voxels know their place in the reference body."""

    def __init__(self, points: Points, axes: Axes, voxel_mm: float) -> None:
        """An empty canvas of air.

        Args:
            points: Each voxel's place in the reference body, as three (x, y, z) arrays in mm.
            axes: The same before rolling and deforming, as one row for each axis.
            voxel_mm: The side of a cube of a voxel's volume, in the reference body.
        """
        self.whole = Block(points.x, points.y, points.z, (slice(None),) * 3, axes)
        self.voxel_mm = voxel_mm
        self.suv = np.zeros(points.x.shape, np.float32)
        self.hu = np.full(points.x.shape, AIR_HU, np.float32)
        self.organs: NDArray[np.uint8] = np.zeros(points.x.shape, np.uint8)
        self.lesions: NDArray[np.uint8] = np.zeros(points.x.shape, np.uint8)
        self._spans = [
            (position.min(axis=others), position.max(axis=others))
            for position, others in ((points.x, (1, 2)), (points.y, (0, 2)), (points.z, (0, 1)))
        ]

    def region(self, centre: Point, reach: Point) -> Block:
        """All voxels within `reach` of `centre`, both (x, y, z) in mm; empty beyond the scan."""
        box = []
        for (lowest, highest), middle, half in zip(self._spans, centre, reach, strict=True):
            margin = half + self.voxel_mm
            planes = np.flatnonzero((highest >= middle - margin) & (lowest <= middle + margin))
            box.append(slice(planes[0], planes[-1] + 1) if planes.size else slice(0, 0))
        x, y, z = (np.ascontiguousarray(p[tuple(box)]) for p in (self.whole.x, self.whole.y, self.whole.z))
        axes = self.whole.axes
        return Block(x, y, z, tuple(box), (axes[0][box[0]], axes[1][box[1]], axes[2][box[2]]))

    def paint(
        self,
        region: Block,
        distance: Floats,
        hu: float | Floats,
        suv: float | Floats,
        label: Organ | None = None,
        radius_mm: float = np.inf,
    ) -> Floats:
        """Mix a tissue into each voxel by the share that the shape covers, and return those shares.

        Args:
            region: The box to paint in. Arrays are (x, y, z) of its shape.
            distance: To the shape's surface in mm, negative inside.
            hu, suv: The tissue's density and SUVbw: one value, or one for each voxel.
            label: For voxels that are at least half covered.
            radius_mm: Of a thing that is thin beside a voxel, which a soft edge would otherwise swell.
        """
        swelling_mm = self.voxel_mm**2 / (16 * radius_mm)
        share = np.clip(0.5 - (distance + swelling_mm) / self.voxel_mm, 0, 1)
        for image, value in ((self.hu[region.box], hu), (self.suv[region.box], suv)):
            image += share * (value - image)
        if label is not None:
            self.organs[region.box][share >= 0.5] = label
        return share.astype(np.float32, copy=False)
