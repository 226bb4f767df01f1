"""MLflow's own UI, on loopback."""

import os
import sys
from typing import NoReturn

from petgate.registry.store import Store


def become_ui(store: Store, port: int) -> NoReturn:
    """Replace this process with the UI's server, so that stopping one stops the other."""
    # By environment and not by argument, where other users could read a password in the address.
    settings = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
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
