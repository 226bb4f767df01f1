"""Files of pretrained weights: those that are shipped, and those that `petgate pretrain` writes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError, safe_open

from petgate.errors import BadInput
from petgate.outputs import OutputKind, writing

if TYPE_CHECKING:
    from torch import nn

FORMAT = 2
SHIPPED = Path(__file__).with_name("shipped")
SHIPPED_PHYSICS, SHIPPED_FEPU = SHIPPED / "physics.safetensors", SHIPPED / "fepu.zip"
_REMEDY = "Name a file that `petgate pretrain` wrote for this model, or set pretrained: true"


def require_weights_setting(pretrained: bool | str) -> None:
    if isinstance(pretrained, str) and not pretrained.endswith(".safetensors"):
        raise ValueError("pretrained must be true, false or a .safetensors file")


def named_weights(pretrained: bool | str, folder: Path, shipped: Path) -> Path | None:
    """The file that a recipe in `folder` starts from, by its key `pretrained`."""
    if isinstance(pretrained, str):
        return folder / pretrained
    return shipped if pretrained else None


def _is_pretrained(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
        return "petgate" in (file.metadata() or {})
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["arrays.safetensors", "lineage.json", "model.json"]
    return False


PRETRAINED_WEIGHTS = OutputKind("an earlier output of `petgate pretrain`", _is_pretrained)


def save_pretrained(network: "nn.Module", record: Mapping[str, Any], path: Path) -> None:
    """In half precision. The record's `patients` are the simulated patients' IDs, which hold their seeds."""
    from safetensors.torch import save

    state = network.state_dict().items()
    halved = {name: (t.half() if t.is_floating_point() else t).cpu().contiguous() for name, t in state}
    with writing(path, PRETRAINED_WEIGHTS) as staged:
        staged.write_bytes(save(halved, {"petgate": json.dumps({"format": FORMAT, **record})}))


def load_pretrained(network: "nn.Module", path: Path) -> None:
    from safetensors.torch import load_file

    read_record(path)
    with _reading(path):
        network.load_state_dict(load_file(path))


def read_record(path: Path) -> dict[str, Any]:
    with _reading(path), safe_open(path, "np") as file:
        record = json.loads(file.metadata()["petgate"])
        if record["format"] > FORMAT:
            raise BadInput(path, "a newer petgate wrote these weights", "Upgrade petgate")
        if record["format"] < FORMAT:
            remedy = "Run `petgate pretrain` again, or set pretrained: true"
            raise BadInput(path, "these weights are for an earlier design of physics", remedy)
        return record


def read_patients(path: Path | None) -> list[str]:
    return list(read_record(path)["patients"]) if path else []


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, LookupError, TypeError, ValueError) as error:
        cause = "it is missing, or holds no pretrained weights for this network, objective and width"
        raise BadInput(path, cause, _REMEDY) from error
