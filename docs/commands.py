"""Write the last section of reference.md from the commands' own help: `python docs/commands.py`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from petgate.cli.main import app

PAGE = Path(__file__).with_name("reference.md")
START = "## Commands\n"
_INTRODUCTION = """
<!-- `python docs/commands.py` writes all that follows. -->

A command exits with 0 when it is done or has passed, 2 on bad input, and 3 when the gate or a model refuses.
`petgate --version` prints the version.
"""


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper() + " ..." * (parameter.nargs < 0)
        return name if parameter.required else f"[{name}]"
    names = " / ".join([parameter.opts[0], *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or 'VALUE'}"


def _lines(name: str, command: Any) -> Iterator[str]:
    shown = [parameter for parameter in command.params if not parameter.hidden]
    arguments = [_spelling(one) for one in shown if one.param_type_name == "argument"]
    yield f"\n### `{' '.join(['petgate', name, *arguments])}`\n"
    yield _wrapped(" ".join(command.help.split())) + "\n" * bool(shown)
    for one in shown:
        has_default = one.default is not None and not getattr(one, "is_flag", False) and one.default != ""
        default = f" Default: `{getattr(one.default, 'value', one.default)}`." if has_default else ""
        yield _wrapped(f"- `{_spelling(one)}`: {one.help}{default}", "  ")


def page() -> str:
    """The page as it should be."""
    commands = typer.main.get_command(app).commands
    lines = [line for name, one in commands.items() if not one.hidden for line in _lines(name, one)]
    return PAGE.read_text("utf-8").partition(START)[0] + START + _INTRODUCTION + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
