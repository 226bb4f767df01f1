"""The `petgate` command."""

import inspect
import re
import signal
import sys
from collections.abc import Callable

import typer

from petgate.cli import convert, crossval, gate, importing, label, pipeline, pretrain, start, use
from petgate.errors import BadInput, Refused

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
    "Your own scans": [importing.import_scans, convert.convert, pipeline.check],
    "Train and score (`dvc repro` runs the first three)": [
        pipeline.train,
        pipeline.evaluate,
        pipeline.compare,
        crossval.crossval,
        pretrain.pretrain,
    ],
    "The gate": [gate.promote, gate.rollback, gate.history, gate.selftest],
    "Use a model": [use.correct, label.label, use.serve, use.ui],
}
for panel, commands in _PANELS.items():
    for command in commands:
        # Typer would keep a docstring's line breaks, whatever the terminal's width.
        text = re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(command) or "")
        app.command(command.__name__.removesuffix("_scans"), help=text, rich_help_panel=panel)(command)
for stage in (pipeline.fingerprint, pipeline.register):
    app.command(hidden=True)(stage)


def main() -> None:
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
