"""The right label of a region, from a cohort's masks. Prediction never comes here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.models.fepu.labels import CLASSES, ORGANS, Label


@dataclass(frozen=True, eq=False)
class Truth:
    """Masks on the PET's grid."""

    labels: NDArray[np.uint8]  # a `Label`, or 0 where the masks name none
    lesions: NDArray[Any]

    @classmethod
    def of(cls, regions: NDArray[Any] | None, organs: NDArray[Any] | None, lesions: NDArray[Any]) -> "Truth":
        """From `regions` if there are any, else from `organs`. A lesion is `other` wherever it lies."""
        known, wanted = (organs, ORGANS) if regions is None else (regions, tuple(Label))
        labels = np.zeros(lesions.shape, np.uint8)
        if known is not None:
            named = np.isin(known, wanted)
            labels[named] = known[named]
        labels[(lesions > 0) | (labels == Label.BONE)] = Label.OTHER
        return cls(labels, lesions)

    def label(self, voxels: tuple[NDArray[np.intp], ...], pet: NDArray[Any]) -> Label:
        """The label that holds most of the region's uptake.

        Blur makes a hot organ's region larger than the organ, so hot voxels count for more, and
        unnamed ones for half.
        """
        votes = np.bincount(self.labels[voxels], pet[voxels].astype(np.float64) ** 2, max(Label) + 1)
        votes[Label.OTHER] += votes[0] / 2
        return CLASSES[int(votes[list(CLASSES)].argmax())]
