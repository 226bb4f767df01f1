"""Labelling one scan, as `label` and `serve` both do."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petgate.cohort.study import MAX_PLAUSIBLE_SUV, require_suv
from petgate.errors import BadInput, Refused
from petgate.imaging.ct import AIR_HU
from petgate.imaging.dicom import patient
from petgate.imaging.dicom.choose import choose_pet, discreetly, series_in
from petgate.imaging.dicom.images import pet_volume, plan_pet
from petgate.imaging.dicom.patient import Supplied
from petgate.imaging.lean_mass import sul_per_suv
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Provenance, Volume
from petgate.models.fepu.images import Images, prepare
from petgate.models.fepu.model import FepuModel, Labelling
from petgate.models.fepu.survey import NoThreshold
from petgate.quantify.alignment import organ_alignment
from petgate.workflows.choice import Choice, Loaded

#: A healthy liver lies well within this range of SUVbw.
_USUAL_LIVER_SUV = (1.0, 4.5)
#: Breathing and settling on the bed move a patient by less.
_MOST_CT_SHIFT_MM = 20.0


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
    pet, to_sul = _read(path, supplied or Supplied())
    objections = loaded.admit(require_suv(pet, path), path, allow_unvalidated)
    images = prepare(pet, read_ct(ct), ct) if ct else prepare(pet)
    if ct:
        _require_aligned(images, ct)
    try:
        labelling = loaded.model.label(images, threshold_suv)
    except NoThreshold as cause:
        raise Refused(f"{path} gives no threshold: {cause}. Set one in SUVbw with --threshold.") from cause
    mark = loaded.mark(Provenance(simulated=pet.provenance.simulated), objections)
    mark = replace(mark, notes=(*mark.notes, *["noCT"] * (ct is None)))
    labels = replace(pet, array=labelling.paint(pet.array.shape), provenance=mark)
    return Labelled(pet, labels, labelling, to_sul, loaded.choice, objections)


def notes_on(done: Labelled) -> list[str]:
    """What a reader must know before trusting the labels."""
    survey = done.labelling.survey
    reference, (low, high) = survey.reference, _USUAL_LIVER_SUV
    notes = {
        f"It is marked unvalidated: {'; '.join(done.objections)}.": bool(done.objections),
        "No CT: the labels come from the PET alone, and bone is not told apart.": survey.images.ct is None,
        "No SUL without weight, height and sex. The labels are the same: they go by uptake relative to "
        "the liver's.": done.sul_per_suv is None,
        "No healthy liver was found, so the threshold is from the descending aorta.": reference.site
        == "aorta",
        "No chest or abdomen was recognised, so no region is called an organ, and the tumour volume "
        "includes physiological uptake.": survey.frame is None,
        "The atlases fit this scan poorly, so organs may be mislabelled: check its orientation, and the "
        "picture.": survey.frame is not None and not survey.sure,
        f"A liver SUV of {reference.liver_suv:.2g} is unusual: check the dose, the weight, "
        "and the mark in the picture.": reference.liver_found and not low <= reference.liver_suv <= high,
    }
    return [note for note, holds in notes.items() if holds]


def _require_aligned(images: Images, ct: Path) -> None:
    """Another exam's CT covers the patient well enough, and then moves the liver and every organ."""
    assert images.ct is not None
    assert images.lungs is not None
    fit = organ_alignment(images.pet, (images.ct > AIR_HU).astype(np.uint8) + images.lungs, images.spacing_mm)
    if fit.shift_mm > _MOST_CT_SHIFT_MM or fit.mirrored > fit.shifted:
        raise BadInput(
            ct, "its body and lungs do not lie where the PET's do", "Give the CT of this exam, or no CT"
        )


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
    return pet, sul_per_suv(sex, weight_kg, height_cm)
