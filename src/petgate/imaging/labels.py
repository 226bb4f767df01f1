"""What the numbers in organ, lesion and FEPU maps mean."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

#: Voxels that touch at a face, an edge or a corner belong together.
NEIGHBOURS = np.ones((3, 3, 3), bool)


class Organ(IntEnum):
    REST = 1
    BRAIN = 2
    LUNG = 3
    HEART = 4
    KIDNEY_LEFT = 5
    KIDNEY_RIGHT = 6
    LIVER = 7
    BLADDER = 8


def connected_parts(mask: NDArray[Any]) -> NDArray[np.int32]:
    """Number the connected parts of a mask from 1."""
    return ndimage.label(mask, NEIGHBOURS)[0]


def is_binary(values: Sequence[int], parts: int, patients_values: Sequence[Sequence[int]]) -> bool:
    """Whether a lesion mask's one value means 'lesion', rather than the number of the one that is left.

    `values` are the mask's own non-zero values, and `patients_values` those of each of the patient's masks.
    """
    if len(values) != 1:
        return False
    if values[0] == 255 or (values[0] == 1 and parts > 1):
        return True
    single = all(len(others) <= 1 for others in patients_values)
    return single and (parts > 1 or len({*chain(*patients_values)} - {255}) == 1)


class Label(IntEnum):
    """An organ has the same number here as in an organ mask."""

    OTHER = 1
    BRAIN = 2
    HEART = 4
    KIDNEY_LEFT = 5
    KIDNEY_RIGHT = 6
    BLADDER = 8
    BONE = 9
    NORMAL = 10  # physiological but in none of these organs, such as bowel; only a reader gives it

    @property
    def word(self) -> str:
        return self.name.lower()


#: What the classifier chooses among, in the order of every table of scores. Bone is read off the CT.
CLASSES = (Label.OTHER, Label.BRAIN, Label.BLADDER, Label.HEART, Label.KIDNEY_LEFT, Label.KIDNEY_RIGHT)
ORGANS = CLASSES[1:]
#: Where disease must end up.
SUSPECT = (Label.OTHER, Label.BONE)
#: Red, green and blue, wherever labels are shown. Later ones are drawn on top.
COLOURS = {
    Label.BONE: (230, 159, 0),
    Label.NORMAL: (143, 168, 70),
    Label.BRAIN: (93, 58, 155),
    Label.HEART: (204, 121, 167),
    Label.KIDNEY_LEFT: (0, 114, 178),
    Label.KIDNEY_RIGHT: (86, 180, 233),
    Label.BLADDER: (0, 158, 115),
    Label.OTHER: (213, 43, 0),
}


def fill_slices(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """With the holes of each slice of an (x, y, z) mask filled; several times as fast as by dilation."""
    planes = np.pad(~np.moveaxis(mask, 2, 0), ((0, 0), (1, 1), (1, 1)), constant_values=True)
    within = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    spaces, _ = ndimage.label(planes, within)
    return np.ascontiguousarray(np.moveaxis((spaces != spaces[:, :1, :1])[:, 1:-1, 1:-1], 0, 2))
