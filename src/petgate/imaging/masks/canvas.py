"""Collecting structures into one organ map and one lesion map on a PET's grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Organ, connected_parts
from petgate.imaging.masks.names import ORGAN_OF_ROLE
from petgate.imaging.masks.structure import Patch, patches_of, place
from petgate.imaging.volume import Volume

#: Two structures that share this much of the smaller are two drawings of one lesion.
_SAME_LESION = 0.5


class Canvas:
    def __init__(self, grid: Volume) -> None:
        self.grid = grid
        self.organs = np.zeros(grid.array.shape, np.uint8)
        self.lesions = np.zeros(grid.array.shape, np.uint16)
        self.has_body = False
        self.merged = 0  # structures that were joined to a lesion already drawn
        self._last_lesion = 0

    def add_organ(self, role: str, patch: Patch) -> bool:
        """False if it lies outside the grid. The body never covers an organ."""
        placed = place(patch, self.grid)
        if placed is None:
            return False
        box, inside = placed
        organ, view = ORGAN_OF_ROLE[role], self.organs[box]
        view[inside & (view <= Organ.REST)] = organ
        self.has_body |= organ is Organ.REST
        return True

    def keep_organs(self, earlier: NDArray[Any]) -> None:
        """Add from an earlier map, which has a body, whatever has not been drawn here."""
        drawn = np.unique(self.organs)
        kept = (earlier > Organ.REST) & ~np.isin(earlier, drawn) & (self.organs <= Organ.REST)
        self.organs[kept] = earlier[kept]
        if not self.has_body:
            self.organs[(earlier > 0) & (self.organs == 0)] = Organ.REST
        self.has_body = True

    def add_lesion(self, patch: Patch, number: int | None = None) -> bool:
        """False if it lies outside the grid. Without a number it takes the next free one."""
        placed = place(patch, self.grid)
        if placed is None:
            return False
        box, inside = placed
        view = self.lesions[box]
        if number is None:
            shared = np.bincount(view[inside], minlength=2)
            other = int(shared[1:].argmax()) + 1
            if shared[other] and shared[other] >= _SAME_LESION * min(
                inside.sum(), (self.lesions == other).sum()
            ):
                number = other
                self.merged += 1
            else:
                number = self._last_lesion + 1
        self._last_lesion = max(self._last_lesion, number)
        view[inside & (view == 0)] = number
        return True


def parts_of(patch: Patch, joined_within_mm: float = 0.0) -> list[Patch]:
    """Split on the mask's own grid, where neighbours are still apart."""
    widths = np.maximum(joined_within_mm / np.linalg.norm(patch.affine[:3, :3], axis=0), 1).astype(int)
    parts = connected_parts(ndimage.maximum_filter(patch.array, list(widths))) * patch.array
    return list(patches_of(parts, patch.affine).values())
