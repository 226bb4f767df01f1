"""Training scans on the working grid, and slabs of them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from petgate.models.attenuation.patches import Pair
from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import Scatter, blur
from petgate.models.attenuation.physics.network import TISSUE_FACTOR, slab_at
from petgate.simulation.acquisition import WATER_MU_PER_MM, attenuation_map

#: A scanner blurs the CT to the PET's resolution before it corrects with it.
_CT_BLUR_MM = (5.5, 5.5, 5.5)
#: A slice's CT is no target if over this share of what surely is body, by its uptake, lies in the CT's air.
_MOST_IN_AIR, _SURELY_BODY, _AIR_MU_PER_M = 0.05, 0.7, 0.5
#: Slices without the patient agree with any CT, so a few are not enough.
_FEWEST_WITH_CT = 0.25
_LARGEST_HALF = torch.finfo(torch.float16).max
_WITHIN_A_SLICE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Case:
    """Images are (z, x, y); `nac` and `ac` are in units of the NAC's typical tissue."""

    grid: Grid
    suv: float  # of one unit of `ac`
    nac: Tensor
    ac: Tensor
    lesions: Tensor  # True in and next to one
    mu_per_m: Tensor
    airy: Tensor  # True in lung and gas
    with_ct: Tensor  # for each slice, whether `mu_per_m` can be learned from
    scatter: Scatter | None = None  # known only in simulation

    @classmethod
    def of(cls, pair: Pair, gain: float = 1.0) -> "Case":
        """In half precision, so that a cohort fits in memory."""
        grid = Grid.about(pair.nac, pair.spacing_mm)
        nac = _halved(grid.down(pair.nac).clamp(min=0) / grid.tissue_suv)
        ac = _halved(grid.down(pair.ac).clamp(min=0) / (gain * grid.tissue_suv))
        lesions = airy = torch.zeros(nac.shape, dtype=torch.bool)
        mu_per_m, with_ct = torch.zeros_like(nac), torch.zeros(len(nac), dtype=torch.bool)
        if pair.lesions is not None:
            mask = (pair.lesions > 0).astype(np.float32)
            lesions = blur(grid.down(mask), _CT_BLUR_MM, grid.steps_mm) > 0.05
        if pair.ct_hu is not None:
            mu_per_mm = blur(grid.down(attenuation_map(pair.ct_hu)), _CT_BLUR_MM, grid.steps_mm).clamp(min=0)
            mu_per_m = _halved(1000 * mu_per_mm)
            with_ct = _slices_with_ct(ac, mu_per_m)
            airy = _airy(mu_per_mm) & with_ct[:, None, None]
        return cls(grid, gain * grid.tissue_suv, nac, ac, lesions, mu_per_m, airy, with_ct)

    def rescaled(self, gain: float) -> "Case":
        return replace(self, suv=self.suv * gain, ac=_halved(self.ac.float() / gain))

    def attenuation(self, otherwise: Tensor) -> Tensor:
        """Per mm: the CT's, in the slices that have one."""
        return (self.mu_per_m / 1000).where(self.with_ct[:, None, None], otherwise)

    def slab(self, first: int, shift: tuple[int, int], device: torch.device) -> "Case":
        """In full precision, and rolled by `shift` pixels."""
        z = slab_at(first, len(self.nac))
        nac, ac, lesions, mu_per_m, airy = (
            image[z].roll(shift, (1, 2)).to(device).float()
            for image in (self.nac, self.ac, self.lesions, self.mu_per_m, self.airy)
        )
        scatter = self.scatter and replace(self.scatter, odds=self.scatter.odds[z].to(device))
        return Case(
            self.grid, self.suv, nac, ac, lesions, mu_per_m, airy, self.with_ct[z].to(device), scatter
        )


def _slices_with_ct(ac: Tensor, mu_per_m: Tensor) -> Tensor:
    """A CT may end before the PET does, cut off the arms, or show the patient in another position."""
    body = ac > _SURELY_BODY * TISSUE_FACTOR
    in_air = body & (mu_per_m < _AIR_MU_PER_M)
    agrees = in_air.sum((1, 2)) <= _MOST_IN_AIR * body.sum((1, 2))
    return agrees & (agrees.float().mean() >= _FEWEST_WITH_CT)


def _airy(mu_per_mm: Tensor) -> Tensor:
    """What tissue encloses. A bed's shell is thinner than that, once blurred."""
    dense = (mu_per_mm > 0.75 * WATER_MU_PER_MM).numpy()
    spaces, _ = ndimage.label(~dense, _WITHIN_A_SLICE)
    return torch.from_numpy(~dense & (spaces != spaces[:, :1, -1:]))


def _halved(image: Tensor) -> Tensor:
    return image.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()
