"""The HTTP API."""

import json
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Response, UploadFile

import petgate
from petgate.errors import BadInput, Refused
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Volume
from petgate.models.attenuation.model import AttenuationModel
from petgate.models.fepu.storage import load_model
from petgate.registry.promotion import NoChampion
from petgate.registry.store import Store
from petgate.registry.versions import find
from petgate.serving.guard import error, guard
from petgate.serving.served import Served
from petgate.workflows.choice import Loaded
from petgate.workflows.correction import correct_scan
from petgate.workflows.labelling import label_scan, notes_on
from petgate.workflows.tasks.task import TASKS

Upload = Annotated[UploadFile, File()]
#: The image, how the scan was unlike the model's evidence, and what else its reader should know.
Result = tuple[Volume, list[str], list[str]]
#: Takes the model and a folder for the uploads.
Job = Callable[[Loaded[Any], Path], Result]

_one_job_at_a_time = threading.Lock()


def create_app(store: Store, model: str | None = None, always_allow_unvalidated: bool = False) -> FastAPI:
    """Raises `Refused` at once if a champion fails verification, or if there is nothing to serve."""
    named = {find(store, model, *TASKS).task: model} if model else {}
    correcting = Served(store, "attenuation", named.get("attenuation"), AttenuationModel.load)
    labelling = Served(store, "fepu", named.get("fepu"), load_model)
    served: list[Served[Any]] = [correcting, labelling]
    _status(served)
    # The interactive documentation pages would load scripts from the internet.
    app = FastAPI(title="petgate", version=petgate.__version__, docs_url=None, redoc_url=None)
    app.middleware("http")(guard)
    for unavailable in (Refused, BadInput):
        app.add_exception_handler(unavailable, lambda request, cause: error(503, str(cause)))

    @app.get("/health")
    def health() -> dict[str, Any]:
        """Which model answers for each task; null for a task with no champion."""
        return {"status": "ok", "models": _status(served)}

    @app.post("/v1/correct", response_class=Response)
    def correct(scan: Upload, allow_unvalidated: bool = False) -> Response:
        """Correct a NIfTI image in SUVbw. The reply is a .nii.gz on the same grid."""

        def job(loaded: Loaded[Any], folder: Path) -> Result:
            allow = allow_unvalidated or always_allow_unvalidated
            image, objections = correct_scan(loaded, _save(scan, folder / "scan"), allow)
            return image, objections, objections

        return _answer(correcting, job)

    @app.post("/v1/label", response_class=Response)
    def label(
        scan: Upload,
        ct: Annotated[UploadFile | None, File()] = None,
        threshold: float | None = None,
        threshold_field: Annotated[float | None, Form(alias="threshold")] = None,
        allow_unvalidated: bool = False,
    ) -> Response:
        """Label a corrected NIfTI image in SUVbw, with its CT if any. The reply is a .nii.gz on its grid."""

        def job(loaded: Loaded[Any], folder: Path) -> Result:
            paths = _save(scan, folder / "scan"), _save(ct, folder / "ct") if ct else None
            given = threshold if threshold_field is None else threshold_field
            done = label_scan(loaded, *paths, given, allow_unvalidated or always_allow_unvalidated)
            reference = done.labelling.survey.reference
            notes = [f"Threshold: SUV {reference.threshold_suv:.2f} ({reference.site}).", *notes_on(done)]
            return done.labels, done.objections, notes

        return _answer(labelling, job)

    return app


def _status(served: list[Served[Any]]) -> dict[str, Any]:
    status: dict[str, Any] = {}
    lacking = []
    for one in served:
        try:
            choice = one.current().choice
        except NoChampion as absence:
            status[one.task] = None
            lacking.append(absence)
        else:
            status[one.task] = {
                "model": choice.version.name,
                "recipe": choice.version.recipe,
                "promoted": choice.promoted,
                "verdict": choice.verdict,
            }
    if len(lacking) == len(served):
        raise lacking[0]
    return status


def _answer(served: Served[Any], job: Job) -> Response:
    with _one_job_at_a_time, tempfile.TemporaryDirectory() as scratch:
        loaded, folder = served.current(), Path(scratch)
        try:
            image, objections, notes = job(loaded, folder)
        except (BadInput, Refused) as cause:
            message = (
                str(cause)
                .replace(f"{folder}/", "")
                .replace("--allow-unvalidated", "?allow_unvalidated=true")
                .replace("--threshold", "?threshold")
            )
            return error(400 if isinstance(cause, BadInput) else 422, message)
        write_nifti(image, folder / "result.nii.gz")
        headers = {
            "Content-Disposition": 'attachment; filename="result.nii.gz"',
            "Petgate-Model": loaded.choice.version.name,
            "Petgate-Verdict": loaded.choice.verdict,
            "Petgate-Promotion": "champion" if loaded.choice.promoted else "unpromoted",
            "Petgate-Scan": "unvalidated" if objections else "fit",
            "Petgate-Notes": json.dumps(notes),
        }
        return Response(
            (folder / "result.nii.gz").read_bytes(), media_type="application/gzip", headers=headers
        )


def _save(upload: UploadFile, stem: Path) -> Path:
    """The upload's own name may be a patient's, so it goes nowhere."""
    path = stem.with_suffix(".nii.gz" if upload.file.read(2) == b"\x1f\x8b" else ".nii")
    upload.file.seek(0)
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path
