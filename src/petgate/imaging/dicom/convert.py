"""One series to NIfTI, with a sidecar that shows how its values were derived."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from petgate import __version__, atomic
from petgate.errors import BadInput
from petgate.imaging.dicom import patient, tags
from petgate.imaging.dicom.choose import choose_ct, choose_listed, choose_pet, discreetly, kind_of, series_in
from petgate.imaging.dicom.images import ct_volume, pet_volume, plan_ct, plan_pet
from petgate.imaging.dicom.patient import Supplied
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack
from petgate.imaging.dicom.suv import Scaling
from petgate.imaging.lean_mass import Formula
from petgate.imaging.nifti import require_nifti_name, write_nifti
from petgate.imaging.units import Units
from petgate.imaging.volume import Volume

SIDECAR_VERSION = 1
_UNIT_NAMES = {Units.SUVBW: "SUVbw", Units.SUL: "SUL", Units.BQML: "Bq/mL"}


@dataclass(frozen=True)
class Converted:
    volume: Volume
    kind: str
    units: str
    sidecar: Path
    notices: tuple[str, ...]


def convert_series(
    folder: Path,
    out: Path,
    units: Units | None = None,
    supplied: Supplied | None = None,
    formula: Formula = Formula.JANMAHASATIAN,
    choice: int | None = None,
) -> Converted:
    require_nifti_name(out)
    sidecar = out.with_name(out.name[: out.name.lower().rindex(".nii")] + ".json")
    _require_replaceable(out, sidecar)
    series = _choose(folder, choice)
    with discreetly(folder, [series]):
        if series.modality == "CT":
            if units:
                raise BadInput(folder, "the series is a CT, which has only HU", "Leave out --units")
            stack = plan_ct(series)
            volume, record = ct_volume(stack), dict[str, Any](units="HU")
        else:
            units, supplied = units or Units.SUVBW, supplied or Supplied()
            stack, scaling = plan_pet(series, units, supplied, formula)
            volume = pet_volume(stack, scaling, units)
            record = {"units": _UNIT_NAMES[units], **asdict(volume.provenance)}
            record |= _derivation(series, scaling, supplied, formula)
    notices = _notices(stack, volume)
    record = {"version": SIDECAR_VERSION, "petgate": __version__, **record, "notices": notices}
    record["rescale_slopes"] = _once_if_alike([piece.slope for piece in stack.slices])
    with atomic.staged(sidecar) as partial:
        partial.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        write_nifti(volume, out)
    return Converted(volume, kind_of(series), record["units"], sidecar, notices)


def _require_replaceable(out: Path, sidecar: Path) -> None:
    if out.is_dir():
        raise BadInput(out, "it is a folder", "Name a file")
    # The user names the image, but not the sidecar: that may be another tool's file.
    if sidecar.exists() and not (sidecar.is_file() and b'"petgate":' in sidecar.read_bytes()[:200]):
        raise BadInput(
            sidecar, "the sidecar would replace it, and petgate did not write it", "Choose another name"
        )


def _choose(folder: Path, choice: int | None) -> Series:
    if not folder.exists():
        raise BadInput(folder, "no such folder", "Check the path")
    found = series_in(folder)
    if choice is not None:
        series = choose_listed(found, choice)
        if series.modality not in ("PT", "CT"):
            raise BadInput(folder, f"choice {choice} is {kind_of(series)}", "Pick a PET or CT series")
        return series
    modalities = {series.modality for series in found}
    return choose_ct(found) if "CT" in modalities and "PT" not in modalities else choose_pet(found, True)


def _derivation(series: Series, scaling: Scaling, supplied: Supplied, formula: Formula) -> dict[str, Any]:
    """Holds durations, but no name, ID, UID, date or time of day."""
    record: dict[str, Any] = {"stored_units": tags.code(series.header, "Units"), "steps": scaling.steps}
    origins = {}
    for field in ("weight_kg", "height_cm", "dose_mbq"):
        quantity = patient.known(series, supplied, field)
        record[field] = quantity and quantity.value
        origins[field] = quantity and quantity.origin
    record["sex"] = patient.sex_of(series, supplied)
    if decay := scaling.decay:
        record |= {"decay_correction": decay.correction, "half_life_s": decay.half_life_s}
        record |= {"uptake_min": decay.uptake_min, "dose_left": _once_if_alike(decay.dose_left.tolist())}
        origins["scan_start"] = decay.start_origin
    if scaling.lean_mass_kg:
        record |= {"lean_mass_formula": formula.value, "lean_mass_kg": scaling.lean_mass_kg}
    return record | {"origins": origins, "factor": _once_if_alike(scaling.factors.tolist())}


def _once_if_alike(per_slice: list[Any]) -> Any:
    return per_slice[0] if len(set(per_slice)) == 1 else per_slice


def _notices(stack: Stack, volume: Volume) -> tuple[str, ...]:
    notices = []
    if stack.series.modality == "PT" and not volume.provenance.corrected:
        state = "is not" if volume.provenance.corrected is False else "may not be"
        notices.append(f"The series {state} corrected for attenuation: do not read its values as uptake.")
    if volume.provenance.calibrated is False:
        notices.append("It is not dose-calibrated (no DCAL), so its scale is arbitrary.")
    if missing := stack.slices_missing_at_ends:
        notices.append(f"Its header counts {missing} more slices than were found: an end is missing.")
    return tuple(notices)
