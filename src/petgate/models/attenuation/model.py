"""A trained model: its network and preprocessing, and the folder that stores them without pickle."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save_file
from torch import nn

from petgate.errors import BadInput
from petgate.models.attenuation.inference import apply_in_patches, default_device
from petgate.models.attenuation.networks import build_generator
from petgate.models.attenuation.preprocessing import Image, Preprocessing, resize
from petgate.models.attenuation.recipe import Recipe
from petgate.quantify.outline import Spacing, body_box

FORMAT = 1
_SETTINGS, _WEIGHTS, _OWN_NETWORK = "model.json", "weights.safetensors", "network.py"


@dataclass(frozen=True, eq=False)
class AttenuationModel:
    recipe: Recipe
    preprocessing: Preprocessing
    network: nn.Module

    def correct(self, nac: Image, spacing_mm: Spacing) -> Image:
        """Corrected SUV on the grid of `nac`: uncorrected SUV, axes to the right, front and head."""
        box = body_box(nac, spacing_mm)
        image = self.preprocessing.encode_nac(self.preprocessing.to_model_grid(nac[box], spacing_mm))
        image = apply_in_patches(self.network.eval(), image, self.recipe.patch, self.recipe.overlap)
        corrected = np.zeros(nac.shape, np.float32)
        corrected[box] = resize(self.preprocessing.decode_ac(image).clamp(min=0), nac[box].shape).numpy()
        return corrected

    def save(self, folder: Path, own_network: Path | None = None) -> None:
        settings = {
            "format": FORMAT,
            "recipe": asdict(self.recipe),
            "preprocessing": asdict(self.preprocessing),
        }
        (folder / _SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        save_file(portable(self.network.state_dict()), folder / _WEIGHTS)
        if own_network is not None:
            shutil.copyfile(own_network, folder / _OWN_NETWORK)

    @classmethod
    def load(cls, folder: Path) -> "AttenuationModel":
        recipe, preprocessing = read_model_settings(folder)
        network = build_generator(recipe, folder / _OWN_NETWORK if recipe.has_own_network else None)
        network.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
        return cls(recipe, preprocessing, to_device(network, default_device()))


def read_model_settings(folder: Path) -> tuple[Recipe, Preprocessing]:
    def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

    settings = json.loads((folder / _SETTINGS).read_text(), object_hook=with_tuples)
    if settings["format"] > FORMAT:
        raise BadInput(folder / _SETTINGS, "a newer petgate wrote this model", "Upgrade petgate")
    return Recipe(**settings["recipe"]), Preprocessing(**settings["preprocessing"])


def to_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Channels last makes 3D convolutions and pooling several times faster on a CPU."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last_3d)
    return network.to(device)


def portable(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Unshared, contiguous copies on the CPU, as safetensors needs them."""
    return {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
