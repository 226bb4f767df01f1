"""The factors that take a PET series to SUVbw, SUL or Bq/mL, and the weight and dose behind them."""

import re
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import Decay, find_decay
from petgate.imaging.dicom.provenance import is_corrected
from petgate.imaging.dicom.series import Series, tracer_item
from petgate.imaging.dicom.stack import Stack
from petgate.imaging.units import (
    Formula,
    Units,
    body_surface_area_cm2,
    ideal_body_weight_kg,
    lean_body_mass_kg,
)

#: For each quantity: its name, its option, and its plausible range in the option's unit.
_QUANTITIES = {
    "weight_kg": ("weight", "--weight-kg", 2, 400),
    "height_cm": ("height", "--height-cm", 40, 260),
    "dose_mbq": ("injected dose", "--dose-mbq", 3, 3_000),
    "uptake_min": ("uptake time", "--uptake-min", 1, 20_000),
}
#: A dose typed as a smaller number than this may as well be millicuries.
_SURELY_MBQ = 30
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12.0, "Y": 1.0}
#: Anonymisers write 1900 or 1901 for a birth date.
_PLACEHOLDER_BIRTH_YEAR = 1901

_COUNTS = ("PROPCNTS", "PROPCPS", "CNTS", "CPS")
_FORMULAS = {"LBM": Formula.JAMES_120, "LBMJAMES128": Formula.JAMES, "LBMJANMA": Formula.JANMAHASATIAN}
_EXPORT_BQML = "Export the series in Bq/mL"


@dataclass(frozen=True)
class Supplied:
    """Values from the user, which replace the header's."""

    weight_kg: float | None = None
    height_cm: float | None = None
    sex: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None

    def __post_init__(self) -> None:
        for field, (name, option, low, high) in _QUANTITIES.items():
            value = getattr(self, field)
            if value is not None and not low <= value <= high:
                raise BadInput(option, f"a {name} of {value:g} is implausible", f"Give {low} to {high}")
        if self.sex not in (None, "M", "F"):
            raise BadInput("--sex", "it is neither M nor F", "Give M or F")


@dataclass(frozen=True)
class Quantity:
    value: float
    origin: str


def from_header(series: Series, field: str) -> Quantity | None:
    """The ranges of the units do not overlap, so a number's size says which one was meant."""
    _, _, low, high = _QUANTITIES[field]
    typed = _typed(series, field) or 0.0
    per_unit = {
        "weight_kg": {"kg": 1.0, "g": 1e-3},
        "height_cm": {"m": 100.0, "cm": 1.0},
        "dose_mbq": {"Bq": 1e-6} | ({"MBq": 1.0} if typed > _SURELY_MBQ else {}),
    }[field]
    for unit, scale in per_unit.items():
        if low <= typed * scale <= high:
            return Quantity(typed * scale, f"header, in {unit}")
    return None


def known_quantity(series: Series, supplied: Supplied, field: str) -> Quantity | None:
    value = getattr(supplied, field)
    return from_header(series, field) if value is None else Quantity(value, "supplied")


def required_quantity(series: Series, supplied: Supplied, field: str) -> float:
    if quantity := known_quantity(series, supplied, field):
        return quantity.value
    name, option, _, _ = _QUANTITIES[field]
    typed = _typed(series, field)
    state = "missing" if typed is None else f"{typed:g}, which is implausible or in an unclear unit"
    raise BadInput(series.source, f"the {name} is {state}", f"Supply it with `petgate convert {option}`")


def sex_of(series: Series, supplied: Supplied) -> str | None:
    """M, F, O (other) or None."""
    sex = supplied.sex or tags.code(series.header, "PatientSex").upper()[:1]
    return sex if sex in ("M", "F", "O") else None


def age_years(series: Series) -> float | None:
    """At the scan: Patient's Age, or else by the dates. Ages over 89 are rare enough to identify, so read 90."""
    header = series.header
    stated = re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", tags.code(header, "PatientAge").upper())
    born, scanned = (tags.to_date(tags.code(header, name)) for name in ("PatientBirthDate", "StudyDate"))
    if stated and int(stated[1]):
        years = int(stated[1]) / _PER_YEAR[stated[2] or "Y"]
    elif born and scanned and born.year > _PLACEHOLDER_BIRTH_YEAR:
        years = (scanned - born).days / _PER_YEAR["D"]
        if years >= 1:  # as Patient's Age counts them, and so that the birthday cannot be worked back
            years = scanned.year - born.year - ((scanned.month, scanned.day) < (born.month, born.day))
    else:
        return None
    return min(round(years, 1), 90.0) if 0 < years < 125 else None


def _typed(series: Series, field: str) -> float | None:
    if field == "dose_mbq":
        return tags.number(tracer_item(series.header), "RadionuclideTotalDose")
    return tags.number(series.header, "PatientWeight" if field == "weight_kg" else "PatientSize")


@dataclass(frozen=True, eq=False)
class Scaling:
    factors: NDArray[np.float64]  # one for each slice
    steps: tuple[str, ...]  # the derivation, in words
    decay: Decay | None
    lean_mass_kg: float | None


