"""What goes with a label map: its table of foci, its summary, its picture, and its foci as DICOM."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd
from PIL.PngImagePlugin import PngInfo
from pydicom import dcmread

import petgate
from petgate.errors import BadInput
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.labels import Label
from petgate.imaging.nifti import beside
from petgate.imaging.units import Formula
from petgate.models.apply import Result
from petgate.models.fepu.findings import Finding
from petgate.models.fepu.picture import draw_labels
from petgate.outputs import OutputKind, header_pattern, require_replaceable, writing

FORMAT = 1
_MAKER = "petgate label"
_COLUMNS = [field.name for field in fields(Finding)]
#: The files beside a label map, and how each starts.
COMPANIONS = {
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
    tumour_volume_41_ml: float
    tumour_tlg_41: float
    tumour_volume_suv4_ml: float
    tumour_tlg_suv4: float
    min_volume_ml: float
    small_foci: int
    small_foci_ml: float
    doubtful_regions: int
    notes: list[str]

    @classmethod
    def of(cls, result: Result) -> "LabelSummary":
        assert result.labelling
        assert result.findings
        findings, reference, factor = result.findings, result.labelling.survey.reference, result.sul_per_suv
        return cls(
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
            **{
                f"tumour_{column}": findings.total(column)
                for column in ("volume_ml", "tlg", "volume_41_ml", "tlg_41", "volume_suv4_ml", "tlg_suv4")
            },
            min_volume_ml=findings.readout.min_volume_ml,
            small_foci=len(findings.small_ml),
            small_foci_ml=sum(findings.small_ml),
            doubtful_regions=sum(row.flag.startswith("doubtful") for row in findings.rows),
            notes=result.notes,
        )

    @property
    def totals(self) -> list[tuple[str, float, float]]:
        """Each convention, with the tumour's volume in mL and its glycolysis."""
        return [
            (f"The threshold, SUV {self.threshold_suv:.2f}", self.tumour_volume_ml, self.tumour_tlg),
            ("41% of each SUVmax", self.tumour_volume_41_ml, self.tumour_tlg_41),
            ("SUV 4", self.tumour_volume_suv4_ml, self.tumour_tlg_suv4),
        ]

    @property
    def scope(self) -> str:
        """What the totals hold."""
        small = (
            f" Foci under {self.min_volume_ml:g} mL ({self.small_foci}, of {self.small_foci_ml:.1f} mL) "
            "are in the map, but not in the table or the totals."
        )
        return (
            f"Ureters, bowel, brown fat and doubtful foci ({self.doubtful_regions}) count as tumour "
            "until they are relabelled." + small * bool(self.small_foci)
        )


def table_csv(result: Result) -> str:
    assert result.findings
    table = pd.DataFrame(map(asdict, result.findings.rows), columns=_COLUMNS)
    return table.to_csv(index=False, float_format="%.5g", lineterminator="\n")


def write_companions(result: Result, staged: Path) -> None:
    """Beside a label map, in a folder of `outputs.writing`."""
    assert result.labelling
    assert result.findings
    summary = LabelSummary.of(result)
    beside(staged, ".csv").write_text(table_csv(result), newline="")
    header = {"format": FORMAT, "maker": f"{_MAKER} {petgate.__version__}"}
    beside(staged, ".json").write_text(json.dumps(header | asdict(summary), indent=2) + "\n")
    title = ", ".join(["simulated"] * summary.simulated + list(result.image.provenance.notes))
    totals = f"Threshold SUV {summary.threshold_suv:.2f}; tumour volume {summary.tumour_volume_ml:.1f} mL"
    (maker := PngInfo()).add_text("Software", _MAKER)
    picture = draw_labels(result.labelling, result.findings, [title, totals])
    picture.save(beside(staged, ".png"), pnginfo=maker, compress_level=3)


def require_export_places(files: Mapping[str, Path], source: Path, out: Path) -> None:
    """Raise `BadInput` now, before a model is loaded, if `write_exports` would refuse these files."""
    others = [out, *(beside(out, suffix) for suffix in COMPANIONS)]
    for kind, file in files.items():
        _require_dicom(kind, source)
        if file.resolve() in map(Path.resolve, others):
            raise BadInput(file, "another output has this name", "Name a .dcm file of its own")
        others.append(file)
        require_replaceable(_EXPORT, file)


def write_exports(files: Mapping[str, Path], result: Result, source: Path) -> None:
    for kind, file in files.items():
        content = exported(kind, result, source)
        with writing(file, _EXPORT) as staged:
            staged.write_bytes(content)


def exported(kind: str, result: Result, source: Path) -> bytes:
    """The table's foci as a DICOM file: `SEG` or `RTSTRUCT`. An organ's spill-over is normal uptake."""
    from petgate.imaging.dicom.export import Segment, export_masks  # highdicom is slow to import

    assert result.findings
    _require_dicom(kind, source)
    segments = [
        Segment(row.region, Label.NORMAL if row.flag.startswith("spill") else Label[row.label.upper()])
        for row in result.findings.rows
    ]
    stream = io.BytesIO()
    export_masks(kind, result.image.with_array(result.findings.foci), segments, source).save_as(stream)
    return stream.getvalue()


def _require_dicom(kind: str, source: Path) -> None:
    if not is_dicom(source):
        raise BadInput(source, f"it is not DICOM, and a {kind} must name its slices", "Give the PET as DICOM")


def _is_export(path: Path) -> bool:
    """An editor that saves it again gives it its own name as the maker's."""
    if not (path.is_file() and is_dicom(path)):
        return False
    return dcmread(path, specific_tags=["Manufacturer"], force=True).get("Manufacturer") == "petgate"


_EXPORT = OutputKind("an earlier DICOM export of `petgate label`", _is_export)
