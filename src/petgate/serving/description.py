"""The replies, as OpenAPI describes them."""

from typing import Any

from pydantic import BaseModel, Field

from petgate.serving.served import Listing, Standing


class Problem(BaseModel):
    detail: str = Field(description="The cause, and what to do about it.")


class Load(BaseModel):
    scans: int = Field(description="Arriving, waiting or being worked on.")
    limit: int


class Health(BaseModel):
    status: str = Field(
        description="ok; or waiting while the registry is slow, with the models as last seen."
    )
    models: dict[str, Standing | None] = Field(description="By task; null for one with no champion.")
    queue: Load


class Models(BaseModel):
    tasks: dict[str, Listing]
    max_upload_bytes: int


_HEADERS = {
    "Petgate-Model": "The version that answered, as TASK/VERSION.",
    "Petgate-Verdict": "Its latest verdict: pass, fail, insufficient or none.",
    "Petgate-Promotion": "champion or unpromoted.",
    "Petgate-Evidence": "simulated or real: the scans that it passed on, or else was trained on.",
    "Petgate-Scan": "fit or unvalidated.",
    "Petgate-Data": "simulated or real: the uploaded scan.",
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
SCAN_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "A .nii.gz on the scan's grid.",
        "content": {"application/gzip": {"schema": {"type": "string", "format": "binary"}}},
        "headers": {
            name: {"description": meaning, "schema": {"type": "string"}} for name, meaning in _HEADERS.items()
        },
    },
    **{status: {"description": meaning, "model": Problem} for status, meaning in _PROBLEMS.items()},
}
