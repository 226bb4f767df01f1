"""Who does the independent pieces of a job: this process, unless `workflows.cluster` supplies others."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
#: Told how many pieces are done, and of how many.
OnProgress = Callable[[int, int], None]

#: Each holds an exam in memory, which is gigabytes on the paper's grid.
_MOST_THREADS = 4
#: M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MALLOC = {-1: 512 << 20, -3: 128 << 20, -8: 1}


def quietly(done: int, total: int) -> None:
    """An `OnProgress` for those who do not want to know."""


class Workers:
    """This process, one piece after another."""

    def map(self, function: Callable[[Item], Answer], items: Sequence[Item]) -> Iterator[Answer]:
        """The results, in order. For other processes, `function` is a module's own or a `partial` of one."""
        return map(function, items)

    def share(self, folder: Path) -> Path:
        """Where the workers can read this folder, which only this machine may see."""
        return folder


IN_PROCESS = Workers()


@dataclass(frozen=True)
class _Threads(Workers):
    pool: ThreadPoolExecutor

    def map(self, function: Callable[[Item], Answer], items: Sequence[Item]) -> Iterator[Answer]:
        return self.pool.map(function, items)


def keep_freed_memory() -> None:
    """Or glibc hands each freed image back to the system, and a fifth of the time goes on page faults."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(setting, value)


@contextmanager
def threads(sharing_torch: bool = False) -> Iterator[Workers]:
    """For scans that are independent. Not for training: threads share torch's one generator.

    Args:
        sharing_torch: Divide torch's own threads among these. A scan to each core is much faster than all
            cores to each operation.
    """
    cores = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0) or os.cpu_count() or 1
    count = min(cores, _MOST_THREADS)
    with ExitStack() as stack:
        if sharing_torch:
            import torch

            from petgate.device import default_device

            count = count if default_device().type == "cpu" else 1
            stack.callback(torch.set_num_threads, before := torch.get_num_threads())
            torch.set_num_threads(max(before // count, 1))
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield _Threads(pool)
