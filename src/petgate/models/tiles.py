"""Running a network over a whole scan: on the network's own voxels, and in overlapping tiles."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from petgate.models.model import Image

Shape = tuple[int, int, int]
_VOXELS_AT_ONCE = 300_000


def to_spacing(image: Image, spacing_mm: Sequence[float], wanted_mm: Sequence[float]) -> Tensor:
    """The field of view of a 3D image, in voxels of as nearly the wanted size as fill it."""
    sizes = zip(image.shape, spacing_mm, wanted_mm, strict=True)
    shape = tuple(max(round(count * mm / wanted), 1) for count, mm, wanted in sizes)
    return resize(torch.from_numpy(np.ascontiguousarray(image, np.float32)), shape)


def resize(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A 3D image in another shape over the same field of view: linear, with averaging where voxels grow.

    Torch antialiases only in 2D, hence the two passes.
    """
    if image.shape == shape:
        return image
    in_plane = partial(torch.nn.functional.interpolate, mode="bilinear", antialias=True)
    slices = in_plane(image.permute(2, 0, 1)[None], shape[:2])[0]
    return in_plane(slices.permute(1, 2, 0)[None], shape[1:])[0]


def pad_to(image: Tensor, patch: tuple[int, int, int]) -> Tensor:
    """Add air after each axis of (..., x, y, z) that is shorter than a patch, which is in voxels."""
    short = [max(side - size, 0) for side, size in zip(patch, image.shape[-3:], strict=True)]
    return torch.nn.functional.pad(image, (0, short[2], 0, short[1], 0, short[0]))


@torch.inference_mode()
def apply_in_tiles(network: Callable[[Tensor], Tensor], image: Tensor, tile: Shape, overlap: Shape) -> Tensor:
    """Blend overlapping tiles of an (x, y, z) image, trusting each least at its faces.

    Args:
        network: Takes and gives (batch, 1, x, y, z), on the CPU.
        image: On the model's grid.
        tile, overlap: In voxels along (x, y, z).
    """
    padded = pad_to(image, tile)
    ramps = [torch.minimum(torch.arange(side), torch.arange(side).flip(0)) + 0.5 for side in tile]
    window = torch.einsum("x,y,z->xyz", *ramps)
    total, weight = torch.zeros_like(padded), torch.zeros_like(padded)
    places = list(product(*map(_spans, padded.shape, tile, overlap)))
    batch = max(_VOXELS_AT_ONCE // math.prod(tile), 1)
    for first in range(0, len(places), batch):
        group = places[first : first + batch]
        outputs = network(torch.stack([padded[place] for place in group])[:, None])
        for place, output in zip(group, outputs[:, 0], strict=True):
            total[place].addcmul_(output, window)
            weight[place] += window
    x, y, z = image.shape
    return (total / weight)[:x, :y, :z]


def _spans(size: int, side: int, overlap: int) -> list[slice]:
    """Evenly spread spans that cover an axis and share at least `overlap` voxels."""
    count = math.ceil((size - side) / (side - overlap)) + 1
    return [slice(start, start + side) for start in np.linspace(0, size - side, count).round().astype(int)]
