"""A version in use: verified against the history at each scan, for `apply` and for MLflow's pyfunc."""

import sys
import threading
import warnings
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.evaluation.task import loosened, results_of
from petgate.imaging.volume import Provenance, Volume
from petgate.models.apply import Deployed, Standing, apply
from petgate.models.controls import UseLog
from petgate.models.lineage import Lineage
from petgate.models.model import SIGNATURES, Inputs, Prediction, require_task
from petgate.models.stored import StoredModel
from petgate.registry.history import History, HistoryEntry, read_history
from petgate.registry.promotion import load_evaluation, verified_champion, version_of
from petgate.registry.store import Revision, Store
from petgate.registry.versions import Version, all_versions, find, opened

#: Imported by `mlflow models serve` and `mlflow models predict`, and not by `mlflow.pyfunc.load_model`.
_SCORING_SERVER = "mlflow.pyfunc.scoring_server"


class Deployment:
    """A task's champion, or a named version. A promotion, rollback or new verdict takes effect at once."""

    def __init__(
        self, store: Store, task: str, model: str | None = None, logged: bool = True, lazy: bool = False
    ) -> None:
        """`model` is a recipe's name or TASK/VERSION; without it, whichever is the champion.

        If `lazy`, it is loaded only for a scan that it accepts, so that a refusal is quick.
        """
        self._lazy = lazy
        self.store, self.task, self._model = store, require_task(task), model
        self._log = UseLog.of(store.root) if logged else None
        self._lock, self._revision = threading.Lock(), Revision(store)
        self._deployed: Deployed | None = None
        self._chosen_at: object = None
        self._chosen: object = None

    def current(self) -> Deployed:
        """It never changes once returned, so whoever keeps it is answered wholly by one version.

        Raises:
            Refused: If there is no champion, the alias was moved by hand, the files are not those that were
                judged, or they hold code that this user has not accepted.
        """
        with self._lock:
            revision = self._revision.now()  # before choosing, so that no write in between is missed
            if self._deployed is None or revision != self._chosen_at:
                history = read_history(self.store, self.task)
                version = chosen_version(self.store, history, self._model)
                chosen = version, standing_of(history, version), _passes(history, version)
                if self._deployed is None or chosen != self._chosen:
                    self._deployed = replace(_deploy(self.store, *chosen, self._lazy), log=self._log)
                self._chosen, self._chosen_at = chosen, revision
            return self._deployed


def chosen_version(store: Store, history: History, model: str | None) -> Version:
    """The named model, or the champion if the alias is still where the gate put it."""
    return find(store, model, history.task) if model else version_of(store, verified_champion(history))


def standing_of(history: History, version: Version) -> Standing:
    evaluations = history.evaluations(version.number, version.sha256)
    verdict = (evaluations[0].verdict if evaluations else None) or "none"
    return Standing(version.task, version.name, version.recipe, history.has_promoted(version.number), verdict)


def _passes(history: History, version: Version) -> list[HistoryEntry]:
    """Those that its use rests on: its promotion first, if it is the champion; then its latest pass."""
    champion = history.champion if standing_of(history, version).promoted else None
    latest = (one for one in history.evaluations(version.number, version.sha256) if one.verdict == "pass")
    entries = [entry for entry in (champion, next(latest, None)) if entry]
    return (
        entries[:1] if entries and entries[0].evaluation_sha256 == entries[-1].evaluation_sha256 else entries
    )


class _Unloaded:
    def __init__(self, stored: StoredModel, files: ExitStack) -> None:
        self._stored = stored
        weakref.finalize(self, files.close)

    def predict(self, inputs: Inputs) -> Prediction:
        return self._stored.load().predict(inputs)


