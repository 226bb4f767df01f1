"""The `petgate` command."""

import atexit
import errno
import gc
import inspect
import logging
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import petgate
from petgate.cli import gate, pipeline, report, scans, start, use
from petgate.errors import BadInput, Refused
from petgate.workers import keep_freed_memory

app = typer.Typer(
    help="Train, score and gate PET models, and serve only those whose numbers can be trusted.\n\n"
    "To try it: `petgate init study --profile smoke`, then in that folder `petgate demo`.",
    epilog="`petgate COMMAND --help` tells more. Exit status: 0 done or passed, 2 bad input, 3 refused.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start": [start.init, start.demo, start.simulate],
    "Real scans": [scans.import_scans, scans.fetch, scans.convert, scans.check],
    "Train and score (`dvc repro` runs the first four)": [
        pipeline.train,
        pipeline.register,
        pipeline.evaluate,
        pipeline.compare,
        report.report,
        pipeline.crossval,
        pipeline.pretrain,
    ],
    "The gate": [gate.models, gate.promote, gate.rollback, gate.history, gate.selftest],
    "Use a model": [use.correct, use.label, use.serve, use.monitor, use.ui, gate.trust],
}
for panel, commands in _PANELS.items():
    for command in commands:
        # Typer would keep a docstring's line breaks, whatever the terminal's width.
        text = re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(command) or "")
        app.command(command.__name__.removesuffix("_scans"), help=text, rich_help_panel=panel)(command)
app.command(hidden=True)(pipeline.fingerprint)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"petgate {petgate.__version__}")
        raise typer.Exit


@app.callback()
def _remove_what_was_left(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show it and exit.")
    ] = False,
) -> None:
    places = [place for place in (Path(tempfile.gettempdir()), Path()) if any(place.glob(".partial-*"))]
    if places:
        from petgate.outputs import remove_abandoned  # whose locks are slow to import

        remove_abandoned(places)


def main() -> None:
    # Importing MLflow and torch makes millions of objects, none of them garbage. Searching those as often
    # as Python would, and once more at the exit, takes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    device = logging.getLogger("petgate.device")
    device.handlers, device.level, device.propagate = [logging.StreamHandler()], logging.INFO, False
    # As an exception, so that half-written files are cleared away.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Refused as refusal:
        print(f"refused: {refusal}", file=sys.stderr)
        sys.exit(3)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a library's own files fill a disk too
            raise
        print(
            f"error: the disk is full ({error.strerror}). Free some space, and run this again.",
            file=sys.stderr,
        )
        sys.exit(2)
