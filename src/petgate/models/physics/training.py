"""Training `physics` on a site's scans, from a file of pretrained weights or from nothing.

It learns all its readings at once. A round takes some batches of slabs, and visits each as often as a scan is
read, in a random order. A visit is one step of learning, and leaves the evidence for the next. So the network
learns to mend its present errors.
"""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from petgate.errors import BadInput
from petgate.models.model import THE_RECIPE, Curves
from petgate.models.muon import muon_and_adam
from petgate.models.physics.calibration import Calibration, fit_calibration
from petgate.models.physics.inversion import ScanProtocol, Solver
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.losses import Case, anatomy_losses, image_losses, importance_of
from petgate.models.physics.model import PhysicsModel, new_network
from petgate.models.physics.network import READINGS, SLAB, TISSUE_FACTOR, Network, Reading, evidence_of
from petgate.models.physics.site import ImagingSite, fine_structure, fit_site
from petgate.models.training import Pair, run_loop, typical_tissue_suv
from petgate.workers import OnProgress, quietly, threads

#: A case, and the first slice of a slab of it.
Place = tuple[Case, int]
#: Gives the slabs of a round, from its number and its generator.
Draw = Callable[[int, np.random.Generator], Sequence[Place]]

#: Slabs. Each has a thread of its own, which uses a CPU far better than threads within each operation do.
BATCH = 2
_LARGEST_SHIFT = 2
#: Shares of the run, and the share of the learning rate at each.
_SCHEDULE = (0, 0.025, 0.187, 0.41, 1), (0, 1, 1, 0.79, 0)

#: Without time of flight the gradients are noisier, and the learning rate is this share.
_UNTIMED_RATE = 0.4

_BATCHES_A_ROUND = 8
_SLABS_FOR_GAIN, _SLABS_FOR_VALIDATION, _SLABS_FOR_SITE = 8, 6, 3
#: Each costs a whole correction.
_SCANS_FOR_CALIBRATION = 30


@dataclass
class _Slab:
    case: Case
    first: int
    evidence: Tensor | None = None
    visits: int = 0


