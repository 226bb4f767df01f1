"""Making the weights that `physics` starts from."""

import shutil
from pathlib import Path

from petgate import hashing
from petgate.errors import BadInput
from petgate.models.attenuation.loop import Report
from petgate.models.attenuation.physics.pretrained import Population, save_pretrained
from petgate.models.attenuation.physics.pretraining import pretrain, pretraining_case
from petgate.simulation.variety import pretraining_id
from petgate.workers import threads
from petgate.workflows import fingerprints


def write_pretrained(
    out: Path, patients: int, anatomy_iterations: int, iterations: int, simulating: Report, training: Report
) -> None:
    """A killed run simulates its patients again, and goes on from the checkpoints beside `out`."""
    if out.suffix != ".safetensors" or out.is_dir():
        raise BadInput(out, "it is not the name of a .safetensors file", "Name one")
    checkpoints = out.with_suffix(".checkpoints")
    key = hashing.of_record(
        [fingerprints.code_sha256("pretrain", "attenuation"), patients, anatomy_iterations, iterations]
    )
    numbers, cases, images = range(1, patients + 1), [], []
    with threads() as workers:
        for case, sketches in workers.map(pretraining_case, numbers):
            cases.append(case)
            images += sketches
            simulating(len(cases), patients)
    checkpoint = checkpoints / f"{key[:16]}.safetensors"
    networks, curves = pretrain(cases, anatomy_iterations, iterations, checkpoint, training)
    save_pretrained(networks, Population([pretraining_id(n) for n in numbers], images), curves, out)
    shutil.rmtree(checkpoints)
