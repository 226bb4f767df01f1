"""A training patient's trunk, kept with the model to find the liver by.

An atlas is coarse, ends below the shoulders and is in no physical unit: it holds no face and no header.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.models.fepu.images import Floats, Images, Mask, lattice

STEP_MM = 8.0
#: The frame's origin is the top of the liver, on the trunk's long axis. The chin is over 220 mm above it.
LOW_MM, HIGH_MM = np.array([-168.0, -136.0, -400.0]), np.array([168.0, 136.0, 168.0])
POINTS_MM = lattice((LOW_MM, HIGH_MM), STEP_MM)
#: The trunk's axis is the middle of the body over this length below the origin.
_AXIS_OVER_MM = 150.0
#: Wide enough to hold the liver's edges and what lies beyond them.
_LIVER_MARGIN_MM = 32.0
_SMALLEST_LIVER_ML = 600.0
_FULL = 255


@dataclass(frozen=True, eq=False)
class Atlas:
    """Arrays on `POINTS_MM`."""

    likeness: NDArray[np.uint8]  # a channel for the PET, and one for the CT if there was one
    liver: Mask
    seen: Mask

    @cached_property
    def trunk(self) -> Mask:
        """Leaves out the corners, where arms may or may not be."""
        return self.seen & (np.linalg.norm(POINTS_MM[..., :2] / HIGH_MM[:2], axis=-1) <= 1)

    @cached_property
    def around_liver(self) -> Mask:
        return self.trunk & (ndimage.distance_transform_edt(~self.liver, STEP_MM) <= _LIVER_MARGIN_MM)

    def samples(self, where: Mask, count: int) -> tuple[Floats, Floats]:
        """Points (n, 3) scattered over a part, always the same ones, and their likeness (channel, n)."""
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(where))[:count]
        chosen.sort()
        return POINTS_MM.reshape(-1, 3)[chosen], self.likeness.reshape(-1, where.size)[:, chosen] / _FULL

    def liver_at(self, points_mm: Floats) -> Floats:
        indices = np.moveaxis((points_mm - LOW_MM) / STEP_MM, -1, 0)
        return ndimage.map_coordinates(self.liver.astype(np.float32), indices, order=1)


def build_atlas(images: Images, liver: Mask, lungs: Mask) -> Atlas | None:
    """None unless the whole liver is in view."""
    slices = np.flatnonzero(liver.any(axis=(0, 1)))
    if liver.sum() * images.voxel_ml < _SMALLEST_LIVER_ML or liver[:, :, [0, -1]].any():
        return None
    points_mm = POINTS_MM + trunk_origins(images, np.array([slices[-1] * images.spacing_mm[2]]))[0]
    seen = images.in_view(points_mm)
    if lungs.any():  # in a child the lattice would reach the face
        seen &= points_mm[..., 2] <= np.flatnonzero(lungs.any(axis=(0, 1)))[-1] * images.spacing_mm[2]
    likeness = np.stack([images.sample(channel, points_mm) * seen for channel in images.likeness])
    return Atlas(
        np.rint(_FULL * likeness).astype(np.uint8),
        images.sample(liver.view(np.uint8), points_mm) >= 0.5,
        seen,
    )


def trunk_origins(images: Images, heights_mm: Floats) -> Floats:
    """Where the frame's origin would be, (n, 3), if the liver's top were at each height."""
    slices_mm = np.arange(images.pet.shape[2]) * images.spacing_mm[2]
    middles_mm = np.clip(heights_mm - _AXIS_OVER_MM / 2, 0, images.length_mm)
    windows = np.abs(slices_mm - middles_mm[:, None]) <= _AXIS_OVER_MM / 2
    centres = []
    for axis in (0, 1):
        # Weighting by uptake discounts fat, which would pull the axis into the belly.
        profile = (images.tissue * np.minimum(images.likeness[0], 0.3)).sum(axis=1 - axis) @ windows.T + 1e-9
        centres.append(np.arange(len(profile)) @ profile / profile.sum(axis=0) * images.spacing_mm[axis])
    return np.column_stack([*centres, heights_mm])