class PhysicsTrainer:
    def __init__(
        self, network: Network, recipe: PhysicsRecipe, draw: Draw, batches: int, validation: Sequence[Place]
    ) -> None:
        """`draw` gives the slabs of so many `batches`."""
        self.networks, self._recipe, self._draw, self._validation = network, recipe, draw, validation
        self._device = network.device
        self._at_start = copy.deepcopy(network).requires_grad_(False) if recipe.pretrained else None
        self._batches, self._round = batches, batches * READINGS
        self._iterations = recipe.anatomy_iterations + recipe.iterations
        self._visits: list[list[_Slab]] = []
        self._threads = torch.get_num_threads()
        each = max(self._threads // BATCH, 1)
        self._pool = ThreadPoolExecutor(min(BATCH, self._threads), "", torch.set_num_threads, (each,))
        self.optimisers = [*muon_and_adam(network.timed), *muon_and_adam(network.untimed)]

    def run(self, seed: int, checkpoint: Path, report: OnProgress) -> Curves:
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
            slabs.sort(key=lambda slab: not slab.case.protocol.nac.tof_ps)  # so that a batch has one reader
            firsts = BATCH * (random.permutation(self._round) % self._batches)
            self._visits = [slabs[first : first + BATCH] for first in firsts]
        x, y = random.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, 2).tolist()
        invert = iteration > self._recipe.anatomy_iterations
        visited = self._pool.map(lambda slab: self._visit(slab, x, y, invert), self._visits.pop())
        losses, gradients = zip(*visited, strict=True)

        for parameter, *parts in zip(self.networks.parameters(), *gradients, strict=True):
            used = [part for part in parts if part is not None]
            parameter.grad = torch.stack(used).mean(0) if used else None
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        share = iteration / (self._iterations + 1)
        rate = self._recipe.learning_rate * float(np.interp(share, *_SCHEDULE))
        for optimiser, factor in zip(self.optimisers, np.repeat([1, _UNTIMED_RATE], 2).tolist(), strict=True):
            optimiser.param_groups[0]["lr"] = rate * factor
            optimiser.step()
        return {name: float(np.mean([terms[name] for terms in losses])) for name in losses[0]}

    def validate(self) -> dict[str, float]:
        totals = list(self._pool.map(self._image_loss, self._validation))
        return {"validation_loss_image": float(np.mean(totals))} if totals else {}

    def _visit(self, slab: _Slab, x: int, y: int, invert: bool) -> tuple[dict[str, float], Sequence[Tensor]]:
        """The losses and their gradients, with the slab shifted by `x` and `y` pixels."""
        case = slab.case.slab(slab.first, (x, y), self._device)
        evidence = None if slab.evidence is None else slab.evidence.roll((x, y), (2, 3))
        reading = self.networks(case.nac, evidence, case.grid, case.protocol)
        terms = anatomy_losses(reading, self._target(case, evidence, reading), case)
        if evidence is not None:
            terms |= image_losses(reading.activity, evidence[0], case)
        gradients = torch.autograd.grad(
            torch.stack(list(terms.values())).sum(), [*self.networks.parameters()], allow_unused=True
        )

        slab.visits += 1
        if slab.visits == READINGS:
            slab.evidence = None
        elif invert:
            nac, mu_per_mm = (
                image.detach().roll((-x, -y), (1, 2)) for image in (case.nac, reading.mu_per_mm)
            )
            slab.evidence = evidence_of(nac, replace(reading, mu_per_mm=mu_per_mm), case.grid, case.protocol)
        return {name: value.item() for name, value in terms.items()}, gradients

    @torch.no_grad()
    def _image_loss(self, place: Place) -> float:
        """Of the second reading."""
        case = place[0].slab(place[1], (0, 0), self._device)
        evidence = evidence_of(
            case.nac, self.networks(case.nac, None, case.grid, case.protocol), case.grid, case.protocol
        )
        activity = self.networks(case.nac, evidence, case.grid, case.protocol).activity
        return sum(term.item() for term in image_losses(activity, evidence[0], case).values())

    def _target(self, case: Case, evidence: Tensor | None, reading: Reading) -> Reading:
        """Real scans do not give their scatter, and may lack a CT. There the network is held to its start."""
        if case.scatter:
            log_odds = case.scatter.odds.log()
            log_radial_mm = torch.full_like(log_odds, case.scatter.radial_mm).log()
            return Reading(case.mu_per_m / 1000, log_odds, log_radial_mm, case.ac)
        held = self._at_start(case.nac, evidence, case.grid, case.protocol) if self._at_start else reading
        mu_per_mm = case.attenuation(otherwise=held.mu_per_mm)
        return Reading(mu_per_mm.detach(), held.log_odds.detach(), held.log_radial_mm.detach(), case.ac)


