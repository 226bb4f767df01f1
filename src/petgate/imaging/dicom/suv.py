"""The factors that take a PET series to SUVbw, SUL or Bq/mL, and the weight and dose behind them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import CORRECTIONS, Decay, find_decay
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
    "uptake_min": ("uptake time", "--uptake-min", 0, 20_000),
}
#: A dose typed as a smaller number than this may as well be millicuries.
_SURELY_MBQ = 30
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12.0, "Y": 1.0}
#: Anonymisers write 1900 or 1901 for a birth date.
_PLACEHOLDER_BIRTH_YEAR = 1901

#: The scanner's SUV factor and ours differ by rounding, and by up to three minutes of fluorine-18.
_FACTORS_AGREE = 0.02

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
    injection_time: str | None = None  # HH:MM[:SS], or with YYYY-MM-DD before it, on the scanner's clock
    decay_correction: str | None = None  # START, ADMIN or NONE

    def __post_init__(self) -> None:
        for field, (name, option, low, high) in _QUANTITIES.items():
            value = getattr(self, field)
            if value is not None and not low <= value <= high:
                raise BadInput(option, f"a {name} of {value:g} is implausible", f"Give {low} to {high}")
        if self.sex not in (None, "M", "F"):
            raise BadInput("--sex", "it is neither M nor F", "Give M or F")
        if self.decay_correction not in (None, *CORRECTIONS):
            raise BadInput("--decay-correction", "it is none of DICOM's three", "Give start, admin or none")
        if self.injection_time is not None and self.injection is None:
            raise BadInput("--injection-time", "it is no time", "Give it like 09:10:30, or 2024-03-05T09:10")
        if self.injection_time is not None and self.uptake_min is not None:
            raise BadInput("--injection-time", "--uptake-min says the same thing", "Give one of the two")

    @property
    def injection(self) -> tags.Moment | None:
        match = re.fullmatch(r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d?\d(?::\d\d){1,2})", self.injection_time or "")
        if not match:
            return None
        day = tags.to_date(match[1].replace("-", "")) if match[1] else None
        clock_s = tags.to_clock_s(match[2] if match[2][2] == ":" else f"0{match[2]}")
        return None if clock_s is None or (match[1] and not day) else tags.Moment(day, clock_s)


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
    """At the scan: Patient's Age, or else by the dates. Over 89 is rare enough to identify, so reads 90."""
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
    to_suv: float | None  # about what takes the scaled values to SUVbw; None if the header cannot say
    weight_kg: float | None


def find_scaling(stack: Stack, units: Units, supplied: Supplied, formula: Formula) -> Scaling:
    """What takes each slice's rescaled values to `units`. `BadInput` if the header leaves a doubt."""
    series = stack.series
    if series.varying:
        cause = f"its slices disagree on {', '.join(sorted(series.varying))}"
        raise BadInput(series.source, cause, "Export it again, or edit every slice alike")
    factors, is_suv, first_step = _stored_scale(stack, units, supplied)
    steps, decay, lean_mass_kg = [first_step], None, None
    back_to_suv = None if units is Units.BQML else 1.0
    if is_suv == (units is Units.BQML):
        to_suv, decay = _suv_per_bqml(stack, supplied)
        factors = factors / to_suv if is_suv else factors * to_suv
        steps.append(
            "Bq/mL = SUVbw × decayed dose / weight" if is_suv else "SUVbw = Bq/mL × weight / decayed dose"
        )
    if units is Units.BQML:
        with suppress(BadInput):
            back_to_suv = float(np.median(_suv_per_bqml(stack, supplied)[0]))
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
        back_to_suv = weight_kg / lean_mass_kg
    weight = known_quantity(series, supplied, "weight_kg")
    return Scaling(factors, tuple(steps), decay, lean_mass_kg, back_to_suv, weight.value if weight else None)


def _suv_per_bqml(stack: Stack, supplied: Supplied) -> tuple[NDArray[np.float64], Decay]:
    series = stack.series
    _require_one_injection(series)
    weight_g = 1000 * required_quantity(series, supplied, "weight_kg")
    dose_bq = 1e6 * required_quantity(series, supplied, "dose_mbq")
    decay = find_decay(
        series, stack.slices, supplied.uptake_min, supplied.injection, supplied.decay_correction
    )
    return weight_g / (dose_bq * decay.dose_left), decay


