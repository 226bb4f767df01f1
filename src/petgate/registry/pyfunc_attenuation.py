"""An attenuation model for `mlflow.pyfunc.load_model`. Stored models name this module: never rename it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from petgate.registry.packaging import save_pyfunc


def package(model_folder: Path, out: Path) -> None:
    image = np.dtype(np.float32), (-1, -1, -1)
    signature = ModelSignature(
        Schema([TensorSpec(*image, "nac"), TensorSpec(np.dtype(np.float64), (3,), "spacing_mm")]),
        Schema([TensorSpec(*image)]),
    )
    save_pyfunc(model_folder, out, __name__, signature, ("safetensors", "scipy", "torch"))


class _Corrector:
    def __init__(self, folder: Path) -> None:
        from petgate.models.attenuation.model import AttenuationModel

        self._model = AttenuationModel.load(folder)

    def predict(self, model_input: Mapping[str, Any], params: object = None) -> Any:
        """`nac`: SUV, axes to the patient's right, front and head. `spacing_mm`: along those axes."""
        x, y, z = map(float, model_input["spacing_mm"])
        return self._model.correct(model_input["nac"], (x, y, z))


def _load_pyfunc(data_path: str) -> _Corrector:
    return _Corrector(Path(data_path))
