"""One scan's way from upload to reply."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastapi import Response

from petgate.errors import BadInput, Refused
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Volume
from petgate.quantify.outline import body_box
from petgate.serving.guard import error
from petgate.serving.queue import Limits
from petgate.serving.served import Served, headers_of
from petgate.serving.uploads import TooLarge, Uploads
from petgate.workflows.choice import Loaded


@dataclass(frozen=True, eq=False)
class Result:
    scan: Volume
    image: Volume  # on the scan's grid
    objections: list[str]  # each way in which the scan is unlike the model's evidence
    notes: list[str]  # what its reader should know
    figures: Callable[[], dict[str, Any]] = dict  # for the page, and worked out only for it


Job = Callable[[Loaded[Any], Uploads], Result]


def answer(served: Served[Any], job: Job, limits: Limits, preview: bool) -> Response:
    """The uploads are gone before the reply is sent."""
    loaded = served.current()
    headers = headers_of(loaded)
    with Uploads(limits) as uploads:
        try:
            result = job(loaded, uploads)
        except (BadInput, Refused) as cause:
            status = 413 if isinstance(cause, TooLarge) else 400 if isinstance(cause, BadInput) else 422
            return error(status, uploads.explain(cause), headers)
        write_nifti(result.image, uploads.folder / "result.nii.gz")
        nifti = (uploads.folder / "result.nii.gz").read_bytes()
    headers |= {
        "Petgate-Scan": "unvalidated" if result.objections else "fit",
        "Petgate-Data": "simulated" if result.scan.provenance.simulated else "real",
        "Petgate-Notes": json.dumps(result.notes),
    }
    if preview:
        return _as_form({"result": nifti, **_preview(result)}, headers)
    headers["Content-Disposition"] = 'attachment; filename="result.nii.gz"'
    return Response(nifti, media_type="application/gzip", headers=headers)


def _preview(result: Result) -> dict[str, bytes]:
    """Both images in the standard axis order, so the page needs no reader and the server keeps nothing."""
    scan = result.scan
    view = {"shape": scan.array.shape, "spacing_mm": scan.spacing_mm, "objections": result.objections}
    view |= result.figures()
    spans = zip(body_box(scan.array, scan.spacing_mm), scan.array.shape, strict=True)
    view["middle"] = [sum(span.indices(size)[:2]) // 2 for span, size in spans]  # of the patient
    # Half precision is within 0.05%, at half the size.
    before, after = (np.asarray(one.array, "<f2", order="C").tobytes() for one in (scan, result.image))
    return {"view": json.dumps(view, allow_nan=False).encode(), "before": before, "after": after}


def _as_form(parts: dict[str, bytes], headers: dict[str, str]) -> Response:
    """The one container that a browser takes apart by itself."""
    boundary, pieces = secrets.token_hex(16), []
    for name, content in parts.items():
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'
        pieces += [head.encode(), content, b"\r\n"]
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    return Response(body, media_type=f"multipart/form-data; boundary={boundary}", headers=headers)
