"""What a recipe of an outside model names: the files to store, those that stay, and its training patients."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from petgate import hashing
from petgate.cohort.leakage import ScanSignatures, signatures_of
from petgate.cohort.manifest import Scan, parse_cell
from petgate.cohort.study import read_studies
from petgate.cohort.table import read_table
from petgate.errors import BadInput, require_existing
from petgate.models.outside.recipe import OutsideRecipe, TrainingCohort, one_id

#: They are copied or hashed for each scan. An environment belongs outside them.
_MOST_FILES, _MOST_GB = 10_000, 20
#: Beside `models/`. They hold the references, or say who the patients are.
_PRIVATE = ("data", "results", "mlruns", "mlflow.db", ".petgate")
#: How a graph names a file of its weights: this key, then the name's length and the name.
_WEIGHTS_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_ID_HEADINGS = dict.fromkeys(("patient_id", "patientid", "id", "mrn", "subject", "participant_id"), "patient")


def stored_files(recipe: OutsideRecipe, folder: Path) -> dict[Path, Path]:
    """By their place among the model's. `folder` is the recipe's."""
    if recipe.files is None:
        return _graph_files(require_existing(folder / recipe.onnx)) if recipe.onnx else {}
    if not (top := folder / recipe.files).is_dir():
        raise BadInput(top, "no such folder", "Give `files` as a folder, from the recipe's own")
    files, private = (
        _files_in(top),
        [*((folder.parent / name).resolve() for name in _PRIVATE), *tables(recipe, folder)],
    )
    holds_recipes = folder.resolve().is_relative_to(top.resolve())
    if holds_recipes or any(
        file.is_relative_to(place) for file in map(Path.resolve, files) for place in private
    ):
        cause = "it takes in recipes, patients or results, which a model must not see, nor a registry keep"
        raise BadInput(top, cause, "Give the model a folder of its own")
    return {file.relative_to(top): file for file in files}


def pinned_files(recipe: OutsideRecipe) -> list[Path]:
    """What a command names by a full path, as in `-v /srv/model:/model`. It is held to its hash."""
    found: list[Path] = []
    for word in recipe.command:
        for part in re.split("[=,]", word):
            if (path := Path(os.path.expanduser(part.partition(":")[0]))).is_absolute():  # noqa: PTH111
                # A folder such as /data or /tmp is a container's own, or no model's; and nor is a workspace.
                is_models = len(path.parts) > 2 and path.is_dir() and not (path / "params.yaml").exists()
                found += [path] if path.is_file() else _files_in(path) if is_models else []
    return found


def tables(recipe: OutsideRecipe, folder: Path) -> list[Path]:
    return [_table(one, folder) for one in recipe.trained_on or () if not isinstance(one, str)]


def declared_scans(recipe: OutsideRecipe, folder: Path) -> Iterator[ScanSignatures]:
    """Each patient that it was trained on, with any of the images that are here."""
    for entry in recipe.trained_on or ():
        if isinstance(entry, str):
            yield Scan(entry), ()
            continue
        scans = list(_rows(entry, table := _table(entry, folder)))
        if not scans:
            raise BadInput(table, "it has no row that trained_on selects", "Check its patients and splits")
        for scan in scans:
            here = scan.ac and all(path.exists() for path in (scan.ac, scan.nac) if path)
            yield signatures_of(next(read_studies([scan], ("nac",)))) if here else (scan, ())


def _rows(entry: TrainingCohort, table: Path) -> Iterable[Scan]:
    for row in read_table(table, ("patient", "split", "nac", "ac"), "patient", _ID_HEADINGS):
        try:
            patient = one_id(row.cells.get("patient", ""))
        except ValueError as error:
            raise BadInput(table, f"line {row.line}: {error}", "Write one whole ID in each row") from None
        cells: dict[str, Any] = {
            c: parse_cell(c, text, table) for c, text in row.cells.items() if c != "split" or entry.splits
        }
        if not entry.splits or cells.get("split") in (*entry.splits, None):
            yield Scan(patient, nac=cells.get("nac"), ac=cells.get("ac"))


def _table(entry: TrainingCohort, folder: Path) -> Path:
    name = Path(os.path.expanduser(entry.cohort))  # noqa: PTH111
    found = {file.resolve() for top in (folder, folder.parent) if (file := top / name).is_file()}
    if len(found) != 1:
        cause = f"trained_on names a table that is {'ambiguous' if found else 'no file'}"
        raise BadInput(folder / name, cause, "Give its path from models/, or list patients' IDs as [A, B]")
    return found.pop()


def _graph_files(graph: Path) -> dict[Path, Path]:
    content = graph.read_bytes()
    names = {os.fsdecode(content[at.end() : at.end() + at[1][0]]) for at in _WEIGHTS_FILE.finditer(content)}
    beside = {Path(name): graph.parent / name for name in sorted(names) if Path(name).name == name}
    return {Path(graph.name): graph} | {place: require_existing(file) for place, file in beside.items()}


def _files_in(top: Path) -> list[Path]:
    # Python writes these as it runs, and MLflow does not store them.
    wanted = (file for file in hashing.files_below(top) if "__pycache__" not in file.relative_to(top).parts)
    files = list(islice(wanted, _MOST_FILES + 1))
    if len(files) > _MOST_FILES or sum(file.stat().st_size for file in files) > _MOST_GB * 1e9:
        cause = f"it holds over the limit of {_MOST_FILES:,} files or {_MOST_GB} GB"
        raise BadInput(top, cause, "Keep the model's environment outside it, and name that in a script")
    return files
