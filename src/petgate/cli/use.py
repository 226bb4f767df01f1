"""`correct`, `serve` and `ui`."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.arguments import MODEL_HELP
from petgate.cli.console import console
from petgate.errors import BadInput

NamedModel = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Otherwise the champion.")]
AllowUnvalidated = Annotated[
    bool,
    typer.Option(
        "--allow-unvalidated", help="Accept a scan unlike those the model passed on; mark the output."
    ),
]
Port = Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")]


def correct(
    nac: Annotated[Path, typer.Argument(help="Uncorrected PET: a NIfTI file in SUVbw, or a DICOM folder.")],
    out: Annotated[
        Path, typer.Argument(help="A .nii.gz file; or, for DICOM input, a new folder for a DICOM series.")
    ],
    model: NamedModel = None,
    allow_unvalidated: AllowUnvalidated = False,
) -> None:
    """Correct a scan for attenuation, on its own grid."""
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
    corrected, objections = correct_scan(load(store, choice, AttenuationModel.load), nac, allow_unvalidated)
    if as_dicom:
        write_derived_series(corrected, nac, out)
    else:
        write_nifti(corrected, out)
    console.print(f"Wrote {out} with {choice}.", soft_wrap=True)
    if objections:
        console.print(f"It is marked unvalidated: {'; '.join(objections)}.")


def serve(port: Port = 8000, model: NamedModel = None, allow_unvalidated: AllowUnvalidated = False) -> None:
    """Serve the champions over HTTP, to this machine only."""
    import uvicorn

    from petgate.registry.store import Store
    from petgate.serving.app import create_app
    from petgate.workflows.workspace import Workspace

    app = create_app(Store(Workspace.find().root), model, allow_unvalidated)
    with _listen(port) as listener:
        console.print(f"Serving on http://127.0.0.1:{port} (see /health). Ctrl-C stops it.")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def ui(port: Port = 5000) -> None:
    """Open MLflow's UI on this workspace's runs and models."""
    from petgate.registry.store import Store
    from petgate.registry.ui import become_ui
    from petgate.workflows.workspace import Workspace

    root = Workspace.find().root
    store = Store(root)
    if store.uri.startswith(("http:", "https:")):
        console.print("MLFLOW_TRACKING_URI names a server, which has the UI: open that address.")
        return
    _listen(port).close()
    console.print(f"MLflow's UI will be at http://127.0.0.1:{port}. Ctrl-C stops it.")
    os.chdir(root)
    become_ui(store, port)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise BadInput(f"port {port}", "it is in use, or reserved", "Choose another with --port") from error
