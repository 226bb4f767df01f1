"""Commands in processes of their own, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import sys

from commands import petgate
from mlflow import MlflowClient

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "petgate.cli.main",
        "petgate.workflows.stages",
        "petgate.registry.promotion",
        "petgate.evaluation.attenuation.task",
        "pytest",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.store.model_registry.sqlalchemy_store",
    ]
)
_WRITES = ("log_param", "set_registered_model_alias", "delete_registered_model_alias")


def at_once(commands, meeting_at="log_param"):
    """The exit status of each (workspace, arguments). All reach the client's method before any calls it."""
    barrier = _processes.Barrier(len(commands))
    racers = [_start(_meet, *command, barrier, meeting_at) for command in commands]
    for racer in racers:
        racer.join(300)
    return [racer.exitcode for racer in racers]


def signalled(root, arguments, signals):
    """A process that sends itself a signal at each of these steps.

    Steps 0 and 1 are just before and just after its first write to the store, and so on.
    """
    return _start(_signal, root, arguments, signals)


def _start(prepare, root, arguments, *details):
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    process = _processes.Process(target=_run, args=(uri, root, arguments, prepare, details), daemon=True)
    process.start()
    return process


def _run(uri, root, arguments, prepare, details):
    os.environ["MLFLOW_TRACKING_URI"] = uri
    # The racers and the server share the cores.
    os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "60"
    prepare(*details)
    result = petgate(*arguments, cwd=root)
    print(result.output)
    sys.exit(result.status)


def _meet(barrier, name):
    method = getattr(MlflowClient, name)

    def first_call(*args, **kwargs):
        setattr(MlflowClient, name, method)
        barrier.wait(120)
        return method(*args, **kwargs)

    setattr(MlflowClient, name, first_call)


def _signal(signals):
    steps = iter(range(99))

    def step():
        if number := signals.get(next(steps)):
            os.kill(os.getpid(), number)

    def stepped(write):
        def wrapped(*args, **kwargs):
            step()
            write(*args, **kwargs)
            step()

        return wrapped

    for name in _WRITES:
        setattr(MlflowClient, name, stepped(getattr(MlflowClient, name)))
