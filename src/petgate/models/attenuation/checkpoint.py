"""The state of a training run between two iterations, in one safetensors file."""

import json
from collections.abc import Sequence
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.optim import Optimizer

from petgate import atomic
from petgate.models.attenuation.devices import portable

#: One point a checkpoint: `iteration`, and each loss and validation figure by name.
Curves = list[dict[str, float]]


def save_checkpoint(path: Path, networks: nn.Module, optimisers: Sequence[Optimizer], curves: Curves) -> None:
    tensors = {f"networks/{name}": tensor for name, tensor in networks.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for parameter, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": tensor for name, tensor in moments.items()}
    with atomic.staged(path) as partial:
        save_file(portable(tensors), partial, {"curves": json.dumps(curves)})


def restore_checkpoint(path: Path, networks: nn.Module, optimisers: Sequence[Optimizer]) -> Curves:
    weights = {}
    states = [optimiser.state_dict() for optimiser in optimisers]
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (not a dict)
            owner, name = key.split("/", 1)
            if owner == "networks":
                weights[name] = file.get_tensor(key)
            else:
                parameter, moment = name.split("/")
                states[int(owner)]["state"].setdefault(int(parameter), {})[moment] = file.get_tensor(
                    key
                ).clone()
        curves: Curves = json.loads(file.metadata()["curves"])
    networks.load_state_dict(weights)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(state)
    return curves
