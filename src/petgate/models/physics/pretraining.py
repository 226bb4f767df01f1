"""Pretraining the `physics` network."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from petgate.models.physics.inversion import ScanProtocol, Scatter
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.losses import Case
from petgate.models.physics.model import new_network
from petgate.models.physics.network import READINGS
from petgate.models.physics.training import BATCH, PhysicsTrainer, Place
from petgate.models.pretraining import PretrainingJob
from petgate.quantify.outline import body_box
from petgate.simulation.pretraining import pretraining_scanner
from petgate.tomography.scanner import attenuation_map
from petgate.tomography.sinogram import scatter_fractions
from petgate.workers import threads

_PATIENTS, _ANATOMY_ITERATIONS, _ITERATIONS = 4300, 150, 9800
#: Every so many scans are cropped to the body, as some exports are. That hides the scatter's tails.
_CROPPED_EVERY = 10
#: Enough that the network has forgotten a slab by its next visit.
_BATCHES_A_ROUND = 24
_LEARNING_RATE = 5e-4
_CHECKPOINT_EVERY = 72


def pretrain(job: PretrainingJob) -> None:
    """Patients are simulated as they are needed. If they run out, the first ones come again."""
    usual = 0 if job.start else _ANATOMY_ITERATIONS
    anatomy = usual if job.anatomy_iterations is None else job.anatomy_iterations
    recipe = PhysicsRecipe(
        "physics", False, anatomy, job.iterations or _ITERATIONS, _LEARNING_RATE, _CHECKPOINT_EVERY
    )
    learned, held_back = job.split(_PATIENTS)
    batches = min(_BATCHES_A_ROUND, -(-(anatomy + recipe.iterations) // READINGS))
    network, slabs = new_network(0, job.start), batches * BATCH
    with threads() as workers:

        def draw(done: int, _: np.random.Generator) -> list[Place]:
            numbers = [learned[(slabs * done + n) % len(learned)] for n in range(slabs)]
            return list(workers.map(partial(pretraining_slab, job), numbers))

        validation = list(workers.map(partial(pretraining_slab, job), held_back))
        curves = PhysicsTrainer(network, recipe, draw, batches, validation).run(0, job.checkpoint, job.report)
    job.save(network, [*held_back, *learned], curves, traits=job.traits(learned))


def pretraining_slab(job: PretrainingJob, number: int) -> Place:
    pair, scanner = job.scan(number), pretraining_scanner(number)
    assert pair.ct_hu is not None
    box = body_box(pair.nac, pair.spacing_mm) if number % _CROPPED_EVERY == 0 else (slice(None),) * 3
    nac = np.zeros_like(pair.nac)
    nac[box] = pair.nac[box]
    case = Case.of(replace(pair, nac=nac), ScanProtocol(scanner.nac, scanner.ac))
    fractions = torch.from_numpy(scatter_fractions(attenuation_map(pair.ct_hu), scanner))
    scatter = Scatter(fractions / (1 - fractions), scanner.scatter_radial_mm)
    return replace(case, scatter=scatter.in_slices(len(case.nac))), 0
