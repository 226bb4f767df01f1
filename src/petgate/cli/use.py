"""`correct`, `label`, `serve`, `monitor` and `ui`."""

import errno
import json
import os
import socket
import sys
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from petgate.cli.console import (
    MODEL_HELP,
    AllowUnvalidated,
    NamedModel,
    console,
    existing,
    new_table,
    print_table,
    tracker,
)
from petgate.errors import BadInput, Refused
from petgate.imaging.units import Units

if TYPE_CHECKING:
    from petgate.models.apply import Deployed, Result

_ModelOrPretrained = Annotated[
    str | None,
    typer.Option(help=f"{MODEL_HELP} Or `pretrained`, which needs no workspace. Otherwise the champion."),
]
_Batch = Annotated[
    bool,
    typer.Option("--batch", help="Both paths are folders: do each exam, resume, and write outcomes.csv."),
]
_FOR_SUL = "For SUL; replaces a DICOM header's."


def correct(
    nac: Annotated[
        Path,
        typer.Argument(callback=existing, help="Uncorrected PET: a NIfTI file in SUVbw, or a DICOM folder."),
    ],
    out: Annotated[
        Path, typer.Argument(help="A .nii.gz file; or, for DICOM input, a new folder for a DICOM series.")
    ],
    model: _ModelOrPretrained = None,
    allow_unvalidated: AllowUnvalidated = False,
    units: Annotated[
        Units,
        typer.Option(
            case_sensitive=False, metavar="UNITS", help="Of a DICOM series: suvbw, or bqml for viewers."
        ),
    ] = Units.SUVBW,
    mu: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .nii.gz for the attenuation map that was used, per mm."),
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(
            callback=existing,
            metavar="AC",
            help="The exam's CT-corrected PET, for `monitor` to track the error.",
        ),
    ] = None,
    batch: _Batch = False,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="With --batch: write DICOM exams as DICOM series.")
    ] = False,
) -> None:
    """Correct a scan for attenuation, without a CT."""
    if batch:
        _require_unset({"--mu": mu, "--reference": reference})
        series = units if dicom or units is not Units.SUVBW else None
        return _run_batch("attenuation", nac, out, model, series, allow_unvalidated=allow_unvalidated)
    if dicom:
        raise BadInput("--dicom", "it is for --batch", "Name a folder as OUT to get one DICOM series")
    from petgate.models.apply import apply
    from petgate.workflows.results import require_map_place, require_result_place, write_map, write_result

    require_result_place("attenuation", out, nac, reference, units=units)
    if mu:
        require_map_place(mu, out, nac)
    result = apply(
        _deployment("attenuation", model, lazy=True)(),
        nac,
        allow_unvalidated=allow_unvalidated,
        reference=reference,
        with_map=bool(mu),
    )
    if mu:
        write_map(result, mu, nac)
    write_result(result, out, nac, units)
    _conclude(result, f"{out} and {mu}" if mu else str(out))


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="To listen on.")] = 8000,
    model: NamedModel = None,
    allow_unvalidated: AllowUnvalidated = False,
    host: Annotated[
        str, typer.Option(help="The IP address to listen on. Any but loopback needs PETGATE_TOKEN.")
    ] = "127.0.0.1",
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="A host name that clients use; may be repeated. Needs the token."),
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(
            callback=existing, help="For HTTPS: a PEM file with the certificate and its private key."
        ),
    ] = None,
    queue: Annotated[int, typer.Option(min=1, metavar="N", help="The most scans in hand at once.")] = 8,
    max_upload_mib: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest upload. It may unpack to four times this.")
    ] = 1024,
) -> None:
    """Serve the champions over HTTP, with a page to drop a scan on.

    Only this machine can reach it, unless you give --host.
    """
    from petgate.serving.guard import TOKEN_VARIABLE, Access

    access = Access("127.0.0.1" if host == "localhost" else host, name or (), os.environ.get(TOKEN_VARIABLE))

    from petgate.registry.store import Store
    from petgate.serving.app import create_app, server_for
    from petgate.serving.uploads import UploadLimits
    from petgate.workflows.workspace import Workspace

    limits = UploadLimits(upload_bytes=max_upload_mib << 20, scans=queue)
    app = create_app(Store(Workspace.find().root), model, allow_unvalidated, access, limits)
    server = server_for(app, certificate)
    with _listen(port, access.address) as listener:
        # asyncio does not set this for a socket that it is handed, and short replies would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = next(iter(access.names), f"[{access.address}]" if ":" in access.address else access.address)
        needs = f"\nIt asks for the token in {TOKEN_VARIABLE}." if access.token else ""
        console.print(f"Serving on http{'s' * bool(certificate)}://{shown}:{port} (Ctrl-C stops it).{needs}")
        if not (access.loopback or certificate):
            console.print("Without --certificate, scans and the token travel unencrypted.", style="yellow")
        server.run([listener])


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serve MLflow's UI on this workspace's runs and models."""
    from petgate.registry.display import become_ui, links
    from petgate.registry.store import Store
    from petgate.workflows.workspace import Workspace

    root = Workspace.find().root
    store = Store(root)
    if store.address:
        for task, link in links(store, store.address).items():
            console.print(f"The {task} runs: {link}", soft_wrap=True)
        console.print(f"The shared registry has its own UI, at {store.address}", soft_wrap=True)
        return
    _listen(port).close()
    console.print(f"MLflow's UI will be at http://127.0.0.1:{port}. Ctrl-C stops it.")
    os.chdir(root)
    become_ui(store, port)


def _listen(port: int, address: str = "127.0.0.1") -> socket.socket:
    try:
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise BadInput(
                f"port {port}", "it is in use, or reserved", "Choose another with --port"
            ) from error
        raise BadInput(address, "it is not an address of this machine", "Check --host") from error


def label(
    pet: Annotated[
        Path,
        typer.Argument(
            callback=existing, help="Corrected FDG PET: a NIfTI file in SUVbw, or a DICOM folder."
        ),
    ],
    out: Annotated[
        Path, typer.Argument(help="The label map, a .nii.gz; a .csv, .json and .png go beside it.")
    ],
    ct: Annotated[
        Path | None,
        typer.Option(callback=existing, help="The exam's CT, on any grid: NIfTI or a DICOM folder."),
    ] = None,
    model: _ModelOrPretrained = None,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest SUVbw to label. Otherwise PERCIST's, from the liver.")
    ] = None,
    allow_unvalidated: AllowUnvalidated = False,
    weight_kg: Annotated[float | None, typer.Option("--weight-kg", "--weight", help=_FOR_SUL)] = None,
    height_cm: Annotated[float | None, typer.Option("--height-cm", "--height", help=_FOR_SUL)] = None,
    sex: Annotated[str | None, typer.Option(help=f"M or F. {_FOR_SUL}")] = None,
    min_volume: Annotated[
        float | None,
        typer.Option(metavar="ML", help="Of a focus in the table and the totals. Otherwise 1 mL."),
    ] = None,
    relabel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N=LABEL", help="Your own label for a focus, such as 3=normal. May be repeated."
        ),
    ] = None,
    seg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For DICOM input: the foci as a SEG.")
    ] = None,
    rtstruct: Annotated[Path | None, typer.Option(metavar="FILE", help="Likewise, as an RTSTRUCT.")] = None,
    batch: _Batch = False,
) -> None:
    """Label brain, heart, kidneys and bladder, and list and measure the foci that are left."""
    from petgate.imaging.dicom.suv import Supplied
    from petgate.models.apply import apply
    from petgate.models.fepu.findings import Readout
    from petgate.workflows.labels import require_export_places, write_exports
    from petgate.workflows.results import require_result_place, write_result

    supplied, readout = (
        Supplied(weight_kg, height_cm, sex and sex.upper()),
        Readout.of(min_volume, relabel or ()),
    )
    if batch:
        own = {
            "--ct": ct,
            "--weight-kg": weight_kg,
            "--height-cm": height_cm,
            "--sex": sex,
            "--relabel": relabel,
        }
        _require_unset(own | {"--seg": seg, "--rtstruct": rtstruct})
        options = {"threshold_suv": threshold, "readout": readout, "allow_unvalidated": allow_unvalidated}
        return _run_batch("fepu", pet, out, model, None, **options)
    exports = {kind: file for kind, file in (("SEG", seg), ("RTSTRUCT", rtstruct)) if file}
    require_result_place("fepu", out, pet, ct)
    require_export_places(exports, pet, out)
    result = apply(
        _deployment("fepu", model, lazy=True)(),
        pet,
        ct,
        threshold_suv=threshold,
        supplied=supplied,
        readout=readout,
        allow_unvalidated=allow_unvalidated,
    )
    write_exports(exports, result, pet)
    names = ", ".join(path.name for path in (*write_result(result, out, pet), *exports.values()))
    _print_foci(result)
    _conclude(result, f"{out} ({names})")


def _conclude(result: "Result", written: str) -> None:
    for note in result.notes:
        console.print(note, style="yellow")
    console.print(f"Wrote {written} with {result.standing}.", soft_wrap=True)


def _require_unset(options: dict[str, object]) -> None:
    for option in (option for option, value in options.items() if value is not None):
        raise BadInput(option, "it is of one exam, and --batch takes many", "Leave it out")


def _run_batch(
    task: str, source: Path, out: Path, model: str | None, units: Units | None, **options: Any
) -> None:
    """It prints no exam's name, which may be a patient's."""
    from petgate.workflows.batch import BAD_INPUT, DONE, REFUSED, TABLE, Batch

    with tracker("Exams") as report:
        rows, reused = Batch(task, source, out, options, units).run(_deployment(task, model), report)
    done, refused, bad = (sum(row.outcome == one for row in rows) for one in (DONE, REFUSED, BAD_INPUT))
    console.print(
        f"Done: {done}, of which an earlier run had done {reused}. Refused: {refused}. Bad input: {bad}."
    )
    if marks := sorted({mark for row in rows for mark in row.marks.split()}):
        console.print(f"Marks among the results: {', '.join(marks)}.", style="yellow")
    console.print(f"Outcomes: {out / TABLE}", soft_wrap=True)
    sys.exit(2 if bad else 3 if refused else 0)


def monitor(
    model: Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Otherwise each champion.")] = None,
    since: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d", "%Y-%m-%dT%H:%M"], metavar="DATE", help="Leave out earlier scans."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the charts' page. Otherwise results/.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts, alarms and series.")] = False,
) -> None:
    """Show whether the scans that a champion has been given are still like its evidence. Exits 3 on drift."""
    from petgate.workflows.monitor import PAGE, watch, write_monitor
    from petgate.workflows.workspace import Workspace

    workspace = Workspace.find()
    models, out = watch(workspace.root, model, since), out or workspace.results
    write_monitor(models, out)
    if as_json:
        print(json.dumps([one.as_json() for one in models], indent=2))
    for one in () if as_json else models:
        console.print(f"{one.standing}. {one.summary}")
        for record in one.scanners:
            print_table(one.table(record), simulated=False)
        console.print(f"{one.standing.name}: {one.state}.\n", style="bold")
    if not as_json:
        console.print(f"Charts: {os.path.relpath(out / PAGE)}", soft_wrap=True)
    if alarms := [f"{one.standing.name}. {alarm}." for one in models for alarm in one.alarms]:
        raise Refused("\n  ".join(["the scans have drifted from the evidence.", *alarms]))


def _deployment(task: str, model: str | None, lazy: bool = False) -> Callable[[], "Deployed"]:
    """It loads the model at its first call, and again only if the registry has changed."""
    from petgate.models.pretrained import PRETRAINED, deploy_pretrained
    from petgate.workflows.workspace import Workspace

    workspace = Workspace.here()
    if model == PRETRAINED and not (workspace and workspace.has_recipe(model)):
        return cache(partial(deploy_pretrained, task))

    from petgate.registry.deployment import Deployment
    from petgate.registry.store import Store

    return Deployment(Store(Workspace.find().root), task, model, lazy=lazy).current


def _print_foci(result: "Result") -> None:
    from petgate.workflows.labels import LabelSummary

    assert result.findings
    summary, table = (
        LabelSummary.of(result),
        new_table("Focus", "Label", "mL", "SUVmax", "SUVpeak", "Look at it"),
    )
    for row in result.findings.rows:
        figures = (f"{value:.1f}" for value in (row.volume_ml, row.suvmax, row.suvpeak))
        table.add_row(str(row.region), row.label, *figures, row.flag)
    totals = new_table("Tumour within", "Volume (MTV), mL", "Glycolysis (TLG)")
    for convention, volume_ml, tlg in summary.totals:
        totals.add_row(convention, f"{volume_ml:.1f}", f"{tlg:.0f}")
    sul = f", SUL {summary.threshold_sul:.2f}" if summary.threshold_sul else ""
    console.print(table, totals)
    console.print(f"Threshold: SUV {summary.threshold_suv:.2f}{sul} ({summary.reference}). {summary.scope}")
