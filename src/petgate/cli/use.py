"""`correct`, `serve` and `ui`."""

import errno
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.arguments import AllowUnvalidated, NamedModel
from petgate.cli.console import console
from petgate.errors import BadInput


def correct(
    nac: Annotated[Path, typer.Argument(help="Uncorrected PET: a NIfTI file in SUVbw, or a DICOM folder.")],
    out: Annotated[
        Path, typer.Argument(help="A .nii.gz file; or, for DICOM input, a new folder for a DICOM series.")
    ],
    model: NamedModel = None,
    allow_unvalidated: AllowUnvalidated = False,
) -> None:
    """Correct a scan for attenuation, without a CT."""
    from petgate.imaging.nifti import SUFFIXES, require_result_place, write_nifti
    from petgate.models.attenuation.model import AttenuationModel
    from petgate.registry.store import Store
    from petgate.workflows.choice import choose, load
    from petgate.workflows.correction import correct_scan
    from petgate.workflows.workspace import Workspace

    as_dicom = nac.is_dir() and not out.name.lower().endswith(SUFFIXES)
    if not nac.exists():
        raise BadInput(nac, "no such file or folder", "Check the path")
    if out.exists() and out.samefile(nac):
        raise BadInput(out, "it is the input", "Name another file")
    if as_dicom:
        from petgate.imaging.dicom.write import require_empty, write_derived_series

        require_empty(out)
    else:
        require_result_place(out, "attenuation")
    store = Store(Workspace.find().root)
    choice = choose(store, "attenuation", model)
    done = correct_scan(load(store, choice, AttenuationModel.load), nac, allow_unvalidated)
    if as_dicom:
        write_derived_series(done.image, nac, out)
    else:
        write_nifti(done.image, out)
    console.print(f"Wrote {out} with {choice}.", soft_wrap=True)
    if done.objections:
        console.print(f"It is marked unvalidated: {'; '.join(done.objections)}.")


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
        Path | None, typer.Option(help="For HTTPS: a PEM file with the certificate and its private key.")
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
    from petgate.serving.app import create_app
    from petgate.serving.queue import Limits
    from petgate.serving.server import server_for
    from petgate.workflows.workspace import Workspace

    limits = Limits(upload_bytes=max_upload_mib << 20, scans=queue)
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
    from petgate.registry.store import Store
    from petgate.registry.ui import become_ui, links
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
