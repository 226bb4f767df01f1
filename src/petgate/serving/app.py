"""The HTTP API, and the page that uses it."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, File, Form, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer

import petgate
from petgate.errors import BadInput, Refused
from petgate.imaging.dicom.suv import Supplied
from petgate.models.fepu.findings import Readout
from petgate.models.model import TASKS
from petgate.registry.deployment import Deployment
from petgate.registry.promotion import NoChampion
from petgate.registry.store import Store
from petgate.registry.versions import find
from petgate.serving.guard import Access, Guard, Logged, error, log
from petgate.serving.replies import (
    SCAN_REPLIES,
    ErrorReply,
    Health,
    Listing,
    Load,
    Models,
    ModelStanding,
    Output,
    Watch,
    answer,
)
from petgate.serving.uploads import Admission, Queue, UploadLimits, over_http

ScanUpload = Annotated[UploadFile, File(description="PET: a .nii.gz or .nii in SUVbw, or a zip of DICOM.")]
CtUpload = Annotated[
    UploadFile | None, File(description="The exam's CT, on any grid: NIfTI or a zip of DICOM.")
]
Allow = Annotated[bool, Query(description="Accept a scan unlike those the model passed on; mark the result.")]
Threshold = Annotated[float | None, Query(description="In SUVbw. Otherwise PERCIST's, from the liver.")]
ForSul = Annotated[float | None, Query(description="For SUL; replaces a DICOM header's.")]
#: The page's own: the reply then holds the images to show, too.
Preview = Annotated[bool, Query(include_in_schema=False)]

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/api.js": ("api.js", "text/javascript"),
    "/foci.js": ("foci.js", "text/javascript"),
    "/viewer.js": ("viewer.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


def create_app(
    store: Store,
    model: str | None = None,
    always_allow_unvalidated: bool = False,
    access: Access | None = None,
    limits: UploadLimits | None = None,
) -> FastAPI:
    """Raises `Refused` at once if a champion fails verification, or if there is nothing to serve."""
    named = {find(store, model, *TASKS).task: model} if model else {}
    deployments = {task: Deployment(store, task, named.get(task)) for task in TASKS}
    standings = Watch(partial(_standings, deployments))
    queue = Queue(limits or UploadLimits())
    app = _guarded_app(access or Access(), queue)

    @app.get("/health", responses={503: {"model": ErrorReply}})
    def health() -> Health:
        """Which model answers for each task, and how full the queue is."""
        models, fresh = standings.latest()
        load = Load(scans=queue.scans, limit=queue.limits.scans)
        return Health(status="ok" if fresh else "waiting", models=models, queue=load)

    @app.get("/v1/models")
    def models() -> Models:
        """Every version with its verdict; and for each task, the one that answers or why none does."""
        tasks = {task: Listing.of(deployment) for task, deployment in deployments.items()}
        return Models(tasks=tasks, max_upload_bytes=queue.limits.upload_bytes)

    @app.post("/v1/correct", response_class=Response, responses=SCAN_REPLIES)
    async def correct(
        request: Request, scan: ScanUpload, allow_unvalidated: Allow = False, preview: Preview = False
    ) -> Response:
        """Correct a scan for attenuation, as `petgate correct` does."""
        allow = allow_unvalidated or always_allow_unvalidated
        job = partial(
            answer, deployments["attenuation"], scan, None, queue.limits, preview, allow_unvalidated=allow
        )
        return await queue.run(job, request)

    @app.post("/v1/label", response_class=Response, responses=SCAN_REPLIES)
    async def label(
        request: Request,
        scan: ScanUpload,
        ct: CtUpload = None,
        threshold: Threshold = None,
        threshold_field: Annotated[float | None, Form(alias="threshold")] = None,
        weight_kg: ForSul = None,
        height_cm: ForSul = None,
        sex: Annotated[Literal["M", "F"] | None, Query(description="For SUL.")] = None,
        min_volume_ml: Annotated[
            float | None, Query(description="Of a focus in the table. Otherwise 1.")
        ] = None,
        relabel: Annotated[list[str] | None, Query(description="Such as 3=normal; may be repeated.")] = None,
        output: Annotated[Output, Query(description="The map, the table, or for DICOM the foci.")] = "nifti",
        allow_unvalidated: Allow = False,
        preview: Preview = False,
    ) -> Response:
        """Label physiological uptake in a corrected FDG scan, as `petgate label` does."""
        try:
            supplied, readout = Supplied(weight_kg, height_cm, sex), Readout.of(min_volume_ml, relabel or ())
        except BadInput as cause:
            return error(422, over_http(str(cause)))
        options: dict[str, Any] = {
            "supplied": supplied,
            "readout": readout,
            "threshold_suv": threshold if threshold_field is None else threshold_field,
            "allow_unvalidated": allow_unvalidated or always_allow_unvalidated,
        }
        return await queue.run(
            partial(answer, deployments["fepu"], scan, ct, queue.limits, preview, output, **options), request
        )

    return app


def _guarded_app(access: Access, queue: Queue) -> FastAPI:
    """The page, and all that stands before the routes."""
    app = FastAPI(
        title="petgate",
        version=petgate.__version__,
        docs_url=None,  # these two pages would load scripts from the internet
        redoc_url=None,
        # Only so that OpenAPI says so: the guard checks the token.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if access.token else [],
        form_limits={"max_files": 4, "max_fields": 16, "max_part_size": 1024},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    # The last one added sees a request first.
    app.add_middleware(Admission, queue=queue)
    app.add_middleware(Logged, routes=("/v1/correct", "/v1/label"))
    app.add_middleware(Guard, access=access, public={*_PAGE, "/openapi.json"})
    for unavailable in (Refused, BadInput):
        app.add_exception_handler(unavailable, lambda request, cause: error(503, str(cause)))

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, invalid: RequestValidationError) -> Response:
        return error(422, "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in invalid.errors()))

    async def page(request: Request) -> Response:
        name, kind = _PAGE[request.scope["path"]]
        return Response((Path(__file__).with_name("page") / name).read_bytes(), media_type=kind)

    for path in _PAGE:
        app.add_api_route(path, page, include_in_schema=False)
    return app


def _standings(deployments: Mapping[str, Deployment]) -> dict[str, ModelStanding | None]:
    standings: dict[str, ModelStanding | None] = {}
    lacking = []
    for one in deployments.values():
        try:
            standings[one.task] = ModelStanding.of(one.current().standing)
        except NoChampion as absence:
            standings[one.task] = None
            lacking.append(absence)
    if len(lacking) == len(deployments):
        raise lacking[0]
    return standings


def server_for(app: FastAPI, certificate: Path | None = None) -> uvicorn.Server:
    # uvicorn's own access log would repeat whatever a client put in the address.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, server_header=False, ws="none", ssl_certfile=certificate
    )
    try:
        config.load()
    except OSError as error:
        raise BadInput(
            certificate or "",
            "it cannot be read as a certificate with its private key",
            "Put both in one PEM file: cat cert.pem key.pem",
        ) from error
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    return uvicorn.Server(config)
