"""A hold-out's scores together, and the paper's tables from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from petgate.evaluation.fepu.scoring import COLUMNS, ScanScore
from petgate.evaluation.fepu.verdict import Confusion
from petgate.evaluation.leakage import Overlap
from petgate.models.fepu.features import SOURCES
from petgate.models.fepu.labels import CLASSES

WORDS = [label.word for label in CLASSES]
_RESAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Scores:
    metrics: pd.DataFrame
    regions: pd.DataFrame
    lesions: pd.DataFrame
    overlap: Overlap

    @classmethod
    def collect(cls, scans: Sequence[ScanScore], overlap: Overlap) -> "Scores":
        return cls(
            pd.DataFrame([scan.scan for scan in scans], columns=COLUMNS["metrics"]),
            pd.DataFrame([row for scan in scans for row in scan.regions], columns=COLUMNS["regions"]),
            pd.DataFrame([row for scan in scans for row in scan.lesions], columns=COLUMNS["lesions"]),
            overlap,
        )

    @property
    def patients(self) -> int:
        return int(self.metrics["patient"].nunique())

    def confusion(self, column: str = "label") -> Confusion:
        """Over the regions that this source, or the model as a whole, gave a label."""
        rows = self.regions.dropna(subset=column)
        return confusion(rows["truth"], rows[column])

    def percent(self, count: str, of: str) -> float:
        total = self.metrics[of].sum()
        return float(100 * self.metrics[count].sum() / total) if total else math.nan

    def interval(self, count: str, of: str) -> tuple[float, float]:
        """95%, by resampling patients: the regions of one patient are not independent."""
        sums = self.metrics.groupby("patient")[[count, of]].sum().to_numpy(float)
        drawn = sums[np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))].sum(axis=1)
        drawn = drawn[drawn[:, 1] > 0]
        if len(sums) < 2 or not drawn.size:
            return math.nan, math.nan
        low, high = np.percentile(100 * drawn[:, 0] / drawn[:, 1], (2.5, 97.5))
        return float(low), float(high)

    def selection(self) -> dict[str, dict[str, int]]:
        """The paper's table II: for each label given, how often each source decided it."""
        regions = self.regions
        return {
            word: {s: int(((regions["label"] == word) & (regions["source"] == s)).sum()) for s in SOURCES}
            for word in WORDS
        }


def confusion(truths: Iterable[str], labels: Iterable[str]) -> Confusion:
    counts = {truth: dict.fromkeys(WORDS, 0) for truth in WORDS}
    for truth, label in zip(truths, labels, strict=True):
        counts[truth][label] += 1
    return Confusion(counts=counts)
