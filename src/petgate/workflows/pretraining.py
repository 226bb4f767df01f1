"""Making the weights that `physics` starts from."""

import shutil
from pathlib import Path

from petgate import hashing
from petgate.errors import BadInput
from petgate.models.attenuation.loop import Report
from petgate.models.attenuation.physics.pretrained import save_pretrained
from petgate.models.attenuation.physics.pretraining import pretrain
from petgate.simulation.variety import pretraining_id
from petgate.workflows import fingerprints


def write_pretrained(
    out: Path, patients: int, anatomy_iterations: int, iterations: int, report: Report
) -> None:
    """A killed run goes on from the checkpoints beside `out`."""
    if out.suffix != ".safetensors" or out.is_dir():
        raise BadInput(out, "it is not the name of a .safetensors file", "Name one")
    checkpoints = out.with_suffix(".checkpoints")
    key = hashing.of_record(
        [fingerprints.code_sha256("pretrain", "attenuation"), patients, anatomy_iterations, iterations]
    )
    checkpoint = checkpoints / f"{key[:16]}.safetensors"
    network, curves = pretrain(patients, anatomy_iterations, iterations, checkpoint, report)
    save_pretrained(network, [pretraining_id(n) for n in range(1, patients + 1)], curves, out)
    shutil.rmtree(checkpoints)
