"""What a scanner measures: attenuated projections, scatter and randoms; and its two reconstructions."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from petgate.tomography.filters import blur, gaussian
from petgate.tomography.projector import Projector
from petgate.tomography.reconstruction import Reconstruction
from petgate.tomography.scanner import WATER_MU_PER_MM, Floats, Scanner, attenuation_map

#: Water-equivalent diameters at which the scatter fraction reaches the two ends of the scanner's range.
_SLIM_AND_LARGE_MM = (200.0, 380.0)
#: Scatter's spread along its line, over that across it: a deflection moves a line more than it delays it.
_SCATTER_ALONG = 0.5
#: A smear is so smooth that few of its singular values are above this share of the largest.
_NEGLIGIBLE = 1e-5
_NETWORKS_MATRIX = 96


@dataclass(frozen=True, eq=False)
class Sinogram:
    """What was measured and what a correction knows about it, in SUV times pixels; see `projector`."""

    prompts: Tensor
    survival: Tensor  # with one timing bin
    scatter: Tensor
    randoms: Tensor  # one number, for every bin


class Smear:
    """Where scattered counts land. It keeps their total."""

    def __init__(self, projector: Projector, radial_pixels: float, axial: Tensor) -> None:
        """`radial_pixels` is a FWHM across the lines; `axial` a `gaussian` along z, on the device in use."""
        left, values, right = torch.linalg.svd(gaussian(projector.matrix, radial_pixels).T)
        rank = int((values > _NEGLIGIBLE * values[0]).sum())
        along = gaussian(projector.timing_bins, _SCATTER_ALONG * radial_pixels / projector.bin_pixels).T
        self._down, self._up, self._along = (
            matrix.to(axial.device) for matrix in (right[:rank], (left * values)[:, :rank], along)
        )
        self._axial, self._views = axial.T, projector.views

    def __call__(self, trues: Tensor, odds: Tensor) -> Tensor:
        """The scatter of a sinogram of unscattered counts, given each slice's scattered counts for one."""
        coarse = (self._down @ trues.view(self._views, len(self._up), -1)).view(-1, *trues.shape[1:])
        coarse = (self._along @ (coarse * odds)) @ self._axial
        return (self._up @ coarse.view(self._views, len(self._down), -1)).view_as(trues).clamp_(min=0)


def scatter_fractions(mu_per_mm: Floats, scanner: Scanner) -> Floats:
    """Each slice's scatter fraction, which rises with the water-equivalent diameter around it.

    Args:
        mu_per_mm: From `attenuation_map`; (x, y, z) on the scanner's grid.
        scanner: Gives that grid, and the range of fractions.
    """
    area_mm2 = mu_per_mm.sum(axis=(0, 1)) / WATER_MU_PER_MM * scanner.pixel_mm**2
    diameter_mm = 2 * np.sqrt(_axial_scatter(len(area_mm2), scanner).numpy() @ area_mm2 / np.pi)
    return np.interp(diameter_mm, _SLIM_AND_LARGE_MM, scanner.scatter_fraction).astype(np.float32)


def expected_sinogram(suv: Floats, ct_hu: Floats, scanner: Scanner) -> Sinogram:
    """The mean of the measurement: attenuated projections plus scatter and randoms.

    Args:
        suv: The true activity in SUVbw, (matrix, matrix, slices) as (x, y, z).
        ct_hu: On the same grid, with the bed.
        scanner: Gives that grid's voxel size, and the physics.
    """
    projector, mu_per_mm = projector_of(scanner), attenuation_map(ct_hu)

    def as_detected(image: Floats) -> Tensor:
        slices = torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1), np.float32))
        return blur(slices, (scanner.resolution_mm,) * 3, scanner.spacing_mm[::-1], mirrored=True)

    survival = projector.survival(as_detected(mu_per_mm), scanner.pixel_mm)
    counts = projector.project(projector.pixels(as_detected(suv))).mul_(survival)
    fraction = torch.from_numpy(scatter_fractions(mu_per_mm, scanner))
    axial = _axial_scatter(len(fraction), scanner)
    smear = Smear(projector, scanner.scatter_radial_mm / scanner.pixel_mm, axial)
    scatter = smear(counts, fraction / (1 - fraction))
    randoms = counts.add_(scatter).mean() * scanner.randoms_fraction / (1 - scanner.randoms_fraction)
    return Sinogram(counts.add_(randoms), survival, scatter, randoms)


