"""MLflow's own UI, on loopback."""

import os
import sys
from typing import NoReturn

from petgate.registry.display import VIEW, VIEW_TAG
from petgate.registry.store import Store


def links(store: Store, address: str) -> dict[str, str]:
    """To each task's runs. Without `workflowType`, MLflow opens an empty page for language models."""
    view = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return {
        experiment.name: f"{address.rstrip('/')}/#/experiments/{experiment.experiment_id}/runs?{view}"
        for experiment in store.client.search_experiments(order_by=["name"])
        if VIEW_TAG in experiment.tags
    }


def become_ui(store: Store, port: int) -> NoReturn:
    """Replace this process with the UI's server, so that stopping one stops the other."""
    for task, link in links(store, f"http://127.0.0.1:{port}").items():
        print(f"The {task} runs: {link}", flush=True)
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
