"""A model's result as files: a corrected image; or a label map, with a table, a summary and a picture."""

from dataclasses import replace
from pathlib import Path

from petgate.errors import BadInput, require_existing
from petgate.imaging.dicom.derived import write_derived_series
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.nifti import SUFFIXES, beside, is_output_of, require_nifti_name, write_nifti
from petgate.imaging.units import Units
from petgate.models.apply import Result
from petgate.outputs import (
    EMPTY_FOLDER,
    OutputKind,
    require_replaceable,
    starts_like,
    writing,
)
from petgate.workflows.labels import COMPANIONS, write_companions


def require_result_place(task: str, out: Path, *inputs: Path | None, units: Units = Units.SUVBW) -> None:
    """Raise `BadInput` now, before a model is loaded, if an input is missing or `write_result` would refuse.

    Args:
        task: Of the model.
        out: As for `write_result`.
        inputs: The scan first, then any CT.
        units: As for `write_result`.
    """
    if units is not Units.SUVBW and not (units is Units.BQML and _is_series(task, out, inputs[0])):
        cause = "a NIfTI file is written in SUVbw, and a DICOM series in SUVbw or Bq/mL"
        raise BadInput("--units", cause, "Leave it out, or give bqml with DICOM input and a folder to write")
    for source in filter(None, inputs):
        require_existing(source)
        if out.exists() and out.samefile(source):
            raise BadInput(out, "it is the input", "Name another file")
    if _is_series(task, out, inputs[0]):
        return require_replaceable(EMPTY_FOLDER, out)
    require_nifti_name(out)
    companions = [beside(out, suffix) for suffix in COMPANIONS] if task == "fepu" else []
    for twin in (beside(out, suffix) for suffix in SUFFIXES):
        if companions and twin.name.lower() != out.name.lower() and twin.exists() and companions[0].exists():
            raise BadInput(companions[0], f"it belongs to {twin.name}", "Choose another name")
    require_replaceable(_result_kind(task), out, *companions)


def require_map_place(mu: Path, out: Path, source: Path) -> None:
    """As `require_result_place`, for the attenuation map that goes with the correction `out`."""
    require_nifti_name(mu)
    if out.resolve() in (mu.resolve(), *mu.resolve().parents):
        raise BadInput(mu, "it is the corrected image, or lies in its folder", "Name another file")
    require_result_place("attenuation", mu, source)


def write_map(result: Result, out: Path, source: Path) -> None:
    """Write a correction's attenuation map, per mm, on the grid of its input."""
    if result.mu is None:
        cause = f"{result.standing.name} ({result.standing.recipe}) makes no attenuation map"
        raise BadInput("--mu", cause, "Leave it out, or use a physics model")
    write_result(replace(result, image=result.mu), out, source)


def write_result(result: Result, out: Path, source: Path, units: Units = Units.SUVBW) -> list[Path]:
    """Write what `apply` gave, and return the files that went beside `out`.

    Args:
        result: Of either task.
        out: A NIfTI file; or, for a correction of DICOM, any other name for a derived series.
        source: The scan that it was made from.
        units: Of a derived series: SUVbw or Bq/mL.
    """
    task = result.standing.task
    if _is_series(task, out, source):
        write_derived_series(result.image, source, out, units)
        return []
    with writing(out, _result_kind(task)) as staged:
        write_nifti(result.image, staged, _command(task))
        if result.labelling:
            write_companions(result, staged)
    return [beside(out, suffix) for suffix in COMPANIONS if result.labelling]


def _is_series(task: str, out: Path, source: Path | None) -> bool:
    return (
        task == "attenuation"
        and bool(source and is_dicom(source))
        and not out.name.lower().endswith(SUFFIXES)
    )


def _command(task: str) -> str:
    return "label" if task == "fepu" else "correct"


def _result_kind(task: str) -> OutputKind:
    def is_earlier(path: Path) -> bool:
        if path.suffix in COMPANIONS:
            return starts_like(path, COMPANIONS)
        return is_output_of(_command(task), path, lambda made: "".join(made.made_by).startswith(f"{task}/"))

    return OutputKind(f"an earlier, unedited output of `petgate {_command(task)}`", is_earlier)
