"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.attenuation.checkpoint import Curves, restore_checkpoint, save_checkpoint
from petgate.models.attenuation.inference import default_device
from petgate.models.attenuation.losses import fidelity
from petgate.models.attenuation.model import AttenuationModel, to_device
from petgate.models.attenuation.networks import build_generator
from petgate.models.attenuation.objectives import Objective
from petgate.models.attenuation.patches import Pair, PatchSampler, fit_preprocessing
from petgate.models.attenuation.recipe import Recipe

_VALIDATION_PATCHES = 24
_WARM_UP_SHARE = 0.05
#: Batch norm's statistics are fixed after this share of the run. A few patches' statistics differ from a
#: cohort's, and a network left to rely on them reads several per cent off when they are replaced.
_NORM_FROZEN_FROM = 0.3


class Diverged(Exception):
    """A loss or a weight stopped being finite."""


def train(
    recipe: Recipe,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    seed: int,
    checkpoint: Path,
    own_network: Path | None = None,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[AttenuationModel, Curves]:
    """Train, or go on from `checkpoint`. On a CPU, a resumed run ends with the very same weights."""
    torch.manual_seed(seed)
    trainer = _Trainer(Objective(recipe, lambda: build_generator(recipe, own_network)), default_device())
    model = AttenuationModel(recipe, fit_preprocessing(training), trainer.objective.generators["ac"])
    sampler = PatchSampler(training, model.preprocessing, recipe.patch)
    held_back = None
    if validation:
        held_back = PatchSampler(validation, model.preprocessing, recipe.patch).draw(
            _VALIDATION_PATCHES, np.random.default_rng(0)
        )
    curves = (
        restore_checkpoint(checkpoint, trainer.objective, trainer.optimisers) if checkpoint.exists() else []
    )
    losses = defaultdict(list)
    for iteration in range(int(curves[-1]["iteration"]) + 1 if curves else 1, recipe.iterations + 1):
        # Chance depends on the seed and the iteration alone, so a checkpoint needs no generator's state.
        random = np.random.default_rng([seed, iteration])
        torch.manual_seed(int(random.integers(2**62)))
        for name, value in trainer.step(sampler.draw(recipe.batch, random), iteration).items():
            losses[f"loss_{name}"].append(value)
        if iteration % recipe.checkpoint_every == 0 or iteration == recipe.iterations:
            point = {name: float(np.mean(values)) for name, values in losses.items()}
            point |= _validate(model, held_back) if held_back else {}
            sound = all(weights.isfinite().all() for weights in trainer.objective.parameters())
            if not (sound and all(map(math.isfinite, point.values()))):
                raise Diverged(f"training diverged by iteration {iteration}")
            curves.append({"iteration": iteration} | point)
            save_checkpoint(checkpoint, trainer.objective, trainer.optimisers, curves)
            losses.clear()
        report(iteration, recipe.iterations)
    return model, curves


def learning_rate(recipe: Recipe, iteration: int) -> float:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    share = iteration / (recipe.iterations + 1)
    return recipe.learning_rate * min(share / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share)) / 2


class _Trainer:
    """Takes turns between generators and discriminators, in mixed precision on a GPU."""

    def __init__(self, objective: Objective, device: torch.device) -> None:
        self.objective, self.device = objective, device
        to_device(objective, device)
        players = [player for player in (objective.generators, objective.discriminators) if player]
        self.optimisers = [torch.optim.Adam(player.parameters(), betas=(0.8, 0.99)) for player in players]
        self.mixed = device.type == "cuda"
        self.scaler = torch.GradScaler(device.type, enabled=self.mixed)

    def step(self, patches: dict[str, Tensor], iteration: int) -> dict[str, float]:
        self._prepare(iteration)
        recipe = self.objective.recipe
        paired_only = iteration <= recipe.paired_only_share * recipe.iterations
        real = {kind: patch.contiguous().to(self.device) for kind, patch in patches.items()}
        self.objective.discriminators.requires_grad_(False)
        with torch.autocast(self.device.type, enabled=self.mixed):
            terms, synthetic = self.objective.generator_losses(real, paired_only)
        self._descend(self.optimisers[0], torch.stack(list(terms.values())).sum())
        if "adversarial" in terms:
            self.objective.discriminators.requires_grad_(True)
            with torch.autocast(self.device.type, enabled=self.mixed):
                terms["discriminator"] = self.objective.discriminator_loss(real, synthetic)
            self._descend(self.optimisers[1], terms["discriminator"])
        self.scaler.update()
        return {name: value.item() for name, value in terms.items()}

    def _prepare(self, iteration: int) -> None:
        recipe = self.objective.recipe
        self.objective.train()
        if iteration > _NORM_FROZEN_FROM * recipe.iterations:
            for layer in self.objective.modules():
                if isinstance(layer, nn.BatchNorm3d):
                    layer.eval()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate(recipe, iteration)

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        self.scaler.step(optimiser)


@torch.no_grad()
def _validate(model: AttenuationModel, patches: dict[str, Tensor]) -> dict[str, float]:
    """The paired loss, and ME and NMSE in SUV, over the same validation patches each time."""
    device = next(model.network.eval().parameters()).device
    batches = patches["nac"].contiguous().split(model.recipe.batch)
    encoded = torch.cat([model.network(batch.to(device)).cpu() for batch in batches])
    reference = model.preprocessing.decode_ac(patches["ac"]).double()
    error = reference - model.preprocessing.decode_ac(encoded)
    return {
        "validation_loss": fidelity(encoded, patches["ac"], model.recipe.gradient_weight).item(),
        "validation_me": 100 * (error.sum() / reference.sum()).item(),
        "validation_nmse": 100 * (error.square().sum() / reference.square().sum()).item(),
    }
