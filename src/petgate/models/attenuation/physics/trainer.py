"""Teaching the network all its readings at once.

A round takes some batches of slabs, and visits each as often as a scan is read, in a random order. A visit is
one step of learning, and leaves the evidence for the next. So the network learns to mend its present errors.
"""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.loop import Report, run_loop
from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.losses import anatomy_losses, image_losses
from petgate.models.attenuation.physics.muon import Muon
from petgate.models.attenuation.physics.network import READINGS, Network, Reading, evidence_of
from petgate.models.attenuation.physics.recipe import PhysicsRecipe

#: A case, and the first slice of a slab of it.
Place = tuple[Case, int]
#: Gives the slabs of a round, from its number and its generator.
Draw = Callable[[int, np.random.Generator], Sequence[Place]]

#: Slabs. Each has a thread of its own, which uses a CPU far better than threads within each operation do.
BATCH = 2
_LARGEST_SHIFT = 2
#: Shares of the run, and the share of the learning rate at each.
_SCHEDULE = (0, 0.025, 0.187, 0.41, 1), (0, 1, 1, 0.79, 0)


@dataclass
class _Slab:
    case: Case
    first: int
    evidence: Tensor | None = None
    visits: int = 0


class Trainer:
    def __init__(
        self, network: Network, recipe: PhysicsRecipe, draw: Draw, batches: int, validation: Sequence[Place]
    ) -> None:
        """`draw` gives the slabs of so many `batches`."""
        self.networks, self._recipe, self._draw, self._validation = network, recipe, draw, validation
        self._device = network.head.weight.device
        self._at_start = copy.deepcopy(network).requires_grad_(False) if recipe.pretrained else None
        self._batches, self._round = batches, batches * READINGS
        self._iterations = recipe.anatomy_iterations + recipe.iterations
        self._visits: list[list[_Slab]] = []
        self._threads = torch.get_num_threads()
        each = max(self._threads // BATCH, 1)
        self._pool = ThreadPoolExecutor(min(BATCH, self._threads), "", torch.set_num_threads, (each,))
        named = dict(network.named_parameters())
        kernels = [named.pop(name) for name in list(named) if named[name].ndim > 1 and "head" not in name]
        self.optimisers = [Muon(kernels), torch.optim.Adam(named.values(), betas=(0.9, 0.99))]

    def run(self, seed: int, checkpoint: Path, report: Report) -> Curves:
        # A checkpoint holds no evidence, so it must fall between two rounds.
        every = self._round * -(-self._recipe.checkpoint_every // self._round)
        try:
            return run_loop(self, self._iterations, seed, checkpoint, every, report)
        finally:
            self._pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self._threads)

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        if not self._visits:
            slabs = [_Slab(*place) for place in self._draw((iteration - 1) // self._round, random)]
            order = random.permutation(self._round) % self._batches
            self._visits = [slabs[number :: self._batches] for number in order]
        x, y = random.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, 2).tolist()
        invert = iteration > self._recipe.anatomy_iterations
        visited = self._pool.map(lambda slab: self._visit(slab, x, y, invert), self._visits.pop())
        losses, gradients = zip(*visited, strict=True)

        for parameter, *parts in zip(self.networks.parameters(), *gradients, strict=True):
            parameter.grad = torch.stack(parts).mean(0)
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        share = iteration / (self._iterations + 1)
        rate = self._recipe.learning_rate * float(np.interp(share, *_SCHEDULE))
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return {name: float(np.mean([terms[name] for terms in losses])) for name in losses[0]}

    def validate(self) -> dict[str, float]:
        totals = list(self._pool.map(self._image_loss, self._validation))
        return {"validation_loss_image": float(np.mean(totals))} if totals else {}

    def _visit(self, slab: _Slab, x: int, y: int, invert: bool) -> tuple[dict[str, float], Sequence[Tensor]]:
        """The losses and their gradients, with the slab shifted by `x` and `y` pixels."""
        case = slab.case.slab(slab.first, (x, y), self._device)
        evidence = None if slab.evidence is None else slab.evidence.roll((x, y), (2, 3))
        reading = self.networks(case.nac, evidence, case.grid)
        terms = anatomy_losses(reading, self._target(case, evidence, reading), case)
        if evidence is not None:
            terms |= image_losses(reading.activity, evidence[0], case)
        gradients = torch.autograd.grad(
            torch.stack(list(terms.values())).sum(), [*self.networks.parameters()]
        )

        slab.visits += 1
        if slab.visits == READINGS:
            slab.evidence = None
        elif invert:
            nac, mu_per_mm = (
                image.detach().roll((-x, -y), (1, 2)) for image in (case.nac, reading.mu_per_mm)
            )
            slab.evidence = evidence_of(nac, replace(reading, mu_per_mm=mu_per_mm), case.grid)
        return {name: value.item() for name, value in terms.items()}, gradients

    @torch.no_grad()
    def _image_loss(self, place: Place) -> float:
        """Of the second reading."""
        case = place[0].slab(place[1], (0, 0), self._device)
        evidence = evidence_of(case.nac, self.networks(case.nac, None, case.grid), case.grid)
        activity = self.networks(case.nac, evidence, case.grid).activity
        return sum(term.item() for term in image_losses(activity, evidence[0], case).values())

    def _target(self, case: Case, evidence: Tensor | None, reading: Reading) -> Reading:
        """Real scans do not give their scatter, and may lack a CT. There the network is held to its start."""
        if case.scatter:
            log_odds = case.scatter.odds.log()
            log_radial_mm = torch.full_like(log_odds, case.scatter.radial_mm).log()
            return Reading(case.mu_per_m / 1000, log_odds, log_radial_mm, case.ac)
        held = self._at_start(case.nac, evidence, case.grid) if self._at_start else reading
        mu_per_mm = case.attenuation(otherwise=held.mu_per_mm)
        return Reading(mu_per_mm.detach(), held.log_odds.detach(), held.log_radial_mm.detach(), case.ac)
