"""A model's result as files: a corrected image; or a label map, with a table, a summary and a picture."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import pandas as pd

import petgate
from petgate.errors import BadInput
from petgate.imaging.dicom.derived import write_derived_series
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.labels import Label
from petgate.imaging.nifti import SUFFIXES, beside, is_output_of, require_nifti_name, write_nifti
from petgate.imaging.units import Formula, Units
from petgate.models.apply import Result
from petgate.models.fepu.findings import Finding, burden, list_findings
from petgate.models.fepu.model import Labelling
from petgate.outputs import (
    EMPTY_FOLDER,
    OutputKind,
    header_pattern,
    require_replaceable,
    starts_like,
    writing,
)

FORMAT = 1
_MAKER = "petgate label"
_COLUMNS = [field.name for field in fields(Finding)]
#: The files beside a label map, and how each starts.
_COMPANIONS = {
    ".csv": header_pattern(_COLUMNS),
    ".json": b".{0,60}" + _MAKER.encode(),
    ".png": b".{0,200}" + _MAKER.encode(),
}


@dataclass(frozen=True)
class LabelSummary:
    model: str
    promoted: bool
    simulated: bool
    marks: list[str]
    reference: str
    reference_mean_suv: float | None
    reference_sd_suv: float | None
    threshold_suv: float
    threshold_sul: float | None
    lean_mass_formula: str | None
    tumour_volume_ml: float
    tumour_tlg: float
    doubtful_regions: int
    notes: list[str]


@dataclass(frozen=True)
class LabelTotal:
    label: Label
    regions: int
    volume_ml: float
    suvmax: float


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
    companions = [beside(out, suffix) for suffix in _COMPANIONS] if task == "fepu" else []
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


def require_existing(source: Path) -> Path:
    if not source.exists():
        raise BadInput(source, "no such file or folder", "Check the path")
    return source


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
            _write_companions(result, result.labelling, staged)
    return [beside(out, suffix) for suffix in _COMPANIONS if result.labelling]


def summarise_labels(result: Result) -> tuple[LabelSummary, list[Finding]]:
    """Of a label map: its threshold and tumour burden, and its regions."""
    assert result.labelling
    findings = list_findings(result.labelling, result.pet, result.sul_per_suv)
    reference, factor = result.labelling.survey.reference, result.sul_per_suv
    volume_ml, tlg = burden(findings)
    summary = LabelSummary(
        model=result.standing.name,
        promoted=result.standing.promoted,
        simulated=result.pet.provenance.simulated,
        marks=[mark.value for mark in result.image.provenance.marks],
        reference=reference.site,
        reference_mean_suv=reference.mean_suv,
        reference_sd_suv=reference.sd_suv,
        threshold_suv=reference.threshold_suv,
        threshold_sul=factor and factor * reference.threshold_suv,
        lean_mass_formula=Formula.JANMAHASATIAN.value if factor else None,
        tumour_volume_ml=volume_ml,
        tumour_tlg=tlg,
        doubtful_regions=sum(finding.flag.startswith("doubtful") for finding in findings),
        notes=result.notes,
    )
    return summary, findings


def totals_by_label(findings: list[Finding]) -> list[LabelTotal]:
    return [
        LabelTotal(label, len(found), sum(one.volume_ml for one in found), max(one.suvmax for one in found))
        for label in Label
        if (found := [finding for finding in findings if finding.label == label.word])
    ]


def _write_companions(result: Result, labelling: Labelling, staged: Path) -> None:
    from petgate.evaluation.fepu.figures import draw_labels

    summary, findings = summarise_labels(result)
    table = pd.DataFrame(map(asdict, findings), columns=_COLUMNS)
    table.to_csv(beside(staged, ".csv"), index=False, float_format="%.5g", lineterminator="\n")
    header = {"format": FORMAT, "maker": f"{_MAKER} {petgate.__version__}"}
    beside(staged, ".json").write_text(json.dumps(header | asdict(summary), indent=2) + "\n")
    title = ", ".join(["simulated"] * summary.simulated + list(result.image.provenance.notes))
    title += f"\nThreshold SUV {summary.threshold_suv:.2f}; tumour volume {summary.tumour_volume_ml:.1f} mL"
    figure = draw_labels(labelling, result.pet.array.shape, title)
    figure.savefig(beside(staged, ".png"), dpi=110, metadata={"Software": _MAKER})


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
        if path.suffix in _COMPANIONS:
            return starts_like(path, _COMPANIONS)
        return is_output_of(_command(task), path, lambda made: "".join(made.made_by).startswith(f"{task}/"))

    return OutputKind(f"an earlier, unedited output of `petgate {_command(task)}`", is_earlier)
