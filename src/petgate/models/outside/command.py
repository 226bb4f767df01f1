"""A program as a model. It is given one NAC under a neutral name, and a fresh copy of its own files."""

import os
import shutil
import subprocess
import sysconfig
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from petgate import hashing
from petgate.errors import BadInput, Refused
from petgate.imaging.nifti import write_nifti
from petgate.imaging.read import read_prediction
from petgate.models.model import Inputs, Prediction
from petgate.models.outside.recipe import OutsideRecipe
from petgate.outputs import scratch_folder

#: These hold passwords, or lead to the workspace and so to the references.
_WITHHELD = ("MLFLOW_", "PETGATE_", "DVC_", "PWD", "OLDPWD")
_LAST_WORDS = 200


class CommandModel:
    def __init__(self, files: Path, recipe: OutsideRecipe, programs: Mapping[str, str]) -> None:
        """`files` need not exist, or last. `programs` are the hashes of the others that the command names."""
        self._recipe, self._programs = recipe, programs
        self._turn = threading.Lock()  # a program may need the whole of a GPU
        lasting = ExitStack()
        self._files = lasting.enter_context(scratch_folder()) / "files"
        weakref.finalize(self, lasting.close)
        shutil.copytree(files, self._files) if files.is_dir() else self._files.mkdir()
        for file in self._files.rglob("*"):
            file.chmod(0o700)  # a registry does not keep which were executable

    def predict(self, inputs: Inputs) -> Prediction:
        with scratch_folder() as scratch:
            folder = scratch / "scan"
            given, answer = folder / "input.nii.gz", folder / "output.nii.gz"
            # Always in one order, or a program that ignores the affine would pass on one and serve another.
            write_nifti(replace(inputs.pet, stored_axes=tuple(self._recipe.axes)), given)
            words = list(self._recipe.command)
            for name, path in (("{input}", given), ("{output}", answer), ("{folder}", folder)):
                words = [word.replace(name, str(path)) for word in words]
            try:
                with self._turn:
                    self._require_same_programs()
                    self._run(words, Path(shutil.copytree(self._files, scratch / "files")), scratch / "log")
                if not answer.is_file():
                    raise Refused("the command wrote no output")
                image = read_prediction(answer, inputs.pet, self._recipe.gives)
            except BadInput as error:
                raise Refused(
                    f"got no result: the command's output is unusable, as {error.cause}."
                ) from error
            except Refused as refusal:
                raise Refused(f"got no result: {str(refusal).replace(f'{scratch}/', '')}.") from refusal
        return Prediction(np.ascontiguousarray(image.array))

    def _require_same_programs(self) -> None:
        for path, sha256 in self._programs.items():
            if not Path(path).is_file() or hashing.of_path(Path(path)) != sha256:
                raise Refused(f"{path}, which the command names, is not as it was when it was registered")

    def _run(self, words: list[str], folder: Path, log: Path) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        # So that `python` is the same one under DVC, cron and a shell.
        environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        with log.open("w+b") as output:
            try:
                process = psutil.Popen(
                    [os.path.expanduser(word) for word in words],  # noqa: PTH111 (most are no paths)
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            except OSError as error:
                raise Refused(f"the command could not be started ({words[0]}: {error.strerror})") from None
            try:
                status = int(process.wait(self._recipe.timeout_s))
            except psutil.TimeoutExpired:
                raise Refused(f"the command timed out after {self._recipe.timeout_s:g} s") from None
            finally:
                _stop(process, folder.resolve())
            if status:
                output.seek(max(log.stat().st_size - 4096, 0))
                last = output.read().decode(errors="replace").strip().rpartition("\n")[2][-_LAST_WORDS:]
                said = "".join(c if c.isprintable() else " " for c in last).strip()
                ended = f"exit status {status}" if status > 0 else f"signal {-status}"
                raise Refused(f"the command crashed with {ended}" + f" ({said})" * bool(said))


def _stop(process: psutil.Popen, folder: Path) -> None:
    """With all that it has started. It is asked first, since only then does Docker stop a container."""
    # What it has left behind is no longer its child, but still works in its folder.
    family = {
        one for one in psutil.process_iter(["cwd"]) if Path(one.info["cwd"] or "").is_relative_to(folder)
    }
    with suppress(psutil.NoSuchProcess):
        family |= {process, *process.children(recursive=True)}
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for member in family:
            with suppress(psutil.Error):
                end(member)
        family = set(psutil.wait_procs(family, timeout=2)[1])
