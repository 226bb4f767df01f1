"""What each of the two networks learns from, and minimises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, smooth_l1_loss

from petgate.models.attenuation.loop import cosine
from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.inversion import Scatter
from petgate.models.attenuation.physics.muon import Muon
from petgate.models.attenuation.physics.networks import TISSUE_FACTOR, Anatomist, Refiner
from petgate.models.attenuation.physics.tomography import tomograph_on
from petgate.simulation.acquisition import WATER_MU_PER_MM

Batch = Sequence[Tensor]
_BATCH = 16
_VALIDATION_BATCHES = 8
_LARGEST_SHIFT = 2
#: Lesions are a thousandth of a body, and half of the gate.
_LESION_WEIGHT = 20.0
#: Well inside the default gate's SUV 1.5 and factor of 2.
_FOCUS_SUV, _FOCUS_FACTOR, _FOCUS_WEIGHT = 0.95, 1.6, 300.0


class Stage(ABC):
    """Trains one network on slices drawn at random, more often where the organs and lesions are."""

    name: str

    def __init__(
        self, network: nn.Module, cases: Sequence[Case], held_back: int, iterations: int, learning_rate: float
    ) -> None:
        """The last `held_back` cases are only validated on."""
        self.networks, self.cases = network, cases
        self.iterations, self._learning_rate = iterations, learning_rate
        self._device = next(network.parameters()).device
        self._learned_from = range(len(cases) - held_back)
        self._validated_on = range(len(cases) - held_back, len(cases))
        self._slice_odds = [_slice_odds(case) for case in cases]
        self._overviews = [Anatomist.overview(case.nac) for case in cases]
        named = dict(network.named_parameters())
        kernels = [named.pop(name) for name in list(named) if named[name].ndim == 4 and "head" not in name]
        self.optimisers = [Muon(kernels), torch.optim.Adam(named.values(), betas=(0.9, 0.99))]

    @abstractmethod
    def sample(self, number: int, z: int) -> Batch:
        """One slice of one case. Whatever has two axes or more is an image."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]: ...

    def step(self, iteration: int, random: np.random.Generator) -> dict[str, float]:
        terms = self.losses(self._draw(self._learned_from, random))
        self.networks.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self._learning_rate * cosine(iteration, self.iterations)
            optimiser.step()
        return {name: value.item() for name, value in terms.items()}

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        if not self._validated_on:
            return {}
        random = np.random.default_rng(0)
        batches = [self.losses(self._draw(self._validated_on, random)) for _ in range(_VALIDATION_BATCHES)]
        total = sum(value.item() for terms in batches for value in terms.values())
        return {f"validation_loss_{self.name}": total / len(batches)}

    def _draw(self, numbers: range, random: np.random.Generator) -> Batch:
        samples = []
        for number in random.choice(numbers, _BATCH):
            odds = self._slice_odds[number]
            parts = self.sample(number, int(random.choice(odds.size, p=odds)))
            shift = random.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, 2).tolist()
            samples.append([part.roll(shift, (-2, -1)) if part.ndim > 1 else part for part in parts])
        return [torch.stack(parts).to(self._device).float() for parts in zip(*samples, strict=True)]


