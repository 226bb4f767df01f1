"""Training the paper's networks, and a user's own, on patches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from petgate.device import default_device
from petgate.models.model import Curves
from petgate.models.muon import muon_and_adam
from petgate.models.paper.kind import PaperRecipe
from petgate.models.paper.model import PaperModel, Preprocessing, half
from petgate.models.paper.networks import Objective, build_generator, fidelity
from petgate.models.tiles import pad_to
from petgate.models.training import Pair, cosine, run_loop, to_device, typical_tissue_suv
from petgate.models.weights import load_pretrained, read_record
from petgate.workers import OnProgress, quietly

#: The share of patches placed where the uptake is, since organs and lesions are a small part of a body.
_SHARE_ON_UPTAKE = 0.5

#: Until the cycle joins, the generator of the NAC learns at one iteration in so many. Its task is the easier.
_WAY_BACK_EVERY = 4

_VALIDATION_PATCHES = 24
#: Batch norm's statistics are fixed after this share of the run. A few patches' statistics differ from a
#: cohort's, and a network left to rely on them reads several per cent off when they are replaced.
_NORM_FROZEN_FROM = 0.3
#: Typical tissue differs by less than this factor between cohorts whose images are in one unit.
_SAME_UNIT = 2.0
#: Slabs are kept if, on this many scans, their absolute error is within this factor of the patches'.
_TILING_SCANS, _TILING_TOLERANCE = 3, 1.02


def fit_preprocessing(pairs: Sequence[Pair], weights: Path | None = None) -> Preprocessing:
    """The median voxel size, and knees at typical tissue. Above a knee, errors count relatively.

    Pretrained `weights` keep the knees that they learned with, unless these scans are in another unit.
    """
    knees = typical_tissue_suv(pairs)
    learned = read_record(weights).get("knees_suv", knees) if weights else knees
    nac, ac = (
        theirs if max(ours / theirs, theirs / ours) < _SAME_UNIT else ours
        for ours, theirs in zip(knees, learned, strict=True)
    )
    x, y, z = np.median([pair.spacing_mm for pair in pairs], axis=0)
    return Preprocessing((float(x), float(y), float(z)), nac, ac)


class PatchSampler:
    def __init__(self, pairs: Iterable[Pair], preprocessing: Preprocessing, patch: tuple[int, int, int]):
        self._patch = patch
        self._scans: list[Tensor] = []
        self._slice_odds = []
        for pair in pairs:
            nac = preprocessing.encode_nac(preprocessing.to_model_grid(pair.nac, pair.spacing_mm))
            ac = preprocessing.encode_ac(preprocessing.to_model_grid(pair.ac, pair.spacing_mm))
            self._scans.append(pad_to(torch.stack([nac, ac]), patch))
            uptake = preprocessing.decode_ac(ac).double().square().sum((0, 1)).numpy() + 1e-9
            self._slice_odds.append(
                _SHARE_ON_UPTAKE * uptake / uptake.sum() + (1 - _SHARE_ON_UPTAKE) / uptake.size
            )

    def draw(self, count: int, random: np.random.Generator) -> dict[str, Tensor]:
        """Encoded `nac` and `ac` patches, each (count, 1, x, y, z)."""
        patches = torch.stack([self._one(random) for _ in range(count)])
        return {"nac": patches[:, :1], "ac": patches[:, 1:]}

    def _one(self, random: np.random.Generator) -> Tensor:
        index = int(random.integers(len(self._scans)))
        scan, odds = self._scans[index], self._slice_odds[index]
        width, depth, height = self._patch
        x, y = random.integers(scan.shape[1] - width + 1), random.integers(scan.shape[2] - depth + 1)
        z = np.clip(random.choice(odds.size, p=odds) - random.integers(height), 0, scan.shape[3] - height)
        return scan[:, x : x + width, y : y + depth, z : z + height]


def train_paper(
    recipe: PaperRecipe,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    seed: int,
    checkpoint: Path,
    own_network: Path | None = None,
    report: OnProgress = quietly,
    weights: Path | None = None,
) -> tuple[PaperModel, Curves]:
    torch.manual_seed(seed)
    preprocessing = fit_preprocessing(training, weights)
    trainer = PatchTrainer(recipe, preprocessing, training, validation, own_network, weights)
    curves = run_loop(trainer, recipe.iterations, seed, checkpoint, recipe.checkpoint_every, report)
    return _settle_tiling(trainer.model, (validation or training)[:_TILING_SCANS]), curves


def _settle_tiling(model: PaperModel, pairs: Sequence[Pair]) -> PaperModel:
    """Slabs are several times as fast as patches, but a network may have come to rely on a patch's sides."""
    if model.recipe.overlap:
        return model
    in_patches = replace(model, recipe=replace(model.recipe, overlap=half(model.recipe.patch)))
    if model.recipe.has_own_network:  # it may take no other shape
        return in_patches

    def error(tiled: PaperModel) -> float:
        return sum(float(np.abs(tiled.correct(p.nac, p.spacing_mm) - p.ac).sum()) for p in pairs)

    return model if error(model) <= _TILING_TOLERANCE * error(in_patches) else in_patches