def _deploy(
    store: Store, version: Version, standing: Standing, passes: list[HistoryEntry], lazy: bool
) -> Deployed:
    with ExitStack() as files:
        stored, lineage = files.enter_context(
            opened(store, version, passes[0].files_sha256 if passes else None)
        )
        model, domain = _Unloaded(stored, files.pop_all()) if lazy else stored.load(), lineage.domain
    verdicts = [load_evaluation(store, version, entry).verdict for entry in passes]
    if verdicts and verdicts[0].domain:
        domain = results_of(verdicts[0]).completed(verdicts[0].domain)
    looser = dict.fromkeys(name for verdict in verdicts for name in loosened(verdict))
    return Deployed(model, standing, domain, bool(passes), list(looser))


class MarkedArray(np.ndarray):
    """What the pyfunc gives: an array, with the marks that a file's header would hold."""

    provenance: Provenance | None = None


class Pyfunc:
    """A version behind `mlflow.pyfunc.load_model`. It finds its standing in MLflow's present registry."""

    def __init__(self, data_path: str) -> None:
        folder = Path(data_path)
        lineage, sha256 = Lineage.load(folder), hashing.of_path(folder)
        self._signature = SIGNATURES[lineage.task]
        store = _present_store()
        versions = all_versions(store, lineage.task) if store else []
        if store and versions:
            same = [version for version in versions if version.sha256 == sha256]
            if not same:
                raise Refused(
                    f"these files are those of no version of {lineage.task}: they have been changed."
                )
            history = read_history(store, lineage.task)
            version = max(same, key=lambda one: one.number == history.alias)
            if version.number == history.alias:
                verified_champion(history)
            self._current = Deployment(store, lineage.task, version.name, logged=False).current
        else:
            standing = Standing(
                lineage.task, f"{lineage.task}/0", lineage.recipe, promoted=False, verdict="none"
            )
            model = StoredModel.open(folder, lineage.kind_name, "MODEL", None).load()
            self._current = partial(Deployed, model, standing, lineage.domain, passed=False)
        self._current()

    def predict(self, model_input: Mapping[str, Any], params: Mapping[str, Any] | None = None) -> MarkedArray:
        """As `apply`, on arrays. Its notes come as Python warnings.

        Args:
            model_input: `nac` for attenuation, or `pet` for FEPU: (x, y, z) in SUVbw, with axes to the
                patient's right, front and head. `spacing_mm`: along those. For FEPU also `ct`: HU on the same
                grid, or an empty array of shape (0, 0, 0), since a signature has no optional tensors.
            params: `allow_unvalidated`, as for the commands.
        """
        allow = bool((params or {}).get("allow_unvalidated"))
        affine = np.diag([*model_input["spacing_mm"], 1.0])
        voxels = np.asarray(model_input["pet" if self._signature.corrected else "nac"], np.float32)
        pet, ct = Volume.from_stored(voxels, affine, Provenance(), Path("spacing_mm")), None
        if np.size(hu := model_input.get("ct", ())):
            if np.shape(hu) != voxels.shape:
                raise BadInput(
                    "ct", f"its shape is {np.shape(hu)}, and that of pet {voxels.shape}", "Use one grid"
                )
            ct = pet.with_array(np.asarray(hu))
        result = apply(self._current(), pet, ct, allow_unvalidated=allow)
        provenance = result.image.provenance
        # That server replies with bare numbers, and shows its warnings to nobody.
        if (
            _SCORING_SERVER in sys.modules
            and not allow
            and (result.reasons or "origin" in provenance.unknown)
        ):
            raise Refused(
                f"a reply of MLflow's server cannot carry this result's marks. {' '.join(result.notes)} "
                'Use `petgate serve`, or send "params": {"allow_unvalidated": true}.'
            )
        for note in result.notes:
            warnings.warn(note, stacklevel=2)
        marked = result.image.array.view(MarkedArray)
        marked.provenance = provenance
        return marked


def _present_store() -> Store | None:
    """None where MLflow would have to make a new one."""
    import mlflow

    uri = mlflow.get_registry_uri()
    is_absent = uri.startswith("sqlite:///") and not Path(unquote(uri.removeprefix("sqlite:///"))).exists()
    return None if is_absent else Store(Path.cwd(), uri)
