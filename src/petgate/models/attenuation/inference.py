"""Applying a network to a whole scan, tile by tile."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.attenuation.preprocessing import pad_to
from petgate.models.attenuation.recipe import PATCH_MULTIPLE

Shape = tuple[int, int, int]
_VOXELS_AT_ONCE = 300_000
#: Bounds memory, at a gigabyte or two in the `paper` profile's networks.
_LARGEST_SLAB_VOXELS = 1_500_000
#: Thick slabs have a smaller share of their slices near a face, so they need not overlap by half.
_MOST_SHARED_SLICES = 12


def slabs(shape: tuple[int, ...], patch: Shape) -> tuple[Shape, Shape]:
    """A tile and its overlap: whole cross-sections if they fit, and exactly as thick as a training patch.

    No thicker: a network that has always seen a patch's top and bottom goes far wrong without them.
    """
    tile = [max(PATCH_MULTIPLE * math.ceil(shape[axis] / PATCH_MULTIPLE), patch[axis]) for axis in (0, 1)]
    while tile[0] * tile[1] * patch[2] > _LARGEST_SLAB_VOXELS and tile != list(patch[:2]):
        axis = int(tile[1] - patch[1] > tile[0] - patch[0])
        tile[axis] -= PATCH_MULTIPLE
    x, y, z = half(patch)
    return (tile[0], tile[1], patch[2]), (x, y, min(z, _MOST_SHARED_SLICES))


def half(patch: Shape) -> Shape:
    """With this overlap the blend is as accurate as with any denser one."""
    return patch[0] // 2, patch[1] // 2, patch[2] // 2


@torch.inference_mode()
def apply_in_tiles(network: nn.Module, image: Tensor, tile: Shape, overlap: Shape) -> Tensor:
    """Blend overlapping tiles of an (x, y, z) image, trusting each least at its faces."""
    device = next(network.parameters()).device
    padded = pad_to(image, tile)
    ramps = [torch.minimum(torch.arange(side), torch.arange(side).flip(0)) + 0.5 for side in tile]
    window = torch.einsum("x,y,z->xyz", *ramps)
    total, weight = torch.zeros_like(padded), torch.zeros_like(padded)
    places = list(product(*map(_spans, padded.shape, tile, overlap)))
    batch = max(_VOXELS_AT_ONCE // math.prod(tile), 1)
    for first in range(0, len(places), batch):
        group = places[first : first + batch]
        outputs = network(torch.stack([padded[place] for place in group])[:, None].to(device)).cpu()
        for place, output in zip(group, outputs[:, 0], strict=True):
            total[place].addcmul_(output, window)
            weight[place] += window
    x, y, z = image.shape
    return (total / weight)[:x, :y, :z]


def _spans(size: int, side: int, overlap: int) -> list[slice]:
    """Evenly spread spans that cover an axis and share at least `overlap` voxels."""
    count = math.ceil((size - side) / (side - overlap)) + 1
    return [slice(start, start + side) for start in np.linspace(0, size - side, count).round().astype(int)]
