"""From SUV on any grid to what a network sees, and back."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from petgate.quantify.outline import Spacing

Image = NDArray[np.float32]


@dataclass(frozen=True)
class Preprocessing:
    """Fitted on the training scans, and stored with the model.

    Intensities become asinh(SUV / knee): linear near zero, logarithmic above, invertible everywhere.
    """

    spacing_mm: Spacing
    nac_knee_suv: float
    ac_knee_suv: float

    def encode_nac(self, suv: Tensor) -> Tensor:
        return torch.asinh(suv / self.nac_knee_suv)

    def encode_ac(self, suv: Tensor) -> Tensor:
        return torch.asinh(suv / self.ac_knee_suv)

    def decode_ac(self, encoded: Tensor) -> Tensor:
        return torch.sinh(encoded) * self.ac_knee_suv

    def to_model_grid(self, image: Image, spacing_mm: Spacing) -> Tensor:
        """The same field of view in voxels of the model's size."""
        sizes = zip(image.shape, spacing_mm, self.spacing_mm, strict=True)
        shape = tuple(max(round(count * mm / model_mm), 1) for count, mm, model_mm in sizes)
        return resize(torch.from_numpy(np.ascontiguousarray(image, np.float32)), shape)


def resize(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Linear, with averaging where voxels grow. Torch antialiases only in 2D, hence the two passes."""
    if image.shape == shape:
        return image
    in_plane = partial(torch.nn.functional.interpolate, mode="bilinear", antialias=True)
    slices = in_plane(image.permute(2, 0, 1)[None], shape[:2])[0]
    return in_plane(slices.permute(1, 2, 0)[None], shape[1:])[0]


def pad_to(image: Tensor, patch: tuple[int, int, int]) -> Tensor:
    """Add air after each axis that is shorter than a patch."""
    short = [max(side - size, 0) for side, size in zip(patch, image.shape[-3:], strict=True)]
    return torch.nn.functional.pad(image, (0, short[2], 0, short[1], 0, short[0]))
