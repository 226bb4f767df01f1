"""The model that answers for a task."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic

from petgate.registry.store import Store
from petgate.workflows.choice import Loaded, Model, choose, load


class Served(Generic[Model]):
    """The registry is asked at each request, so a promotion or a rollback takes effect at once."""

    def __init__(self, store: Store, task: str, model: str | None, read: Callable[[Path], Model]) -> None:
        self.task = task
        self._store, self._model, self._read = store, model, read
        self._lock = threading.Lock()
        self._loaded: Loaded[Model] | None = None

    def current(self) -> Loaded[Model]:
        with self._lock:
            choice = choose(self._store, self.task, self._model)
            if self._loaded is None or self._loaded.choice != choice:
                self._loaded = load(self._store, choice, self._read)
            return self._loaded