def count(expected: Sinogram, kbq_ml_per_suv: float, scanner: Scanner, rng: np.random.Generator) -> Sinogram:
    """Draw Poisson counts. Their total follows from activity and volume alone, whatever the grid."""
    voxel_ml = math.prod(scanner.spacing_mm) / 1000
    one_count = scanner.views / (scanner.counts_per_kbq * kbq_ml_per_suv * voxel_ml)
    prompts = torch.empty_like(expected.prompts)
    for drawn, mean in zip(prompts.chunk(scanner.views), expected.prompts.chunk(scanner.views), strict=True):
        drawn.copy_(torch.from_numpy(rng.poisson(mean.numpy() / one_count)))
    return replace(expected, prompts=prompts.mul_(one_count))


def scan(
    suv: Floats, ct_hu: Floats, kbq_ml_per_suv: float, scanner: Scanner, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The NAC and the AC of one noisy measurement, from the arguments of `expected_sinogram` and `count`."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that sums are rounded alike on any number of cores; scans run side by side
    try:
        sinogram = count(expected_sinogram(suv, ct_hu, scanner), kbq_ml_per_suv, scanner, rng)
        return reconstruct_nac(sinogram, scanner), reconstruct_ac(sinogram, scanner)
    finally:
        torch.set_num_threads(threads)


def reconstruct_nac(sinogram: Sinogram, scanner: Scanner) -> Floats:
    """(x, y, z) in SUV on the AC's calibration, corrected for randoms only, as on a clinical scanner."""
    projector, prompts, randoms = projector_of(scanner), sinogram.prompts, sinogram.randoms
    if not scanner.nac.tof_ps:
        projector, prompts, randoms = projector.untimed, prompts.sum(1, True), randoms * prompts.shape[1]
    return _filtered(projector.image(projector.osem(prompts, scanner.iterations, randoms)), scanner)


def reconstruct_ac(sinogram: Sinogram, scanner: Scanner) -> Floats:
    """(x, y, z) in SUV, corrected for attenuation, scatter and randoms."""
    projector, background = projector_of(scanner), sinogram.scatter + sinogram.randoms
    pixels = projector.osem(sinogram.prompts, scanner.iterations, background, sinogram.survival)
    return _filtered(projector.image(pixels), scanner)


def projector_of(scanner: Scanner) -> Projector:
    return projector_for(scanner.matrix, scanner.pixel_mm, scanner.ac, torch.device("cpu"))


def projector_for(
    matrix: int, pixel_mm: float, reconstruction: Reconstruction, device: torch.device
) -> Projector:
    """For a grid and a reconstruction on it. It is built once for a run of like scans."""
    # To a quarter of a pixel, so that nearly equal grids share it.
    tof_pixels = math.ceil(4 * reconstruction.tof_mm / pixel_mm - 0.5) / 4 or None
    cached = _ON_NETWORKS_GRID if matrix == _NETWORKS_MATRIX else _ON_OTHER_GRIDS
    return cached(matrix, reconstruction.views(matrix), reconstruction.subsets, tof_pixels, device)


def _build(matrix: int, views: int, subsets: int, tof: float | None, device: torch.device) -> Projector:
    with torch.inference_mode(False):
        return Projector(matrix, views, subsets, tof, device)


#: Pretraining goes round some twenty on the network's grid, of 0.1 GB at most. A finer one may take 0.5 GB.
_ON_NETWORKS_GRID, _ON_OTHER_GRIDS = lru_cache(24)(_build), lru_cache(3)(_build)


def _axial_scatter(slices: int, scanner: Scanner) -> Tensor:
    return gaussian(slices, scanner.scatter_axial_mm / scanner.slice_mm, mirrored=True)


def _filtered(image: Tensor, scanner: Scanner) -> Floats:
    smooth = blur(image, scanner.ac.filters_mm, scanner.spacing_mm[::-1], mirrored=True)
    return smooth.permute(1, 2, 0).contiguous().numpy()
