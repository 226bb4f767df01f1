"""Scoring labels against a cohort's masks: a row for each scan, each region and each lesion."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from petgate.cohort.leakage import Overlap
from petgate.cohort.study import Study
from petgate.evaluation import statistics
from petgate.evaluation.fepu.gallery import SELECTIVE, Projection, ProjectionGallery
from petgate.evaluation.gate import Limits, Scores
from petgate.evaluation.intervals import share_over
from petgate.evaluation.subgroups import Subgroups
from petgate.evaluation.task import Row
from petgate.imaging.labels import CLASSES, SUSPECT, Label, Organ
from petgate.models.fepu.features import BASELINES, SOURCES
from petgate.models.fepu.model import Labelling
from petgate.models.fepu.regions import Truth
from petgate.models.model import Prediction
from petgate.quantify.lesion import find_lesions
from petgate.settings import Record

_SCAN = ("patient", "visit", "line")
_COUNTS = ("regions", "wrong", "other", "other_called_organ", "lesions", "lesions_hidden")
ALONE = (*SOURCES, *BASELINES)
TABLE_COLUMNS = {
    "metrics": (*_SCAN, "labelled", "reference", "threshold_suv", "sphere_in_liver", *_COUNTS),
    "regions": (*_SCAN, "truth", "label", "probability", "doubted", "source", *ALONE, "volume_ml"),
    "lesions": (*_SCAN, "lesion", "volume_ml", "suvpeak", "shown_percent", "hidden", "hidden_as", "site"),
}
WORDS = [label.word for label in CLASSES]
#: Two models cut a scan into different regions, so rates are compared, and not region with region.
RATES = {
    "the share of regions labelled wrongly": ("wrong", "regions"),
    "the share of other called an organ": ("other_called_organ", "other"),
    "the share of lesions hidden": ("lesions_hidden", "lesions"),
}


class Confusion(Record):
    counts: dict[str, dict[str, int]]  # of regions, by truth and then by label

    def size(self, truth: str | None = None) -> int:
        return sum(sum(row.values()) for name, row in self.counts.items() if truth in (None, name))

    def recall(self, truth: str) -> float:
        return 100 * self.counts[truth][truth] / self.size(truth) if self.size(truth) else math.nan

    @property
    def accuracy(self) -> float:
        right = sum(row[truth] for truth, row in self.counts.items())
        return 100 * right / self.size() if self.size() else math.nan

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        recalls = [self.recall(truth) for truth in self.counts if self.size(truth)]
        return sum(recalls) / len(recalls) if recalls else math.nan


@dataclass(frozen=True)
class RegionScore:
    """Of one scan."""

    scan: Row
    regions: list[Row]
    lesions: list[Row]


class RegionScorer:
    """Finds a study's truth once; then scores any number of labellings of it."""

    def __init__(self, study: Study, limits: Limits) -> None:
        self.study, self._truth = study, Truth.in_study(study)
        self._lesions = find_lesions(study.lesions, study.organs, study.ac.spacing_mm)

    def score(self, prediction: Prediction | None) -> RegionScore:
        """`prediction` is None for a scan that the model refused."""
        study, labelling = self.study, prediction and prediction.labelling
        key: Row = {"patient": study.scan.patient, "visit": study.scan.visit, "line": study.scan.line}
        row: Row = {"labelled": False, "sphere_in_liver": math.nan}
        regions, threshold_suv = [], math.inf
        if labelling:
            reference, box = labelling.survey.reference, labelling.survey.images.box
            threshold_suv = reference.threshold_suv
            regions = [key | region for region in self._region_rows(labelling)]
            row |= {"labelled": True, "reference": reference.site, "threshold_suv": threshold_suv}
            if reference.site == "liver" and (study.organs == Organ.LIVER).any():
                healthy = (study.organs[box] == Organ.LIVER) & (study.lesions[box] == 0)
                row["sphere_in_liver"] = float(healthy[reference.voxels].all())
        labels = prediction.voxels if prediction else np.zeros(study.organs.shape, np.uint8)
        lesions = [key | lesion for lesion in self._lesion_rows(labels, threshold_suv)]
        other = [region for region in regions if region["truth"] == Label.OTHER.word]
        counts = (
            len(regions),
            sum(region["label"] != region["truth"] for region in regions),
            len(other),
            sum(region["label"] != Label.OTHER.word for region in other),
            len(lesions),
            sum(lesion["hidden"] for lesion in lesions),
        )
        return RegionScore(key | row | dict(zip(_COUNTS, counts, strict=True)), regions, lesions)

    def gallery(self, prediction: Prediction | None, score: RegionScore) -> "ProjectionGallery":
        if not (labelling := prediction and prediction.labelling):
            return ProjectionGallery()
        truth = self._truth.cut(labelling.survey.images.box)
        example = labelling.survey.example(truth, self.study.scan.patient)
        projection = Projection.of(self.study, truth, labelling, score.scan, score.lesions)
        return ProjectionGallery((projection,), (example,) if example else (), labelling.recipe)

    def details(self, prediction: Prediction | None, score: RegionScore) -> dict[str, list[Row]]:
        return {}

    def _region_rows(self, labelling: Labelling) -> list[Row]:
        images = labelling.survey.images
        truth = self._truth.cut(images.box)
        return [
            {
                "truth": truth.label(region.voxels, images.pet).word,
                "label": given.label.word,
                "probability": given.probability,
                "doubted": given.doubted and given.doubted.word,
                "source": given.source,
                "volume_ml": region.voxels[0].size * images.voxel_ml,
            }
            | {name: label.word for name, label in (given.alone or {}).items()}
            for region, given in zip(labelling.survey.regions, labelling.classifications, strict=True)
            if not region.in_bone
        ]

    def _lesion_rows(self, labels: NDArray[np.uint8], threshold_suv: float) -> list[Row]:
        """The lesions with a voxel above the model's threshold, or a peak above the true one.

        The second keeps a model from losing lesions for free by setting its threshold high.
        """
        pet, rows = self.study.ac.array, []
        true_suv = self.study.threshold_suv or math.inf
        for number, lesion in self._lesions.items():
            suv, peak = lesion.values(pet), lesion.measure(pet).suvpeak
            above = suv >= threshold_suv
            if not above.any() and peak >= true_suv:
                above = suv >= min(true_suv, suv.max())
            if not above.any():
                continue
            given = labels[lesion.box][lesion.mask][above]
            shown = float(np.isin(given, SUSPECT).mean())
            commonest = int(np.bincount(given[~np.isin(given, SUSPECT)], minlength=1).argmax())
            rows.append(
                {
                    "lesion": number,
                    "volume_ml": given.size * self.study.ac.voxel_ml,
                    "suvpeak": peak,
                    "shown_percent": 100 * shown,
                    "hidden": shown < 0.5,
                    "hidden_as": None if shown >= 0.5 else Label(commonest).word if commonest else "nothing",
                    "site": lesion.site(self.study.organs),
                }
            )
        return rows


