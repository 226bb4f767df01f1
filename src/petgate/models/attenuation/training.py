"""Training the paper's networks, and a user's own, on patches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.devices import default_device, to_device
from petgate.models.attenuation.inference import half
from petgate.models.attenuation.loop import Report, cosine, run_loop
from petgate.models.attenuation.losses import fidelity
from petgate.models.attenuation.networks import build_generator
from petgate.models.attenuation.objectives import Objective
from petgate.models.attenuation.patch_model import PatchModel
from petgate.models.attenuation.patches import Pair, PatchSampler, fit_preprocessing
from petgate.models.attenuation.recipe import Recipe

_VALIDATION_PATCHES = 24
#: Batch norm's statistics are fixed after this share of the run. A few patches' statistics differ from a
#: cohort's, and a network left to rely on them reads several per cent off when they are replaced.
_NORM_FROZEN_FROM = 0.3
#: Slabs are kept if, on this many scans, their absolute error is within this factor of the patches'.
_TILING_SCANS, _TILING_TOLERANCE = 3, 1.02


def train(
    recipe: Recipe,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    seed: int,
    checkpoint: Path,
    own_network: Path | None = None,
    report: Report = lambda done, total: None,
) -> tuple[PatchModel, Curves]:
    torch.manual_seed(seed)
    trainer = PatchTrainer(recipe, training, validation, own_network)
    curves = run_loop(trainer, recipe.iterations, seed, checkpoint, recipe.checkpoint_every, report)
    return _settle_tiling(trainer.model, (validation or training)[:_TILING_SCANS]), curves


def _settle_tiling(model: PatchModel, pairs: Sequence[Pair]) -> PatchModel:
    """Slabs are several times as fast as patches, but a network may have come to rely on a patch's sides."""
    if model.recipe.overlap:
        return model
    in_patches = replace(model, recipe=replace(model.recipe, overlap=half(model.recipe.patch)))
    if model.recipe.has_own_network:  # it may take no other shape
        return in_patches

    def error(tiled: PatchModel) -> float:
        return sum(float(np.abs(tiled.correct(p.nac, p.spacing_mm) - p.ac).sum()) for p in pairs)

    return model if error(model) <= _TILING_TOLERANCE * error(in_patches) else in_patches


class PatchTrainer:
    """Takes turns between generators and discriminators, in mixed precision on a GPU."""

    def __init__(
        self, recipe: Recipe, training: Sequence[Pair], validation: Sequence[Pair], own_network: Path | None
    ) -> None:
        self._recipe, self._device = recipe, default_device()
        self.networks = to_device(
            Objective(recipe, lambda: build_generator(recipe, own_network)), self._device
        )
        self.model = PatchModel(recipe, fit_preprocessing(training), self.networks.generators["ac"])
        self._sampler = PatchSampler(training, self.model.preprocessing, recipe.patch)
        self._held_back = None
        if validation:
            sampler = PatchSampler(validation, self.model.preprocessing, recipe.patch)
            self._held_back = sampler.draw(_VALIDATION_PATCHES, np.random.default_rng(0))
        players = [player for player in (self.networks.generators, self.networks.discriminators) if player]
        self.optimisers = [torch.optim.Adam(player.parameters(), betas=(0.8, 0.99)) for player in players]
        self._mixed = self._device.type == "cuda"
        self._scaler = torch.GradScaler(self._device.type, enabled=self._mixed)

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        self._prepare(iteration)
        recipe, objective = self._recipe, self.networks
        paired_only = iteration <= recipe.paired_only_share * recipe.iterations
        patches = self._sampler.draw(recipe.batch, random)
        real = {kind: patch.contiguous().to(self._device) for kind, patch in patches.items()}
        objective.discriminators.requires_grad_(False)
        with torch.autocast(self._device.type, enabled=self._mixed):
            terms, synthetic = objective.generator_losses(real, paired_only)
        self._descend(self.optimisers[0], torch.stack(list(terms.values())).sum())
        if "adversarial" in terms:
            objective.discriminators.requires_grad_(True)
            with torch.autocast(self._device.type, enabled=self._mixed):
                terms["discriminator"] = objective.discriminator_loss(real, synthetic)
            self._descend(self.optimisers[1], terms["discriminator"])
        self._scaler.update()
        return {name: value.item() for name, value in terms.items()}

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """The paired loss, and ME and NMSE in SUV, over the same validation patches each time."""
        if self._held_back is None:
            return {}
        network, decode, ac = (
            self.model.network.eval(),
            self.model.preprocessing.decode_ac,
            self._held_back["ac"],
        )
        batches = self._held_back["nac"].contiguous().split(self._recipe.batch)
        encoded = torch.cat([network(batch.to(self._device)).cpu() for batch in batches])
        reference = decode(ac).double()
        error = reference - decode(encoded)
        return {
            "validation_loss": fidelity(encoded, ac, self._recipe.gradient_weight).item(),
            "validation_me": 100 * (error.sum() / reference.sum()).item(),
            "validation_nmse": 100 * (error.square().sum() / reference.square().sum()).item(),
        }

    def _prepare(self, iteration: int) -> None:
        recipe = self._recipe
        self.networks.train()
        if iteration > _NORM_FROZEN_FROM * recipe.iterations:
            for layer in self.networks.modules():
                if isinstance(layer, nn.BatchNorm3d):
                    layer.eval()
        share = cosine(iteration, recipe.iterations) if recipe.schedule == "cosine" else 1
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * share

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        self._scaler.step(optimiser)
