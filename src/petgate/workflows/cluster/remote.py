"""What happens on a worker, round each piece of work."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import petgate
from petgate import hashing
from petgate.errors import BadInput, Refused

#: Taken on import, so that a worker which has outlived an upgrade is known by the code that it runs.
CODE_SHA256 = hashing.of_record(hashing.of_files(Path(petgate.__file__).parent, "*.py"))
#: The threads of one worker share torch's generator and the current folder, so they take turns.
_TURN = threading.Lock()


@dataclass(frozen=True)
class Sender:
    """What a worker must have in common with the command."""

    code_sha256: str
    current_folder: Path
    scratch: Path


def perform(sender: Sender, function: Callable[[Any], Any], item: Any) -> Any:
    """A refusal is returned, not raised: Dask would log it, and its text can name a patient."""
    try:
        if sender.code_sha256 != CODE_SHA256:
            raise BadInput(
                "--workers", "a worker runs other petgate code", "Restart it from this environment"
            )
        for folder, shown in ((sender.current_folder,) * 2, (sender.scratch, sender.scratch.parent)):
            if not folder.is_dir():
                raise BadInput(shown, "a worker cannot see it", "Work on a disk that the workers share")
        with _TURN, contextlib.chdir(sender.current_folder):
            return function(item)
    except (BadInput, Refused) as refusal:
        return refusal
