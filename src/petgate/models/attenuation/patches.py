"""Training pairs, and the patches cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from petgate.models.attenuation.preprocessing import Image, Preprocessing, pad_to
from petgate.quantify.outline import Spacing, body_box, tissue_mask

#: The knee of the intensity transform, as a multiple of typical tissue. Above it errors count relatively.
_KNEE_IN_TISSUE_VALUES = 1.0
#: The share of patches placed where the uptake is, since organs and lesions are a small part of a body.
_SHARE_ON_UPTAKE = 0.5


@dataclass(frozen=True, eq=False)
class Pair:
    """One scan in SUV, axes (x, y, z). Only `physics` learns from the CT and the lesions' map."""

    nac: Image
    ac: Image
    spacing_mm: Spacing
    ct_hu: Image | None = None
    lesions: NDArray[Any] | None = None

    def without_air(self) -> "Pair":
        box = body_box(self.nac, self.spacing_mm)
        return Pair(self.nac[box].copy(), self.ac[box].copy(), self.spacing_mm)


def fit_preprocessing(pairs: Sequence[Pair]) -> Preprocessing:
    def tissue_values(pair: Pair) -> tuple[float, float]:
        tissue = tissue_mask(pair.nac, pair.spacing_mm)
        return float(np.median(pair.nac[tissue])), float(np.median(pair.ac[tissue]))

    nac, ac = _KNEE_IN_TISSUE_VALUES * np.median([tissue_values(pair) for pair in pairs], axis=0)
    x, y, z = np.median([pair.spacing_mm for pair in pairs], axis=0)
    return Preprocessing((float(x), float(y), float(z)), float(nac), float(ac))


class PatchSampler:
    def __init__(self, pairs: Sequence[Pair], preprocessing: Preprocessing, patch: tuple[int, int, int]):
        self._patch = patch
        self._scans: list[Tensor] = []
        self._slice_odds = []
        for pair in pairs:
            nac = preprocessing.encode_nac(preprocessing.to_model_grid(pair.nac, pair.spacing_mm))
            ac = preprocessing.encode_ac(preprocessing.to_model_grid(pair.ac, pair.spacing_mm))
            self._scans.append(pad_to(torch.stack([nac, ac]), patch))
            uptake = preprocessing.decode_ac(ac).double().square().sum((0, 1)).numpy() + 1e-9
            self._slice_odds.append(
                _SHARE_ON_UPTAKE * uptake / uptake.sum() + (1 - _SHARE_ON_UPTAKE) / uptake.size
            )

    def draw(self, count: int, random: np.random.Generator) -> dict[str, Tensor]:
        """Encoded `nac` and `ac` patches, each (count, 1, x, y, z)."""
        patches = torch.stack([self._one(random) for _ in range(count)])
        return {"nac": patches[:, :1], "ac": patches[:, 1:]}

    def _one(self, random: np.random.Generator) -> Tensor:
        index = int(random.integers(len(self._scans)))
        scan, odds = self._scans[index], self._slice_odds[index]
        width, depth, height = self._patch
        x, y = random.integers(scan.shape[1] - width + 1), random.integers(scan.shape[2] - depth + 1)
        z = np.clip(random.choice(odds.size, p=odds) - random.integers(height), 0, scan.shape[3] - height)
        return scan[:, x : x + width, y : y + depth, z : z + height]
