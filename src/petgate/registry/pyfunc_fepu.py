"""A FEPU model for `mlflow.pyfunc.load_model`. Stored models name this module: never rename it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from petgate.imaging.volume import Volume
from petgate.models.fepu.images import prepare
from petgate.models.fepu.storage import load_model
from petgate.registry.packaging import save_pyfunc


def package(model_folder: Path, out: Path) -> None:
    shape = (-1, -1, -1)
    images = [TensorSpec(np.dtype(np.float32), shape, name) for name in ("pet", "ct")]
    signature = ModelSignature(
        Schema([*images, TensorSpec(np.dtype(np.float64), (3,), "spacing_mm")]),
        Schema([TensorSpec(np.dtype(np.uint8), shape)]),
    )
    save_pyfunc(model_folder, out, __name__, signature, ("safetensors", "scikit-image", "scipy"))


class _Labeller:
    def __init__(self, folder: Path) -> None:
        self._model = load_model(folder)

    def predict(self, model_input: Mapping[str, Any], params: object = None) -> Any:
        """`pet`: corrected SUVbw, axes to the patient's right, front and head. `spacing_mm`: along those.

        `ct`: HU on the same grid, or an empty array of shape (0, 0, 0): a signature has no optional tensors.
        """
        affine = np.diag([*model_input["spacing_mm"], 1.0])
        pet, ct = (Volume(model_input[name], affine) for name in ("pet", "ct"))
        if ct.array.size and ct.array.shape != pet.array.shape:
            raise ValueError(f"ct has the shape {ct.array.shape} and pet {pet.array.shape}; use one grid")
        return self._model.label(prepare(pet, ct if ct.array.size else None)).paint(pet.array.shape)


def _load_pyfunc(data_path: str) -> _Labeller:
    return _Labeller(Path(data_path))
