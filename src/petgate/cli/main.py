"""The `petgate` command."""

import sys

import typer

from petgate.errors import BadInput, Refused

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def petgate() -> None:
    """Train, score and gate PET models; serve only those whose numbers can be trusted."""


def main() -> None:
    try:
        app()
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Refused as refusal:
        print(f"refused: {refusal}", file=sys.stderr)
        sys.exit(3)
