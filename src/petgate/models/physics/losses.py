"""Training scans on the working grid, and what a reading of a slab of one is held to."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, avg_pool3d, smooth_l1_loss

from petgate.models.physics.grid import Grid, enclosed_air
from petgate.models.physics.inversion import ScanProtocol, Scatter
from petgate.models.physics.network import TISSUE_FACTOR, Reading, slab_at
from petgate.models.training import Pair
from petgate.tomography.filters import blur
from petgate.tomography.scanner import WATER_MU_PER_MM, attenuation_map

#: A scanner blurs the CT to the PET's resolution before it corrects with it.
_CT_BLUR_MM = (5.5, 5.5, 5.5)
#: A slice's CT is no target if over this share of what surely is body, by its uptake, lies in the CT's air.
_MOST_IN_AIR, _SURELY_BODY, _AIR_MU_PER_M = 0.05, 0.7, 0.5
#: Slices without the patient agree with any CT, so a few are not enough.
_FEWEST_WITH_CT = 0.25
_LARGEST_HALF = torch.finfo(torch.float16).max

_LOW_SUV, _LOCAL_MM = 0.2, (8.0, 18.0, 18.0)
_EXPOSURE_MM, _EXPOSED_WEIGHT = (10.0, 60.0, 60.0), 4.0
#: Lesions are a thousandth of a body, and half of the gate.
_LESION_WEIGHT = 20.0
#: Well inside what the default gate calls an invented focus, and an invented lesion.
_FOCUS_SUV, _FOCUS_FACTOR, _FOCUS_WEIGHT = 0.9, 1.35, 200.0
#: Past this loss a slab's foci count for less and less, or one bad slab would drown all else.
_FOCUS_KNEE = 0.1
#: Weights are summed over a slab as if it held this share of body, so that the legs count for little.
_USUAL_WEIGHT = 0.5
#: Errors that a whole slab shares give noisy gradients. Given more weight, they slow all the learning.
_LINES_WEIGHT, _FACTOR_WEIGHT, _IMAGE_WEIGHT = 0.15, 0.08, 0.25


@dataclass(frozen=True, eq=False)
class Case:
    """Images are (z, x, y); `nac` and `ac` are in units of the NAC's typical tissue."""

    grid: Grid
    protocol: ScanProtocol
    suv: float  # of one unit of `ac`
    nac: Tensor
    ac: Tensor
    lesions: Tensor  # True in and next to one
    mu_per_m: Tensor
    airy: Tensor  # True in lung and gas
    with_ct: Tensor  # for each slice, whether `mu_per_m` can be learned from
    scatter: Scatter | None = None  # known only in simulation

    @classmethod
    def of(cls, pair: Pair, protocol: ScanProtocol, gain: float = 1.0) -> "Case":
        """In half precision, so that a cohort fits in memory. `gain` is as in `Calibration`."""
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
            airy = enclosed_air(mu_per_mm) & with_ct[:, None, None]
        return cls(grid, protocol, gain * grid.tissue_suv, nac, ac, lesions, mu_per_m, airy, with_ct)

    def rescaled(self, gain: float) -> "Case":
        return replace(self, suv=self.suv * gain, ac=_halved(self.ac.float() / gain))

    def attenuation(self, otherwise: Tensor) -> Tensor:
        """Per mm, as (z, x, y): the CT's in the slices that have one, and `otherwise` in the rest."""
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
            self.grid,
            self.protocol,
            self.suv,
            nac,
            ac,
            lesions,
            mu_per_m,
            airy,
            self.with_ct[z].to(device),
            scatter,
        )


def _slices_with_ct(ac: Tensor, mu_per_m: Tensor) -> Tensor:
    """A CT may end before the PET does, cut off the arms, or show the patient in another position."""
    body = ac > _SURELY_BODY * TISSUE_FACTOR
    in_air = body & (mu_per_m < _AIR_MU_PER_M)
    agrees = in_air.sum((1, 2)) <= _MOST_IN_AIR * body.sum((1, 2))
    return agrees & (agrees.float().mean() >= _FEWEST_WITH_CT)


