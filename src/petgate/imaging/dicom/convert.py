"""One series to NIfTI, with a sidecar that shows how its values were derived."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from petgate import __version__
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.folder import (
    choose_ct,
    choose_listed,
    choose_pet,
    ct_volume,
    kind_of,
    pet_volume,
    plan_ct,
    plan_pet,
    redact_paths,
    series_in,
)
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack
from petgate.imaging.dicom.suv import Scaling, Supplied, known_quantity, sex_of
from petgate.imaging.nifti import beside, is_output_of, write_nifti
from petgate.imaging.units import Formula, Units
from petgate.imaging.volume import Volume
from petgate.outputs import OutputKind, require_replaceable, starts_like, writing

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
    sidecar = beside(out, ".json")
    require_replaceable(_CONVERTED, out, sidecar)
    series = _choose(folder, choice)
    with redact_paths(folder, [series]):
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
    with writing(out, _CONVERTED) as staged:
        text = json.dumps(record, indent=2, ensure_ascii=False) + "\n"
        staged.with_name(sidecar.name).write_text(text, encoding="utf-8")
        write_nifti(volume, staged, "convert")
    return Converted(volume, kind_of(series), record["units"], sidecar, notices)


def _is_converted(path: Path) -> bool:
    if path.suffix == ".json":
        return starts_like(path, {".json": rb'{\s*"version": \d+,\s*"petgate":'})
    return is_output_of(
        "convert", path, lambda made: not made.made_by and _is_converted(beside(path, ".json"))
    )


_CONVERTED = OutputKind("an earlier output of `petgate convert`", _is_converted)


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
        quantity = known_quantity(series, supplied, field)
        record[field] = quantity and quantity.value
        origins[field] = quantity and quantity.origin
    record["sex"] = sex_of(series, supplied)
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
