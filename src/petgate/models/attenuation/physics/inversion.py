"""The activity that, attenuated and scattered, would have given this NAC image.

Reprojecting the NAC does not restore the scanner's sinogram: no image explains attenuated data, so part of
it was lost in the reconstruction. Each round simulates the scan of the present estimate, which supplies
the lost part, and corrects the rest by how far the simulated NAC lies from the real one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from petgate.models.attenuation.physics.grid import MATRIX, Grid
from petgate.models.attenuation.physics.tomography import VIEWS, Osem, tomograph_on
from petgate.simulation.acquisition import FWHM_PER_SIGMA

_ROUNDS = 4
#: A typical scanner's. They shape only how OSEM converges, and the network learns a site's departure.
_SCATTER_AXIAL_MM, _RANDOMS_PER_COUNT, _FILTER_MM = 40.0, 0.18, (4.5, 6.0, 6.0)
_UNBLURRING_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Scatter:
    odds: Tensor  # for each slice, scattered counts per unscattered one
    radial_mm: float  # how far they spread, as a full width at half maximum


@dataclass(frozen=True, eq=False)
class Inversion:
    """Each (z, x, y)."""

    activity: Tensor
    factor: Tensor  # by which attenuation dims each voxel
    unexplained: Tensor  # what the simulated NAC still lacks, times that factor


@torch.no_grad()
def invert(nac: Tensor, mu_per_mm: Tensor, scatter: Scatter, grid: Grid) -> Inversion:
    tomograph = tomograph_on(nac.device)
    radial = gaussian(MATRIX, scatter.radial_mm / grid.pixel_mm).T.to(nac.device)
    axial = gaussian(len(nac), _SCATTER_AXIAL_MM / grid.slice_mm).T.to(nac.device)

    def scattered(trues: Tensor) -> Tensor:
        return (radial @ (trues * scatter.odds).view(VIEWS, MATRIX, -1)).flatten(0, 1) @ axial

    def filtered(image: Tensor) -> Tensor:
        return blur(image, _FILTER_MM, grid.steps_mm)

    sharp = nac = nac.clamp(min=0)
    for _ in range(_UNBLURRING_ROUNDS):
        sharp = sharp * nac / (filtered(sharp) + 1e-6)
    target = tomograph.pixels(sharp)
    # Zeros were cropped or masked away: they say nothing of the counts there.
    known = target > 0
    survival = torch.exp(-grid.pixel_mm * tomograph.project(tomograph.pixels(mu_per_mm)))
    corrected, uncorrected = Osem(tomograph, survival), Osem(tomograph, torch.ones_like(survival[:, :1]))

    counts = tomograph.project(target)
    randoms = _RANDOMS_PER_COUNT * counts.mean()
    background = scattered(counts / (1 + scatter.odds))
    activity, adjustment = corrected(counts, background), torch.zeros_like(counts)
    for done in range(_ROUNDS):
        trues = survival * tomograph.project(activity)
        background = scattered(trues)
        counts = (trues + background + adjustment).clamp_(min=0)
        missing = (target - uncorrected(counts + randoms, randoms)) * known
        error = tomograph.project(missing)
        activity = corrected((counts + error).clamp_(min=0) + randoms, background + randoms)
        if done:  # the first error is the poor start's, and need not be kept
            adjustment += error

    factor = 1 / tomograph.mean_over_lines(survival)
    return Inversion(
        filtered(tomograph.image(activity)),
        tomograph.image(factor),
        filtered(tomograph.image(missing * factor)),
    )


def attenuation_factor(mu_per_mm: Tensor, grid: Grid) -> Tensor:
    """By which attenuation dims each voxel."""
    tomograph = tomograph_on(mu_per_mm.device)
    survival = torch.exp(-grid.pixel_mm * tomograph.project(tomograph.pixels(mu_per_mm)))
    return tomograph.image(1 / tomograph.mean_over_lines(survival))


def gaussian(size: int, fwhm: float) -> Tensor:
    """A blur along an axis, as a matrix whose rows sum to 1. The width is in steps of that axis."""
    steps = torch.arange(size, dtype=torch.float32)
    exponent = 0.5 * ((steps[:, None] - steps) * FWHM_PER_SIGMA / max(fwhm, 1e-3)) ** 2
    weights = torch.exp(-exponent) * (exponent < 20)
    return weights / weights.sum(dim=1, keepdim=True)


def blur(image: Tensor, fwhm_mm: tuple[float, ...], steps_mm: tuple[float, ...]) -> Tensor:
    first, second, third = (
        gaussian(size, fwhm / step).to(image.device)
        for size, fwhm, step in zip(image.shape, fwhm_mm, steps_mm, strict=True)
    )
    return (first @ (second @ image @ third.T).flatten(1)).view(image.shape)
