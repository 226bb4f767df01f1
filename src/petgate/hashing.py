"""SHA-256 of files, folders and records."""

import hashlib
import json
from pathlib import Path
from typing import Any

from petgate.errors import BadInput


def of_path(path: Path) -> str:
    """A file's bytes, or the names and bytes of everything in a folder."""
    if path.is_dir():
        return of_record(of_files(path))
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise BadInput(path, f"it cannot be read ({error.strerror})", "Check the path") from error


def of_files(folder: Path, pattern: str = "*") -> dict[str, str]:
    files = sorted(file for file in folder.rglob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix(): of_path(file) for file in files}


def of_record(record: Any) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
