"""Training the network from nothing, on simulated patients and scanners of every kind."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.loop import Report
from petgate.models.attenuation.patches import Pair
from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.grid import SLICE_MM
from petgate.models.attenuation.physics.inversion import Scatter
from petgate.models.attenuation.physics.network import READINGS, SLAB, Network
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.physics.trainer import BATCH, Place, Trainer
from petgate.models.attenuation.physics.training import new_network
from petgate.quantify.outline import body_box
from petgate.simulation.acquisition import attenuation_map, scatter_fractions
from petgate.simulation.variety import pretraining_exam
from petgate.workers import threads

#: Every so many scans are cropped to the body, as some exports are. That hides the scatter's tails.
_CROPPED_EVERY = 10
#: Enough that the network has forgotten a slab by its next visit.
_BATCHES_A_ROUND = 24
#: A patient is learned from again so many rounds later, since simulating one takes as long as that.
_ROUNDS_TO_RETURN = 8
_VALIDATION_SHARE = 0.006
_LEARNING_RATE = 7e-4
_CHECKPOINT_EVERY = 400


def pretrain(
    patients: int, anatomy_iterations: int, iterations: int, checkpoint: Path, report: Report
) -> tuple[Network, Curves]:
    """Patients are simulated as they are needed. If they run out, the first ones come again."""
    recipe = PhysicsRecipe(
        "physics", False, anatomy_iterations, iterations, _LEARNING_RATE, _CHECKPOINT_EVERY
    )
    held_back = round(_VALIDATION_SHARE * patients)
    learned = range(held_back + 1, patients + 1)
    batches = min(_BATCHES_A_ROUND, -(-(anatomy_iterations + iterations) // READINGS))
    fresh = batches * BATCH // 2
    slab_of = lru_cache(4 * fresh * (_ROUNDS_TO_RETURN + 1))(pretraining_slab)
    network = new_network(seed=0)
    with threads() as workers:

        def draw(done: int, _: np.random.Generator) -> list[Place]:
            firsts = (fresh * (done + ahead) for ahead in (0, _ROUNDS_TO_RETURN))
            numbers = [learned[(first + n) % len(learned)] for first in firsts for n in range(fresh)]
            return list(workers.map(slab_of, numbers))

        validation = list(workers.map(pretraining_slab, range(1, held_back + 1)))
        return network, Trainer(network, recipe, draw, batches, validation).run(0, checkpoint, report)


def pretraining_slab(number: int) -> Place:
    exam, scanner = pretraining_exam(number, SLAB, SLICE_MM)
    box = body_box(exam.nac, exam.spacing_mm) if number % _CROPPED_EVERY == 0 else (slice(None),) * 3
    nac, ct_hu = np.zeros_like(exam.nac), exam.ct.astype(np.float32)
    nac[box] = exam.nac[box]
    case = Case.of(Pair(nac, exam.ac, exam.spacing_mm, ct_hu, exam.lesions))
    fractions = scatter_fractions(attenuation_map(ct_hu), scanner)
    ours, theirs = ((np.arange(count) + 0.5) / count for count in (len(case.nac), len(fractions)))
    odds = torch.from_numpy(np.interp(ours, theirs, fractions / (1 - fractions))).float()
    return replace(case, scatter=Scatter(odds, scanner.scatter_radial_mm)), 0
