"""A model registry and evaluation harness for PET imaging."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from petgate.errors import BadInput, Refused

if TYPE_CHECKING:
    from petgate.api import apply_policy, load_champion, load_model, score_arrays, score_cohort

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Refused",
    "apply_policy",
    "load_champion",
    "load_model",
    "score_arrays",
    "score_cohort",
]

# These libraries report usage by default, and read the switch when they are imported.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DVC_NO_ANALYTICS="1",
    GX_ANALYTICS_ENABLED="false",
    ORT_DISABLE_TELEMETRY="1",
)
# Idle threads spin by default. Beside one busy process, they then starve the thread that they wait for.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")


def __getattr__(name: str) -> object:
    """The API loads at its first use, so that `petgate --help` and a bare GPU node do without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'petgate' has no attribute '{name}'")
    return getattr(import_module("petgate.api"), name)


def __dir__() -> list[str]:
    return __all__
