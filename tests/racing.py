"""Promotions in processes of their own, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import signal
import sys

from commands import petgate
from mlflow import MlflowClient

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "petgate.cli.main",
        "petgate.workflows.judging",
        "petgate.workflows.tasks.attenuation",
        "pytest",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.store.model_registry.sqlalchemy_store",
    ]
)
_WRITES = ("log_param", "set_registered_model_alias", "delete_registered_model_alias")


def run_at_once(root, arguments, barrier):
    barrier.wait()
    sys.exit(petgate(*arguments, cwd=root).status)


def run_and_be_killed(root, arguments, step):
    """Steps 0 and 1 are just before and just after the first write to the store, and so on."""
    steps = iter(range(99))

    def fatal(write):
        def wrapped(*args, **kwargs):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            write(*args, **kwargs)
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        return wrapped

    for name in _WRITES:
        setattr(MlflowClient, name, fatal(getattr(MlflowClient, name)))
    petgate(*arguments, cwd=root)
