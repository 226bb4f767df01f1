"""Training `physics` on a site's scans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.devices import default_device
from petgate.models.attenuation.loop import Report
from petgate.models.attenuation.patches import Pair, fit_preprocessing
from petgate.models.attenuation.physics.calibration import fit_calibration
from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.losses import importance_of
from petgate.models.attenuation.physics.model import Calibration, PhysicsModel
from petgate.models.attenuation.physics.network import READINGS, SLAB, TISSUE_FACTOR, Network, evidence_of
from petgate.models.attenuation.physics.pretrained import load_pretrained
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.physics.trainer import BATCH, Place, Trainer

_BATCHES_A_ROUND = 8
_SLABS_FOR_GAIN, _SLABS_FOR_VALIDATION = 8, 6
#: Each costs a whole correction.
_SCANS_FOR_CALIBRATION = 12


class NoAnatomy(Exception):
    """There are neither pretrained weights nor a CT to learn the attenuation from."""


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
    report: Report = lambda done, total: None,
) -> tuple[PhysicsModel, Curves]:
    network, gain = new_network(seed, weights), _rough_gain(training)
    cases = [Case.of(pair, gain) for pair in (*training, *validation[:_SLABS_FOR_VALIDATION])]
    with_ct = [case for case in cases[: len(training)] if case.with_ct.any()]
    if not (weights or with_ct):
        raise NoAnatomy
    excess = _excess(network, (with_ct or cases[: len(training)])[:_SLABS_FOR_GAIN])
    cases, gain = [case.rescaled(excess) for case in cases], gain * excess

    by_slice = [importance_of(case).sum((1, 2)) + 1 for case in cases]
    held_back = [(cases[n], _weightiest(by_slice[n])) for n in range(len(training), len(cases))]
    batches = min(_BATCHES_A_ROUND, -(-recipe.iterations // READINGS) or 1)

    def draw(_: int, random: np.random.Generator) -> list[Place]:
        numbers = np.resize(random.permutation(len(training)), batches * BATCH)
        return [(cases[n], _drawn(by_slice[n], random)) for n in numbers]

    curves = Trainer(network, recipe, draw, batches, held_back).run(seed, checkpoint, report)
    model = PhysicsModel(recipe, Calibration(gain), network)
    chosen = sorted((*validation, *training), key=lambda pair: pair.lesions is None or not pair.lesions.any())
    scans = ((pair, model.layers(pair.nac, pair.spacing_mm)) for pair in chosen[:_SCANS_FOR_CALIBRATION])
    return replace(model, calibration=fit_calibration(scans)), curves


def _rough_gain(pairs: Sequence[Pair]) -> float:
    """A site's NAC may be on any scale: some scanners do not calibrate it."""
    tissue = fit_preprocessing(pairs[:_SLABS_FOR_GAIN])
    return tissue.ac_knee_suv / tissue.nac_knee_suv / TISSUE_FACTOR


@torch.no_grad()
def _excess(network: Network, cases: Sequence[Case]) -> float:
    """The AC over what the physics gives: with the CT, so that learning the CT does not undo the gain."""
    ratios = []
    for case in cases:
        first = _weightiest(importance_of(case).sum((1, 2)) * (case.with_ct + 0.01))
        slab = case.slab(first, (0, 0), network.head.weight.device)
        reading = network(slab.nac, None, slab.grid)
        known = replace(reading, mu_per_mm=slab.attenuation(otherwise=reading.mu_per_mm))
        body = importance_of(slab) > 0
        ratios.append((slab.ac[body].sum() / evidence_of(slab.nac, known, slab.grid)[0][body].sum()).item())
    return float(np.median(ratios))


def _weightiest(by_slice: Tensor) -> int:
    """The first slice of the slab that holds the most."""
    return int(np.convolve(by_slice, np.ones(min(SLAB, len(by_slice))), "valid").argmax())


def _drawn(by_slice: Tensor, random: np.random.Generator) -> int:
    """The first slice of a slab about a slice that is drawn by its weight."""
    odds = by_slice.double().numpy()
    middle = random.choice(len(odds), p=odds / odds.sum())
    return int(np.clip(middle - SLAB // 2, 0, max(len(odds) - SLAB, 0)))
