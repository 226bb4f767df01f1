"""A model's folder, opened safely; and a folder of some tool's predictions, as a model.

A model may bring Python code or a command of its own. That runs only if this user wrote it, or has accepted
its hash.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from platformdirs import user_config_path
from safetensors import SafetensorError

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput, Refused
from petgate.imaging.nifti import SUFFIXES
from petgate.imaging.read import read_prediction
from petgate.imaging.units import Gives
from petgate.models.model import Code, Inputs, Model, Prediction, kind_named
from petgate.outputs import INTERNAL, write_text


@dataclass(frozen=True)
class StoredModel:
    """A `Model` that loads its files at the first use in each process, and so is cheap to send to workers."""

    folder: Path
    kind_name: str
    sha256: str

    @classmethod
    def open(cls, folder: Path, kind_name: str, name: str, own_code: Path | None) -> "StoredModel":
        """The one way to a stored model.

        Args:
            folder: Its files.
            kind_name: A key of `KINDS`.
            name: What the user calls it, such as `attenuation/2`.
            own_code: The workspace's `models/`, whose Python files are the user's own.

        Raises:
            Refused: If it holds code that is neither the user's own nor trusted.
        """
        own = (
            {
                hashing.of_path(file)
                for file in own_code.rglob("*.py")
                if folder.resolve() not in file.resolve().parents
            }
            if own_code
            else set()
        )
        for code in stored_code(folder, kind_name):
            if code.sha256 not in own and not _trust_file(code.sha256).exists():
                raise Refused(
                    f"{name} brings {code.name}, SHA-256 {code.sha256[:12]}, that you have not "
                    "written or accepted, and it would run as you. "
                    f"Read and accept it with `petgate trust {name}`."
                )
        return cls(folder, kind_name, hashing.of_path(folder))

    def load(self) -> Model:
        """The model in memory, which outlives the folder."""
        try:
            return kind_named(self.kind_name).load(self.folder)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            cause = f"it holds no {self.kind_name} model that this petgate can load, or a damaged one"
            raise BadInput(self.folder, cause, "Train the model again") from error

    def predict(self, inputs: Inputs) -> Prediction:
        with _LOADING:
            model = _loaded(self)
        return model.predict(inputs)


_loaded, _LOADING = lru_cache(maxsize=1)(StoredModel.load), threading.Lock()


def stored_code(folder: Path, kind_name: str) -> list[Code]:
    """What using a model would run."""
    return kind_named(kind_name).code(folder)


def trust_code(folder: Path, kind_name: str) -> None:
    """Let this user, in any workspace, run the code that is in a model's folder."""
    for code in stored_code(folder, kind_name):
        write_text(_trust_file(code.sha256), "", INTERNAL)


def _trust_file(sha256: str) -> Path:
    return user_config_path("petgate") / "trusted" / sha256


@dataclass(frozen=True)
class PredictionFolder:
    """A `Model` whose answers are files: `<patient>_<visit>.nii.gz`, on the reference's grid."""

    files: Mapping[int, Path]  # by line of the cohort
    gives: Gives

    @classmethod
    def of(cls, folder: Path, scans: Sequence[Scan], gives: Gives) -> "PredictionFolder":
        """Match the folder's files to these rows, whatever the letter case."""
        if not folder.is_dir():
            raise BadInput(folder, "no such folder", "Name the folder of <patient>_<visit>.nii.gz files")
        present: dict[str, list[Path]] = {}
        for path in sorted(folder.iterdir()):
            if path.name.casefold().endswith(SUFFIXES):
                present.setdefault(path.name.casefold().removesuffix(".gz").removesuffix(".nii"), []).append(
                    path
                )
        files: dict[int, Path] = {}
        taken: set[Path] = set()
        for scan in scans:
            for path in present.get(f"{scan.patient}_{scan.visit}".casefold(), []):
                if scan.line in files or path in taken:
                    raise BadInput(
                        path, "its name matches a scan that another file, or row, does too", "Rename one"
                    )
                files[scan.line] = path
                taken.add(path)
        if not files:
            first = scans[0]
            raise BadInput(
                folder,
                "it holds no prediction for the hold-out",
                f"Name them like {first.patient}_{first.visit}.nii.gz",
            )
        return cls(files, gives)

    def sha256(self) -> str:
        return hashing.of_record({path.name: hashing.of_path(path) for path in self.files.values()})

    def predict(self, inputs: Inputs) -> Prediction:
        if (path := self.files.get(inputs.line)) is None:
            raise Refused("has no file among the predictions.")
        return Prediction(np.ascontiguousarray(read_prediction(path, inputs.pet, self.gives).array))
