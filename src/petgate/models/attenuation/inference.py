"""Applying a network to a whole scan, patch by patch."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.attenuation.preprocessing import pad_to

_VOXELS_AT_ONCE = 300_000


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def apply_in_patches(
    network: nn.Module, image: Tensor, patch: tuple[int, int, int], overlap: tuple[int, int, int]
) -> Tensor:
    """Blend overlapping patches of an (x, y, z) image, trusting each least at its faces."""
    device = next(network.parameters()).device
    padded = pad_to(image, patch)
    ramps = [torch.minimum(torch.arange(side), torch.arange(side).flip(0)) + 0.5 for side in patch]
    window = torch.einsum("x,y,z->xyz", *ramps)
    total, weight = torch.zeros_like(padded), torch.zeros_like(padded)
    places = list(product(*map(_spans, padded.shape, patch, overlap)))
    batch = max(_VOXELS_AT_ONCE // math.prod(patch), 1)
    for first in range(0, len(places), batch):
        group = places[first : first + batch]
        patches = torch.stack([padded[place] for place in group])[:, None]
        # Full float32 on a GPU too, so that a verdict holds wherever the model is served.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = network(patches.to(device)).cpu()
        for place, output in zip(group, outputs[:, 0], strict=True):
            total[place] += output * window
            weight[place] += window
    x, y, z = image.shape
    return (total / weight)[:x, :y, :z]


def _spans(size: int, side: int, overlap: int) -> list[slice]:
    """Evenly spread spans that cover an axis and share at least `overlap` voxels."""
    count = math.ceil((size - side) / (side - overlap)) + 1
    return [slice(start, start + side) for start in np.linspace(0, size - side, count).round().astype(int)]
