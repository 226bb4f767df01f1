"""Dask workers: on this machine, behind an existing scheduler, or as SLURM jobs.

Dask is imported only once workers are asked for.
"""

import atexit
import contextlib
import gc
import logging
import re
import shlex
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, StringConstraints

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.outputs import scratch_folder
from petgate.settings import Record, read_settings
from petgate.workers import IN_PROCESS, Answer, Item, Workers

if TYPE_CHECKING:
    from dask_jobqueue.slurm import SLURMCluster
    from distributed import Client, as_completed

Opener = Callable[[], AbstractContextManager[Workers]]
_MOST_PROCESSES = 256

#: Taken on import, so that a worker which has outlived an upgrade is known by the code that it runs.
CODE_SHA256 = hashing.of_package()
#: The threads of one worker share torch's generator and the current folder, so they take turns.
_TURN = threading.Lock()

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

#: dask-jobqueue puts these into the job's script as they are.
Word = Annotated[str, StringConstraints(pattern=r"^[\w.,:@-]+$")]
Directive = Annotated[str, StringConstraints(pattern=r"^-[^\n]+$")]


def open_workers(
    where: str | None, out: Path, gpu: bool = False, default: Opener | None = None
) -> AbstractContextManager[Workers]:
    """`where` is the text of `--workers`; without it Dask is not even imported.

    `out` is what the job will write: the workers must see the folder that it goes in.
    """
    if not where:
        return default() if default else nullcontext(IN_PROCESS)
    if re.fullmatch(r"[0-9]{1,3}", where) and 0 < int(where) <= _MOST_PROCESSES:
        client = local(int(where))
    elif re.fullmatch(r"(tcp|tls)://[^\s/@]+:[0-9]{1,5}/?", where):
        client = existing(where.removesuffix("/"))
    elif where.endswith((".yaml", ".yml")):
        client = slurm(Path(where), gpu)
    else:
        raise BadInput(
            "--workers",
            f"{where!r} says neither how many nor where",
            f"Give 1 to {_MOST_PROCESSES} processes, tcp://HOST:PORT, or a .yaml file of SLURM settings",
        )
    return _opened(client, out)


@dataclass(frozen=True)
class Sender:
    """What a worker must have in common with the command."""

    code_sha256: str
    current_folder: Path
    scratch: Path


def perform(sender: Sender, function: Callable[[Any], Any], item: Any) -> Any:
    """A refusal is returned, not raised: Dask would log it, and its text can name a patient."""
    try:
        if sender.code_sha256 != CODE_SHA256:
            raise BadInput(
                "--workers", "a worker runs other petgate code", "Restart it from this environment"
            )
        for folder, shown in ((sender.current_folder,) * 2, (sender.scratch, sender.scratch.parent)):
            if not folder.is_dir():
                raise BadInput(shown, "a worker cannot see it", "Work on a disk that the workers share")
        with _TURN, contextlib.chdir(sender.current_folder):
            return function(item)
    except (BadInput, Refused) as refusal:
        return refusal


@dataclass(frozen=True)
class DaskWorkers(Workers):
    client: "Client"
    sender: Sender

    def map(self, function: Callable[[Item], Answer], items: Sequence[Item]) -> Iterator[Answer]:
        """The work starts at once. A piece whose worker dies is given to another."""
        from distributed import as_completed

        name, places, pending = f"petgate-{uuid.uuid4().hex}", {}, as_completed(loop=self.client.loop)
        for place, item in enumerate(items):
            # As a partial, since Dask would look into arguments for work of its own.
            piece = partial(perform, self.sender, function, item)
            future = self.client.submit(piece, key=(name, place), priority=-place)
            places[future.key] = place
            pending.add(future)
        return _in_order(pending, places)

    def share(self, folder: Path) -> Path:
        return Path(shutil.copytree(folder, self.sender.scratch / uuid.uuid4().hex))


@contextmanager
def _opened(connection: AbstractContextManager["Client"], out: Path) -> Iterator[Workers]:
    parent = next(folder for folder in out.resolve().parents if folder.is_dir())
    with scratch_folder(parent, out) as folder, connection as client:
        yield DaskWorkers(client, Sender(CODE_SHA256, Path.cwd(), folder))


