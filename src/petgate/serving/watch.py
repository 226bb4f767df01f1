"""An answer that never waits long for the registry."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")
#: Well above a look at a healthy registry, and below the time that a monitor allows.
PATIENCE_S = 2.0


class Watch(Generic[T]):
    """One look at a time, in the background, however many ask. The first is made at once, and may raise."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look, self._lock, self._deadline = look, threading.Lock(), 0.0
        self._present: Future[T] = Future()
        self._present.set_result(look())
        self._last = self._present

    def latest(self) -> tuple[T, bool]:
        """What a look gives or raises, and True; or if it is slow, the same of the last one, and False."""
        with self._lock:
            if self._present.done():
                self._last, self._present = self._present, Future()
                self._deadline = time.monotonic() + PATIENCE_S
                # Not an executor, whose thread would hold up the server's exit.
                threading.Thread(target=self._run, args=(self._present,), daemon=True).start()
            last, present, deadline = self._last, self._present, self._deadline
        fresh = bool(wait([present], max(0, deadline - time.monotonic())).done)
        return (present if fresh else last).result(), fresh

    def _run(self, outcome: Future[T]) -> None:
        try:
            outcome.set_result(self._look())
        except Exception as error:
            outcome.set_exception(error)
