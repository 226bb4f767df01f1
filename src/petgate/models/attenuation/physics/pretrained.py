"""A file of pretrained weights, which also says what they were trained on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from petgate import atomic
from petgate.errors import BadInput
from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.devices import portable

FORMAT = 2


def save_pretrained(network: nn.Module, patients: Sequence[str], curves: Curves, path: Path) -> None:
    """`patients` are the IDs of the simulated patients, which hold their seeds."""
    record = {"format": FORMAT, "patients": patients, "curves": curves}
    with atomic.staged(path) as partial:
        halved = {name: weights.half() for name, weights in portable(network.state_dict()).items()}
        save_file(halved, partial, {"petgate": json.dumps(record)})


def load_pretrained(network: nn.Module, path: Path) -> None:
    with _reading(path):
        network.load_state_dict(load_file(path))


def read_patients(path: Path) -> list[str]:
    with _reading(path), safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["petgate"])
        if record["format"] > FORMAT:
            raise BadInput(path, "a newer petgate wrote these weights", "Upgrade petgate")
        if record["format"] < FORMAT:
            remedy = "Run `petgate pretrain` again, or set pretrained: true"
            raise BadInput(path, "these weights are for an earlier design of physics", remedy)
        return list(record["patients"])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, LookupError, TypeError, ValueError) as error:
        remedy = "Name a file that `petgate pretrain` wrote, or set pretrained: true"
        raise BadInput(path, "it is missing, or holds no pretrained weights of physics", remedy) from error
