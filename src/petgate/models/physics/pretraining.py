"""Training the network from nothing, on simulated patients and scanners of every kind."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from petgate import hashing
from petgate.errors import BadInput
from petgate.models.model import Curves
from petgate.models.physics.inversion import SLICE_MM, Scatter
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.losses import Case
from petgate.models.physics.network import READINGS, SLAB, Network
from petgate.models.physics.training import (
    BATCH,
    PRETRAINED_WEIGHTS,
    PhysicsTrainer,
    Place,
    new_network,
    save_pretrained,
)
from petgate.models.training import Pair
from petgate.outputs import require_replaceable
from petgate.quantify.outline import body_box
from petgate.simulation.pretraining import pretraining_exam, pretraining_id
from petgate.tomography.scanner import attenuation_map, scatter_fractions
from petgate.workers import OnProgress, threads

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
    patients: int, anatomy_iterations: int, iterations: int, checkpoint: Path, report: OnProgress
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
        return network, PhysicsTrainer(network, recipe, draw, batches, validation).run(0, checkpoint, report)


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


def write_pretrained(
    out: Path, patients: int, anatomy_iterations: int, iterations: int, report: OnProgress
) -> None:
    """Pretrain into a `.safetensors` file. A killed run goes on from the checkpoints beside it."""
    if out.suffix != ".safetensors" or out.is_dir():
        raise BadInput(out, "it is not the name of a .safetensors file", "Name one")
    require_replaceable(PRETRAINED_WEIGHTS, out)
    checkpoints = out.with_suffix(".checkpoints")
    key = hashing.of_record([hashing.of_code(__name__), patients, anatomy_iterations, iterations])
    checkpoint = checkpoints / f"{key[:16]}.safetensors"
    network, curves = pretrain(patients, anatomy_iterations, iterations, checkpoint, report)
    save_pretrained(network, [pretraining_id(n) for n in range(1, patients + 1)], curves, out)
    checkpoint.unlink()
    with suppress(OSError):  # it may hold another run's, or the user's files
        checkpoints.rmdir()
