"""Labelling one scan, as `label` and `serve` both do."""

from dataclasses import dataclass, replace
from pathlib import Path

from petgate.cohort.study import MAX_PLAUSIBLE_SUV, require_suv
from petgate.errors import BadInput, Refused
from petgate.imaging.dicom import patient
from petgate.imaging.dicom.choose import choose_pet, discreetly, series_in
from petgate.imaging.dicom.images import pet_volume, plan_pet
from petgate.imaging.dicom.patient import Supplied
from petgate.imaging.lean_mass import lean_body_mass_kg
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Provenance, Volume
from petgate.models.fepu.images import prepare
from petgate.models.fepu.model import FepuModel, Labelling
from petgate.models.fepu.survey import NoThreshold
from petgate.workflows.choice import Choice, Loaded


@dataclass(frozen=True, eq=False)
class Labelled:
    pet: Volume
    labels: Volume  # on the PET's grid
    labelling: Labelling
    sul_per_suv: float | None
    choice: Choice
    objections: list[str]  # each way in which the scan is unlike the model's evidence


def label_scan(
    loaded: Loaded[FepuModel],
    path: Path,
    ct: Path | None,
    threshold_suv: float | None,
    allow_unvalidated: bool,
    supplied: Supplied | None = None,
) -> Labelled:
    if threshold_suv is not None and not 0 < threshold_suv < MAX_PLAUSIBLE_SUV:
        raise BadInput("--threshold", f"{threshold_suv:g} is no SUV", "Give a positive SUVbw, such as 4")
    pet, sul_per_suv = _read(path, supplied or Supplied())
    objections = loaded.admit(require_suv(pet, path), path, allow_unvalidated)
    try:
        labelling = loaded.model.label(prepare(pet, read_ct(ct), ct) if ct else prepare(pet), threshold_suv)
    except NoThreshold as cause:
        raise Refused(f"{path} gives no threshold: {cause}. Set one in SUVbw with --threshold.") from cause
    mark = loaded.mark(Provenance(simulated=pet.provenance.simulated), objections)
    mark = replace(mark, notes=(*mark.notes, *["noCT"] * (ct is None)))
    labels = replace(pet, array=labelling.paint(pet.array.shape), provenance=mark)
    return Labelled(pet, labels, labelling, sul_per_suv, loaded.choice, objections)


def _read(path: Path, supplied: Supplied) -> tuple[Volume, float | None]:
    """The PET, and the factor from SUVbw to SUL if weight, height and sex are known."""
    if path.is_dir():
        series = choose_pet(series_in(path), corrected=True)
        with discreetly(path, [series]):
            pet = pet_volume(*plan_pet(series, supplied=supplied))
            known = [patient.known(series, supplied, field) for field in ("weight_kg", "height_cm")]
            weight_kg, height_cm = (quantity.value if quantity else None for quantity in known)
            sex = patient.sex_of(series, supplied)
    else:
        pet, weight_kg, height_cm, sex = read_pet(path), supplied.weight_kg, supplied.height_cm, supplied.sex
    if weight_kg and height_cm and sex and sex != "O":
        return pet, lean_body_mass_kg(sex, weight_kg, height_cm) / weight_kg
    return pet, None
