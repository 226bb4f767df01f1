"""The figures that a verdict on FEPU labelling carries. All are in per cent."""

import math

from petgate.evaluation.verdict import Figure, Verdict
from petgate.settings import Record

#: The model's own labels, beside those of each source alone.
SELECTIVE = "selective"
NAMES = {
    SELECTIVE: "Selective",
    "pet": "PET",
    "ct": "CT",
    "pet_ct": "PET-CT",
    "position": "Image position",
    "atlas_position": "Atlas position",
}
_HEADLINE = ("accuracy", "balanced_accuracy", "heart_recall", "lesions_hidden", "position_accuracy")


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


class FepuVerdict(Verdict):
    task: str = "fepu"
    confusions: dict[str, Confusion]  # SELECTIVE, each source and each baseline
    selection: dict[str, dict[str, int]]
    #: The same, from the paper's protocol inside the hold-out. It has no part in the verdict.
    two_fold: dict[str, Confusion]
    other_called_organ: Figure
    lesions: int
    lesions_hidden: Figure
    sphere_in_liver: Figure

    def figures(self) -> dict[str, float]:
        own = self.confusions[SELECTIVE]
        return {
            "accuracy": own.accuracy,
            "balanced_accuracy": own.balanced_accuracy,
            "other_called_organ": self.other_called_organ,
            "lesions_hidden": self.lesions_hidden,
            "sphere_in_liver": self.sphere_in_liver,
            **{f"{truth}_recall": own.recall(truth) for truth in own.counts},
            **{
                f"{name}_accuracy": self.confusions[name].accuracy if name in self.confusions else math.nan
                for name in NAMES
                if name != SELECTIVE
            },
        }

    def headline(self) -> dict[str, float]:
        return {name: value for name, value in self.figures().items() if name in _HEADLINE}
