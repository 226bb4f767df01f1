"""The HTTP API, and the page that uses it."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, File, Form, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer

import petgate
from petgate.errors import BadInput, Refused
from petgate.models.attenuation.model import AttenuationModel
from petgate.models.fepu.findings import list_findings
from petgate.models.fepu.storage import load_model
from petgate.registry.promotion import NoChampion
from petgate.registry.store import Store
from petgate.registry.versions import find
from petgate.serving.description import SCAN_REPLIES, Health, Load, Models, Problem
from petgate.serving.guard import Access, Guard, error
from petgate.serving.log import Logged
from petgate.serving.queue import Admission, Limits, Queue
from petgate.serving.replies import Result, answer
from petgate.serving.served import Served, Standing
from petgate.serving.uploads import Uploads
from petgate.serving.watch import Watch
from petgate.workflows.choice import Loaded
from petgate.workflows.correction import correct_scan
from petgate.workflows.label_files import summarise, totals_by_label
from petgate.workflows.labelling import Labelled, label_scan, notes_on
from petgate.workflows.tasks.task import TASKS

Scan = Annotated[UploadFile, File(description="PET: a .nii.gz or .nii in SUVbw, or a zip of DICOM.")]
Ct = Annotated[UploadFile | None, File(description="The exam's CT, on any grid: NIfTI or a zip of DICOM.")]
Allow = Annotated[bool, Query(description="Accept a scan unlike those the model passed on; mark the result.")]
Threshold = Annotated[float | None, Query(description="In SUVbw. Otherwise PERCIST's, from the liver.")]
#: The page's own: the reply then holds the images to show, too.
Preview = Annotated[bool, Query(include_in_schema=False)]

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/api.js": ("api.js", "text/javascript"),
    "/viewer.js": ("viewer.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


def create_app(
    store: Store,
    model: str | None = None,
    always_allow_unvalidated: bool = False,
    access: Access | None = None,
    limits: Limits | None = None,
) -> FastAPI:
    """Raises `Refused` at once if a champion fails verification, or if there is nothing to serve."""
    named = {find(store, model, *TASKS).task: model} if model else {}
    correcting = Served(store, "attenuation", named.get("attenuation"), AttenuationModel.load)
    labelling = Served(store, "fepu", named.get("fepu"), load_model)
    served: list[Served[Any]] = [correcting, labelling]
    standings = Watch(partial(_standings, served))
    queue = Queue(limits or Limits())
    app = _guarded_app(access or Access(), queue)

    @app.get("/health", responses={503: {"model": Problem}})
    def health() -> Health:
        """Which model answers for each task, and how full the queue is."""
        models, fresh = standings.latest()
        load = Load(scans=queue.scans, limit=queue.limits.scans)
        return Health(status="ok" if fresh else "waiting", models=models, queue=load)

    @app.get("/v1/models")
    def models() -> Models:
        """Every version with its verdict; and for each task, the one that answers or why none does."""
        tasks = {one.task: one.listing() for one in served}
        return Models(tasks=tasks, max_upload_bytes=queue.limits.upload_bytes)

    @app.post("/v1/correct", response_class=Response, responses=SCAN_REPLIES)
    async def correct(
        request: Request, scan: Scan, allow_unvalidated: Allow = False, preview: Preview = False
    ) -> Response:
        """Correct a scan for attenuation, as `petgate correct` does."""

        def job(loaded: Loaded[Any], uploads: Uploads) -> Result:
            allow = allow_unvalidated or always_allow_unvalidated
            done = correct_scan(loaded, uploads.save(scan, "scan"), allow)
            return Result(done.nac, done.image, done.objections, done.objections)

        return await queue.run(partial(answer, correcting, job, queue.limits, preview), request)

    @app.post("/v1/label", response_class=Response, responses=SCAN_REPLIES)
    async def label(
        request: Request,
        scan: Scan,
        ct: Ct = None,
        threshold: Threshold = None,
        threshold_field: Annotated[float | None, Form(alias="threshold")] = None,
        allow_unvalidated: Allow = False,
        preview: Preview = False,
    ) -> Response:
        """Label physiological uptake in a corrected FDG scan, as `petgate label` does."""

        def job(loaded: Loaded[Any], uploads: Uploads) -> Result:
            paths = uploads.save(scan, "scan"), uploads.save(ct, "ct") if ct else None
            given = threshold if threshold_field is None else threshold_field
            done = label_scan(loaded, *paths, given, allow_unvalidated or always_allow_unvalidated)
            reference = done.labelling.survey.reference
            notes = [f"Threshold: SUV {reference.threshold_suv:.2f} ({reference.site}).", *notes_on(done)]
            return Result(done.pet, done.labels, done.objections, notes, partial(_figures, done))

        return await queue.run(partial(answer, labelling, job, queue.limits, preview), request)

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


def _standings(served: list[Served[Any]]) -> dict[str, Standing | None]:
    standings: dict[str, Standing | None] = {}
    lacking = []
    for one in served:
        try:
            standings[one.task] = Standing.of(one.current().choice)
        except NoChampion as absence:
            standings[one.task] = None
            lacking.append(absence)
    if len(lacking) == len(served):
        raise lacking[0]
    return standings


def _figures(done: Labelled) -> dict[str, Any]:
    findings = list_findings(done.labelling, done.pet, done.sul_per_suv)
    totals = [asdict(total) for total in totals_by_label(findings)]
    survey = done.labelling.survey
    spans = [  # on each axis, the first and last voxel from which the threshold was taken
        (int(voxels.min()) + (crop.start or 0), int(voxels.max()) + (crop.start or 0))
        for voxels, crop in zip(survey.reference.voxels or (), survey.images.box, strict=False)
    ]
    return {"summary": asdict(summarise(done, findings)), "totals": totals, "reference": spans}
