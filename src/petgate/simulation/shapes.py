"""Shapes as signed distances in mm: negative inside. A minimum joins shapes; a maximum intersects them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from petgate.simulation.projector import Floats

Point = tuple[float, float, float]
#: Rows of (z, half width, front y, back y), from the feet up.
Profile = Sequence[tuple[float, float, float, float]]

#: Trunks are squarer than an ellipse, whose exponent is 2.
_SECTION_EXPONENT = 2.5
_EPSILON = 1e-6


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
        """`lean` is how far the shape shifts in x and y for each mm up."""
        z = self.z - centre[2]
        offsets = (self.x - centre[0] - lean[0] * z, self.y - centre[1] - lean[1] * z, z)
        squares = [(offset / radius) ** 2 + _EPSILON for offset, radius in zip(offsets, radii, strict=True)]
        level = np.sqrt(squares[0] + squares[1] + squares[2])
        slope = np.sqrt(squares[0] / radii[0] ** 2 + squares[1] / radii[1] ** 2 + squares[2] / radii[2] ** 2)
        return level * (level - 1) / slope

    def tube(self, path: Sequence[Point], radius: float | Sequence[float]) -> Floats:
        """A tube through the points, with one radius or one for each point."""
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
        return np.maximum(bottom - self.z, self.z - top)

    def by_height(self, heights: Sequence[float], values: Sequence[float]) -> Floats:
        """A table read at each point's z. Looking up whole millimetres is several times faster."""
        table = np.interp(np.arange(heights[0], heights[-1] + 1), heights, values).astype(np.float32)
        return table.take((self.z - float(heights[0] - 0.5)).astype(np.intp), mode="clip")


def blend(first: Floats, second: Floats, width_mm: float) -> Floats:
    """Join two shapes, filling the crease between them."""
    overlap = np.maximum(width_mm - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width_mm)


def bands(position_mm: Floats, period_mm: float, width_mm: float) -> Floats:
    """Evenly spaced layers, such as ribs or discs."""
    return np.abs(position_mm - period_mm * np.rint(position_mm / period_mm)) - width_mm / 2
