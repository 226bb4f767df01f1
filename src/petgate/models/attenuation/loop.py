"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from petgate.models.attenuation.checkpoint import Curves, restore_checkpoint, save_checkpoint

Report = Callable[[int, int], None]  # done, total
_WARM_UP_SHARE = 0.05


class Diverged(Exception):
    """A loss or a weight stopped being finite."""


class Trainer(Protocol):
    @property
    def networks(self) -> nn.Module: ...

    @property
    def optimisers(self) -> Sequence[Optimizer]: ...

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        """Learn from one batch, and give its losses by name."""

    def validate(self) -> dict[str, float]: ...


def run_loop(
    trainer: Trainer, iterations: int, seed: int, checkpoint: Path, checkpoint_every: int, report: Report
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
                raise Diverged(f"training diverged by iteration {iteration}")
            curves.append({"iteration": iteration} | point)
            save_checkpoint(checkpoint, networks, optimisers, curves)
            losses.clear()
        report(iteration, iterations)
    return curves


def cosine(iteration: int, iterations: int) -> float:
    """The share of the learning rate: a short warm-up, then half a cosine down to nothing."""
    share = iteration / (iterations + 1)
    return min(share / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share)) / 2
