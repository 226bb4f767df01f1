"""What `label` writes: the label map, and beside it a table of regions, a summary and a projection."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd

import petgate
from petgate import atomic
from petgate.errors import BadInput
from petgate.evaluation.fepu.plots import MAKER, plot_projection
from petgate.imaging.lean_mass import Formula
from petgate.imaging.nifti import SUFFIXES, require_nifti_name, write_nifti
from petgate.models.fepu.findings import Finding, burden, list_findings
from petgate.models.fepu.labels import Label
from petgate.workflows.labelling import Labelled, notes_on

FORMAT = 1
#: What the start of each file holds, if this module wrote it.
_MARKS = {".csv": b"region,label,probability,", ".json": MAKER.encode(), ".png": MAKER.encode()}


@dataclass(frozen=True)
class Summary:
    model: str
    promoted: bool
    simulated: bool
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
class Total:
    label: Label
    regions: int
    volume_ml: float
    suvmax: float


def companions(out: Path) -> dict[str, Path]:
    """The files that go beside `out`. The user did not name them, so another tool's are never replaced."""
    require_nifti_name(out)
    if out.is_dir():
        raise BadInput(out, "it is a folder", "Name a file")
    paths = {suffix: out.with_name(out.name[: out.name.lower().rindex(".nii")] + suffix) for suffix in _MARKS}
    for twin in (paths[".csv"].with_suffix(suffix) for suffix in SUFFIXES):
        if twin.name.lower() != out.name.lower() and twin.exists() and paths[".csv"].exists():
            raise BadInput(paths[".csv"], f"it belongs to {twin.name}", "Choose another name")
    for suffix, path in paths.items():
        if path.exists() and not (path.is_file() and _MARKS[suffix] in path.read_bytes()[:200]):
            raise BadInput(
                path, "it would be replaced, and `petgate label` did not write it", "Choose another name"
            )
    return paths


def write_labelled(done: Labelled, out: Path) -> tuple[Summary, list[Finding]]:
    paths = companions(out)
    findings = list_findings(done.labelling, done.pet, done.sul_per_suv)
    summary = summarise(done, findings)
    table = pd.DataFrame(map(asdict, findings), columns=[field.name for field in fields(Finding)])
    title = ", ".join(["simulated"] * summary.simulated + list(done.labels.provenance.notes))
    title += f"\nThreshold SUV {summary.threshold_suv:.2f}; tumour volume {summary.tumour_volume_ml:.1f} mL"
    with (
        atomic.staged(paths[".csv"]) as csv,
        atomic.staged(paths[".json"]) as record,
        atomic.staged(paths[".png"]) as picture,
    ):
        table.to_csv(csv, index=False, float_format="%.5g", lineterminator="\n")
        header = {"format": FORMAT, "maker": f"{MAKER} {petgate.__version__}"}
        record.write_text(json.dumps(header | asdict(summary), indent=2) + "\n")
        plot_projection(done.labelling, done.pet.array.shape, title, picture)
        write_nifti(done.labels, out)
    return summary, findings


def totals_by_label(findings: list[Finding]) -> list[Total]:
    return [
        Total(label, len(found), sum(one.volume_ml for one in found), max(one.suvmax for one in found))
        for label in Label
        if (found := [finding for finding in findings if finding.label == label.word])
    ]


def summarise(done: Labelled, findings: list[Finding]) -> Summary:
    reference, factor = done.labelling.survey.reference, done.sul_per_suv
    volume_ml, tlg = burden(findings)
    return Summary(
        model=done.choice.version.name,
        promoted=done.choice.promoted,
        simulated=done.pet.provenance.simulated,
        reference=reference.site,
        reference_mean_suv=reference.mean_suv,
        reference_sd_suv=reference.sd_suv,
        threshold_suv=reference.threshold_suv,
        threshold_sul=factor and factor * reference.threshold_suv,
        lean_mass_formula=Formula.JANMAHASATIAN.value if factor else None,
        tumour_volume_ml=volume_ml,
        tumour_tlg=tlg,
        doubtful_regions=sum(finding.flag.startswith("doubtful") for finding in findings),
        notes=notes_on(done),
    )
