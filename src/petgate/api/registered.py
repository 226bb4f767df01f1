"""A registered model, behind the same checks as `petgate correct` and `petgate label`."""

import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petgate.errors import BadInput, Refused
from petgate.imaging.nifti import require_result_place, write_nifti
from petgate.imaging.volume import Volume
from petgate.workflows.tasks.task import TASKS, task_named
from petgate.workflows.workspace import Workspace

# MLflow and torch take seconds to import, which those who only score should not pay.
if TYPE_CHECKING:
    from petgate.registry.store import Store
    from petgate.registry.versions import Version
    from petgate.workflows.choice import Loaded

Place = str | PathLike[str]


class RegisteredModel:
    """One version. A notebook stays open for days, so its standing is looked up again at each use."""

    def __init__(self, store: "Store", version: "Version", as_champion: bool) -> None:
        self.store, self.version, self._as_champion = store, version, as_champion
        self._loaded: Loaded[Any] | None = None
        self._current(version.task)

    def __repr__(self) -> str:
        return f"<{self._loaded and self._loaded.choice}>"

    def correct(self, nac: Place, out: Place | None = None, *, allow_unvalidated: bool = False) -> Volume:
        """Correct a NIfTI file in SUVbw, or a DICOM folder. `out` is a .nii.gz to write as well."""
        from petgate.workflows.correction import correct_scan

        loaded, target = self._current("attenuation"), self._result_place(out)
        done = correct_scan(loaded, _existing(nac), allow_unvalidated)
        if done.objections:
            warnings.warn(f"It is marked unvalidated: {'; '.join(done.objections)}.", stacklevel=2)
        if target:
            write_nifti(done.image, target)
        return done.image

    def label(
        self,
        pet: Place,
        out: Place | None = None,
        *,
        ct: Place | None = None,
        threshold_suv: float | None = None,
        allow_unvalidated: bool = False,
    ) -> Volume:
        """Label a corrected FDG scan. `out` is a .nii.gz to write as well, with its table and picture."""
        from petgate.workflows.label_files import write_labelled
        from petgate.workflows.labelling import label_scan, notes_on

        loaded, target = self._current("fepu"), self._result_place(out)
        done = label_scan(
            loaded, _existing(pet), _existing(ct) if ct else None, threshold_suv, allow_unvalidated
        )
        for note in notes_on(done):
            warnings.warn(note, stacklevel=2)
        if target:
            write_labelled(done, target)
        return done.labels

    def _current(self, task: str) -> "Loaded[Any]":
        from petgate.workflows.choice import choose, load

        if task != self.version.task:
            raise BadInput(self.version.name, f"it is no {task} model", f"Use load_champion('{task}')")
        self.store.require_same_database()
        choice = choose(self.store, task, None if self._as_champion else self.version.name)
        if choice.version != self.version:
            raise Refused(f"{self.version} has given way to {choice.version}. Load the model again.")
        if self._loaded is None or self._loaded.choice != choice:
            self._loaded = load(self.store, choice, _reader(task))
        return self._loaded

    def _result_place(self, out: Place | None) -> Path | None:
        if out is None:
            return None
        require_result_place(Path(out), self.version.task)
        return Path(out)


def load_champion(task: str = "attenuation", workspace: Place = ".") -> RegisteredModel:
    """The version that the gate promoted, verified against the history."""
    from petgate.registry.store import Store
    from petgate.workflows.choice import choose

    store = Store(Workspace.find(Path(workspace)).root)
    return RegisteredModel(store, choose(store, task_named(task).name, None).version, as_champion=True)


def load_model(model: str, workspace: Place = ".") -> RegisteredModel:
    """A recipe's newest version, or TASK/VERSION. Unless it is the champion, its output says `unpromoted`."""
    from petgate.registry.store import Store
    from petgate.registry.versions import find

    store = Store(Workspace.find(Path(workspace)).root)
    return RegisteredModel(store, find(store, model, *TASKS), as_champion=False)


def _reader(task: str) -> Callable[[Path], Any]:
    if task == "fepu":
        from petgate.models.fepu import storage

        return storage.load_model
    from petgate.models.attenuation.model import AttenuationModel

    return AttenuationModel.load


def _existing(place: Place) -> Path:
    if not isinstance(place, str | PathLike):
        cause = "a model takes a file or a folder, whose header tells whether it is fit for the scan"
        raise BadInput(type(place).__name__, cause, "Give the path of a NIfTI file or a DICOM folder")
    if not Path(place).exists():
        raise BadInput(Path(place), "no such file or folder", "Check the path")
    return Path(place)
