"""Applying a model to one scan: the one path behind the commands, the server, the Python API and MLflow."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from petgate.errors import BadInput, Refused, naming
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.dicom.suv import Supplied
from petgate.imaging.read import read_ct, read_patient_pet, read_reference, require_suv
from petgate.imaging.units import MAX_PLAUSIBLE_SUV, MU_NOTE
from petgate.imaging.volume import Mark, Provenance, Volume
from petgate.models.controls import Controls, Use, UseLog
from petgate.models.domain import FACT_NAMES, Domain, Fitness, Traits
from petgate.models.model import SIGNATURES, THE_CT, Inputs, Model, Prediction

if TYPE_CHECKING:
    from petgate.models.fepu.findings import Findings, Readout
    from petgate.models.fepu.model import Labelling

#: Models resample to a grid of their own, so this bounds their memory. A total-body PET spans 0.7×0.7×2 m.
_LONGEST_SIDE_M, _LARGEST_FIELD_M3 = 3.0, 4.0


@dataclass(frozen=True)
class Standing:
    """What the registry says of a version, at one moment."""

    task: str
    name: str  # TASK/VERSION
    recipe: str
    promoted: bool
    verdict: str  # its latest: pass, fail, insufficient or none

    def __str__(self) -> str:
        place = "the champion" if self.promoted else "unpromoted"
        return f"{self.name} ({self.recipe}), {place}; latest verdict: {self.verdict}"


@dataclass(frozen=True, eq=False)
class Deployed:
    """A model in memory, with all that decides whether and how it may be used."""

    model: Model
    standing: Standing
    domain: Domain  # of the scans that it passed on; or, if it never has, that it was trained on
    passed: bool
    loosened: Sequence[str] = ()  # each limit in which its policy was looser than the default
    log: UseLog | None = None

    def marks(self) -> dict[Mark, str]:
        """What every output of it must carry, each with its reason."""
        standing = self.standing
        marks = {
            Mark.UNPROMOTED: not standing.promoted and f"{standing.name} is not the champion",
            Mark.FAILED: standing.promoted
            and standing.verdict != "pass"
            and f"the champion's latest verdict is '{standing.verdict}'",
            Mark.LOOSENED: bool(self.loosened)
            and f"its policy was looser than the default in {', '.join(self.loosened)}",
        }
        return {mark: reason for mark, reason in marks.items() if reason}


@dataclass(frozen=True, eq=False)
class Result:
    pet: Volume
    image: Volume  # on the PET's grid; its provenance holds every mark
    labelling: "Labelling | None"
    standing: Standing
    objections: list[str]  # each way in which the scan is unlike the model's evidence
    reasons: dict[Mark, str]  # for each warning among its marks
    remarks: list[str]  # all else that its reader must know
    sul_per_suv: float | None  # None without weight, height and sex
    mu: Volume | None = None  # the attenuation per mm behind a correction, if asked for and made
    findings: "Findings | None" = None  # the foci behind labels

    @property
    def notes(self) -> list[str]:
        """What its reader must know, in sentences."""
        return [*(f"It is marked {mark}: {reason}." for mark, reason in self.reasons.items()), *self.remarks]


def apply(
    deployed: Deployed,
    pet: Path | Volume,
    ct: Path | Volume | None = None,
    *,
    threshold_suv: float | None = None,
    supplied: Supplied | None = None,
    readout: "Readout | None" = None,
    allow_unvalidated: bool = False,
    reference: Path | None = None,
    with_map: bool = False,
) -> Result:
    """Check that a model is fit for a scan, run it, and mark what it gives.

    Args:
        deployed: The model.
        pet: A NIfTI file in SUVbw or a DICOM folder; or a bare array as a `Volume`, whose header is unknown.
        ct: Likewise, in Hounsfield units, for a task that takes one.
        threshold_suv: For labelling, the lowest SUVbw to label. Otherwise PERCIST's.
        supplied: Weight, height and sex, in place of a DICOM header's.
        readout: For labelling, the least volume of a focus in the table, and a reader's own labels.
        allow_unvalidated: Run on a scan unlike the model's evidence, and mark the result. The scan must still
            be on the scale of that evidence.
        reference: For the log, the exam's CT-corrected PET. Otherwise any among the DICOM of `pet`.
        with_map: Whether to keep the attenuation map too.

    Raises:
        BadInput: If the scan is no PET image of a patient in SUV.
        Refused: If the model is unfit for it, or has no finite answer.
    """
    if threshold_suv is not None and not 0 < threshold_suv < MAX_PLAUSIBLE_SUV:
        raise BadInput("--threshold", f"{threshold_suv:g} is no SUV", "Give a positive SUVbw, such as 4")
    standing, signature = deployed.standing, SIGNATURES[deployed.standing.task]
    source = pet if isinstance(pet, Path) else Path("the array")
    with ThreadPoolExecutor(1) as pool:
        # Unpacking a CT takes as long as all that is done meanwhile. DICOM is read in one thread only.
        unpacking = pool.submit(read_ct, ct) if isinstance(ct, Path) and not is_dicom(ct) else None
        scan, to_sul = (
            read_patient_pet(pet, signature.corrected, supplied or Supplied())
            if isinstance(pet, Path)
            else (pet, None)
        )
        _require_patient_sized(require_suv(scan, source), source)
        traits = replace(Traits.of(Inputs(scan)), with_ct=ct is not None)
        inputs = Inputs(
            scan,
            unpacking.result() if unpacking else read_ct(ct) if isinstance(ct, Path) else ct,
            threshold_suv,
        )
    fitness = deployed.domain.fitness(traits, signature, has_header=isinstance(pet, Path))
    try:
        _require_fit(deployed, fitness, source, allow_unvalidated)
        prediction = _predict(deployed, inputs, source, ct)
    except Refused:
        _log(deployed, "refused", scan, Controls(scanner=scan.provenance.scanner))
        raise
    notes = []
    if deployed.log:
        truth, exam = None, reference or (pet if isinstance(pet, Path) and is_dicom(pet) else None)
        try:
            truth = read_reference(exam, scan) if exam and not signature.corrected else None
        except BadInput as error:
            notes += [f"The reference cannot be used, as {error.cause}."] * bool(reference)
        corrected = scan if signature.corrected else scan.with_array(prediction.voxels)
        controls = Controls.of(traits, corrected, truth.array if truth else None)
        notes += _log(deployed, "unvalidated" if fitness.objections else "served", scan, controls)

    marks = dict.fromkeys(scan.provenance.marks, "so is the image that it was made from") | deployed.marks()
    if fitness.objections:
        marks[Mark.UNVALIDATED] = "; ".join(fitness.objections)
    made, voxels, findings = replace(scan.provenance, corrected=True), prediction.voxels, None
    if prediction.labelling:
        from petgate.models.fepu.findings import Readout, read_out

        findings = read_out(prediction.labelling, scan, to_sul, readout or Readout())
        made = Provenance(made.simulated, notes=made.notes, unknown=made.unknown)  # it is no PET image
        voxels = findings.labels
        if changed := sorted(row.region for row in findings.rows if row.source == "reader"):
            marks[Mark.EDITED] = f"a reader gave the label of focus {', '.join(map(str, changed))}"
    made = made.after(standing.name, [*marks, *prediction.marks], fitness.unknown)
    if unknown := ", ".join(FACT_NAMES.get(fact, fact) for fact in made.unknown):
        notes.append(f"Unknown of this scan or of the model's evidence, and so not compared: {unknown}.")
    if prediction.labelling and to_sul is None:
        notes.append(
            "No SUL without weight, height and sex. The labels are the same: they go by uptake relative "
            "to the liver's."
        )
    image = replace(scan, array=voxels, provenance=made)
    mu = None
    if with_map and prediction.attenuation:
        header = Provenance(made.simulated, notes=(*made.notes, MU_NOTE), unknown=made.unknown)
        mu = replace(scan, array=prediction.attenuation(), provenance=header)
    return Result(
        scan,
        image,
        prediction.labelling,
        standing,
        fitness.objections,
        marks,
        [*notes, *prediction.notes],
        to_sul,
        mu,
        findings,
    )


def _predict(deployed: Deployed, inputs: Inputs, source: Path, ct: object) -> Prediction:
    try:
        with naming(ct, THE_CT):
            prediction = deployed.model.predict(inputs)
    except Refused as refusal:
        raise Refused(f"{source} {refusal}") from refusal
    if not np.isfinite(prediction.voxels).all():
        standing = deployed.standing
        raise Refused(f"{standing.name} ({standing.recipe}) gave values that are not finite for {source}.")
    return prediction


def _log(deployed: Deployed, outcome: str, scan: Volume, controls: Controls) -> list[str]:
    """A workspace that is read-only still serves, with a note."""
    try:
        if deployed.log:
            deployed.log.add(Use.of(deployed.standing.name, outcome, scan, controls))
    except OSError as error:
        return [f"`petgate monitor` will not see this scan: its log cannot be written ({error.strerror})."]
    return []


def _require_fit(deployed: Deployed, fitness: Fitness, source: Path, allow_unvalidated: bool) -> None:
    standing, basis = deployed.standing, "passed on" if deployed.passed else "was trained on"
    unlike = f"{source} is unlike the scans that {standing.name} ({standing.recipe}) {basis}"
    if fitness.miscalibrated:
        reasons = [f"its calibration differs ({', and '.join(fitness.miscalibrated)})", *fitness.objections]
        raise Refused(
            f"{unlike}: {'; '.join(reasons)}. Every SUV would be wrong, so no option waives this. "
            "Check the dose, the weight and the scanner's calibration."
        )
    if fitness.objections and not allow_unvalidated:
        raise Refused(
            f"{unlike}: {'; '.join(fitness.objections)}. "
            "--allow-unvalidated runs it anyway, and marks the output."
        )


def _require_patient_sized(pet: Volume, source: Path) -> None:
    sides_m = np.multiply(pet.array.shape, pet.spacing_mm) / 1000
    if sides_m.max() > _LONGEST_SIDE_M or sides_m.prod() > _LARGEST_FIELD_M3:
        raise BadInput(
            source,
            f"it spans {'×'.join(f'{side:.2g}' for side in sides_m)} m, above the limit of "
            f"{_LONGEST_SIDE_M:g} m a side or {_LARGEST_FIELD_M3:g} m³",
            "Export it again with its voxel size in millimetres, or crop it",
        )
    if min(pet.array.shape) == 1:
        raise BadInput(source, "it is a single slice, not a volume", "Give the whole scan")
