"""Which version to apply to a scan, verified, and whether the scan is one that it is fit for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from petgate.errors import BadInput, Refused
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.lineage import Lineage
from petgate.evaluation.verdict import Verdict
from petgate.imaging.volume import Provenance, Volume
from petgate.registry import verdicts
from petgate.registry.history import Entry, History, read_history
from petgate.registry.promotion import verified_champion, version_of
from petgate.registry.store import Store
from petgate.registry.versions import Version, find, model_files

Model = TypeVar("Model")
#: Models resample to a grid of their own, so this bounds their memory. A total-body PET spans 0.7×0.7×2 m.
_LONGEST_SIDE_M, _LARGEST_FIELD_M3 = 3.0, 4.0


@dataclass(frozen=True)
class Choice:
    version: Version
    promoted: bool
    passed: Entry | None  # its promotion, or else its latest pass
    verdict: str  # its latest

    def __str__(self) -> str:
        standing = "the champion" if self.promoted else "unpromoted"
        return f"{self.version}, {standing}; latest verdict: {self.verdict}"


@dataclass(frozen=True)
class Loaded(Generic[Model]):
    choice: Choice
    model: Model
    domain: Domain

    def admit(self, pet: Volume, source: Path, allow_unvalidated: bool) -> list[str]:
        """Each way in which the scan is unlike the model's evidence; any is a refusal unless allowed."""
        _require_human_size(pet, source)
        objections = self.domain.objections(Traits.of(pet))
        if objections and not allow_unvalidated:
            basis = "passed on" if self.choice.passed else "was trained on"
            raise Refused(
                f"{source} is unlike the scans that {self.choice.version} {basis}: {'; '.join(objections)}. "
                "--allow-unvalidated runs it anyway, and marks the output."
            )
        return objections

    def mark(self, provenance: Provenance, objections: list[str]) -> Provenance:
        """For the header of what the model made."""
        warnings = ["unpromoted"] * (not self.choice.promoted) + ["unvalidated"] * bool(objections)
        return replace(provenance, notes=(self.choice.version.name, *warnings))


def choose(store: Store, task: str, model: str | None) -> Choice:
    """The named model, or the champion if the alias is still where the gate put it."""
    history = read_history(store, task)
    version = find(store, model, task) if model else version_of(store, verified_champion(history))
    return choice_of(history, version)


def choice_of(history: History, version: Version) -> Choice:
    champion, evaluations = history.champion, history.evaluations(version.number)
    promoted = history.alias_agrees and champion is not None and champion.version == version.number
    passed = champion if promoted else next((entry for entry in evaluations if entry.verdict == "pass"), None)
    return Choice(version, promoted, passed, (evaluations[0].verdict if evaluations else None) or "none")


def load(store: Store, choice: Choice, read: Callable[[Path], Model]) -> Loaded[Model]:
    """Refuses files other than those that the verdict was given on."""
    passed = choice.passed
    with model_files(store, choice.version, passed.files_sha256 if passed else None) as folder:
        model, trained_on = read(folder), Lineage.load(folder).domain
    passed_on = verdicts.load(store, choice.version, passed, Verdict).verdict.domain if passed else None
    return Loaded(choice, model, passed_on or trained_on)


def _require_human_size(pet: Volume, source: Path) -> None:
    sides_m = np.multiply(pet.array.shape, pet.spacing_mm) / 1000
    if sides_m.max() > _LONGEST_SIDE_M or sides_m.prod() > _LARGEST_FIELD_M3:
        raise BadInput(
            source,
            f"it spans {'×'.join(f'{side:.2g}' for side in sides_m)} m, above the limit of "
            f"{_LONGEST_SIDE_M:g} m a side or {_LARGEST_FIELD_M3:g} m³",
            "Export it again with its voxel size in millimetres, or crop it",
        )
