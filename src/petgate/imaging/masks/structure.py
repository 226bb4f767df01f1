"""A named mask: what its name means, and how it is drawn on a PET's grid."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from pydantic import field_validator
from scipy import ndimage

from petgate.imaging.labels import Organ, connected_parts
from petgate.imaging.volume import Volume
from petgate.settings import Record, read_settings

Role = Literal[
    "lesion", "ignore", "body", "brain", "lung", "heart", "kidney_left", "kidney_right", "liver", "bladder"
]
ORGAN_OF_ROLE = {"body" if organ is Organ.REST else organ.name.lower(): organ for organ in Organ}

_SIDE = "(l|r|lt|rt|left|right)"
#: Whole names only, as TotalSegmentator, AAPM TG-263 and plain English spell them. "Liver_PRV",
#: "gallbladder" and "GTV_Edema" must stay unknown.
_BUILT_IN: dict[Role, str] = {
    "lesion": r"(lesions?|(fdg[- ]avid )?tumou?rs?|gtv( ?(p|n|t|m|mass|primary|nodes?|tumou?r))?)( ?\d+)?",
    "body": "body|external|body trunc|body extremities",
    "brain": "brain",
    "lung": rf"lungs?|lung {_SIDE}|{_SIDE} lung|lung (upper|middle|lower) lobe {_SIDE}",
    "heart": rf"heart|heart myocardium|heart (atrium|ventricle) {_SIDE}",
    "kidney_left": "kidney (l|lt|left)|(l|lt|left) kidney",
    "kidney_right": "kidney (r|rt|right)|(r|rt|right) kidney",
    "liver": "liver",
    "bladder": "bladder|urinary bladder",
}

Box = tuple[slice, ...]
_MOST_SAMPLES_AN_AXIS = 5

#: Two structures that share this much of the smaller are two drawings of one lesion.
_SAME_LESION = 0.5


class NameMap(Record):
    """A site's own words and numbers. They win over the built-in names."""

    structures: dict[str, Role] = {}  # noqa: RUF012 (pydantic copies it)
    #: If given, this alone says what the numbers in organ label maps mean.
    organ_labels: dict[int, Role] = {}  # noqa: RUF012

    @field_validator("structures", "organ_labels", mode="before")
    @classmethod
    def _in_any_spelling(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {str(name): plain_name(str(role)).replace(" ", "_") for name, role in given.items()}

    @field_validator("structures")
    @classmethod
    def _one_role_a_name(cls, given: dict[str, Role]) -> dict[str, Role]:
        roles: dict[str, Role] = {}
        for name, role in given.items():
            if roles.setdefault(plain_name(name), role) != role:
                raise ValueError(f"'{name}' is given twice, in two spellings, with different meanings")
        return roles

    def role_of(self, name: str) -> Role | None:
        plain = plain_name(name)
        built_in = (role for role, pattern in _BUILT_IN.items() if re.fullmatch(pattern, plain))
        return self.structures.get(plain) or next(built_in, None)


def read_name_map(path: Path | None) -> NameMap:
    return NameMap() if path is None else read_settings(path, NameMap)


def plain_name(name: str) -> str:
    """Case, spaces and underscores do not count. A hyphen does: "Lung-GTV" is a subtraction."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


@dataclass(frozen=True, eq=False)
class CroppedMask:
    """A mask cut to its bounding box: a hundred lesions must not cost a hundred whole volumes."""

    array: NDArray[np.bool_]
    affine: NDArray[np.float64]
    interpolated: bool = False  # between contours that skip slices

    @classmethod
    def cut(cls, array: NDArray[np.bool_], affine: NDArray[np.float64], box: Box) -> "CroppedMask":
        return cls(array, affine @ from_matvec(np.eye(3), [side.start for side in box]))


@dataclass(frozen=True)
class Structure:
    name: str
    #: Called only for the structures that are used. None if it is empty.
    draw: Callable[[], CroppedMask | None]
    coded_role: str | None = None  # by the standard's code, which counts where the name is unknown


def patches_of(labels: NDArray[Any], affine: NDArray[np.float64]) -> dict[int, CroppedMask]:
    return {
        number: CroppedMask.cut(labels[box] == number, affine, box)
        for number, box in enumerate(ndimage.find_objects(labels), 1)
        if box
    }


def patch_of(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> CroppedMask | None:
    return patches_of(mask.view(np.uint8), affine).get(1)


def place(patch: CroppedMask, grid: Volume) -> tuple[Box, NDArray[np.bool_]] | None:
    """The grid's voxels that lie mostly inside the mask; None if it is outside the grid.

    A mask too small to fill half of any voxel keeps the one at its middle, so that it does not vanish.
    """
    to_grid = np.linalg.inv(grid.affine) @ patch.affine
    corners = apply_affine(to_grid, list(product(*((-0.5, size - 0.5) for size in patch.array.shape))))
    low = np.clip(np.floor(corners.min(axis=0)), 0, grid.array.shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, grid.array.shape).astype(int)
    if (high <= low).any():
        return None
    to_patch = np.linalg.inv(to_grid) @ from_matvec(np.eye(3), low)
    # As many samples as the mask has voxels across one of the grid's; an odd number, so never a tie.
    across = np.ceil(np.linalg.norm(to_patch[:3, :3], axis=0) - 0.05).astype(int) | 1
    offsets = [(np.arange(count) + 0.5) / count - 0.5 for count in np.minimum(across, _MOST_SAMPLES_AN_AXIS)]
    hits = np.zeros(high - low, np.uint8)
    samples = list(product(*offsets))
    for offset in samples:
        shifted = to_patch @ from_matvec(np.eye(3), offset)
        hits += ndimage.affine_transform(
            patch.array.view(np.uint8), shifted, output_shape=hits.shape, order=0, mode="grid-constant"
        )
    inside = hits > len(samples) // 2
    if not inside.any():
        voxels = np.argwhere(patch.array)
        middle = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
        index = np.rint(apply_affine(to_grid, middle)).astype(int)
        if (index < low).any() or (index >= high).any():
            return None
        inside[tuple(index - low)] = True
    return tuple(slice(*ends) for ends in zip(low, high, strict=True)), inside


class MaskCanvas:
    def __init__(self, grid: Volume) -> None:
        self.grid = grid
        self.organs = np.zeros(grid.array.shape, np.uint8)
        self.lesions = np.zeros(grid.array.shape, np.uint16)
        self.has_body = False
        self.merged = 0  # structures that were joined to a lesion already drawn
        self._last_lesion = 0

    def add_organ(self, role: str, patch: CroppedMask) -> bool:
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

    def add_lesion(self, patch: CroppedMask, number: int | None = None) -> bool:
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


def parts_of(patch: CroppedMask, joined_within_mm: float = 0.0) -> list[CroppedMask]:
    """Split on the mask's own grid, where neighbours are still apart."""
    widths = np.maximum(joined_within_mm / np.linalg.norm(patch.affine[:3, :3], axis=0), 1).astype(int)
    parts = connected_parts(ndimage.maximum_filter(patch.array, list(widths))) * patch.array
    return list(patches_of(parts, patch.affine).values())
