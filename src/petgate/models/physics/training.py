"""Training `physics` on a site's scans, from a file of pretrained weights or from nothing.

It learns all its readings at once. A round takes some batches of slabs, and visits each as often as a scan is
read, in a random order. A visit is one step of learning, and leaves the evidence for the next. So the network
learns to mend its present errors.
"""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from petgate.errors import BadInput
from petgate.models.model import THE_RECIPE, Curves
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.losses import Case, anatomy_losses, image_losses, importance_of
from petgate.models.physics.model import Calibration, PhysicsModel, fit_calibration
from petgate.models.physics.network import READINGS, SLAB, TISSUE_FACTOR, Network, Reading, evidence_of
from petgate.models.training import Pair, default_device, portable, run_loop, typical_tissue_suv
from petgate.outputs import OutputKind, writing
from petgate.workers import OnProgress, quietly

#: A case, and the first slice of a slab of it.
Place = tuple[Case, int]
#: Gives the slabs of a round, from its number and its generator.
Draw = Callable[[int, np.random.Generator], Sequence[Place]]

#: Slabs. Each has a thread of its own, which uses a CPU far better than threads within each operation do.
BATCH = 2
_LARGEST_SHIFT = 2
#: Shares of the run, and the share of the learning rate at each.
_SCHEDULE = (0, 0.025, 0.187, 0.41, 1), (0, 1, 1, 0.79, 0)

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STEPS = 5
#: A step's length over its kernel's, in learning rates. One rate then serves Adam too.
_STRIDE = 10.0

FORMAT = 2

_BATCHES_A_ROUND = 8
_SLABS_FOR_GAIN, _SLABS_FOR_VALIDATION = 8, 6
#: Each costs a whole correction.
_SCANS_FOR_CALIBRATION = 12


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
        reading = self.networks(case.nac, evidence, case.grid, case.protocol)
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
            slab.evidence = evidence_of(nac, replace(reading, mu_per_mm=mu_per_mm), case.grid, case.protocol)
        return {name: value.item() for name, value in terms.items()}, gradients

    @torch.no_grad()
    def _image_loss(self, place: Place) -> float:
        """Of the second reading."""
        case = place[0].slab(place[1], (0, 0), self._device)
        evidence = evidence_of(case.nac, self.networks(case.nac, None, case.grid, case.protocol), case.grid, case.protocol)
        activity = self.networks(case.nac, evidence, case.grid, case.protocol).activity
        return sum(term.item() for term in image_losses(activity, evidence[0], case).values())

    def _target(self, case: Case, evidence: Tensor | None, reading: Reading) -> Reading:
        """Real scans do not give their scatter, and may lack a CT. There the network is held to its start."""
        if case.scatter:
            log_odds = case.scatter.odds.log()
            log_radial_mm = torch.full_like(log_odds, case.scatter.radial_mm).log()
            return Reading(case.mu_per_m / 1000, log_odds, log_radial_mm, case.ac, reading.timed)
        held = self._at_start(case.nac, evidence, case.grid, case.protocol) if self._at_start else reading
        mu_per_mm = case.attenuation(otherwise=held.mu_per_mm)
        return Reading(mu_per_mm.detach(), held.log_odds.detach(), held.log_radial_mm.detach(), case.ac, reading.timed)


