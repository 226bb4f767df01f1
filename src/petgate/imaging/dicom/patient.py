"""Weight, height, sex and dose: from the header in whatever unit they were typed, or from the user."""

from dataclasses import dataclass

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series, tracer_item

#: For each quantity: its name, its option, and its plausible range in the option's unit.
_QUANTITIES = {
    "weight_kg": ("weight", "--weight-kg", 2, 400),
    "height_cm": ("height", "--height-cm", 40, 260),
    "dose_mbq": ("injected dose", "--dose-mbq", 3, 3_000),
    "uptake_min": ("uptake time", "--uptake-min", 1, 20_000),
}
#: A dose typed as a smaller number than this may as well be millicuries.
_SURELY_MBQ = 30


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


def known(series: Series, supplied: Supplied, field: str) -> Quantity | None:
    value = getattr(supplied, field)
    return from_header(series, field) if value is None else Quantity(value, "supplied")


def required(series: Series, supplied: Supplied, field: str) -> float:
    if quantity := known(series, supplied, field):
        return quantity.value
    name, option, _, _ = _QUANTITIES[field]
    typed = _typed(series, field)
    state = "missing" if typed is None else f"{typed:g}, which is implausible or in an unclear unit"
    raise BadInput(series.source, f"the {name} is {state}", f"Supply it with `petgate convert {option}`")


def sex_of(series: Series, supplied: Supplied) -> str | None:
    """M, F, O (other) or None."""
    sex = supplied.sex or tags.code(series.header, "PatientSex").upper()[:1]
    return sex if sex in ("M", "F", "O") else None


def _typed(series: Series, field: str) -> float | None:
    if field == "dose_mbq":
        return tags.number(tracer_item(series.header), "RadionuclideTotalDose")
    return tags.number(series.header, "PatientWeight" if field == "weight_kg" else "PatientSize")