class AnatomyStage(Stage):
    """Against the CT: voxel by voxel, along each line, and in the factor that each voxel will get."""

    name = "anatomy"

    def __init__(
        self,
        network: Anatomist,
        cases: Sequence[Case],
        scatters: Sequence[Scatter],
        held_back: int,
        iterations: int,
        learning_rate: float,
    ) -> None:
        super().__init__(network, cases, held_back, iterations, learning_rate)
        self._scatters = scatters
        for case, odds in zip(cases, self._slice_odds, strict=True):
            if case.scatter is None:  # a simulated CT is always right
                odds *= case.slices_with_ct().numpy()
                odds /= odds.sum()

    def sample(self, number: int, z: int) -> Batch:
        case, scatter = self.cases[number], self._scatters[number]
        assert case.mu_per_m is not None
        return (
            Anatomist.see(case.nac, self._overviews[number], z),
            case.mu_per_m[z],
            _importance(case, z),
            torch.tensor([case.grid.pixel_mm, float(scatter.odds[z]), scatter.radial_mm]),
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        seen, mu_per_m, importance, facts = batch
        pixel_mm, odds, radial_mm = facts.unbind(1)
        mu_per_mm, log_odds, log_radial = self.networks(seen)
        tomograph = tomograph_on(seen.device)
        both = tomograph.pixels(torch.cat([mu_per_mm, mu_per_m / 1000]))
        lines = tomograph.project(both) * pixel_mm.repeat(2)
        factors = tomograph.backproject(torch.exp(-lines)).log()
        line_error, factor_error = (torch.sub(*values.chunk(2, 1)).abs() for values in (lines, factors))
        importance = tomograph.pixels(importance)
        error = (mu_per_mm - mu_per_m / 1000).abs() / WATER_MU_PER_MM
        return {
            "mu": 2 * error.mean() + 0.25 * _weighted(tomograph.pixels(error), importance),
            "lines": line_error.mean(),
            "factor": _weighted(factor_error, importance),
            "scatter": 0.15 * (log_odds - odds.log()).abs().mean()
            + 0.1 * (log_radial - radial_mm.log()).abs().mean(),
        }


class RefiningStage(Stage):
    """Against the AC: relative to the uptake about each voxel, and above all against a false or lost focus.

    Gas in the gut looks like uptake in a NAC. Where the two cannot be told apart, the second term makes the
    network answer between them, rather than with the likelier one.
    """

    name = "image"

    def __init__(
        self,
        network: Refiner,
        cases: Sequence[Case],
        evidence: Sequence[Tensor],
        gain: float,
        held_back: int,
        iterations: int,
        learning_rate: float,
    ) -> None:
        super().__init__(network, cases, held_back, iterations, learning_rate)
        self._evidence, self._gain = evidence, gain
        for case, seen, odds in zip(cases, evidence, self._slice_odds, strict=True):
            hard = _false_focus(seen[0].float(), case.ac.float(), self._suv(case)).sum((1, 2)).sqrt().numpy()
            odds += hard / (hard.sum() + 1e-6)
            odds /= odds.sum()

    def sample(self, number: int, z: int) -> Batch:
        case = self.cases[number]
        seen = Refiner.see(case.nac, self._overviews[number], self._evidence[number], z)
        importance = _importance(case, z) + _LESION_WEIGHT * case.lesions[z]
        return (*seen, case.ac[z], importance, torch.tensor([self._suv(case)]))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        seen, terms, ac, importance, suv = batch
        refined = self.networks(seen, terms)
        # Smoothed, or the scale would carry the reference's noise and bias the fit low.
        scale = avg_pool2d(ac + terms[:, 0], 5, 1, 2) / 2 + 0.2 * TISSUE_FACTOR
        error, weights = (refined - ac) / scale, importance + 0.05
        return {
            "voxels": _weighted(smooth_l1_loss(error, 0 * error, reduction="none", beta=0.08), weights),
            "means": avg_pool2d(error * weights, 4).abs().mean() / weights.mean(),
            "foci": _FOCUS_WEIGHT
            * avg_pool2d(_false_focus(refined, ac, suv[..., None]), 2, 1).square().mean(),
        }

    def _suv(self, case: Case) -> float:
        return self._gain * case.grid.tissue_suv


def _false_focus(image: Tensor, reference: Tensor, suv: Tensor | float) -> Tensor:
    """In SUV, how far each voxel is past both limits of an error that would mislead. `suv` is the unit."""
    low, high = torch.minimum(image, reference) * suv, torch.maximum(image, reference) * suv
    return (high - torch.maximum(low + _FOCUS_SUV, low * _FOCUS_FACTOR)).clamp(0, 2)


def _importance(case: Case, z: int) -> Tensor:
    """1 in the body and 0 around it; up to 3 in organs that take up more, and far more in lesions."""
    ac = case.ac[z].float() / TISSUE_FACTOR
    return (5 * ac - 0.5).clamp(0, 1) + (ac - 1.5).clamp(0, 2) + _LESION_WEIGHT * case.lesions[z]


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).mean() / (weights.mean() + 1e-6)


def _slice_odds(case: Case) -> np.ndarray:
    totals = np.array([_importance(case, z).sum().item() for z in range(len(case.ac))]) + 1
    totals += 0.25 * totals.mean()
    return totals / totals.sum()
