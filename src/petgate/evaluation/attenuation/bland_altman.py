"""Agreement of lesions' SUV, metabolic tumour volume (MTV) and total lesion glycolysis (TLG)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from petgate.evaluation.attenuation.detection import detections_of
from petgate.evaluation.gate import Scores
from petgate.evaluation.intervals import LimitsOfAgreement, limits_of_agreement, share_over
from petgate.evaluation.statistics import Estimate, Values

#: The fall and the rise in a tumour's SUV that scanning it again seldom exceeds (Lodge 2017).
REPEATABILITY_PERCENT = -25.0, 33.0


@dataclass(frozen=True, eq=False)
class BlandAltman:
    name: str
    unit: str
    means: Values  # of the two images
    differences: Values  # prediction less reference, in per cent of the reference: negative reads low
    limits: LimitsOfAgreement
    repeatable: Estimate | None  # of an SUV: the per cent of differences within REPEATABILITY_PERCENT

    @classmethod
    def of(cls, name: str, unit: str, rows: pd.DataFrame, column: str) -> "BlandAltman":
        reference, prediction = (rows[f"{column}_{side}"].to_numpy(float) for side in ("ref", "pred"))
        differences = 100 * (prediction / reference - 1)
        within = differences == np.clip(differences, *REPEATABILITY_PERCENT)
        repeatable = share_over(rows["patient"], within) if unit == "SUV" else None
        limits = limits_of_agreement(rows["patient"], differences)
        return cls(name, unit, (reference + prediction) / 2, differences, limits, repeatable)


def agreements(scores: Scores) -> Iterator[BlandAltman]:
    """Of single lesions; and then of each scan's total MTV and TLG."""
    lesions = scores.metrics[(scores.metrics["voi"] == "lesion") & (scores.metrics["status"] == "scored")]
    if not len(lesions):
        return
    for name in ("SUVmax", "SUVpeak", "SUVmean"):
        yield BlandAltman.of(name, "SUV", lesions, name.lower())
    if (rows := detections_of(scores)) is not None:
        rows = rows.dropna(subset="lesion")
        totals = rows.groupby(["patient", "line"], sort=False).sum().reset_index()
        for start, table in (("", rows), ("Total ", totals)):
            yield BlandAltman.of(f"{start}MTV", "mL", table, "mtv")
            yield BlandAltman.of(f"{start}TLG", "SUV × mL", table, "tlg")
