"""Keeping simulated scans apart from real ones."""

import json
from collections.abc import Sequence
from pathlib import Path

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.imaging.nifti import read_provenance
from petgate.outputs import OutputKind

#: Lists what the simulator wrote, with hashes: nothing else is ever replaced or deleted.
RECEIPT = "simulated.json"


def is_simulated(path: Path) -> bool:
    """By the header alone. A file that cannot be read is reported when its voxels are."""
    provenance = read_provenance(path)
    return bool(provenance and provenance.simulated)


def require_unmixed(incoming: set[bool], rows: Sequence[Scan], data: Path) -> None:
    """`incoming` holds True if a simulated scan is about to be added, and False if a real one is."""
    present = {is_simulated(scan.ac) for scan in rows if scan.ac}
    if len(incoming) > 1:
        raise BadInput("the source", "it holds both real and simulated scans", "Part them, or pass --mix")
    if incoming and present - incoming:
        cause = (
            "it holds simulated scans and these are real"
            if False in incoming
            else "it holds real scans and these are simulated"
        )
        replace = "--replace-simulated to delete the simulated ones, or " if False in incoming else ""
        raise BadInput(data, cause, f"Import in a new workspace, or pass {replace}--mix to keep both")


def simulators_files(data: Path) -> set[Path]:
    """The files in a folder that `petgate simulate` wrote and nobody has changed, with its list of them."""
    try:
        written = dict(json.loads((data / RECEIPT).read_text())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    files = {file: written.get(file.relative_to(data).as_posix()) for file in data.rglob("*")}
    return {file for file, sha256 in files.items() if sha256 and sha256 == hashing.of_path(file)} | {
        data / RECEIPT
    }


def _is_simulators(folder: Path) -> bool:
    ours = simulators_files(folder)
    for file in folder.rglob("*"):
        if file not in ours and (file.is_symlink() or not file.is_dir()):
            cause = "the simulator did not write this file, or it has been changed since"
            raise BadInput(file, cause, "Move it away, or simulate elsewhere with --out")
    return folder.is_dir()


SIMULATED_COHORT = OutputKind("a simulated cohort", _is_simulators)


def delete_simulated(files: set[Path], data: Path) -> None:
    for file in sorted(files, key=lambda file: file.name == RECEIPT):  # the list last, in case of a kill
        file.unlink()
        for folder in file.relative_to(data).parents[:-1]:
            if not any((data / folder).iterdir()):
                (data / folder).rmdir()
