"""A network that was trained on patches: its preprocessing, and its way over a whole scan in tiles."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.model import Image, Prediction, read_model_settings
from petgate.models.paper.kind import PATCH_MULTIPLE, PaperRecipe
from petgate.models.paper.networks import build_generator
from petgate.models.training import NETWORK_FORMAT, NetworkModel
from petgate.quantify.outline import Spacing, body_box

Shape = tuple[int, int, int]
_VOXELS_AT_ONCE = 300_000
#: Bounds memory, at a gigabyte or two in the `paper` profile's networks.
_LARGEST_SLAB_VOXELS = 1_500_000
#: Thick slabs have a smaller share of their slices near a face, so they need not overlap by half.
_MOST_SHARED_SLICES = 12

#: A user's network is stored beside the weights, under this name.
OWN_NETWORK = "network.py"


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
        """The field of view of an (x, y, z) image, in voxels of the model's size."""
        sizes = zip(image.shape, spacing_mm, self.spacing_mm, strict=True)
        shape = tuple(max(round(count * mm / model_mm), 1) for count, mm, model_mm in sizes)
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


def slabs(shape: tuple[int, ...], patch: Shape) -> tuple[Shape, Shape]:
    """A tile and its overlap: whole cross-sections if they fit, and exactly as thick as a training patch.

    No thicker: a network that has always seen a patch's top and bottom goes far wrong without them.

    Args:
        shape, patch: Of the image and of a training patch, in voxels along (x, y, z), as the results are.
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
    """Blend overlapping tiles of an (x, y, z) image, trusting each least at its faces.

    Args:
        network: Takes and gives (batch, 1, x, y, z).
        image: In transformed intensity, on the model's grid.
        tile, overlap: In voxels along (x, y, z).
    """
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


@dataclass(frozen=True, eq=False)
class PaperModel(NetworkModel):
    recipe: PaperRecipe
    preprocessing: Preprocessing

    @classmethod
    def load(cls, folder: Path) -> "PaperModel":
        """From the files that `save` wrote. It runs any stored network: go through `StoredModel`."""
        settings = read_model_settings(folder, NETWORK_FORMAT)
        recipe = PaperRecipe(**settings["recipe"])
        network = build_generator(recipe, folder / OWN_NETWORK if recipe.has_own_network else None)
        return cls(network, recipe, Preprocessing(**settings["preprocessing"])).with_weights(folder)

    def _predict(self, nac: Image, spacing_mm: Spacing, header: object) -> Prediction:
        box, patch, overlap = body_box(nac, spacing_mm), self.recipe.patch, self.recipe.overlap
        image = self.preprocessing.encode_nac(self.preprocessing.to_model_grid(nac[box], spacing_mm))
        tiling = (patch, overlap) if overlap else slabs(image.shape, patch)
        image = apply_in_tiles(self.network, image, *tiling)
        corrected = np.zeros(nac.shape, np.float32)
        corrected[box] = resize(self.preprocessing.decode_ac(image).clamp(min=0), nac[box].shape).numpy()
        return Prediction(corrected)