def _halved(image: Tensor) -> Tensor:
    return image.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()


def anatomy_losses(reading: Reading, target: Reading, slab: Case) -> dict[str, Tensor]:
    """Voxel by voxel, along each line, and in the factor that each voxel will get."""
    projector, importance = slab.grid.projector(slab.nac.device), importance_of(slab)
    lines, true_lines = (
        projector.project(projector.pixels(part.mu_per_mm)) * slab.grid.pixel_mm for part in (reading, target)
    )
    factor, true_factor = (projector.backproject(torch.exp(-part)).log() for part in (lines, true_lines))
    error = _huber((reading.mu_per_mm - target.mu_per_mm) / WATER_MU_PER_MM, 0.15)
    return {
        "mu": 2 * error.mean() + _weighted(error, importance),
        "lines": _LINES_WEIGHT * _huber(lines - true_lines, 0.03).mean(),
        "factor": _FACTOR_WEIGHT
        * _weighted(_huber(factor - true_factor, 0.03), projector.pixels(importance)),
        "scatter": 0.15 * _huber(reading.log_odds - target.log_odds, 0.1).mean()
        + 0.05 * _huber(reading.log_radial_mm - target.log_radial_mm, 0.1).mean(),
    }


def image_losses(activity: Tensor, before: Tensor, slab: Case) -> dict[str, Tensor]:
    """Relative to the uptake about each voxel, and above all against a false or lost focus.

    Gas in the gut looks like uptake in a NAC. Where the two cannot be told apart, the last term makes the
    network answer between them, rather than with the likelier one.

    Args:
        activity: The network's answer, (z, x, y) in the unit of `slab.ac`.
        before: Likewise, the physics' answer that it started from.
        slab: Holds the reference.
    """
    # Smoothed, or the scale would carry the reference's noise and bias the fit low.
    scale = blur(slab.ac + before, _LOCAL_MM, slab.grid.steps_mm) / 2 + _LOW_SUV / slab.suv
    error, weights = (activity - slab.ac) / scale, importance_of(slab) + _LESION_WEIGHT * slab.lesions + 0.05
    low, high = (slab.suv * end(activity, slab.ac) for end in (torch.minimum, torch.maximum))
    past_both_limits = (high - torch.maximum(low + _FOCUS_SUV, low * _FOCUS_FACTOR)).clamp(0, 2)
    foci = _FOCUS_WEIGHT * avg_pool2d(past_both_limits, 2, 1).square().mean()
    terms = {
        "voxels": 2 * _weighted(_huber(error, 0.2), weights),
        "means": avg_pool3d((error * weights)[None], 4).abs().mean() / _USUAL_WEIGHT / 2,
        "foci": _FOCUS_KNEE * torch.log1p(foci / _FOCUS_KNEE),
    }
    return {name: _IMAGE_WEIGHT * term for name, term in terms.items()}


def importance_of(case: Case) -> Tensor:
    """1 in the body and 0 around it; 3 in lung, gas and organs; more in lesions and beside hot organs."""
    suv = case.suv * case.ac.float()
    body = (suv / _LOW_SUV - 0.5).clamp(0, 1)
    # What is cold beside a bladder or a brain gets their counts, if its attenuation is wrong.
    exposed = (blur(suv, _EXPOSURE_MM, case.grid.steps_mm) - 0.5 * suv - 1).clamp(0, 4)
    return (
        _EXPOSED_WEIGHT * exposed * (1 + case.airy)
        + body
        + (suv - 1).clamp(0, 2)
        + 2 * case.airy
        + _LESION_WEIGHT * case.lesions
    )


def _huber(error: Tensor, knee: float) -> Tensor:
    return smooth_l1_loss(error, error.new_zeros(()).expand_as(error), reduction="none", beta=knee)


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).mean() / _USUAL_WEIGHT
