"""What the numbers in organ and lesion masks mean."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


class Organ(IntEnum):
    REST = 1
    BRAIN = 2
    LUNG = 3
    HEART = 4
    KIDNEY_LEFT = 5
    KIDNEY_RIGHT = 6
    LIVER = 7
    BLADDER = 8


#: Voxels that touch at a face, an edge or a corner belong together.
NEIGHBOURS = np.ones((3, 3, 3), bool)


def connected_parts(mask: NDArray[Any]) -> NDArray[np.int32]:
    """Number the connected parts of a mask from 1."""
    return ndimage.label(mask, NEIGHBOURS)[0]
