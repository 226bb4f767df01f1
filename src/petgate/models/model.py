"""What every model is, whatever its task; and the table of the kinds that petgate can train and load."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from petgate import hashing
from petgate.errors import BadInput
from petgate.workers import OnProgress

# Networks import this module on GPU nodes, which have no nibabel or pydantic.
if TYPE_CHECKING:
    from petgate.cohort.leakage import Basis, ScanSignatures
    from petgate.cohort.manifest import Scan
    from petgate.cohort.study import Study
    from petgate.imaging.volume import Mark, Volume
    from petgate.models.fepu.model import Labelling

#: Each module has a `KIND`. A recipe chooses by its key `kind`; see `kind_name`.
KINDS = {
    "paper": "petgate.models.paper.kind",
    "physics": "petgate.models.physics.kind",
    "fepu": "petgate.models.fepu.kind",
    "outside": "petgate.models.outside.kind",
}
SETTINGS_FILE = "model.json"
#: Sources of a `BadInput`, in place of files whose names a model does not know.
THE_RECIPE, THE_CT = "the recipe", "the CT"

Image = NDArray[np.float32]
#: One point a checkpoint: `iteration`, and each loss and validation figure by name.
Curves = list[dict[str, float]]


@dataclass(frozen=True)
class Signature:
    """What the models of one task take."""

    corrected: bool  # whether their PET is corrected for attenuation
    columns: tuple[str, ...]  # a row of a cohort is this task's if it fills one of these
    takes_ct: bool = False
    tracer: str | None = None  # if the task is defined for one only


#: By task. Each task is a registered model in MLflow.
SIGNATURES = {
    "attenuation": Signature(corrected=False, columns=("nac",)),
    "fepu": Signature(corrected=True, columns=("regions", "organs"), takes_ct=True, tracer="FDG"),
}
TASKS = tuple(SIGNATURES)


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a model may see of a scan. It never holds the reference of a correction, or a mask."""

    pet: "Volume"  # SUVbw
    ct: "Volume | None" = None  # Hounsfield units, on any grid
    threshold_suv: float | None = None  # for labelling; otherwise PERCIST's
    line: int = 0  # in the cohort, if it is from one


@dataclass(frozen=True, eq=False)
class Prediction:
    voxels: NDArray[Any]  # (x, y, z) on the grid of the PET: corrected SUVbw, or labels
    labelling: "Labelling | None" = None  # the regions behind labels
    marks: Sequence["Mark"] = ()
    notes: Sequence[str] = ()  # what its reader must know
    attenuation: Callable[[], Image] | None = None  # gives the map behind a correction, per mm, on that grid
    with_map: Callable[[Image], Image] | None = None  # the same correction, with another such map


class Model(Protocol):
    def predict(self, inputs: Inputs) -> Prediction:
        """Raises `Refused` for a scan that it has no answer for, in words that follow the scan's name."""


@dataclass(frozen=True)
class TrainingJob:
    recipe: Any  # of the kind's `recipe` type
    recipe_file: Path
    scans: Sequence["Scan"]  # training and validation
    read: Callable[[Sequence["Scan"]], Iterator["Study"]]  # with the kind's `columns`
    seed: int
    folder: Path  # empty; for the model's files
    checkpoint: Path  # a file that outlives a kill; its name changes with the recipe, data, seed and code
    report: OnProgress

    def split(self, name: str) -> list["Scan"]:
        return [scan for scan in self.scans if scan.split == name]


@dataclass(frozen=True)
class Trained:
    curves: Curves
    pretraining_patients: Sequence[str] = ()  # the IDs behind any weights that it started from
    #: For a model that was trained elsewhere: whether its recipe says on whom, and those scans.
    basis: "Basis | None" = None
    declared: Sequence["ScanSignatures"] = ()


@dataclass(frozen=True)
class Code:
    """Something that using a model would run."""

    name: str
    text: str
    sha256: str


def python_files(folder: Path) -> list[Code]:
    return [
        Code(f"Python code ({file.name})", file.read_text("utf-8", "backslashreplace"), hashing.of_path(file))
        for file in sorted(folder.rglob("*.py"))
    ]


@dataclass(frozen=True)
class Kind:
    """A way to train, store and load models. Its module must be quick to import."""

    task: str
    recipe: type  # of its settings; pydantic checks a recipe's keys against it
    columns: tuple[str, ...]  # the images that training reads
    libraries: tuple[str, ...]  # whose versions training depends on
    train: Callable[[TrainingJob], Trained]  # fills `job.folder`, with `save_settings` among the rest
    load: Callable[[Path], Model]
    #: The module with its `pretrain(job)`. Named, not imported, or training would depend on the simulator.
    pretraining: str = ""
    takes_profile: bool = False  # whether a profile's `training` settings complete its recipes
    keeps_images: bool = False  # whether its files hold voxels of training patients
    #: Further files that a recipe names, from the recipe and its folder.
    named_files: Callable[[Any, Path], list[Path]] = lambda recipe, folder: []
    #: What training needs beyond the task's `columns` and none of these scans has, in words.
    lacking: Callable[[Sequence["Scan"]], str | None] = lambda scans: None
    code: Callable[[Path], list[Code]] = python_files  # in a model's folder
    #: Only for a kind that is trained elsewhere: which of the cohort's training scans a recipe still reads.
    fitted_to: Callable[[Any, Sequence["Scan"]], Sequence["Scan"]] | None = None

    @property
    def uses_torch(self) -> bool:
        """And so a GPU, where there is one."""
        return "torch" in self.libraries


def kind_name(task: str, settings: Mapping[str, Any]) -> str:
    """A recipe's `kind`. Without that key, the others tell."""
    if "command" in settings or "onnx" in settings or "gives" in settings:
        return str(settings.get("kind", "outside"))
    usual = "fepu" if task == "fepu" else "physics" if settings.get("network") == "physics" else "paper"
    return str(settings.get("kind", usual))


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise BadInput(name, "there is no such kind of model", f"Use {', '.join(KINDS)}, or upgrade petgate")
    return import_module(KINDS[name]).KIND


def require_task(name: str) -> str:
    if name not in TASKS:
        raise BadInput(name, "there is no such task", f"Use {' or '.join(TASKS)}")
    return name


def save_settings(folder: Path, format_number: int, settings: Mapping[str, Any]) -> None:
    """Write a model's `model.json` into its new folder."""
    (folder / SETTINGS_FILE).write_text(json.dumps({"format": format_number, **settings}, indent=2) + "\n")


def read_model_settings(folder: Path, newest_format: int) -> dict[str, Any]:
    """A model's `model.json`, with tuples for its lists."""

    def with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}

    settings = json.loads((folder / SETTINGS_FILE).read_text(), object_hook=with_tuples)
    if settings["format"] > newest_format:
        raise BadInput(folder / SETTINGS_FILE, "a newer petgate wrote this model", "Upgrade petgate")
    return settings
