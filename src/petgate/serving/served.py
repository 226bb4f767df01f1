"""The model that answers for a task."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic

from pydantic import BaseModel, Field

from petgate.errors import BadInput, Refused
from petgate.registry.history import read_history
from petgate.registry.store import Store
from petgate.registry.versions import all_versions
from petgate.serving.revision import Revision
from petgate.workflows.choice import Choice, Loaded, Model, choice_of, choose, load


class Standing(BaseModel):
    model: str = Field(description="TASK/VERSION")
    recipe: str
    promoted: bool = Field(description="Whether it is the champion.")
    verdict: str = Field(description="Its latest: pass, fail, insufficient or none.")

    @classmethod
    def of(cls, choice: Choice) -> "Standing":
        version = choice.version
        return cls(
            model=version.name, recipe=version.recipe, promoted=choice.promoted, verdict=choice.verdict
        )


class Listing(BaseModel):
    serving: Standing | None
    evidence: str | None = Field(description="Whether the scans behind that model were simulated or real.")
    unavailable: str | None = Field(description="Why no model answers, and what to do about it.")
    versions: list[Standing] = Field(description="Newest first.")


class Served(Generic[Model]):
    """The registry is checked at each request, so a promotion or a rollback takes effect at once."""

    def __init__(self, store: Store, task: str, model: str | None, read: Callable[[Path], Model]) -> None:
        self.task = task
        self._store, self._model, self._read = store, model, read
        self._lock = threading.Lock()
        self._loaded: Loaded[Model] | None = None
        self._revision = Revision(store)
        self._chosen_at: object = None

    def current(self) -> Loaded[Model]:
        """It never changes once returned, so whoever keeps it is answered wholly by one version."""
        with self._lock:
            revision = self._revision.now()  # before choosing, so that no write in between is missed
            if self._loaded is None or revision != self._chosen_at:
                choice = choose(self._store, self.task, self._model)
                if self._loaded is None or self._loaded.choice != choice:
                    self._loaded = load(self._store, choice, self._read)
                self._chosen_at = revision
            return self._loaded

    def listing(self) -> Listing:
        history = read_history(self._store, self.task)
        versions = [Standing.of(choice_of(history, one)) for one in all_versions(self._store, self.task)]
        try:
            loaded = self.current()
        except (Refused, BadInput) as cause:
            return Listing(serving=None, evidence=None, unavailable=str(cause), versions=versions)
        serving = Standing.of(loaded.choice)
        return Listing(serving=serving, evidence=_evidence(loaded), unavailable=None, versions=versions)


def headers_of(loaded: Loaded[Any]) -> dict[str, str]:
    choice = loaded.choice
    return {
        "Petgate-Model": choice.version.name,
        "Petgate-Verdict": choice.verdict,
        "Petgate-Promotion": "champion" if choice.promoted else "unpromoted",
        "Petgate-Evidence": _evidence(loaded),
    }


def _evidence(loaded: Loaded[Any]) -> str:
    return "simulated" if loaded.domain.simulated else "real"
