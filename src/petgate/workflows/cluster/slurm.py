"""Workers as SLURM jobs, through dask-jobqueue."""

import logging
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import dask
from dask_jobqueue.slurm import SLURMCluster
from distributed import Client
from pydantic import Field, StringConstraints

from petgate.errors import BadInput
from petgate.settings import Record, read_settings
from petgate.workflows.cluster.clients import NO_DASHBOARD, SETTINGS

#: dask-jobqueue puts these into the job's script as they are.
Word = Annotated[str, StringConstraints(pattern=r"^[\w.,:@-]+$")]
Directive = Annotated[str, StringConstraints(pattern=r"^-[^\n]+$")]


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
def slurm(file: Path, gpu: bool) -> Iterator[Client]:
    """Jobs are submitted as there is work for them, and replaced if they run out of time."""
    settings = read_settings(file, Slurm)
    with dask.config.set(SETTINGS), _cluster(settings, file, gpu) as cluster:
        _try_submitting(cluster.job_script(), file)
        # Dask takes a piece that it has never timed to be short, and would ask for too few jobs.
        cluster.adapt(minimum_jobs=0, maximum_jobs=settings.jobs, target_duration="1ms")
        with Client(cluster, set_as_default=False) as client:
            yield client


def _cluster(settings: Slurm, file: Path, gpu: bool) -> SLURMCluster:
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
