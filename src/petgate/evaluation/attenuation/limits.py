"""What a policy for attenuation correction holds. The code has no defaults for its limits."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from petgate.settings import Record

Voi = Literal["body", "brain", "lung", "heart", "kidney_left", "kidney_right", "liver", "lesion"]
Positive = Annotated[float, Field(gt=0)]
#: Above 1, so that a share written as 0.9 is not taken for 0.9%.
Percent = Annotated[float, Field(gt=1, le=100)]
#: A t-test needs two.
Patients = Annotated[int, Field(ge=2)]


class Thresholds(Record):
    max_abs_me_percent: Positive
    min_psnr_db: float
    psnr_cap_db: Positive


class LesionTests(Record):
    min_p: Annotated[float, Field(ge=0, lt=1)]


class Equivalence(Record):
    confidence_percent: Annotated[float, Field(ge=50, lt=100)]
    margin_percent: Positive


class HiddenErrors(Record):
    max_nmse_percent: Positive
    usual_me_percent: Positive
    min_usual_share_percent: Percent
    max_error_percent: Positive
    focus_ml: Positive
    focus_suv: Positive
    focus_factor: Annotated[float, Field(ge=1)]


class Evidence(Record):
    min_patients: Patients
    min_patients_with_lesions: Patients
    min_patients_per_voi: Patients
    required_vois: Annotated[tuple[Voi, ...], Field(min_length=1)]


class FollowUp(Record):
    max_change_difference_percent: Positive | None = None
    min_percist_agreement_percent: Percent | None = None


class Rules(Record):
    """One entry for each function in `rules.RULES`."""

    thresholds: Thresholds
    lesion_tests: LesionTests | None
    equivalence: Equivalence
    hidden_errors: HiddenErrors
    evidence: Evidence
    follow_up: FollowUp | None = None

    @field_validator("lesion_tests", mode="before")
    @classmethod
    def _omitted_on_purpose(cls, entry: object) -> object:
        if entry is None:
            raise ValueError("lesion_tests is empty: give min_p, or write `lesion_tests: omitted`")
        return None if entry == "omitted" else entry
