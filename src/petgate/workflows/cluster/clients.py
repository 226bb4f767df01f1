"""A Dask client of processes on this machine, or of a scheduler that is already running."""

import atexit
import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import dask
from distributed import Client, LocalCluster

from petgate.errors import BadInput

#: Without both, Dask serves pages on every interface, even if it is told to have no dashboard.
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
#: For the clusters that petgate starts itself.
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # A worker is handed its next piece only when it is free, so that none waits behind a long fold.
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.worker.daemon": False,  # a user's network may start processes
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    # Dask's default hands every freed array back to the system, and each step of training then faults it in.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_PATIENCE_S = 4


@contextmanager
def local(processes: int) -> Iterator[Client]:
    """On loopback, and behind a throwaway certificate: any user who can reach a scheduler can run code."""
    with (
        dask.config.set(SETTINGS),
        LocalCluster(
            n_workers=processes,
            threads_per_worker=1,
            memory_limit=0,  # Dask cannot spill a training set; it would only pause or kill the worker
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs=dict(NO_DASHBOARD),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(atexit.register, gc.freeze)  # or each spends a second on torch's garbage as it exits
        yield client


@contextmanager
def existing(address: str) -> Iterator[Client]:
    """Certificates for a `tls://` address come from Dask's own configuration."""
    try:
        client = Client(address, timeout=_PATIENCE_S, set_as_default=False)
    except (OSError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise BadInput(
            address,
            "no Dask scheduler answers there",
            "Check the address, that `dask scheduler` is running, and for tls:// Dask's certificates",
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_S)
            client.run_on_scheduler(version, "petgate")
            client.run(version, "petgate")
        except TimeoutError as error:
            raise BadInput(address, "it has no workers", "Start some: dask worker --nthreads 1") from error
        except ImportError as error:
            cause = "petgate is not installed for its scheduler or for a worker"
            raise BadInput(address, cause, "Start them from an environment like this one") from error
        yield client
