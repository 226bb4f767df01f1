"""The voxel grid on which tissues are painted, each over the ones before."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.labels import Organ
from petgate.simulation.projector import Floats
from petgate.simulation.shapes import Point, Points

AIR_HU = -1000.0
#: A random field repeats after this many of its features.
_LATTICE = 32
#: In lattice steps: wide enough that the lattice does not show.
_FIELD_SIGMA = 0.6

Axes = tuple[Floats, Floats, Floats]


def random_field(axes: Axes, feature_mm: float, rng: np.random.Generator) -> Floats:
    """Smooth noise of unit variance. It is a function of position, so every grid samples the same field."""
    field = rng.standard_normal((_LATTICE,) * 3, np.float32)
    for axis in axes:
        steps = (axis[:, None] / feature_mm - np.arange(_LATTICE) + _LATTICE / 2) % _LATTICE - _LATTICE / 2
        weights = np.exp(-0.5 * np.minimum((steps / _FIELD_SIGMA) ** 2, 50))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        field = np.tensordot(field, weights.astype(np.float32), axes=(0, 1))
    return field


@dataclass(frozen=True)
class Region(Points):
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
        self.whole = Region(points.x, points.y, points.z, (slice(None),) * 3, axes)
        self.voxel_mm = voxel_mm
        self.suv = np.zeros(points.x.shape, np.float32)
        self.hu = np.full(points.x.shape, AIR_HU, np.float32)
        self.organs: NDArray[np.uint8] = np.zeros(points.x.shape, np.uint8)
        self.lesions: NDArray[np.uint8] = np.zeros(points.x.shape, np.uint8)
        self._spans = [
            (position.min(axis=others), position.max(axis=others))
            for position, others in ((points.x, (1, 2)), (points.y, (0, 2)), (points.z, (0, 1)))
        ]

    def region(self, centre: Point, reach: Point) -> Region:
        """All voxels within `reach` of `centre` on each axis; empty if the scan does not go there."""
        box = []
        for (lowest, highest), middle, half in zip(self._spans, centre, reach, strict=True):
            margin = half + self.voxel_mm
            planes = np.flatnonzero((highest >= middle - margin) & (lowest <= middle + margin))
            box.append(slice(planes[0], planes[-1] + 1) if planes.size else slice(0, 0))
        x, y, z = (np.ascontiguousarray(p[tuple(box)]) for p in (self.whole.x, self.whole.y, self.whole.z))
        axes = self.whole.axes
        return Region(x, y, z, tuple(box), (axes[0][box[0]], axes[1][box[1]], axes[2][box[2]]))

    def paint(
        self,
        region: Region,
        distance: Floats,
        hu: float | Floats,
        suv: float | Floats,
        label: Organ | None = None,
        radius_mm: float = np.inf,
    ) -> Floats:
        """Mix a tissue into each voxel by the share that the shape covers, and return those shares.

        A soft edge swells things that are thin beside a voxel; their `radius_mm` undoes that.
        """
        swelling_mm = self.voxel_mm**2 / (16 * radius_mm)
        share = np.clip(0.5 - (distance + swelling_mm) / self.voxel_mm, 0, 1)
        for image, value in ((self.hu[region.box], hu), (self.suv[region.box], suv)):
            image += share * (value - image)
        if label is not None:
            self.organs[region.box][share >= 0.5] = label
        return share.astype(np.float32, copy=False)
