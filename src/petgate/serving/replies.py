"""The server's replies: as OpenAPI describes them, and one scan's way from upload to reply."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from fastapi import Response, UploadFile
from nibabel.affines import apply_affine
from pydantic import BaseModel, Field

from petgate.errors import BadInput, Refused
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.labels import COLOURS
from petgate.imaging.volume import Mark
from petgate.models.apply import Deployed, Result, Standing, apply
from petgate.quantify.outline import body_box
from petgate.registry.deployment import Deployment, standing_of
from petgate.registry.history import read_history
from petgate.registry.store import Unavailable
from petgate.registry.versions import all_versions
from petgate.serving.guard import error
from petgate.serving.uploads import TooLarge, UploadLimits, Uploads
from petgate.workflows.labels import LabelSummary, exported, table_csv
from petgate.workflows.results import write_result

T = TypeVar("T")
Output = Literal["nifti", "csv", "seg", "rtstruct"]
_OUTPUTS = {
    "nifti": ("result.nii.gz", "application/gzip"),
    "csv": ("foci.csv", "text/csv"),
    "seg": ("seg.dcm", "application/dicom"),
    "rtstruct": ("rtstruct.dcm", "application/dicom"),
}
#: Well above a look at a healthy registry, and below the time that a monitor allows.
PATIENCE_S = 2.0
_HEADERS = {
    "Petgate-Model": "The version that answered, as TASK/VERSION.",
    "Petgate-Verdict": "Its latest verdict: pass, fail, insufficient or none.",
    "Petgate-Promotion": "champion or unpromoted.",
    "Petgate-Evidence": "simulated, real or unknown: the scans that it passed on, or else was trained on.",
    "Petgate-Scan": "fit or unvalidated.",
    "Petgate-Data": "simulated or real: the uploaded scan.",
    "Petgate-Marks": "The marks in the result's header, such as unpromoted or loosened; or none.",
    "Petgate-Notes": "A JSON list of what the result's reader should know.",
}
_PROBLEMS = {
    400: "The upload is broken or not PET in SUV, or the Host is not the server's.",
    401: "The token is missing or wrong.",
    403: "The request came from another site's page.",
    408: "The upload stalled.",
    413: "The upload, or what it unpacks to, is over the limit.",
    422: "The model refuses the scan, or a field is missing or malformed.",
    503: "The queue is full (see Retry-After), the task has no verified champion, or the registry is down.",
}


class ModelStanding(BaseModel):
    model: str = Field(description="TASK/VERSION")
    recipe: str
    promoted: bool = Field(description="Whether it is the champion.")
    verdict: str = Field(description="Its latest: pass, fail, insufficient or none.")

    @classmethod
    def of(cls, standing: Standing) -> "ModelStanding":
        return cls(
            model=standing.name, recipe=standing.recipe, promoted=standing.promoted, verdict=standing.verdict
        )


class Listing(BaseModel):
    serving: ModelStanding | None
    evidence: str | None = Field(description="The scans behind that model: simulated, real or unknown.")
    unavailable: str | None = Field(description="Why no model answers, and what to do about it.")
    versions: list[ModelStanding] = Field(description="Newest first.")

    @classmethod
    def of(cls, deployment: Deployment) -> "Listing":
        store, task = deployment.store, deployment.task
        versions = []
        try:
            history = read_history(store, task)
            versions = [ModelStanding.of(standing_of(history, one)) for one in all_versions(store, task)]
            deployed = deployment.current()
        except Unavailable:
            raise
        except (Refused, BadInput) as cause:
            return cls(serving=None, evidence=None, unavailable=str(cause), versions=versions)
        serving = ModelStanding.of(deployed.standing)
        return cls(serving=serving, evidence=deployed.domain.evidence, unavailable=None, versions=versions)


def _headers(deployed: Deployed) -> dict[str, str]:
    standing = deployed.standing
    return {
        "Petgate-Model": standing.name,
        "Petgate-Verdict": standing.verdict,
        "Petgate-Promotion": "champion" if standing.promoted else "unpromoted",
        "Petgate-Evidence": deployed.domain.evidence,
    }


class ErrorReply(BaseModel):
    detail: str = Field(description="The cause, and what to do about it.")


class Load(BaseModel):
    scans: int = Field(description="Arriving, waiting or being worked on.")
    limit: int


class Health(BaseModel):
    status: str = Field(
        description="ok; or waiting while the registry is slow, with the models as last seen."
    )
    models: dict[str, ModelStanding | None] = Field(description="By task; null for one with no champion.")
    queue: Load


class Models(BaseModel):
    tasks: dict[str, Listing]
    max_upload_bytes: int


SCAN_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "A .nii.gz on the scan's grid, or what `output` asks for.",
        "content": {"application/gzip": {"schema": {"type": "string", "format": "binary"}}},
        "headers": {
            name: {"description": meaning, "schema": {"type": "string"}} for name, meaning in _HEADERS.items()
        },
    },
    **{status: {"description": meaning, "model": ErrorReply} for status, meaning in _PROBLEMS.items()},
}


def answer(
    deployment: Deployment,
    scan: UploadFile,
    ct: UploadFile | None,
    limits: UploadLimits,
    preview: bool,
    output: Output = "nifti",
    **options: Any,
) -> Response:
    """Apply a model to an upload, with the `options` of `apply`. The upload is gone before the reply."""
    deployed = deployment.current()
    headers = _headers(deployed)
    with Uploads(limits) as uploads:
        try:
            source = uploads.save(scan, "scan")
            result = apply(deployed, source, uploads.save(ct, "ct") if ct else None, **options)
            wanted = _outputs_of(result, source) if preview else [output]
            files = {name: _encoded(name, result, source, uploads.folder) for name in wanted}
        except (BadInput, Refused) as cause:
            status = 413 if isinstance(cause, TooLarge) else 400 if isinstance(cause, BadInput) else 422
            return error(status, uploads.explain(cause), headers)
    marks, notes = result.image.provenance.marks, result.notes
    if result.labelling:
        reference = result.labelling.survey.reference
        notes.insert(0, f"Threshold: SUV {reference.threshold_suv:.2f} ({reference.site}).")
    headers |= {
        "Petgate-Scan": "unvalidated" if Mark.UNVALIDATED in marks else "fit",
        "Petgate-Data": "simulated" if result.pet.provenance.simulated else "real",
        "Petgate-Marks": " ".join(marks) or "none",
        "Petgate-Notes": json.dumps(notes),
    }
    if preview:
        return _as_form(files | _preview(result), headers)
    name, media_type = _OUTPUTS[output]
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return Response(files[output], media_type=media_type, headers=headers)


def _outputs_of(result: Result, source: Path) -> list[str]:
    if not result.findings:
        return ["nifti"]
    return list(_OUTPUTS) if is_dicom(source) and result.findings.rows else ["nifti", "csv"]


def _encoded(output: str, result: Result, source: Path, scratch: Path) -> bytes:
    if output != "nifti":
        return table_csv(result).encode() if output == "csv" else exported(output.upper(), result, source)
    write_result(replace(result, labelling=None), scratch / "result.nii.gz", scratch)
    return (scratch / "result.nii.gz").read_bytes()


def _preview(result: Result) -> dict[str, bytes]:
    """Both images in the standard axis order, so the page needs no reader and the server keeps nothing."""
    scan = result.pet
    view: dict[str, Any] = {
        "shape": scan.array.shape,
        "spacing_mm": scan.spacing_mm,
        "reasons": result.reasons,
    }
    after = result.image.array
    if result.labelling and result.findings:
        summary, survey, to_voxel = (
            LabelSummary.of(result),
            result.labelling.survey,
            np.linalg.inv(scan.affine),
        )
        view |= {"summary": asdict(summary), "totals": summary.totals, "scope": summary.scope}
        view["colours"] = {label.word: rgb for label, rgb in COLOURS.items()}
        view["foci"] = [
            {name: None if value != value else value for name, value in asdict(row).items()}
            | {"voxel": np.rint(apply_affine(to_voxel, (row.x_mm, row.y_mm, row.z_mm))).astype(int).tolist()}
            for row in result.findings.rows
        ]
        after = result.findings.foci
        view["reference"] = [  # on each axis, the first and last voxel from which the threshold was taken
            (int(voxels.min()) + (crop.start or 0), int(voxels.max()) + (crop.start or 0))
            for voxels, crop in zip(survey.reference.voxels or (), survey.images.box, strict=False)
        ]
    spans = zip(body_box(scan.array, scan.spacing_mm), scan.array.shape, strict=True)
    view["middle"] = [sum(span.indices(size)[:2]) // 2 for span, size in spans]  # of the patient
    # Half precision is within 0.05%, at half the size.
    images = {
        "before": np.asarray(scan.array, "<f2"),
        "after": np.asarray(after, "<u2" if result.findings else "<f2"),
    }
    return {"view": json.dumps(view, allow_nan=False).encode()} | {
        name: one.tobytes() for name, one in images.items()
    }


def _as_form(parts: dict[str, bytes], headers: dict[str, str]) -> Response:
    """The one container that a browser takes apart by itself."""
    boundary, pieces = secrets.token_hex(16), []
    for name, content in parts.items():
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'
        pieces += [head.encode(), content, b"\r\n"]
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    return Response(body, media_type=f"multipart/form-data; boundary={boundary}", headers=headers)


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
