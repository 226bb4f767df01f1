"""MLflow's own UI, on loopback."""

import os
import sys
from typing import NoReturn

from petgate.registry.store import Store


def become_ui(store: Store, port: int) -> NoReturn:
    """Replace this process with the UI's server, so that stopping one stops the other."""
    settings = {
        # Not as an argument, where other users could read a password in it.
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        # MLflow's features for language models call other hosts.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "ui",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    os.execve(sys.executable, command, os.environ | settings)