def _in_order(pending: "as_completed", places: dict[Any, int]) -> Iterator[Any]:
    """Each result is fetched when ready: a refusal ends the job at once, and a death loses nothing done."""
    early: dict[int, Any] = {}
    for place in range(len(places)):
        while place not in early:
            future = next(pending)
            early[places[future.key]] = _result(future)
            future.release()
        yield early.pop(place)


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        result = future.result()
    except KilledWorker as error:
        cause = "one piece of the work has outlasted or killed several workers"
        raise BadInput("--workers", cause, "Give each more memory or time, and run again") from error
    except CancelledError as error:
        raise BadInput("--workers", "the Dask scheduler was lost", "Run again when it is back") from error
    if isinstance(result, BadInput | Refused):
        raise result
    return result


@contextmanager
def local(processes: int) -> Iterator["Client"]:
    """On loopback, and behind a throwaway certificate: any user who can reach a scheduler can run code."""
    import dask
    from distributed import Client, LocalCluster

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
def existing(address: str) -> Iterator["Client"]:
    """Certificates for a `tls://` address come from Dask's own configuration."""
    from distributed import Client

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


class Slurm(Record):
    jobs: int = Field(ge=1, le=1000)  # at most, at once
    partition: Word | None = None
    account: Word | None = None
    hours: int = Field(default=24, ge=1)
    memory_gb: int = Field(default=32, ge=1)
    gpu: Directive | None = "--gres=gpu:1"  # only for work that uses one
    directives: tuple[Directive, ...] = ()
    setup: tuple[str, ...] = ()  # shell lines that run before the worker starts
    interface: Word | None = None  # the network between this machine and the nodes
    folder: Path = Path(".petgate/slurm")  # for logs and certificates; the nodes must see it


@contextmanager
def slurm(file: Path, gpu: bool) -> Iterator["Client"]:
    """Jobs are submitted as there is work for them, and replaced if they run out of time."""
    import dask
    from distributed import Client

    settings = read_settings(file, Slurm)
    with dask.config.set(SETTINGS), _cluster(settings, file, gpu) as cluster:
        _try_submitting(cluster.job_script(), file)
        # Dask takes a piece that it has never timed to be short, and would ask for too few jobs.
        cluster.adapt(minimum_jobs=0, maximum_jobs=settings.jobs, target_duration="1ms")
        with Client(cluster, set_as_default=False) as client:
            yield client


def _cluster(settings: Slurm, file: Path, gpu: bool) -> "SLURMCluster":
    from dask_jobqueue.slurm import SLURMCluster

    folder = (file.parent / settings.folder.expanduser()).absolute()
    if shlex.quote(str(folder)) != str(folder):
        raise BadInput(
            file, f"a job's script cannot name {folder}", "Set `folder` to a path of plain letters"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return SLURMCluster(
            job_name="petgate",
            queue=settings.partition,
            account=settings.account,
            walltime=f"{settings.hours}:00:00",
            cores=1,
            processes=1,
            memory=f"{settings.memory_gb}GiB",
            job_extra_directives=[*filter(None, [gpu and settings.gpu]), *settings.directives],
            job_script_prologue=["export OMP_NUM_THREADS=1", *settings.setup],
            python=shlex.quote(sys.executable),
            nanny=False,  # a job that dies is replaced whole
            worker_extra_args=["--memory-limit=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
            interface=settings.interface,
            security=True,
            shared_temp_directory=str(folder),
            log_directory=str(folder),
            scheduler_options=dict(NO_DASHBOARD),
            silence_logs=logging.ERROR,
        )
    except (OSError, RuntimeError) as error:
        cause = f"the scheduler cannot be started ({error})"
        raise BadInput(file, cause, "Check `interface` and `folder`") from error


def _try_submitting(script: str, file: Path) -> None:
    """Dask submits in the background, and would wait for ever for a job that SLURM has refused."""
    try:
        done = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise BadInput("sbatch", "this program is not installed", "Run this on a login node") from None
    if done.returncode:
        raise BadInput(file, f"SLURM refuses the job ({' '.join(done.stderr.split())})", "Correct the file")
