"""Training both networks from nothing, on simulated patients and scanners of every kind."""

import math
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
#: Of the patients: validated on, and learned from by the refiner, for which each must go through the physics.
_VALIDATION_SHARE, _REFINING_SHARE = 0.03, 0.45
_LEARNING_RATE = 6e-3


def pretrain(
    cases: list[Case], anatomy_iterations: int, iterations: int, checkpoint: Path, report: Report
) -> tuple[Networks, Curves]:
    recipe = PhysicsRecipe("physics", False, anatomy_iterations, iterations, _LEARNING_RATE, 250)
    networks, schedule = new_networks(seed=0), Schedule(recipe, 0, checkpoint, report)
    held_back = math.ceil(_VALIDATION_SHARE * len(cases))
    curves = schedule.anatomy(networks, cases[:-held_back], cases[-held_back:])
    cases = cases[-held_back - math.ceil(_REFINING_SHARE * len(cases)) :]
    return networks, curves + schedule.refining(networks, cases, gather_evidence(networks, cases), held_back)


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
