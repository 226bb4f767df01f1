"""Training `physics`: the anatomist, then the refiner on what the physics makes of it, then calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.devices import default_device
from petgate.models.attenuation.loop import Report, run_loop
from petgate.models.attenuation.patches import Pair, fit_preprocessing
from petgate.models.attenuation.physics.calibration import fit_calibration
from petgate.models.attenuation.physics.cases import Case, halved
from petgate.models.attenuation.physics.model import Calibration, Networks, PhysicsModel
from petgate.models.attenuation.physics.networks import TISSUE_FACTOR
from petgate.models.attenuation.physics.pretrained import load_pretrained
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.physics.stages import AnatomyStage, RefiningStage, Stage

#: The gain is a rough start, which the refiner then improves on.
_SCANS_FOR_GAIN = 6


class NoAnatomy(Exception):
    """There are neither pretrained weights nor a CT to learn the attenuation from."""


@dataclass(frozen=True)
class Schedule:
    """Runs the two stages as one: one count of iterations, one set of curves, resumable in either."""

    recipe: PhysicsRecipe
    seed: int
    checkpoint: Path
    report: Report

    def anatomy(self, networks: Networks, training: Sequence[Case], validation: Sequence[Case]) -> Curves:
        training, validation = ([c for c in some if c.has_ct] for some in (training, validation))
        if not (training and self.recipe.anatomy_iterations):
            return []
        cases, anatomist = [*training, *validation], networks.anatomist
        device = next(anatomist.parameters()).device
        # Scans do not say how much they scattered, so the network is held to what it estimates at the start.
        scatters = [case.scatter or anatomist.survey(case.nac.to(device), case.grid)[1] for case in cases]
        budget = self.recipe.anatomy_iterations, self.recipe.learning_rate
        return self._run(AnatomyStage(anatomist, cases, scatters, len(validation), *budget), 0)

    def refining(
        self,
        networks: Networks,
        cases: Sequence[Case],
        evidence: Sequence[Tensor],
        held_back: int,
        gain: float,
    ) -> Curves:
        budget = self.recipe.iterations, self.recipe.learning_rate
        stage = RefiningStage(networks.refiner, cases, evidence, gain, held_back, *budget)
        return self._run(stage, self.recipe.anatomy_iterations)

    def _run(self, stage: Stage, before: int) -> Curves:
        total = self.recipe.anatomy_iterations + self.recipe.iterations
        curves = run_loop(
            stage,
            stage.iterations,
            self.seed,
            self.checkpoint.with_stem(f"{self.checkpoint.stem}-{stage.name}"),
            self.recipe.checkpoint_every,
            lambda done, _: self.report(before + done, total),
        )
        return [point | {"iteration": before + point["iteration"]} for point in curves]


def new_networks(seed: int, weights: Path | None = None) -> Networks:
    torch.manual_seed(seed)
    networks = Networks()
    if weights:
        load_pretrained(networks, weights)
    return networks.to(default_device())


def gather_evidence(networks: Networks, cases: Sequence[Case]) -> list[Tensor]:
    return [halved(networks.evidence(case.nac, case.grid).cpu()) for case in cases]


def train_physics(
    recipe: PhysicsRecipe,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    seed: int,
    checkpoint: Path,
    weights: Path | None = None,
    report: Report = lambda done, total: None,
) -> tuple[PhysicsModel, Curves]:
    pairs, learned = [*training, *validation], len(training)
    rough_gain = _rough_gain(training)
    cases = [Case.of(pair, rough_gain) for pair in pairs]
    if weights is None and not any(case.has_ct for case in cases[:learned]):
        raise NoAnatomy
    networks, schedule = new_networks(seed, weights), Schedule(recipe, seed, checkpoint, report)
    curves = schedule.anatomy(networks, cases[:learned], cases[learned:])
    if weights is None:
        networks.refiner.start_from(networks.anatomist)
    evidence = gather_evidence(networks, cases)
    gain = _gain(networks, training, cases, evidence)
    cases = [case.at_gain(pair, gain) for pair, case in zip(pairs, cases, strict=True)]
    curves += schedule.refining(networks, cases, evidence, len(validation), gain)

    model = PhysicsModel(recipe, Calibration(gain), networks)
    layers = (
        (pair, model.layers(pair.nac, case.nac, seen, case.grid))
        for pair, case, seen in zip(pairs, cases, evidence, strict=True)
    )
    return replace(model, calibration=fit_calibration(gain, layers)), curves


def _rough_gain(pairs: Sequence[Pair]) -> float:
    """A site's NAC may be on any scale: some scanners do not calibrate it."""
    tissue = fit_preprocessing(pairs[:_SCANS_FOR_GAIN])
    return tissue.ac_knee_suv / tissue.nac_knee_suv / TISSUE_FACTOR


def _gain(
    networks: Networks, pairs: Sequence[Pair], cases: Sequence[Case], evidence: Sequence[Tensor]
) -> float:
    ratios = [
        float(case.grid.down(pair.ac).sum() / networks.refiner.refine(case.nac, seen).sum().cpu())
        / case.grid.tissue_suv
        for pair, case, seen in zip(pairs[:_SCANS_FOR_GAIN], cases, evidence, strict=False)
    ]
    return float(np.median(ratios))
