"""A model from elsewhere as a kind. Nothing trains it: its files are gathered, with what its recipe says."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from petgate import hashing
from petgate.cohort.leakage import ScanSignatures, signatures_of
from petgate.cohort.manifest import Scan, read_cohort
from petgate.cohort.study import read_studies
from petgate.errors import BadInput
from petgate.models.model import (
    THE_RECIPE,
    Code,
    Kind,
    Model,
    Trained,
    TrainingJob,
    read_model_settings,
    save_settings,
)
from petgate.models.outside.recipe import OutsideRecipe, TrainingCohort

FORMAT = 1
_FILES = "files"
#: They are copied for each scan. An environment belongs outside them.
_MOST_FILES, _MOST_GB = 10_000, 20
#: Beside `models/`. They hold the references, or say who the patients are.
_PRIVATE = ("data", "results", "mlruns", "mlflow.db", ".petgate")
_LONGEST_SCRIPT_BYTES, _FILES_SHOWN = 100_000, 50


def _gathered(recipe: OutsideRecipe, folder: Path) -> dict[Path, Path]:
    """The files that are stored, by their place among the model's. `folder` is the recipe's."""
    if recipe.files is None:
        graph = folder / recipe.onnx if recipe.onnx else None
        weights = graph and graph.with_name(f"{graph.name}.data")  # where torch's exporter puts them
        return {
            Path(file.name): file for file in (graph, weights) if file and (file is graph or file.exists())
        }
    if not (top := folder / recipe.files).is_dir():
        raise BadInput(top, "no such folder", "Give `files` as a folder, from the recipe's own")
    # Python writes these as it runs, and MLflow does not store them.
    wanted = (file for file in hashing.files_below(top) if "__pycache__" not in file.relative_to(top).parts)
    files = list(islice(wanted, _MOST_FILES + 1))
    if len(files) > _MOST_FILES or sum(file.stat().st_size for file in files) > _MOST_GB * 1e9:
        cause = f"it holds over the limit of {_MOST_FILES:,} files or {_MOST_GB} GB"
        raise BadInput(top, cause, "Keep the model's environment outside it")
    private = [(folder.parent / name).resolve() for name in _PRIVATE]
    if any(file.is_relative_to(place) for file in map(Path.resolve, files) for place in private):
        cause = "it takes in the workspace's scans or results, which a model must not see"
        raise BadInput(top, cause, "Give the model a folder of its own")
    return {file.relative_to(top): file for file in files}


def _programs(recipe: OutsideRecipe) -> list[Path]:
    """The files that a command names by a full path. They cannot be stored, so they are held to a hash."""
    named = (Path(word.rpartition("=")[2]).expanduser() for word in recipe.command or ())
    return [path for path in named if path.is_absolute() and path.is_file()]


def _cohort_file(cohort: TrainingCohort, folder: Path) -> Path:
    found = {file.resolve() for top in (folder, folder.parent) if (file := top / cohort.cohort).is_file()}
    if len(found) != 1:
        cause = f"trained_on names {cohort.cohort}, which is {'ambiguous' if found else 'no file'}"
        raise BadInput(folder, cause, "Give its path from this folder")
    return found.pop()


def _named_files(recipe: OutsideRecipe, folder: Path) -> list[Path]:
    gathered = list(_gathered(recipe, folder).values())
    cohorts = (_cohort_file(one, folder) for one in recipe.trained_on or () if not isinstance(one, str))
    return [*([folder / recipe.files] if recipe.files else gathered), *_programs(recipe), *cohorts]


def _declared(recipe: OutsideRecipe, folder: Path) -> Iterator[ScanSignatures]:
    """Each patient that it was trained on, with any of the images that are here."""
    for entry in recipe.trained_on or ():
        if isinstance(entry, str):
            yield Scan(entry), ()
            continue
        for scan in read_cohort(_cohort_file(entry, folder)).scans:
            if entry.splits is None or scan.split in (*entry.splits, None):
                here = scan.ac and all(path.exists() for path in (scan.ac, scan.nac) if path)
                yield signatures_of(next(read_studies([scan], ("nac",)))) if here else (scan, ())


def _gather(job: TrainingJob) -> Trained:
    recipe, folder = job.recipe, job.recipe_file.parent
    files = _gathered(recipe, folder)
    for word in recipe.command or ():
        stored = any(place.is_relative_to(word) for place in files)
        if not Path(word).is_absolute() and not stored and (folder / word).is_file():
            cause = f"its command names {word}, which is not in the folder that it will run in"
            raise BadInput(THE_RECIPE, cause, "Give a folder as `files`, and name the file from there")
    settings = {"recipe": recipe.model_dump(mode="json", exclude={"trained_on", "files"})}
    if recipe.onnx:
        given = {(top / recipe.onnx).resolve() for top in (folder, folder / (recipe.files or ""))}
        if len(places := [place for place, file in files.items() if file.resolve() in given]) != 1:
            raise BadInput(THE_RECIPE, f"{recipe.onnx} is not one file among `files`", "Check both paths")
        settings["recipe"]["onnx"] = places[0].as_posix()
    for place, file in files.items():
        (job.folder / _FILES / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, job.folder / _FILES / place)
    settings["programs"] = {str(path): hashing.of_path(path) for path in _programs(recipe)}
    if recipe.onnx:  # so that a graph which cannot be run is refused now
        _maker(job.folder, OutsideRecipe(**settings["recipe"]), {})
    if recipe.gives != "ac":
        from petgate.models.physics.given_map import MapCorrection
        from petgate.models.training import Pair

        pairs = [Pair.with_anatomy(study) for study in job.read(job.scans)]
        settings["correction"] = asdict(MapCorrection.fitted(pairs))
    save_settings(job.folder, FORMAT, settings)
    if recipe.trained_on is None:
        return Trained([], basis="undeclared")
    return Trained([], declared=list(_declared(recipe, folder)), basis="declared")


def _maker(folder: Path, recipe: OutsideRecipe, programs: dict[str, str]) -> Model:
    if recipe.onnx:
        from petgate.models.outside.onnx import OnnxModel

        return OnnxModel(folder / _FILES / recipe.onnx, recipe)
    from petgate.models.outside.command import CommandModel

    return CommandModel(folder / _FILES, recipe, programs)


def _load(folder: Path) -> Model:
    settings = read_model_settings(folder, FORMAT)
    recipe = OutsideRecipe(**settings["recipe"])
    model = _maker(folder, recipe, settings["programs"])
    if recipe.gives == "ac":
        return model
    from petgate.models.physics.given_map import MapCorrection, MapModel

    return MapModel(model, recipe.gives, MapCorrection.of(settings["correction"]))


def _code(folder: Path) -> list[Code]:
    """A command is code together with every one of its files."""
    settings = read_model_settings(folder, FORMAT)
    if not (command := settings["recipe"]["command"]):
        return []
    files = hashing.of_files(folder / _FILES) if (folder / _FILES).is_dir() else {}
    listed = list((files | settings["programs"]).items())
    lines = [shlex.join(command), "", *(f"{sha256[:12]}  {name}" for name, sha256 in listed[:_FILES_SHOWN])]
    lines += [f"and {len(listed) - _FILES_SHOWN} more files"] * (len(listed) > _FILES_SHOWN)
    for name in (name for word in command if (name := Path(word).as_posix()) in files):
        if (script := folder / _FILES / name).stat().st_size <= _LONGEST_SCRIPT_BYTES:
            lines += [f"\n{name}:", script.read_text("utf-8", "backslashreplace")]
    return [Code("a command", "\n".join(lines), hashing.of_record([command, listed]))]


def _fitted_to(recipe: OutsideRecipe, scans: Sequence[Scan]) -> Sequence[Scan]:
    """What turns a map into a PET is fitted to the site. Each scan costs a correction."""
    usable = [scan for scan in scans if scan.nac and scan.ac and scan.ct and recipe.gives != "ac"]
    return sorted(usable, key=lambda scan: (scan.lesions is None, scan.identity, scan.visit))[:20]


KIND = Kind(
    task="attenuation",
    recipe=OutsideRecipe,
    columns=("nac", "ac", "ct", "organs", "lesions"),
    libraries=("torch", "onnxruntime"),
    train=_gather,
    load=_load,
    named_files=_named_files,
    code=_code,
    fitted_to=_fitted_to,
)
