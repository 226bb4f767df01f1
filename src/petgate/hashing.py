"""SHA-256 of files, folders, records and petgate's own code."""

import ast
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from petgate.errors import BadInput

_SOURCE_ROOT = Path(__file__).parents[1]
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def of_path(path: Path) -> str:
    """A file's bytes, or the names and bytes of everything in a folder."""
    if path.is_dir():
        return of_record(of_files(path))
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise BadInput(path, f"it cannot be read ({error.strerror})", "Check the path") from error


def of_files(folder: Path) -> dict[str, str]:
    """The hash of each of `files_below` a folder, by its path from there."""
    return {file.relative_to(folder).as_posix(): of_path(file) for file in sorted(files_below(folder))}


def of_record(record: Any) -> str:
    """Anything that JSON can hold. The order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def files_below(folder: Path, hidden: bool = True) -> Iterator[Path]:
    """The regular files below a folder, in order of name. Links are followed, to each folder once.

    Readers and hashes both walk this way, so that no file can be read without being hashed.

    Args:
        folder: Where to start.
        hidden: Whether to include names that start with a dot, and the litter of macOS's archiver.
    """

    def refuse(error: OSError) -> None:
        raise BadInput(folder, f"it, or a folder in it, cannot be read ({error.strerror})", "Check the path")

    def wanted(names: list[str]) -> list[str]:
        return sorted(name for name in names if hidden or (name[0] != "." and name != "__MACOSX"))

    walked = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in walked else wanted(folders)
        if real not in walked:
            walked.add(real)
            yield from (path for name in wanted(names) if (path := Path(parent, name)).is_file())


def of_code(*modules: str) -> str:
    """These modules of petgate and all that they import from it, less comments, docstrings and layout.

    Args:
        modules: Dotted names, such as `petgate.cohort.check`.
    """
    from platformdirs import user_cache_path

    from petgate.outputs import INTERNAL, write_text

    # Parsing it all takes a second, so the answer is kept for as long as no byte of the package changes.
    kept = user_cache_path("petgate") / "code" / of_record([of_package(), sys.version, modules])
    with suppress(OSError):
        return kept.read_text()
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in found and (parsed := _parsed(module)):
            found[module] = parsed[0]
            waiting += parsed[1]
    with suppress(BadInput):
        write_text(kept, of_record(found), INTERNAL)
    return of_record(found)


def of_package() -> str:
    """Every byte of petgate's code, as it was when this process first asked."""
    return of_record({module: hashlib.sha256(source).hexdigest() for module, source in _sources().items()})


@cache
def _sources() -> dict[str, bytes]:
    files = (_SOURCE_ROOT / "petgate").rglob("*.py")
    return {
        ".".join(file.relative_to(_SOURCE_ROOT).with_suffix("").parts): file.read_bytes() for file in files
    }


@cache
def _parsed(module: str) -> tuple[str, list[str]] | None:
    """A module's hash, and the names that it imports from petgate. None for a name that is no module."""
    if module not in _sources():
        return None
    tree, imported = ast.parse(_sources()[module]), []
    statements: list[Any] = [tree]
    while statements:
        node = statements.pop()
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            imported += [source, *(f"{source}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            statements += node.orelse
        else:
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
            for block in ("body", "orelse", "handlers", "finalbody", "cases"):
                statements += getattr(node, block, [])
    return of_record(ast.unparse(tree)), [name for name in imported if name.startswith("petgate.")]
