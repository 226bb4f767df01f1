"""For notebooks: the commands' numbers and refusals, as functions. Import them from `petgate`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study, numbered_lesions, require_organs
from petgate.errors import BadInput, Refused, require_existing
from petgate.evaluation.attenuation.maps import MAP_COLUMNS
from petgate.evaluation.attenuation.scoring import METRIC_COLUMNS, VoiScorer
from petgate.evaluation.report import Evaluation
from petgate.evaluation.task import task_named
from petgate.imaging.labels import connected_parts, is_binary
from petgate.imaging.read import as_labels, require_suv
from petgate.imaging.units import Units
from petgate.imaging.volume import Provenance, Volume
from petgate.models.apply import apply
from petgate.models.fepu.findings import Readout
from petgate.models.model import TASKS, Prediction, require_task
from petgate.registry.deployment import Deployment, chosen_version
from petgate.registry.history import read_history
from petgate.registry.store import Store
from petgate.registry.versions import Version, find
from petgate.workflows.results import require_result_place, write_result
from petgate.workflows.trial import Trial
from petgate.workflows.workspace import Workspace, policy_for

Place = str | PathLike[str]
Split = Literal["holdout", "validation"]


class RegisteredModel:
    """One version. A notebook stays open for days, so its standing is looked up again at each use."""

    def __init__(self, store: Store, version: Version, as_champion: bool) -> None:

        self.store, self.version = store, version
        self._deployment = Deployment(store, version.task, None if as_champion else version.name)
        self._standing = self._deployment.current().standing

    def __repr__(self) -> str:
        return f"<{self._standing}>"

    def correct(
        self,
        nac: Place,
        out: Place | None = None,
        *,
        allow_unvalidated: bool = False,
        units: Literal["suvbw", "bqml"] = "suvbw",
    ) -> Volume:
        """Correct a scan for attenuation, as `petgate correct` does.

        Args:
            nac: Uncorrected PET: a NIfTI file in SUVbw, or a DICOM folder.
            out: A `.nii.gz` to write as well; or, for DICOM input, a new folder for a DICOM series.
            allow_unvalidated: Accept a scan unlike those that the model passed on, and mark the result.
            units: Of that series. Most viewers need `bqml` to show SUV.

        Returns:
            SUVbw, (x, y, z) with axes to the patient's right, front and head. Its provenance holds the marks.
        """
        if units not in ("suvbw", "bqml"):
            raise BadInput("units", f"it is {units!r}", "Use 'suvbw' or 'bqml'")
        return self._apply("attenuation", nac, None, out, Units(units), allow_unvalidated=allow_unvalidated)

    def label(
        self,
        pet: Place,
        out: Place | None = None,
        *,
        ct: Place | None = None,
        threshold_suv: float | None = None,
        min_volume_ml: float | None = None,
        relabel: Mapping[int, str] | None = None,
        allow_unvalidated: bool = False,
    ) -> Volume:
        """Label physiological uptake, as `petgate label` does.

        Args:
            pet: Corrected FDG PET: a NIfTI file in SUVbw, or a DICOM folder.
            out: A `.nii.gz` to write as well, with its table, summary and picture beside it.
            ct: The exam's CT in Hounsfield units, on any grid.
            threshold_suv: The lowest SUVbw to label. Otherwise PERCIST's, from the liver.
            min_volume_ml: Of a focus in the table and the totals. Otherwise 1 mL.
            relabel: Your own labels by the foci's numbers in the table, such as `{3: "normal"}`.
            allow_unvalidated: As for `correct`.

        Returns:
            The label map, on the grid of the PET.
        """
        readout = Readout.of(
            min_volume_ml, (f"{number}={label}" for number, label in (relabel or {}).items())
        )
        return self._apply(
            "fepu",
            pet,
            ct,
            out,
            threshold_suv=threshold_suv,
            readout=readout,
            allow_unvalidated=allow_unvalidated,
        )

    def _apply(
        self,
        task: str,
        pet: Place,
        ct: Place | None,
        out: Place | None,
        units: Units = Units.SUVBW,
        **options: Any,
    ) -> Volume:
        if task != self.version.task:
            raise BadInput(self.version.name, f"it is no {task} model", f"Use load_champion('{task}')")
        deployed = self._deployment.current()
        if (now := deployed.standing).name != self.version.name:
            raise Refused(f"{self.version} has given way to {now.name} ({now.recipe}). Load the model again.")
        self._standing, pet_path, ct_path = now, _existing(pet), None if ct is None else _existing(ct)
        if out is not None:
            require_result_place(task, Path(out), pet_path, ct_path, units=units)
        result = apply(deployed, pet_path, ct_path, **options)
        for note in result.notes:
            warnings.warn(note, stacklevel=3)
        if out is not None:
            write_result(result, Path(out), pet_path, units)
        return result.image


def load_champion(task: str = "attenuation", workspace: Place = ".") -> RegisteredModel:
    """The version of `attenuation` or `fepu` that the gate promoted, verified against the history."""

    store = Store(Workspace.find(Path(workspace)).root)
    return RegisteredModel(
        store, chosen_version(store, read_history(store, require_task(task)), None), as_champion=True
    )


def load_model(model: str, workspace: Place = ".") -> RegisteredModel:
    """A recipe's newest version, or TASK/VERSION. Unless it is the champion, its output says `unpromoted`."""

    store = Store(Workspace.find(Path(workspace)).root)
    return RegisteredModel(store, find(store, model, *TASKS), as_champion=False)