class Muon(torch.optim.Optimizer):
    """Keeps each kernel's length, or noisy steps would lengthen it until the features blow up.

    Torch's own takes no convolution kernels, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = orthogonal(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            length = kernel.norm()
            step = group["lr"] * _STRIDE * length / (update.norm() + 1e-12)
            kernel.sub_(step * update.reshape(kernel.shape))
            kernel.mul_(length / kernel.norm())


def orthogonal(wide: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1. The steps work on the small Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    if wide.shape[0] > wide.shape[1]:
        return orthogonal(wide.T).T
    wide = wide / (wide.norm() + 1e-12)
    gram = wide @ wide.T
    total = torch.eye(len(wide), device=wide.device)
    for _ in range(_STEPS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ wide


def _is_pretrained(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return "petgate" in (file.metadata() or {})
    return False


PRETRAINED_WEIGHTS = OutputKind("an earlier output of `petgate pretrain`", _is_pretrained)


def save_pretrained(network: nn.Module, patients: Sequence[str], curves: Curves, path: Path) -> None:
    """`patients` are the IDs of the simulated patients, which hold their seeds."""
    record = {"format": FORMAT, "patients": patients, "curves": curves}
    with writing(path, PRETRAINED_WEIGHTS) as staged:
        halved = {name: weights.half() for name, weights in portable(network.state_dict()).items()}
        staged.write_bytes(save(halved, {"petgate": json.dumps(record)}))


def load_pretrained(network: nn.Module, path: Path) -> None:
    with _reading(path):
        network.load_state_dict(load_file(path))


def read_patients(path: Path) -> list[str]:
    with _reading(path), safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["petgate"])
        if record["format"] > FORMAT:
            raise BadInput(path, "a newer petgate wrote these weights", "Upgrade petgate")
        if record["format"] < FORMAT:
            remedy = "Run `petgate pretrain` again, or set pretrained: true"
            raise BadInput(path, "these weights are for an earlier design of physics", remedy)
        return list(record["patients"])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, LookupError, TypeError, ValueError) as error:
        remedy = "Name a file that `petgate pretrain` wrote, or set pretrained: true"
        raise BadInput(path, "it is missing, or holds no pretrained weights of physics", remedy) from error


def new_network(seed: int, weights: Path | None = None) -> Network:
    torch.manual_seed(seed)
    network = Network()
    if weights:
        load_pretrained(network, weights)
    return network.to(default_device())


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
    cases = [Case.of(pair, gain) for pair in (*training, *validation[:_SLABS_FOR_VALIDATION])]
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
    model = PhysicsModel(network, recipe, Calibration(gain))
    chosen = sorted((*validation, *training), key=lambda pair: pair.lesions is None or not pair.lesions.any())
    scans = ((pair, model.layers(pair.nac, pair.spacing_mm)) for pair in chosen[:_SCANS_FOR_CALIBRATION])
    return replace(model, calibration=fit_calibration(scans)), curves


def _rough_gain(pairs: Sequence[Pair]) -> float:
    """A site's NAC may be on any scale: some scanners do not calibrate it."""
    nac_suv, ac_suv = typical_tissue_suv(pairs[:_SLABS_FOR_GAIN])
    return ac_suv / nac_suv / TISSUE_FACTOR


@torch.no_grad()
def _excess(network: Network, cases: Sequence[Case]) -> float:
    """The AC over what the physics gives: with the CT, so that learning the CT does not undo the gain."""
    ratios = []
    for case in cases:
        first = _weightiest(importance_of(case).sum((1, 2)) * (case.with_ct + 0.01))
        slab = case.slab(first, (0, 0), network.head.weight.device)
        reading = network(slab.nac, None, slab.grid, slab.protocol)
        known = replace(reading, mu_per_mm=slab.attenuation(otherwise=reading.mu_per_mm))
        body = importance_of(slab) > 0
        ratios.append((slab.ac[body].sum() / evidence_of(slab.nac, known, slab.grid, slab.protocol)[0][body].sum()).item())
    return float(np.median(ratios))


def _weightiest(by_slice: Tensor) -> int:
    """The first slice of the slab that holds the most."""
    return int(np.convolve(by_slice, np.ones(min(SLAB, len(by_slice))), "valid").argmax())


def _drawn(by_slice: Tensor, random: np.random.Generator) -> int:
    """The first slice of a slab about a slice that is drawn by its weight."""
    odds = by_slice.double().numpy()
    middle = random.choice(len(odds), p=odds / odds.sum())
    return int(np.clip(middle - SLAB // 2, 0, max(len(odds) - SLAB, 0)))
