"""A trained model of either kind, and the folder that stores it without pickle."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save_file
from torch import nn

from petgate.errors import BadInput
from petgate.models.attenuation.devices import default_device, full_precision, portable, to_device
from petgate.models.attenuation.preprocessing import Image
from petgate.quantify.outline import Spacing

#: Format 2 adds `physics`, and patch models without an overlap. In format 3, `physics` has another network.
FORMAT = 3
_SETTINGS, _WEIGHTS = "model.json", "weights.safetensors"


class AttenuationModel(ABC):
    """A dataclass of `network`, and of settings that are dataclasses themselves."""

    network: nn.Module

    def correct(self, nac: Image, spacing_mm: Spacing) -> Image:
        """Corrected SUV on the grid of `nac`: uncorrected SUV, axes to the right, front and head."""
        self.network.eval()
        with torch.inference_mode(), full_precision():
            return self._correct(nac, spacing_mm)

    @abstractmethod
    def _correct(self, nac: Image, spacing_mm: Spacing) -> Image: ...

    @classmethod
    @abstractmethod
    def untrained(cls, settings: dict[str, Any], folder: Path) -> "AttenuationModel": ...

    def save(self, folder: Path) -> None:
        names = [field.name for field in fields(self) if field.name != "network"]  # type: ignore[arg-type]
        settings = {"format": FORMAT} | {name: asdict(getattr(self, name)) for name in names}
        (folder / _SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        save_file(portable(self.network.state_dict()), folder / _WEIGHTS)

    @staticmethod
    def load(folder: Path) -> "AttenuationModel":
        # Both kinds import this module.
        from petgate.models.attenuation.patch_model import PatchModel
        from petgate.models.attenuation.physics.model import PhysicsModel

        settings = json.loads((folder / _SETTINGS).read_text(), object_hook=_with_tuples)
        if settings["format"] > FORMAT:
            raise BadInput(folder / _SETTINGS, "a newer petgate wrote this model", "Upgrade petgate")
        kind = PhysicsModel if settings["recipe"]["network"] == "physics" else PatchModel
        model = kind.untrained(settings, folder)
        model.network.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
        to_device(model.network, default_device())
        return model


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
