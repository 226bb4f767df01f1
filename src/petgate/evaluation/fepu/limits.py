"""What a policy for FEPU labelling holds. The code has no defaults for its limits."""

from typing import Annotated

from pydantic import Field

from petgate.settings import Record

Percent = Annotated[float, Field(ge=0, le=100)]


class Accuracy(Record):
    min_percent: Percent
    min_balanced_percent: Percent


class HiddenDisease(Record):
    max_other_called_organ_percent: Percent
    max_lesions_hidden_percent: Percent


class Evidence(Record):
    min_patients: Annotated[int, Field(ge=2)]
    min_regions_per_class: Annotated[int, Field(ge=1)]
    min_lesions: Annotated[int, Field(ge=1)]


class Rules(Record):
    """One entry for each function in `gate.RULES`."""

    accuracy: Accuracy
    hidden_disease: HiddenDisease
    evidence: Evidence