def _require_one_injection(series: Series) -> None:
    names = ("RadionuclideTotalDose", "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime")
    items = series.header.get("RadiopharmaceuticalInformationSequence") or []
    dosed = [item for item in items if tags.number(item, names[0])]
    if (count := len({tuple(tags.code(item, name) for name in names) for item in dosed})) > 1:
        cause = f"it lists {count} injections, and an SUV is for one dose at one time"
        raise BadInput(series.source, cause, "Export it as SUV, or with only the injection that it shows")


def _stored_scale(stack: Stack, wanted: Units, supplied: Supplied) -> tuple[NDArray[np.float64], bool, str]:
    """Factors to Bq/mL or else to SUVbw, whether it is the latter, and why."""
    series = stack.series
    units = tags.code(series.header, "Units").upper()
    ones = np.ones(len(stack.slices))
    if units in ("GML", "CM2ML"):
        _require_as_normalised(series, wanted, supplied)
        factor, step = _to_body_weight(series, units, supplied)
        return ones * factor, True, step
    to_activity = np.array([piece.philips_activity_factor or 0 for piece in stack.slices])
    to_suv = np.array([piece.suv_factor or 0 for piece in stack.slices])
    activity_step = "Bq/mL = counts × Philips' activity factor (7053,1009)"
    suv_step = "SUVbw = counts × Philips' SUV factor (7053,1000)"
    if units == "BQML":
        to_activity, activity_step = ones, "the rescaled values are Bq/mL"
        suv_step = "SUVbw by its Real World Value Mapping"
    has_suv = to_suv.min() > 0 and tags.code(series.header, "SUVType").upper() in ("", "BW")
    if to_activity.min() > 0:
        checked = has_suv and _factors_agree(stack, supplied, to_suv / to_activity)
        if checked or not has_suv or wanted is Units.BQML:
            return to_activity, False, activity_step
    if has_suv:
        _require_as_normalised(series, wanted, supplied)
        return to_suv, True, suv_step
    if units in _COUNTS and is_corrected(series) is False and wanted is not Units.BQML:
        return ones, False, f"the uncorrected values ({units}) are scaled as if they were Bq/mL"
    stated = f"its units are {units[:16]!a}" if units else "it states no units"
    raise BadInput(series.source, f"{stated}, and no factor takes them to activity", _EXPORT_BQML)


def _factors_agree(stack: Stack, supplied: Supplied, scanners: NDArray[np.float64]) -> bool:
    """Whether weight, dose and times bear out the scanner's SUV for 1 Bq/mL; False if they are not all there.

    If they belie it, either factor may be the wrong one, so that is `BadInput` whatever a user supplies.
    """
    ratios = []
    for source in (Supplied(), supplied):
        with suppress(BadInput):
            ours = _suv_per_bqml(stack, source)[0] / scanners
            ratios.append(float(ours[np.abs(np.log(ours)).argmax()]))
    if not ratios or any(abs(ratio - 1) <= _FACTORS_AGREE for ratio in ratios):
        return bool(ratios)
    philips = stack.slices[0].philips_activity_factor
    names = ("(7053,1009)", "(7053,1000)") if philips else ("(its mapping to Bq/mL)", "(that to SUVbw)")
    cause = (
        f"its two factors disagree: with its weight, dose and times, the activity factor {names[0]} gives "
        f"an SUV {abs(ratios[0] - 1):.0%} {'above' if ratios[0] > 1 else 'below'} the SUV factor's {names[1]}"
    )
    remedy = "Check the weight, dose and injection time on the scanner, and export it again"
    raise BadInput(stack.series.source, cause, remedy)


def _require_as_normalised(series: Series, wanted: Units, supplied: Supplied) -> None:
    """The scanner's SUV has its weight, dose and times baked in: another value would be silently ignored."""
    changed = [
        field
        for field in ("weight_kg", "dose_mbq")
        if (value := getattr(supplied, field)) and (typed := from_header(series, field))
        if abs(value / typed.value - 1) > 1e-3
    ]
    for_decay = (supplied.uptake_min, supplied.injection_time, supplied.decay_correction, supplied.dose_mbq)
    if changed or (wanted is not Units.BQML and any(value is not None for value in for_decay)):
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