def train_physics(
    recipe: PhysicsRecipe,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    seed: int,
    checkpoint: Path,
    weights: Path | None = None,
    report: OnProgress = quietly,
) -> tuple[PhysicsModel, Curves]:
    network, gain = new_network(seed, weights), _rough_gain(training)
    site = fit_site(training, _Misfit(network, gain))
    cases = [
        Case.of(pair, site.protocol(pair.nac, pair.spacing_mm, pair.nac_header, Solver()), gain)
        for pair in (*training, *validation[:_SLABS_FOR_VALIDATION])
    ]
    with_ct = [case for case in cases[: len(training)] if case.with_ct.any()]
    if not (weights or with_ct):
        cause = "it starts from nothing, and no training scan has a CT that lies on its PET"
        raise BadInput(THE_RECIPE, cause, "Set pretrained: true, or add the CTs")
    excess = _excess(network, (with_ct or cases[: len(training)])[:_SLABS_FOR_GAIN])
    cases, gain = [case.rescaled(excess) for case in cases], gain * excess

    by_slice = [importance_of(case).sum((1, 2)) + 1 for case in cases]
    held_back = [(cases[n], _weightiest(by_slice[n])) for n in range(len(training), len(cases))]
    batches = min(_BATCHES_A_ROUND, -(-recipe.iterations // READINGS) or 1)

    def draw(_: int, random: np.random.Generator) -> list[Place]:
        numbers = np.resize(random.permutation(len(training)), batches * BATCH)
        return [(cases[n], _drawn(by_slice[n], random)) for n in numbers]

    curves = PhysicsTrainer(network, recipe, draw, batches, held_back).run(seed, checkpoint, report)
    model = PhysicsModel(
        network, recipe, Calibration(gain), site, start=new_network(seed, weights) if weights else None
    )
    chosen = sorted((*validation, *training), key=lambda pair: pair.lesions is None or not pair.lesions.any())
    with threads(sharing_torch=True) as workers:
        scans = workers.map(
            lambda pair: (pair, model.layers(pair.nac, pair.spacing_mm, pair.nac_header)[0].on_scan()),
            chosen[:_SCANS_FOR_CALIBRATION],
        )
        return replace(model, calibration=fit_calibration(scans)), curves


def _rough_gain(pairs: Sequence[Pair]) -> float:
    """A site's NAC may be on any scale: some scanners do not calibrate it."""
    nac_suv, ac_suv = typical_tissue_suv(pairs[:_SLABS_FOR_GAIN])
    return ac_suv / nac_suv / TISSUE_FACTOR


@torch.no_grad()
def _best_known(network: Network, case: Case) -> tuple[Case, Reading]:
    """The case's most telling slab, and a first reading of it that takes the CT wherever there is one."""
    first = _weightiest(importance_of(case).sum((1, 2)) * (case.with_ct + 0.01))
    slab = case.slab(first, (0, 0), network.device)
    reading = network(slab.nac, None, slab.grid, slab.protocol)
    return slab, replace(reading, mu_per_mm=slab.attenuation(otherwise=reading.mu_per_mm))


def _excess(network: Network, cases: Sequence[Case]) -> float:
    """The AC over what the physics gives: with the CT, so that learning the CT does not undo the gain."""
    ratios = []
    for slab, reading in (_best_known(network, case) for case in cases):
        activity, body = evidence_of(slab.nac, reading, slab.grid, slab.protocol)[0], importance_of(slab) > 0
        ratios.append((slab.ac[body].sum() / activity[body].sum()).item())
    return float(np.median(ratios))


class _Misfit:
    """How badly the physics explains some scans' AC with a site's settings."""

    def __init__(self, network: Network, gain: float) -> None:
        self._network, self._gain = network, gain
        self._known: dict[Pair, tuple[Case, Reading]] = {}

    def __call__(self, pairs: list[Pair], site: ImagingSite) -> float:
        protocol, total = ScanProtocol(site.nac, site.ac), 0.0
        for pair in pairs[:_SLABS_FOR_SITE]:
            if pair not in self._known:
                self._known[pair] = _best_known(self._network, Case.of(pair, protocol, self._gain))
            slab, reading = self._known[pair]
            images = slab.ac, evidence_of(slab.nac, reading, slab.grid, protocol)[0]
            ac, found = (fine_structure(image, slab.grid.steps_mm) for image in images)
            total += ((found - ac).abs() * importance_of(slab)).mean().item()
        return total


def _weightiest(by_slice: Tensor) -> int:
    """The first slice of the slab that holds the most."""
    return int(np.convolve(by_slice, np.ones(min(SLAB, len(by_slice))), "valid").argmax())


def _drawn(by_slice: Tensor, random: np.random.Generator) -> int:
    """The first slice of a slab about a slice that is drawn by its weight."""
    odds = by_slice.double().numpy()
    middle = random.choice(len(odds), p=odds / odds.sum())
    return int(np.clip(middle - SLAB // 2, 0, max(len(odds) - SLAB, 0)))
