"""A file of pretrained weights, which also says what they were trained on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from petgate import atomic
from petgate.cohort.sketch import Sketch
from petgate.errors import BadInput
from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.devices import portable

FORMAT = 1


@dataclass(frozen=True)
class Population:
    """The simulated patients, by the IDs that hold their seeds, and their images."""

    patients: Sequence[str]
    images: Sequence[Sketch]


def save_pretrained(networks: nn.Module, population: Population, curves: Curves, path: Path) -> None:
    record = {"format": FORMAT, **asdict(population), "curves": curves}
    with atomic.staged(path) as partial:
        halved = {name: weights.half() for name, weights in portable(networks.state_dict()).items()}
        save_file(halved, partial, {"petgate": json.dumps(record)})


def load_pretrained(networks: nn.Module, path: Path) -> None:
    with _reading(path):
        networks.load_state_dict(load_file(path))


def read_population(path: Path) -> Population:
    with _reading(path), safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["petgate"])
        if record["format"] > FORMAT:
            raise BadInput(path, "a newer petgate wrote these weights", "Upgrade petgate")
        return Population(record["patients"], [Sketch(**image) for image in record["images"]])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, LookupError, TypeError, ValueError) as error:
        remedy = "Name a file that `petgate pretrain` wrote, or set pretrained: true"
        raise BadInput(path, "it is missing, or holds no pretrained weights of physics", remedy) from error