def find_scaling(stack: Stack, units: Units, supplied: Supplied, formula: Formula) -> Scaling:
    series = stack.series
    if series.varying:
        cause = f"its slices disagree on {', '.join(sorted(series.varying))}"
        raise BadInput(series.source, cause, "Export it again, or edit every slice alike")
    factors, is_suv, first_step = _stored_scale(stack, units, supplied)
    steps, decay, lean_mass_kg = [first_step], None, None
    if is_suv == (units is Units.BQML):
        weight_g = 1000 * required_quantity(series, supplied, "weight_kg")
        dose_bq = 1e6 * required_quantity(series, supplied, "dose_mbq")
        decay = find_decay(series, stack.slices, supplied.uptake_min)
        to_suv = weight_g / (dose_bq * decay.dose_left)
        factors = factors / to_suv if is_suv else factors * to_suv
        steps.append(
            "Bq/mL = SUVbw × decayed dose / weight" if is_suv else "SUVbw = Bq/mL × weight / decayed dose"
        )
    if units is Units.SUL:
        sex = sex_of(series, supplied)
        if sex not in ("M", "F"):
            raise _needs_sex(series)
        weight_kg = required_quantity(series, supplied, "weight_kg")
        lean_mass_kg = lean_body_mass_kg(
            sex, weight_kg, required_quantity(series, supplied, "height_cm"), formula
        )
        _require_some_mass(series, lean_mass_kg, weight_kg)
        factors = factors * lean_mass_kg / weight_kg
        steps.append("SUL = SUVbw × lean body mass / weight")
    return Scaling(factors, tuple(steps), decay, lean_mass_kg)


def _stored_scale(stack: Stack, wanted: Units, supplied: Supplied) -> tuple[NDArray[np.float64], bool, str]:
    """Factors to Bq/mL or else to SUVbw, whether it is the latter, and why."""
    series = stack.series
    units = tags.code(series.header, "Units").upper()
    ones = np.ones(len(stack.slices))
    if units == "BQML":
        return ones, False, "the rescaled values are Bq/mL"
    if units in ("GML", "CM2ML"):
        _require_as_normalised(series, wanted, supplied)
        factor, step = _to_body_weight(series, units, supplied)
        return ones * factor, True, step
    to_activity = np.array([piece.philips_activity_factor or 0 for piece in stack.slices])
    if to_activity.min() > 0:
        return to_activity, False, "Bq/mL = counts × Philips' activity factor (7053,1009)"
    to_suv = np.array([piece.philips_suv_factor or 0 for piece in stack.slices])
    if to_suv.min() > 0 and tags.code(series.header, "SUVType").upper() in ("", "BW"):
        _require_as_normalised(series, wanted, supplied)
        return to_suv, True, "SUVbw = counts × Philips' SUV factor (7053,1000)"
    if units in _COUNTS and is_corrected(series) is False and wanted is not Units.BQML:
        return ones, False, f"the uncorrected values ({units}) are scaled as if they were Bq/mL"
    stated = f"its units are {units[:16]!a}" if units else "it states no units"
    raise BadInput(series.source, f"{stated}, and no factor takes them to activity", _EXPORT_BQML)


def _require_as_normalised(series: Series, wanted: Units, supplied: Supplied) -> None:
    """The scanner's SUV has its weight, dose and times baked in: another value would be silently ignored."""
    changed = [
        field
        for field in ("weight_kg", "dose_mbq")
        if (value := getattr(supplied, field)) and (typed := from_header(series, field))
        if abs(value / typed.value - 1) > 1e-3
    ]
    if changed or (wanted is not Units.BQML and (supplied.uptake_min or supplied.dose_mbq)):
        cause = "it is stored as SUV, which the scanner worked out with its own weight, dose and times"
        raise BadInput(series.source, cause, "Leave out those options, or export the series in Bq/mL")


def _to_body_weight(series: Series, units: str, supplied: Supplied) -> tuple[float, str]:
    kind = tags.code(series.header, "SUVType").upper() or ("BSA" if units == "CM2ML" else "BW")
    if kind not in (("BSA",) if units == "CM2ML" else ("BW", "IBW", *_FORMULAS)):
        raise BadInput(series.source, f"its SUV type {kind[:16]!a} is not one for {units}", _EXPORT_BQML)
    if kind == "BW":
        return 1.0, "the rescaled values are SUVbw"
    # Undoing the scanner's normalisation takes the values that the scanner had.
    own_height = from_header(series, "height_cm")
    height_cm = own_height.value if own_height else required_quantity(series, supplied, "height_cm")
    weight_kg = required_quantity(series, supplied, "weight_kg")
    if kind == "BSA":
        area_cm2 = body_surface_area_cm2(weight_kg, height_cm)
        return 1000 * weight_kg / area_cm2, f"SUVbw = SUVbsa × weight / {area_cm2:.0f} cm² (Du Bois)"
    sex = sex_of(series, Supplied()) or supplied.sex
    if sex is None:
        raise _needs_sex(series)
    mass_kg = fmean(  # for the sex O, scanners take the mean of the two formulas
        ideal_body_weight_kg(one, height_cm)
        if kind == "IBW"
        else lean_body_mass_kg(one, weight_kg, height_cm, _FORMULAS[kind])
        for one in ("MF" if sex == "O" else sex)
    )
    _require_some_mass(series, mass_kg, weight_kg)
    return weight_kg / mass_kg, f"SUVbw = SUV of type {kind} × weight / {mass_kg:.3f} kg"


def _require_some_mass(series: Series, mass_kg: float, weight_kg: float) -> None:
    if mass_kg < 0.1 * weight_kg:
        cause = f"the body-mass formula gives {mass_kg:.1f} kg for this weight and height"
        raise BadInput(series.source, cause, "Check both; the formula may not hold for this patient")


def _needs_sex(series: Series) -> BadInput:
    return BadInput(
        series.source, "the patient's sex is not M or F", "Supply it with `petgate convert --sex`"
    )
