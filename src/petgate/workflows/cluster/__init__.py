"""Dask workers: on this machine, behind an existing scheduler, or as SLURM jobs."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from petgate.errors import BadInput
from petgate.workers import IN_PROCESS, Workers

Opener = Callable[[], AbstractContextManager[Workers]]
_MOST_PROCESSES = 256


def open_workers(
    where: str | None, out: Path, gpu: bool = False, default: Opener | None = None
) -> AbstractContextManager[Workers]:
    """`where` is the text of `--workers`; without it Dask is not even imported.

    `out` is what the job will write: the workers must see the folder that it goes in.
    """
    if not where:
        return default() if default else nullcontext(IN_PROCESS)
    from petgate.workflows.cluster import clients, pool

    if re.fullmatch(r"[0-9]{1,3}", where) and 0 < int(where) <= _MOST_PROCESSES:
        client = clients.local(int(where))
    elif re.fullmatch(r"(tcp|tls)://[^\s/@]+:[0-9]{1,5}/?", where):
        client = clients.existing(where.removesuffix("/"))
    elif where.endswith((".yaml", ".yml")):
        from petgate.workflows.cluster.slurm import slurm

        client = slurm(Path(where), gpu)
    else:
        raise BadInput(
            "--workers",
            f"{where!r} says neither how many nor where",
            f"Give 1 to {_MOST_PROCESSES} processes, tcp://HOST:PORT, or a .yaml file of SLURM settings",
        )
    return pool.opened(client, out)
