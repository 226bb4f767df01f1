"""Does the model tell the same story over a patient's visits as the reference?"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.verdict import Value
from petgate.quantify import percist
from petgate.settings import Record

if TYPE_CHECKING:
    from petgate.evaluation.attenuation.scoring import VoiScore

CHANGE_COLUMNS = ["patient", "earlier", "later", "voi", "lesion", "change_ref", "change_pred"]
RESPONSE_COLUMNS = [
    "patient",
    "earlier",
    "later",
    "line",
    "reference",
    "prediction",
    "agree",
    "not_comparable",
]


class ChangeSummary(Record):
    """Per cent change of a VOI's mean between visits."""

    patients: int
    reference: Value
    prediction: Value
    difference: Value
    interval: tuple[Value, Value]
    p: Value
    slope: Value
    intercept: Value


class ResponseSummary(Record):
    patients: int
    comparisons: int
    agreement_percent: Value
    disagreements: tuple[str, ...]


def changes(scores: Sequence["VoiScore"]) -> pd.DataFrame:
    """Per cent change of each VOI's mean, for every pair of a patient's visits."""
    found = []
    for visits in _patients(scores):
        for earlier, later in combinations([visit for visit in visits if visit.status == "scored"], 2):
            before = {(row["voi"], row.get("lesion")): row for row in earlier.rows}
            for row in later.rows:
                key = row["voi"], row.get("lesion")
                if key in before and (row["voi"] != "lesion" or later.lesions_matched):
                    with np.errstate(divide="ignore", invalid="ignore"):
                        moves = [100 * (row[m] / before[key][m] - 1) for m in ("suvmean_ref", "suvmean_pred")]
                    found.append((later.scan.patient, earlier.scan.visit, later.scan.visit, *key, *moves))
    return pd.DataFrame(found, columns=CHANGE_COLUMNS).astype({"lesion": "Int64"})


def responses(scores: Sequence["VoiScore"]) -> pd.DataFrame:
    """The PERCIST category of each later visit against the first, where either image gives one."""
    found = []
    for first, *others in _patients(scores):
        for later in others:
            if first.burdens is None or later.burdens is None:
                continue
            reference, prediction = (
                percist.response(before, after, later.lesions_matched)
                for before, after in zip(first.burdens, later.burdens, strict=True)
            )
            if {reference, prediction} != {percist.Response.NOT_ASSESSABLE}:
                reasons = percist.why_not_comparable(
                    (first.burdens[0].liver_mean, later.burdens[0].liver_mean),
                    (first.scan.uptake_min, later.scan.uptake_min),
                    (first.scan.dose_mbq, later.scan.dose_mbq),
                )
                visits = later.scan.patient, first.scan.visit, later.scan.visit, later.scan.line
                found.append(
                    (*visits, str(reference), str(prediction), reference == prediction, "; ".join(reasons))
                )
    return pd.DataFrame(found, columns=RESPONSE_COLUMNS).astype({"agree": bool})


def summarise_changes(table: pd.DataFrame, vois: Sequence[str]) -> dict[str, ChangeSummary]:
    """The table of `changes`, for each of these VOIs that it has."""
    summaries = {}
    for voi in vois:
        rows = table[table["voi"] == voi]
        if len(rows):
            x, y = rows["change_ref"].to_numpy(float), rows["change_pred"].to_numpy(float)
            reference, prediction = (statistics.by_patient(rows["patient"], values) for values in (x, y))
            fits = np.isfinite(y).all() and np.ptp(x) > 1e-6
            slope, intercept = np.polyfit(x, y, 1) if fits else (math.nan, math.nan)
            summaries[voi] = ChangeSummary(
                patients=reference.size,
                reference=statistics.mean(reference),
                prediction=statistics.mean(prediction),
                difference=statistics.mean(prediction - reference),
                interval=statistics.interval(prediction - reference),
                # As ratios, so that rounding is judged against the uptake and not against a change near 0.
                p=statistics.paired_p(100 + reference, 100 + prediction),
                slope=slope,
                intercept=intercept,
            )
    return summaries


def summarise_responses(table: pd.DataFrame) -> ResponseSummary:
    agreement = statistics.by_patient(table["patient"], 100.0 * table["agree"])
    return ResponseSummary(
        patients=agreement.size,
        comparisons=len(table),
        agreement_percent=statistics.mean(agreement),
        disagreements=tuple(
            f"cohort line {row.line}: {row.reference} in the reference, {row.prediction} in the prediction"
            for row in table[~table["agree"]].itertuples()
        ),
    )


def _patients(scores: Sequence["VoiScore"]) -> Iterator[list["VoiScore"]]:
    """Scores come patient by patient, earliest visit first."""
    return (list(visits) for _, visits in groupby(scores, lambda score: score.scan.patient))