@dataclass(frozen=True, eq=False)
class RegionScores(Scores):
    """Its tables are `metrics`, `regions` and `lesions`."""

    @classmethod
    def collect(cls, scans: Sequence[RegionScore], limits: Limits, overlap: Overlap) -> Self:
        rows = {
            "metrics": [scan.scan for scan in scans],
            "regions": [row for scan in scans for row in scan.regions],
            "lesions": [row for scan in scans for row in scan.lesions],
        }
        return cls(
            {name: pd.DataFrame(rows[name], columns=TABLE_COLUMNS[name]) for name in rows}, limits, overlap
        )

    def confusions(self) -> dict[str, Confusion]:
        """The model's, and that of each source and baseline that labelled any region."""
        return {SELECTIVE: self.confusion()} | {
            name: one for name in ALONE if (one := self.confusion(name)).size()
        }

    def confusion(self, column: str = "label") -> Confusion:
        """Over the regions that this source, or the model as a whole, gave a label."""
        rows = self.tables["regions"].dropna(subset=column)
        return confusion(rows["truth"], rows[column])

    def percent(self, count: str, of: str) -> float:
        total = self.metrics[of].sum()
        return float(100 * self.metrics[count].sum() / total) if total else math.nan

    def interval(self, count: str, of: str) -> tuple[float, float]:
        """95%, by patient: the regions of one patient are not independent."""
        return share_over(self.metrics["patient"], self.metrics[count], self.metrics[of])[1:]

    @cached_property
    def subgroups(self) -> Subgroups:
        regions, lesions = self.tables["regions"], self.tables["lesions"]
        regions = regions.assign(error=100.0 * (regions["label"] != regions["truth"]))
        lesions = lesions.assign(
            error=100 * lesions["hidden"].astype(float),
            lesion_size=lesions["volume_ml"].astype(float),
            lesion_site=lesions["site"].astype(object),
        )
        parts = {
            "regions_labelled_wrongly": regions,
            "other_called_an_organ": regions[regions["truth"] == Label.OTHER.word],
            "lesions_hidden": lesions,
        }
        rows = pd.concat([part.assign(voi=name) for name, part in parts.items()], ignore_index=True)
        return Subgroups.of(rows, self.details.get("covariates"), shares=True)

    def selection(self) -> dict[str, dict[str, int]]:
        """The paper's table II: for each label given, how often each source decided it."""
        regions = self.tables["regions"]
        return {
            word: {s: int(((regions["label"] == word) & (regions["source"] == s)).sum()) for s in SOURCES}
            for word in WORDS
        }


def confusion(truths: Iterable[str], labels: Iterable[str]) -> Confusion:
    counts = {truth: dict.fromkeys(WORDS, 0) for truth in WORDS}
    for truth, label in zip(truths, labels, strict=True):
        counts[truth][label] += 1
    return Confusion(counts=counts)


def paired_errors(challenger: pd.DataFrame, champion: pd.DataFrame) -> statistics.Pairs:
    """Each patient's error rates, from the two `metrics` tables."""
    errors = {}
    for name, (count, of) in RATES.items():
        sums = [table.groupby("patient")[[count, of]].sum() for table in (challenger, champion)]
        rates = pd.concat([100 * one[count] / one[of] for one in sums], axis=1).dropna().to_numpy(float)
        errors[name] = rates[:, 0], rates[:, 1]
    return errors
