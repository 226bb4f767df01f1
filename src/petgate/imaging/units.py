"""The units of a PET image, and the measures of a body that SUVs are normalised by."""

from enum import StrEnum
from typing import Literal

#: Urine can reach several hundred. Bq/mL taken for SUV is in the tens of thousands.
MAX_PLAUSIBLE_SUV = 2_000.0
#: In the header of an attenuation map.
MU_NOTE = "mu_per_mm"
#: What a model's image is: corrected PET in SUVbw, a CT in Hounsfield units, or attenuation per mm.
Gives = Literal["ac", "ct", "mu"]


class Units(StrEnum):
    SUVBW = "suvbw"
    SUL = "sul"
    BQML = "bqml"

    @property
    def notes(self) -> tuple[str, ...]:
        """The mark in an image's provenance. SUVbw, which every command expects, has none."""
        return () if self is Units.SUVBW else (self.name,)


class Formula(StrEnum):
    JANMAHASATIAN = "janmahasatian"
    JAMES = "james"
    JAMES_120 = "james120"  # DICOM's plain "LBM": James with 120 for 128 in men


def lean_body_mass_kg(
    sex: str, weight_kg: float, height_cm: float, formula: Formula | str = Formula.JANMAHASATIAN
) -> float:
    """`sex` is "M" or "F". Janmahasatian is the default because James falls with weight in obese patients."""
    male = _is_male(sex)
    if Formula(formula) is Formula.JANMAHASATIAN:
        bmi = weight_kg / (height_cm / 100) ** 2
        return 9270 * weight_kg / (6680 + 216 * bmi if male else 8780 + 244 * bmi)
    squared = (weight_kg / height_cm) ** 2
    if male:
        return 1.10 * weight_kg - (128 if formula == Formula.JAMES else 120) * squared
    return 1.07 * weight_kg - 148 * squared


def sul_per_suv(sex: str | None, weight_kg: float | None, height_cm: float | None) -> float | None:
    """The factor from SUVbw to SUL; None unless the sex is M or F and weight and height are known."""
    if sex is None or sex == "O" or weight_kg is None or height_cm is None:
        return None
    return lean_body_mass_kg(sex, weight_kg, height_cm) / weight_kg


def ideal_body_weight_kg(sex: str, height_cm: float) -> float:
    return 48.0 + 1.06 * (height_cm - 152) if _is_male(sex) else 45.5 + 0.91 * (height_cm - 152)


def body_surface_area_cm2(weight_kg: float, height_cm: float) -> float:
    """By Du Bois and Du Bois."""
    return 71.84 * weight_kg**0.425 * height_cm**0.725


def _is_male(sex: str) -> bool:
    if sex not in ("M", "F"):
        raise ValueError(f"the formula is defined for the sexes M and F, not {sex!r}")
    return sex == "M"
