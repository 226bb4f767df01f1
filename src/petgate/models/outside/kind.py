"""A model from elsewhere as a kind. Nothing trains it: its files are gathered, with what its recipe says."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.models.model import (
    SETTINGS_FILE,
    THE_RECIPE,
    Code,
    Kind,
    Model,
    Trained,
    TrainingJob,
    read_model_settings,
    save_settings,
)
from petgate.models.outside.contents import declared_scans, pinned_files, stored_files, tables
from petgate.models.outside.recipe import OutsideRecipe
from petgate.outputs import starts_like

FORMAT = 1
_FILES = "files"
_LONGEST_SCRIPT_BYTES, _FILES_SHOWN = 100_000, 50


def _named_files(recipe: OutsideRecipe, folder: Path) -> list[Path]:
    files = stored_files(recipe, folder).values()
    return [
        *([folder / recipe.files] if recipe.files else files),
        *pinned_files(recipe),
        *tables(recipe, folder),
    ]


def _settings(recipe: OutsideRecipe, folder: Path, files: Mapping[Path, Path]) -> dict[str, Any]:
    own = recipe.model_dump(mode="json", exclude={"trained_on", "files"})
    if recipe.onnx:
        given = {(top / recipe.onnx).resolve() for top in (folder, folder / (recipe.files or ""))}
        if len(places := [place for place, file in files.items() if file.resolve() in given]) != 1:
            raise BadInput(THE_RECIPE, f"{recipe.onnx} is not one file among `files`", "Check both paths")
        own["onnx"] = places[0].as_posix()
    return {"recipe": own, "programs": {str(path): hashing.of_path(path) for path in pinned_files(recipe)}}


def is_as_stored(recipe: OutsideRecipe, folder: Path, model: Path) -> bool:
    """Whether a model's files are what the recipe in `folder` names now."""
    files, stored = stored_files(recipe, folder), json.loads((model / SETTINGS_FILE).read_text())
    settings = _settings(recipe, folder, files)
    same_files = {place.as_posix(): hashing.of_path(file) for place, file in files.items()} == _hashes(model)
    return (
        same_files
        and stored["recipe"] == settings["recipe"]
        and stored["programs"].items() <= settings["programs"].items()
    )


def _hashes(model: Path) -> dict[str, str]:
    return hashing.of_files(model / _FILES) if (model / _FILES).is_dir() else {}


def _require_runnable(command: Sequence[str], folder: Path, files: Mapping[Path, Path]) -> None:
    for word in command:
        stored = any(place.is_relative_to(word) for place in files)
        if not Path(word).is_absolute() and not stored and os.path.isfile(folder / word):  # noqa: PTH113
            cause = f"its command names {word}, which is not in the folder that it will run in"
            raise BadInput(THE_RECIPE, cause, "Give a folder as `files`, and name the file from there")
    if script := files.get(Path(command[0])):
        if "/" not in command[0]:
            raise BadInput(THE_RECIPE, f"{command[0]} would be sought on the PATH", f"Write ./{command[0]}")
        if starts_like(script, {script.name: rb"#![^\n]*\r\n"}):
            raise BadInput(script, "it has Windows' line ends, and so cannot be run", "Save it with LF")


def _gather(job: TrainingJob) -> Trained:
    recipe, folder = job.recipe, job.recipe_file.parent
    files, declared = stored_files(recipe, folder), list(declared_scans(recipe, folder))
    settings = _settings(recipe, folder, files)
    if recipe.command:
        _require_runnable(recipe.command, folder, files)
    for place, file in files.items():
        (job.folder / _FILES / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, job.folder / _FILES / place)
    if recipe.onnx:  # so that a graph which cannot be run is refused now
        _maker(job.folder, OutsideRecipe(**settings["recipe"]), {})
    if recipe.gives != "ac":
        from petgate.models.physics.given_map import MapCorrection
        from petgate.models.training import Pair

        pairs = [Pair.with_anatomy(study) for study in job.read(job.scans)]
        settings["correction"] = asdict(MapCorrection.fitted(pairs))
    save_settings(job.folder, FORMAT, settings)
    return Trained([], declared=declared, basis="undeclared" if recipe.trained_on is None else "declared")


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
    files = _hashes(folder)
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
