"""Training scans on the working grid."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from petgate.models.attenuation.patches import Pair
from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import Scatter, blur
from petgate.models.attenuation.physics.networks import TISSUE_FACTOR
from petgate.simulation.acquisition import attenuation_map

#: A scanner blurs the CT to the PET's resolution before it corrects with it.
_CT_BLUR_MM = (5.5, 5.5, 5.5)
#: A slice's CT is no target if over this share of what surely is body, by its uptake, lies in the CT's air.
_MOST_IN_AIR, _SURELY_BODY, _AIR_MU_PER_M = 0.05, 0.7, 0.5
#: Slices without the patient agree with any CT, so a few are not enough.
_FEWEST_WITH_CT = 0.25
_LARGEST_HALF = torch.finfo(torch.float16).max


@dataclass(frozen=True, eq=False)
class Case:
    """Images are (z, x, y) in half precision; `nac` and `ac` are in units of the NAC's typical tissue."""

    grid: Grid
    nac: Tensor
    ac: Tensor
    lesions: Tensor  # True in and next to one
    mu_per_m: Tensor | None
    scatter: Scatter | None = None  # known only in simulation

    @classmethod
    def of(cls, pair: Pair, gain: float = 1.0) -> "Case":
        grid = Grid.about(pair.nac, pair.spacing_mm)
        nac = halved(grid.down(pair.nac).clamp(min=0) / grid.tissue_suv)
        lesions, mu_per_m = torch.zeros(nac.shape, dtype=torch.bool), None
        if pair.lesions is not None:
            lesions = (
                blur(grid.down((pair.lesions > 0).astype(np.float32)), _CT_BLUR_MM, grid.steps_mm) > 0.05
            )
        if pair.ct_hu is not None:
            mu_per_m = halved(
                1000 * blur(grid.down(attenuation_map(pair.ct_hu)), _CT_BLUR_MM, grid.steps_mm).clamp(min=0)
            )
        return cls(grid, nac, _reference(pair, grid, gain), lesions, mu_per_m)

    def at_gain(self, pair: Pair, gain: float) -> "Case":
        return replace(self, ac=_reference(pair, self.grid, gain))

    @property
    def has_ct(self) -> bool:
        return self.slices_with_ct().float().mean().item() >= _FEWEST_WITH_CT

    def slices_with_ct(self) -> Tensor:
        """A CT may end before the PET does, cut off the arms, or show the patient in another position."""
        if self.mu_per_m is None:
            return torch.zeros(len(self.ac), dtype=torch.bool)
        body = self.ac > _SURELY_BODY * TISSUE_FACTOR
        in_air = body & (self.mu_per_m < _AIR_MU_PER_M)
        return in_air.sum((1, 2)) <= _MOST_IN_AIR * body.sum((1, 2))


def _reference(pair: Pair, grid: Grid, gain: float) -> Tensor:
    return halved(grid.down(pair.ac).clamp(min=0) / (gain * grid.tissue_suv))


def halved(image: Tensor) -> Tensor:
    return image.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()
