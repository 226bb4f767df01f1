"""Commands in processes of their own, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import sys

from commands import petgate
from mlflow import MlflowClient

from petgate.registry.records import TableRecords

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "petgate.cli.main",
        "petgate.workflows.stages",
        "petgate.registry.display",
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
    meetings = [barrier]

    def met(method):
        def wrapped(*args, **kwargs):
            while meetings:
                meetings.pop().wait(120)
            return method(*args, **kwargs)

        return wrapped

    _wrap([name], met)


def _wrap(names, wrapper):
    """A workspace's own database gets its params without the client."""
    for owner, name in [(MlflowClient, name) for name in names] + [(TableRecords, "add_param")] * (
        "log_param" in names
    ):
        setattr(owner, name, wrapper(getattr(owner, name)))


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

    _wrap(_WRITES, stepped)
