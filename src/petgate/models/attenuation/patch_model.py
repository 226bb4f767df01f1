"""A network that was trained on patches, with its preprocessing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from petgate.models.attenuation.inference import apply_in_tiles, slabs
from petgate.models.attenuation.model import AttenuationModel
from petgate.models.attenuation.networks import build_generator
from petgate.models.attenuation.preprocessing import Image, Preprocessing, resize
from petgate.models.attenuation.recipe import Recipe
from petgate.quantify.outline import Spacing, body_box

#: A user's network is stored beside the weights, under this name.
OWN_NETWORK = "network.py"


@dataclass(frozen=True, eq=False)
class PatchModel(AttenuationModel):
    recipe: Recipe
    preprocessing: Preprocessing
    network: nn.Module

    @classmethod
    def untrained(cls, settings: dict[str, Any], folder: Path) -> "PatchModel":
        recipe = Recipe(**settings["recipe"])
        network = build_generator(recipe, folder / OWN_NETWORK if recipe.has_own_network else None)
        return cls(recipe, Preprocessing(**settings["preprocessing"]), network)

    def _correct(self, nac: Image, spacing_mm: Spacing) -> Image:
        box, patch, overlap = body_box(nac, spacing_mm), self.recipe.patch, self.recipe.overlap
        image = self.preprocessing.encode_nac(self.preprocessing.to_model_grid(nac[box], spacing_mm))
        tiling = (patch, overlap) if overlap else slabs(image.shape, patch)
        image = apply_in_tiles(self.network, image, *tiling)
        corrected = np.zeros(nac.shape, np.float32)
        corrected[box] = resize(self.preprocessing.decode_ac(image).clamp(min=0), nac[box].shape).numpy()
        return corrected
