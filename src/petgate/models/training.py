"""What all attenuation networks share: their device, training pairs, loop, checkpoints and files."""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.optim import Optimizer

from petgate.device import default_device
from petgate.errors import BadInput
from petgate.models.model import THE_RECIPE, Curves, Image, Inputs, Prediction, save_settings
from petgate.outputs import INTERNAL, writing
from petgate.quantify.outline import Spacing, body_box, tissue_mask
from petgate.tomography.reconstruction import SILENT, ScannerHeader
from petgate.workers import OnProgress

if TYPE_CHECKING:
    from petgate.cohort.study import Study
    from petgate.imaging.volume import Provenance

_Module = TypeVar("_Module", bound=nn.Module)


_WARM_UP_SHARE = 0.05
#: Of `model.json`, for networks of every kind.
NETWORK_FORMAT = 5
_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True, eq=False)
class Pair:
    """One scan in SUV, axes (x, y, z). Only `physics` learns from the CT and the maps."""

    nac: Image
    ac: Image
    spacing_mm: Spacing
    ct_hu: Image | None = None
    lesions: NDArray[Any] | None = None
    nac_header: ScannerHeader = SILENT
    ac_header: ScannerHeader = SILENT
    lungs: NDArray[np.bool_] | None = None  # without their lesions

    @classmethod
    def of(cls, study: "Study") -> "Pair":
        assert study.nac
        nac, ac = study.nac, study.ac
        return cls(
            nac.array,
            ac.array,
            ac.spacing_mm,
            nac_header=scanner_header(nac.provenance),
            ac_header=scanner_header(ac.provenance),
        )

    @classmethod
    def with_anatomy(cls, study: "Study") -> "Pair":
        from petgate.imaging.labels import Organ, connected_parts

        lesions = connected_parts(study.lesions > 0)
        lungs = (study.organs == Organ.LUNG) & (lesions == 0)
        return replace(cls.of(study), ct_hu=study.ct_hu, lesions=lesions, lungs=lungs)

    def without_air(self) -> "Pair":
        box = body_box(self.nac, self.spacing_mm)
        return Pair(self.nac[box].copy(), self.ac[box].copy(), self.spacing_mm)


@dataclass(frozen=True, eq=False)
class NetworkModel(ABC):
    """A `Model` for attenuation correction. A subclass's fields, but for networks, are its settings."""

    network: nn.Module

    def predict(self, inputs: Inputs) -> Prediction:
        return self._in_full_precision(
            inputs.pet.array, inputs.pet.spacing_mm, scanner_header(inputs.pet.provenance)
        )

    def correct(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader = SILENT) -> Image:
        """Corrected SUV on the grid of `nac`.

        Args:
            nac: Uncorrected SUV, (x, y, z) with axes to the patient's right, front and head.
            spacing_mm: Along those axes.
            header: What is known of its scanner and reconstruction.
        """
        return self._in_full_precision(nac, spacing_mm, header).voxels

    def _in_full_precision(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader) -> Prediction:
        """On a GPU too, so that a verdict holds anywhere."""
        self.network.eval()
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self._predict(nac, spacing_mm, header)

    @abstractmethod
    def _predict(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader) -> Prediction: ...

    def save(self, folder: Path) -> None:
        """Write its settings and weights into a new folder, without pickle."""
        settings = {
            name: asdict(value)
            for name, value in vars(self).items()
            if not isinstance(value, nn.Module | None)
        }
        save_settings(folder, NETWORK_FORMAT, settings)
        (folder / _WEIGHTS).write_bytes(save(portable(self.network.state_dict())))

    def with_weights(self, folder: Path) -> Self:
        """With the weights that `save` wrote there, on the default device."""
        self.network.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
        to_device(self.network, default_device())
        return self


def scanner_header(provenance: "Provenance") -> ScannerHeader:
    return ScannerHeader(provenance.scanner, provenance.reconstruction, provenance.tof)


def typical_tissue_suv(pairs: Sequence[Pair]) -> tuple[float, float]:
    """In the NAC and in the AC: the median, over scans, of each one's median."""
    masks = (tissue_mask(pair.nac, pair.spacing_mm) for pair in pairs)
    medians = [
        (float(np.median(p.nac[m])), float(np.median(p.ac[m]))) for p, m in zip(pairs, masks, strict=True)
    ]
    nac, ac = np.median(medians, axis=0)
    return float(nac), float(ac)


def to_device(network: _Module, device: torch.device) -> _Module:
    """Channels last makes convolutions and pooling several times faster on a CPU."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last_3d)
    return network.to(device)


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Unshared, contiguous copies on the CPU, as safetensors needs them."""
    return {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }


def save_checkpoint(path: Path, networks: nn.Module, optimisers: Sequence[Optimizer], curves: Curves) -> None:
    tensors = {f"networks/{name}": tensor for name, tensor in networks.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for parameter, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": tensor for name, tensor in moments.items()}
    with writing(path, INTERNAL) as staged:
        staged.write_bytes(save(portable(tensors), {"curves": json.dumps(curves)}))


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


class Trainer(Protocol):
    @property
    def networks(self) -> nn.Module: ...

    @property
    def optimisers(self) -> Sequence[Optimizer]: ...

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        """Learn from one batch, and give its losses by name."""

    def validate(self) -> dict[str, float]: ...


def run_loop(
    trainer: Trainer, iterations: int, seed: int, checkpoint: Path, checkpoint_every: int, report: OnProgress
) -> Curves:
    """Train, or go on from `checkpoint`. On a CPU, a resumed run ends with the very same weights."""
    networks, optimisers = trainer.networks, trainer.optimisers
    curves = restore_checkpoint(checkpoint, networks, optimisers) if checkpoint.exists() else []
    losses = defaultdict(list)
    for iteration in range(int(curves[-1]["iteration"]) + 1 if curves else 1, iterations + 1):
        # Chance depends on the seed and the iteration alone, so a checkpoint needs no generator's state.
        random = np.random.default_rng([seed, iteration])
        torch.manual_seed(int(random.integers(2**62)))
        for name, value in trainer.step(iteration, random).items():
            losses[f"loss_{name}"].append(value)
        if iteration % checkpoint_every == 0 or iteration == iterations:
            point = {name: float(np.mean(values)) for name, values in losses.items()} | trainer.validate()
            sound = all(weights.isfinite().all() for weights in networks.parameters())
            if not (sound and all(map(math.isfinite, point.values()))):
                raise BadInput(
                    THE_RECIPE, f"training diverged by iteration {iteration}", "Lower its learning_rate"
                )
            curves.append({"iteration": iteration} | point)
            save_checkpoint(checkpoint, networks, optimisers, curves)
            losses.clear()
        report(iteration, iterations)
    return curves


def cosine(iteration: int, iterations: int) -> float:
    """The share of the learning rate: a short warm-up, then half a cosine down to nothing."""
    share = iteration / (iterations + 1)
    return min(share / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share)) / 2
