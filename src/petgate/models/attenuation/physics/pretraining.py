"""Training both networks from nothing, on simulated patients and scanners of every kind."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from petgate.cohort.sketch import Sketch, sketch
from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.loop import Report
from petgate.models.attenuation.patches import Pair
from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.inversion import Scatter
from petgate.models.attenuation.physics.model import Networks
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.physics.training import Schedule, gather_evidence, new_networks
from petgate.quantify.outline import body_box
from petgate.simulation.acquisition import attenuation_map, scatter_fractions
from petgate.simulation.variety import pretraining_exam

#: Every so many scans are cropped to the body, as some exports are. That hides the scatter's tails.
_CROPPED_EVERY = 10
#: The refiner has patients of its own: on those that the anatomist has learned, it would see too few errors.
_ANATOMIST_SHARE = 2 / 3
_VALIDATION_SHARE = 0.03
_LEARNING_RATE = 6e-3


def pretrain(
    cases: list[Case], anatomy_iterations: int, iterations: int, checkpoint: Path, report: Report
) -> tuple[Networks, Curves]:
    recipe = PhysicsRecipe("physics", False, anatomy_iterations, iterations, _LEARNING_RATE, 250)
    networks, schedule = new_networks(seed=0), Schedule(recipe, 0, checkpoint, report)
    count = round(_ANATOMIST_SHARE * len(cases))
    first, second = cases[:count], cases[count:]
    learned = len(first) - _held_back(first)
    curves = schedule.anatomy(networks, first[:learned], first[learned:])
    networks.refiner.start_from(networks.anatomist)
    evidence = gather_evidence(networks, second)
    return networks, curves + schedule.refining(networks, second, evidence, _held_back(second), gain=1.0)


def _held_back(cases: list[Case]) -> int:
    return round(_VALIDATION_SHARE * len(cases))


def pretraining_case(number: int) -> tuple[Case, list[Sketch]]:
    exam, scanner = pretraining_exam(number)
    box = body_box(exam.nac, exam.spacing_mm) if number % _CROPPED_EVERY == 0 else (slice(None),) * 3
    nac, ct_hu = np.zeros_like(exam.nac), exam.ct.astype(np.float32)
    nac[box] = exam.nac[box]
    case = Case.of(Pair(nac, exam.ac, exam.spacing_mm, ct_hu, exam.lesions))
    fractions = scatter_fractions(attenuation_map(ct_hu), scanner)
    ours, theirs = ((np.arange(count) + 0.5) / count for count in (len(case.nac), len(fractions)))
    odds = torch.from_numpy(np.interp(ours, theirs, fractions / (1 - fractions))).float()
    return replace(case, scatter=Scatter(odds, scanner.scatter_radial_mm)), [
        sketch(exam.nac),
        sketch(exam.ac),
    ]
