"""Handing pieces of work to Dask, and taking the results back."""

import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, as_completed

from petgate.errors import BadInput, Refused
from petgate.workers import Item, Result, Workers
from petgate.workflows.cluster.remote import CODE_SHA256, Sender, perform


@dataclass(frozen=True)
class DaskWorkers(Workers):
    client: Client
    sender: Sender

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The work starts at once. A piece whose worker dies is given to another."""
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
def opened(connection: AbstractContextManager[Client], out: Path) -> Iterator[Workers]:
    parent = next(folder for folder in out.resolve().parents if folder.is_dir())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=parent)
    except OSError as error:
        raise BadInput(out, f"cannot be written ({error.strerror})", "Choose a writable place") from error
    with scratch as folder, connection as client:
        yield DaskWorkers(client, Sender(CODE_SHA256, Path.cwd(), Path(folder)))


def _in_order(pending: as_completed, places: dict[Any, int]) -> Iterator[Any]:
    """Each result is fetched when ready: a refusal ends the job at once, and a death loses nothing done."""
    early: dict[int, Any] = {}
    for place in range(len(places)):
        while place not in early:
            future = next(pending)
            early[places[future.key]] = _result(future)
            future.release()
        yield early.pop(place)


def _result(future: Any) -> Any:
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
