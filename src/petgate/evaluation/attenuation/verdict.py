"""The figures that a verdict on attenuation correction carries."""

import math
from typing import get_args

from petgate.evaluation.attenuation.limits import Voi
from petgate.evaluation.verdict import Figure, Verdict
from petgate.settings import Record

_TRACKED = ("me", "nmse", "psnr", "ncc", "nac_nmse", "nac_ncc", "gain_nmse")
_HEADLINE = ("body_me", "lung_me", "liver_me", "lesion_me", "body_nmse")


class VoiSummary(Record):
    """Means over patients."""

    patients: int
    me: Figure
    me_sd: Figure
    nmse: Figure
    psnr: Figure  # with the policy's cap on each scan
    psnr_uncapped: Figure
    ncc: Figure
    nac_me: Figure
    nac_nmse: Figure
    nac_psnr: Figure
    nac_ncc: Figure
    gain_nmse: Figure  # of NAC times the one factor that suits this hold-out's bodies best


class ChangeSummary(Record):
    """Per cent change of a VOI's mean between visits."""

    patients: int
    reference: Figure
    prediction: Figure
    difference: Figure
    interval: tuple[Figure, Figure]
    p: Figure
    slope: Figure
    intercept: Figure


class ResponseSummary(Record):
    patients: int
    comparisons: int
    agreement_percent: Figure
    disagreements: tuple[str, ...]


class AttenuationVerdict(Verdict):
    task: str = "attenuation"
    summary: dict[str, VoiSummary]
    change: dict[str, ChangeSummary]
    percist: ResponseSummary

    @property
    def psnr_cap_db(self) -> float:
        return float(self.rules["thresholds"]["psnr_cap_db"])

    def figures(self) -> dict[str, float]:
        by_voi = {
            f"{voi}_{name}": getattr(self.summary[voi], name) if voi in self.summary else math.nan
            for voi in get_args(Voi)
            for name in _TRACKED
        }
        return by_voi | {"percist_agreement": self.percist.agreement_percent}

    def headline(self) -> dict[str, float]:
        lowest = {"lowest_psnr": min(row.psnr for row in self.summary.values())} if self.summary else {}
        return {name: value for name, value in self.figures().items() if name in _HEADLINE} | lowest
