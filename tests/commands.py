"""Running petgate as its users do."""

import contextlib
import io
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from unittest.mock import patch

ENVIRONMENT = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    stdout: str = ""

    @property
    def text(self):
        """Without the line breaks that a narrow terminal adds."""
        return " ".join(self.output.split())


class _Tee(io.StringIO):
    def write(self, text):
        self.other.write(text)
        return super().write(text)


def petgate(*arguments, cwd):
    """In this process, which spares the seconds that importing MLflow and torch takes."""
    from petgate.cli.main import main

    output, stdout = io.StringIO(), _Tee()
    stdout.other = output
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(output),
        patch.object(sys, "argv", ["petgate", *map(str, arguments)]),
    ):
        try:
            main()
        except SystemExit as end:
            return Result(end.code, output.getvalue(), stdout.getvalue())
    raise AssertionError("the command did not exit")


def start(*command, cwd, **options):
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def run(*command, cwd):
    process = start(*command, cwd=cwd)
    output, _ = process.communicate(timeout=600)
    return Result(process.returncode, output)
