"""Does the model tell the same story over a patient's visits as the reference?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from petgate.cohort.manifest import in_time_order, visits_by_patient
from petgate.cohort.study import Study
from petgate.evaluation import statistics
from petgate.evaluation.verdict import Value
from petgate.models.model import Image
from petgate.quantify import percist
from petgate.quantify.lesion import find_lesions
from petgate.quantify.percist import Assessment, Response
from petgate.quantify.tracking import Site
from petgate.settings import Record, if_known

if TYPE_CHECKING:
    from petgate.evaluation.attenuation.scoring import VoiScore

CHANGE_COLUMNS = ["patient", "earlier", "later", "voi", "lesion", "change_ref", "change_pred"]
RESPONSE_COLUMNS = [
    *("patient", "earlier", "later", "line", "reference", "prediction", "agree"),
    *("not_comparable", "reason_ref", "reason_pred"),
]
_UNORDERED = "neither day nor the visits' names tell which came first"


@dataclass(frozen=True)
class _Part:
    number: int  # in the scan's own mask
    voxels: int
    sums: tuple[float, float]  # of SUV, in the reference and in the prediction


@dataclass(frozen=True)
class VisitReading:
    """What follow-up keeps of a scan. Its lesions are the study's `lesion_parts`."""

    conditions: percist.Conditions
    parts: Mapping[int, _Part]
    sites: Mapping[str, Sequence[Site]]  # by earlier visit
    burdens: tuple[percist.Burden, ...] = ()  # in the reference and in the prediction, unless ...
    lacking: str | None = None  # ... PERCIST needs this of the scan

    @classmethod
    def of(cls, study: Study, prediction: Image | None) -> "VisitReading":
        """`prediction` holds finite SUV on the study's grid."""
        if prediction is None:
            return cls(study.conditions, {}, {}, lacking="a finite prediction")
        ac, factor, sphere = study.ac, study.sul_per_suv, study.liver_sphere
        # Automatic ones include bowel and ureters, which come and go.
        lesions = find_lesions(study.lesion_parts, study.organs, ac.spacing_mm) if study.lesions_drawn else {}
        parts = {
            part: _Part(
                int(one.values(study.lesions).min()),
                int(one.mask.sum()),
                (one.values(ac.array).sum(), one.values(prediction).sum()),
            )
            for part, one in lesions.items()
        }
        reading = cls(study.conditions, parts, study.sites)
        if not study.lesions_drawn:
            return replace(reading, lacking="a lesion mask")
        if factor is None:
            return replace(reading, lacking="sex, weight or height")
        if sphere is None:
            return replace(reading, lacking="a liver mask with room for a 3 cm sphere")
        burdens = (
            percist.measure_burden(image, factor, sphere, lesions, ac.voxel_ml, study.conditions)
            for image in (ac.array, prediction)
        )
        return replace(reading, burdens=tuple(burdens))

    def means(self, parts: Sequence[int]) -> statistics.Values:
        """SUVmean over these parts together, in the reference and in the prediction."""
        own = [self.parts[part] for part in parts]
        return np.sum([one.sums for one in own], axis=0) / sum(one.voxels for one in own)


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
    """Of the follow-up scans to which either image gives a category."""

    patients: int
    comparisons: int
    agreement_percent: Value
    disagreements: tuple[str, ...]
    not_assessable: int | None = if_known()  # the other follow-up scans

    def __str__(self) -> str:
        agreeing, others = self.comparisons - len(self.disagreements), self.not_assessable
        lines = [f"PERCIST agrees in {agreeing} of {self.comparisons} follow-up scans."] * bool(
            self.comparisons
        )
        if others:
            scans = f"{others}{' further' * bool(self.comparisons)} follow-up scan{'s' * (others > 1)}"
            lines.append(f"PERCIST cannot assess {scans}: percist.csv says why.")
        return "\n".join(lines) + "".join(f"\n  {one}" for one in self.disagreements)


def changes(scores: Sequence["VoiScore"]) -> pd.DataFrame:
    """Per cent change of each VOI's mean, for every pair of a patient's visits whose order is known.

    A lesion is named by its number in the earlier visit's mask.
    """
    found = []
    for visits, in_order in _patients(scores):
        for earlier, later in combinations([one for one in visits if in_order and one.status == "scored"], 2):
            for voi, lesion, before, after in _means(earlier, later):
                with np.errstate(divide="ignore", invalid="ignore"):
                    moves = 100 * (after / before - 1)
                found.append((later.scan.patient, earlier.scan.visit, later.scan.visit, voi, lesion, *moves))
    return pd.DataFrame(found, columns=CHANGE_COLUMNS).astype({"lesion": "Int64"})