def score_arrays(
    reference: ArrayLike,
    prediction: ArrayLike,
    *,
    spacing_mm: Sequence[float],
    organs: ArrayLike,
    lesions: ArrayLike | None = None,
) -> pd.DataFrame:
    """A row for each VOI and each lesion, with the columns of `metrics.csv`.

    Args:
        reference, prediction: 3D arrays of one shape, in SUV, in any axis order that they share.
        spacing_mm: The voxel's size along those axes.
        organs: A cohort's organ labels on the same grid, or a mask of the body.
        lesions: A number for each lesion, or a binary mask.
    """
    if np.shape(spacing_mm) != (3,) or not np.all(np.greater(spacing_mm, 0)):
        raise BadInput("spacing_mm", "it is not three positive numbers", "Give one for each axis")

    def volume(array: ArrayLike, name: str) -> Volume:
        voxels = np.asarray(array)
        if voxels.dtype.kind not in "biuf" or voxels.ndim != 3 or not voxels.size:
            raise BadInput(name, "it is not a 3D array of numbers", "Give one volume's voxels")
        if voxels.shape != np.shape(reference):
            cause = f"its shape is {voxels.shape}, and the reference's {np.shape(reference)}"
            raise BadInput(name, cause, "Resample it to that grid")
        voxels = np.ascontiguousarray(voxels, np.float32)
        return Volume.from_stored(voxels, np.diag([*spacing_mm, 1.0]), Provenance(), Path("spacing_mm"))

    ac = require_suv(volume(reference, "reference"), Path("reference"))
    organ_map, lesion_map = (
        as_labels(volume(mask, name), Path(name)).array
        for name, mask in (("organs", organs), ("lesions", 0 * ac.array if lesions is None else lesions))
    )
    values = np.unique(lesion_map[lesion_map > 0]).tolist()
    binary = is_binary(values, int(connected_parts(lesion_map).max()), [values])
    study = Study(
        Scan("", ac=Path("reference")),
        ac,
        None,
        require_organs(organ_map, Path("organs")),
        numbered_lesions(lesion_map, binary, Path("lesions")),
    )
    limits = policy_for(task_named("attenuation"), Workspace.for_settings()).limits
    rows = pd.DataFrame(
        VoiScorer(study, limits).score(Prediction(volume(prediction, "prediction").array)).rows
    )
    columns = [
        c
        for c in METRIC_COLUMNS
        if c not in ("patient", "visit", "line", "automatic", *MAP_COLUMNS)
        and not c.startswith(("nac", "gain", "diaphragm"))
    ]
    return rows.reindex(columns=columns).astype({"lesion": "Int64"})


def score_cohort(
    cohort: Place, candidate: Place | RegisteredModel, *, split: Split = "holdout"
) -> pd.DataFrame:
    """The table of `metrics.csv`. `candidate` is a folder of `<patient>_<visit>.nii.gz`, or a model."""
    return apply_policy(cohort, candidate, split=split).tables["metrics"]


def apply_policy(
    cohort: Place,
    candidate: Place | RegisteredModel,
    policy: Place | None = None,
    *,
    split: Split = "holdout",
) -> Evaluation:
    """Score a cohort and give the gate's verdict. It is not recorded, so it cannot promote a model.

    Args:
        cohort: A `cohort.csv`, which must pass `petgate check`.
        candidate: A folder of `<patient>_<visit>.nii.gz` in SUV, or a loaded model.
        policy: A name in `evaluation/`, or a file. Otherwise the workspace's.
        split: The patients to score.
    """
    if split not in ("holdout", "validation"):
        raise BadInput("split", f"it is {split!r}", "Use 'holdout' or 'validation'")
    name = None if policy is None else os.fspath(policy)
    if isinstance(candidate, RegisteredModel):
        trial = Trial(Path(cohort), Workspace(candidate.store.root), name, split)
        return trial.of_version(candidate.store, candidate.version)
    return Trial(Path(cohort), Workspace.for_settings(), name, split).of_predictions(Path(candidate))


def _existing(place: Place) -> Path:
    if not isinstance(place, str | PathLike):
        cause = "a model takes a file or a folder, whose header tells whether it is fit for the scan"
        raise BadInput(type(place).__name__, cause, "Give the path of a NIfTI file or a DICOM folder")
    return require_existing(Path(place))
