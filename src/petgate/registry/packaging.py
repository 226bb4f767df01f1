"""A model's files as an MLflow model, without pickle."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature


def save_pyfunc(
    model_folder: Path, out: Path, loader: str, signature: ModelSignature, libraries: Sequence[str]
) -> None:
    """The files end up at `data/<the folder's name>`. `loader` is a module that has `_load_pyfunc`."""
    # An example would have to be a whole scan.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        str(out),
        loader_module=loader,
        data_path=str(model_folder),
        signature=signature,
        # Inferred requirements would pin a `+cpu` torch, which PyPI lacks. Nor is petgate on PyPI.
        pip_requirements=[
            f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", "numpy", *libraries)
        ],
    )
