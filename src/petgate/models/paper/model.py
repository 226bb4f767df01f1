"""A network that was trained on patches: its preprocessing, and its way over a whole scan in tiles."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from petgate.models.model import Image, Prediction, read_model_settings
from petgate.models.paper.kind import PATCH_MULTIPLE, PaperRecipe
from petgate.models.paper.networks import build_generator
from petgate.models.tiles import Shape, apply_in_tiles, resize, to_spacing
from petgate.models.training import NETWORK_FORMAT, NetworkModel
from petgate.quantify.outline import Spacing, body_box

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
        return to_spacing(image, spacing_mm, self.spacing_mm)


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
        device = next(self.network.parameters()).device
        image = apply_in_tiles(lambda tiles: self.network(tiles.to(device)).cpu(), image, *tiling)
        corrected = np.zeros(nac.shape, np.float32)
        corrected[box] = resize(self.preprocessing.decode_ac(image).clamp(min=0), nac[box].shape).numpy()
        return Prediction(corrected)
