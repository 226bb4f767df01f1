"""The activity that, attenuated and scattered, would have given this NAC, and the grid it is found on.

Reprojecting the NAC does not restore the scanner's sinogram: no image explains attenuated data, so part of
it was lost in the reconstruction. Each round simulates the scan of the present estimate, which supplies
the lost part, and corrects the rest by how far the simulated NAC lies from the real one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from petgate.models.model import Image
from petgate.quantify.outline import Spacing, tissue_mask
from petgate.tomography.tomograph import VIEWS, Osem, blur, gaussian, tomograph_on

#: Fine enough for attenuation, which varies slowly. What is finer in a scan goes round the grid.
MATRIX, PIXEL_MM, SLICE_MM = 96, 5.5, 6.5
_LANCZOS_LOBES = 3

_ROUNDS = 4
#: A typical scanner's. They shape only how OSEM converges, and the network learns a site's departure.
_SCATTER_AXIAL_MM, _RANDOMS_PER_COUNT, _FILTER_MM = 40.0, 0.18, (4.5, 6.0, 6.0)
_UNBLURRING_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Grid:
    """MATRIX × MATRIX pixels about the patient. Working images are (z, x, y); a scan's are (x, y, z)."""

    pixel_mm: float
    slice_mm: float
    tissue_suv: float  # of typical tissue in the NAC: the unit of the working images
    _down: tuple[Tensor, ...]
    _up: tuple[Tensor, ...]

    @classmethod
    def about(cls, nac: Image, spacing_mm: Spacing) -> "Grid":
        """The working grid for uncorrected SUV, (x, y, z) with voxels of `spacing_mm` along those axes."""
        tissue = tissue_mask(nac, spacing_mm)
        axes = [(np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(nac.shape, spacing_mm, strict=True)]
        x, y = (axis[index] for axis, index in zip(axes[:2], np.nonzero(tissue.any(axis=2)), strict=True))
        centre, pixel_mm = [0.0, 0.0], PIXEL_MM
        if x.size:
            for axis, filled in enumerate((x, y)):
                play_mm = max(nac.shape[axis] * spacing_mm[axis] - MATRIX * PIXEL_MM, 0) / 2
                centre[axis] = float(np.clip((filled.min() + filled.max()) / 2, -play_mm, play_mm))
            # A patient too wide for the grid gets larger pixels.
            pixel_mm = max(PIXEL_MM, float(2 * np.hypot(x - centre[0], y - centre[1]).max() / MATRIX))
        slices = max(round(nac.shape[2] * min(spacing_mm[2] / SLICE_MM, 1)), 1)
        slice_mm = nac.shape[2] * spacing_mm[2] / slices
        ours = [(np.arange(MATRIX) - (MATRIX - 1) / 2) * pixel_mm + middle for middle in centre]
        ours.append((np.arange(slices) - (slices - 1) / 2) * slice_mm)
        steps = list(zip(axes, spacing_mm, ours, (pixel_mm, pixel_mm, slice_mm), strict=True))
        return cls(
            pixel_mm,
            slice_mm,
            float(np.median(nac[tissue])) if x.size else 1.0,
            tuple(_lanczos(scan, scan_mm, work, work_mm) for scan, scan_mm, work, work_mm in steps),
            tuple(_lanczos(work, work_mm, scan, scan_mm) for scan, scan_mm, work, work_mm in steps),
        )

    @property
    def steps_mm(self) -> Spacing:
        return self.slice_mm, self.pixel_mm, self.pixel_mm

    def down(self, image: Image) -> Tensor:
        """From (x, y, z) on the scan's grid to (z, x, y) on this one, in the same unit."""
        x, y, z = self._down
        scan = torch.from_numpy(np.require(image, np.float32, ["C", "W"]))
        return torch.einsum("xyz,cz->cxy", scan, z).matmul(y.T).transpose(1, 2).matmul(x.T).mT.contiguous()

    def up(self, image: Tensor) -> Tensor:
        """From (z, x, y) on this grid to (x, y, z) on the scan's, in the same unit."""
        x, y, z = self._up
        return (x @ image @ y.T).permute(1, 2, 0).contiguous() @ z.T


def _lanczos(source_mm: np.ndarray, source_step: float, target_mm: np.ndarray, target_step: float) -> Tensor:
    """Weights (target, source) that keep all the detail that both grids can hold. Air lies beyond."""
    distance = (target_mm[:, None] - source_mm) / max(source_step, target_step)
    weights = np.sinc(distance) * np.sinc(distance / _LANCZOS_LOBES) * (np.abs(distance) < _LANCZOS_LOBES)
    inside = np.abs(target_mm - source_mm.mean()) <= len(source_mm) * source_step / 2
    weights[np.abs(weights) < 1e-9] = 0
    weights[inside] /= weights[inside].sum(axis=1, keepdims=True)
    return torch.from_numpy((weights * inside[:, None]).astype(np.float32))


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
    """Correct a NAC for a given attenuation and scatter.

    Args:
        nac: (z, x, y) on `grid`, in units of its tissue, as the resulting activity is.
        mu_per_mm: Attenuation at 511 keV, in the same shape.
        scatter: With odds of shape (z,).
        grid: Gives the voxel size.
    """
    tomograph = tomograph_on(MATRIX, nac.device)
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
    survival = tomograph.survival(mu_per_mm, grid.pixel_mm)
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
    """By which attenuation dims each voxel. Both it and `mu_per_mm` are (z, x, y) on `grid`."""
    tomograph = tomograph_on(MATRIX, mu_per_mm.device)
    survival = tomograph.survival(mu_per_mm, grid.pixel_mm)
    return tomograph.image(1 / tomograph.mean_over_lines(survival))