class PatchTrainer:
    """Takes turns between generators and discriminators, in mixed precision on a GPU."""

    def __init__(
        self,
        recipe: PaperRecipe,
        preprocessing: Preprocessing,
        training: Iterable[Pair],
        validation: Sequence[Pair],
        own_network: Path | None = None,
        weights: Path | None = None,
    ) -> None:
        self._recipe, self._device = recipe, default_device()
        self.networks = to_device(
            Objective(recipe, lambda: build_generator(recipe, own_network)), self._device
        )
        if weights:
            load_pretrained(self.networks, weights)
        self.model = PaperModel(self.networks.generators["ac"], recipe, preprocessing)
        self._sampler = PatchSampler(training, self.model.preprocessing, recipe.patch)
        self._held_back = None
        if validation:
            sampler = PatchSampler(validation, self.model.preprocessing, recipe.patch)
            self._held_back = sampler.draw(_VALIDATION_PATCHES, np.random.default_rng(0))
        generators, discriminators = self.networks.generators, self.networks.discriminators
        self._for_generators = muon_and_adam(generators) if recipe.optimiser == "muon" else _adam(generators)
        self._for_discriminators = _adam(discriminators) if discriminators else []
        self.optimisers = self._for_generators + self._for_discriminators
        self._mixed = self._device.type == "cuda"
        self._scaler = torch.GradScaler(self._device.type, enabled=self._mixed)

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        self._prepare(iteration)
        recipe, objective = self._recipe, self.networks
        paired_only = iteration <= recipe.paired_only_share * recipe.iterations
        one_way = paired_only and iteration % _WAY_BACK_EVERY != 0
        patches = self._sampler.draw(recipe.batch, random)
        real = {kind: patch.contiguous().to(self._device) for kind, patch in patches.items()}
        objective.discriminators.requires_grad_(False)
        with torch.autocast(self._device.type, enabled=self._mixed):
            terms, synthetic = objective.generator_losses(real, paired_only, one_way)
        self._descend(self._for_generators, torch.stack(list(terms.values())).sum())
        if "adversarial" in terms:
            objective.discriminators.requires_grad_(True)
            with torch.autocast(self._device.type, enabled=self._mixed):
                terms["discriminator"] = objective.discriminator_loss(real, synthetic)
            self._descend(self._for_discriminators, terms["discriminator"])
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
        if recipe.pretrained or iteration > _NORM_FROZEN_FROM * recipe.iterations:
            for layer in self.networks.modules():
                if isinstance(layer, nn.BatchNorm3d):
                    layer.eval()
        share = cosine(iteration, recipe.iterations) if recipe.schedule == "cosine" else 1
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * share

    def _descend(self, optimisers: Sequence[Optimizer], loss: Tensor) -> None:
        self.networks.zero_grad()
        self._scaler.scale(loss).backward()
        for optimiser in optimisers:
            self._scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_([p for one in optimisers for p in one.param_groups[0]["params"]], 1.0)
        for optimiser in optimisers:
            self._scaler.step(optimiser)


def _adam(network: nn.Module) -> list[Optimizer]:
    return [torch.optim.Adam(network.parameters(), betas=(0.8, 0.99))]