def responses(scores: Sequence["VoiScore"]) -> pd.DataFrame:
    """A row for every later visit, with its PERCIST category against the first in each image.

    `agree` is empty where neither image gives a category: that is no agreement, and no disagreement.
    """
    found = []
    for (first, *others), in_order in _patients(scores):
        for later in others:
            not_comparable, reference, prediction = _assess(first, later, in_order)
            categories = reference.response, prediction.response
            agree = None if set(categories) == {Response.NOT_ASSESSABLE} else categories[0] == categories[1]
            visits = later.scan.patient, first.scan.visit, later.scan.visit, later.scan.line
            found.append(
                (*visits, *map(str, categories), agree, not_comparable, reference.reason, prediction.reason)
            )
    return pd.DataFrame(found, columns=RESPONSE_COLUMNS).astype({"agree": "boolean"})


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
    """The table of `responses`."""
    assessed = table[table["agree"].notna()]
    agreement = statistics.by_patient(assessed["patient"], 100 * assessed["agree"].to_numpy(float))
    return ResponseSummary(
        patients=agreement.size,
        comparisons=len(assessed),
        agreement_percent=statistics.mean(agreement),
        disagreements=tuple(
            f"cohort line {row.line}: {row.reference} in the reference, {row.prediction} in the prediction"
            for row in disagreeing(table).itertuples()
        ),
        not_assessable=len(table) - len(assessed),
    )


def disagreeing(table: pd.DataFrame) -> pd.DataFrame:
    """Those rows of the table of `responses`."""
    return table[table["reference"] != table["prediction"]]


def _patients(scores: Sequence["VoiScore"]) -> Iterator[tuple[list["VoiScore"], bool]]:
    """Each patient's visits, and whether it is known that the earliest comes first."""
    by_scan = {score.scan: score for score in scores}
    for visits in visits_by_patient(by_scan).values():
        yield [by_scan[scan] for scan in visits], in_time_order(visits) is not None


def _means(
    earlier: "VoiScore", later: "VoiScore"
) -> Iterator[tuple[str, int | None, statistics.Values, statistics.Values]]:
    """Each VOI of both visits: its name, a lesion's number, and each visit's SUVmean in the two images."""
    before, after = (
        {row["voi"]: np.array([row["suvmean_ref"], row["suvmean_pred"]]) for row in one.rows}
        for one in (earlier, later)
    )
    yield from ((voi, None, before[voi], after[voi]) for voi in after if voi in before and voi != "lesion")
    first, second = earlier.reading, later.reading
    if first and second:
        for site in second.sites.get(earlier.scan.visit, ()):
            if site.earlier and site.later:
                number = first.parts[site.earlier[0]].number
                yield "lesion", number, first.means(site.earlier), second.means(site.later)


def _assess(first: "VoiScore", later: "VoiScore", in_order: bool) -> tuple[str, Assessment, Assessment]:
    """Why the scans are not comparable, if so; and what the reference and the prediction show."""
    before, after = first.reading, later.reading
    if before is None or after is None:
        raise ValueError("the studies of a patient with several visits must come through `as_visits`")
    livers = [one.burdens[0].liver_mean if one.burdens else None for one in (before, after)]
    not_comparable = percist.why_not_comparable((livers[0], livers[1]), (before.conditions, after.conditions))
    not_comparable = not_comparable if in_order else _UNORDERED
    lacking = [
        f"the {name} lacks {one.lacking}"
        for name, one in (("baseline", before), ("follow-up", after))
        if one.lacking
    ]
    # Scans that the reference shows not to be comparable do not become so in a prediction.
    if not_comparable or lacking:
        neither = Assessment(Response.NOT_ASSESSABLE, not_comparable or lacking[0])
        return not_comparable, neither, neither
    reference, prediction = (
        percist.assess(old, new, after.sites[first.scan.visit])
        for old, new in zip(before.burdens, after.burdens, strict=True)
    )
    return "", reference, prediction
