"""A PET scanner: attenuation, scatter and randoms in its sinogram, and its two reconstructions."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petgate.tomography.projector import Floats, Projector, cached_projector

#: Coarse grids still need this many views, or each subset would see the body from too few sides.
_FEWEST_VIEWS = 96

WATER_MU_PER_MM = 0.0096
#: Calcium stops X-rays far better than it stops 511 keV photons, so above water the slope is about half.
_BONE_MU_PER_MM_PER_HU = 5.1e-6
#: Water-equivalent diameters at which the scatter fraction reaches the two ends of the scanner's range.
_SLIM_AND_LARGE_MM = (200.0, 380.0)
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


@dataclass(frozen=True)
class Scanner:
    """An image grid, a detector and a reconstruction. Widths are full widths at half maximum."""

    matrix: int
    pixel_mm: float
    slice_mm: float
    resolution_mm: float = 5.5
    #: Unscattered counts that 1 kBq would give over the whole acquisition if nothing attenuated them.
    counts_per_kbq: float = 2300.0
    #: Scatter's share of scattered plus unscattered counts, in a slim and in a large cross-section.
    scatter_fraction: tuple[float, float] = (0.15, 0.35)
    scatter_radial_mm: float = 220.0
    scatter_axial_mm: float = 40.0
    #: Random coincidences, as a share of all counts.
    randoms_fraction: float = 0.15
    iterations: int = 2
    subsets: int = 16
    filter_mm: float = 6.0
    axial_filter_mm: float = 4.5

    def __post_init__(self) -> None:
        for name in ("matrix", "pixel_mm", "slice_mm", "counts_per_kbq", "iterations", "subsets"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be above 0")
        for name in (
            "resolution_mm",
            "scatter_radial_mm",
            "scatter_axial_mm",
            "filter_mm",
            "axial_filter_mm",
        ):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be 0 or more")
        if not 0 <= self.scatter_fraction[0] <= self.scatter_fraction[1] < 1:
            raise ValueError(f"scatter_fraction is {self.scatter_fraction}; it must rise from 0 to below 1")
        if not 0 <= self.randoms_fraction < 1:
            raise ValueError(f"randoms_fraction is {self.randoms_fraction}; it must be from 0 to below 1")
        if self.subsets > self.views:
            raise ValueError(f"subsets is {self.subsets}; it must not exceed the {self.views} views")

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        return (self.pixel_mm, self.pixel_mm, self.slice_mm)

    @property
    def field_of_view_mm(self) -> float:
        return self.matrix * self.pixel_mm

    @property
    def views(self) -> int:
        return max(self.matrix, _FEWEST_VIEWS)


@dataclass(frozen=True)
class Sinogram:
    """What was measured and what a correction knows about it, each (view, bin, z) and in SUV times mm."""

    prompts: Floats
    survival: Floats
    scatter: Floats
    randoms: Floats


def attenuation_map(ct_hu: Floats) -> Floats:
    """Linear attenuation at 511 keV, per mm, by the usual bilinear rule. `ct_hu` may have any shape."""
    hu = np.maximum(ct_hu.astype(np.float32), -1000)
    mu = WATER_MU_PER_MM * (1 + np.minimum(hu, 0) / 1000) + _BONE_MU_PER_MM_PER_HU * np.maximum(hu, 0)
    return mu.astype(np.float32, copy=False)


def scatter_fractions(mu_per_mm: Floats, scanner: Scanner) -> Floats:
    """Each slice's scatter fraction, which rises with the water-equivalent diameter around it.

    Args:
        mu_per_mm: From `attenuation_map`; (x, y, z) on the scanner's grid.
        scanner: Gives that grid, and the range of fractions.
    """
    area_mm2 = mu_per_mm.sum(axis=(0, 1)) / WATER_MU_PER_MM * scanner.pixel_mm**2
    area_mm2 = _blur(area_mm2, (scanner.scatter_axial_mm,), (scanner.slice_mm,))
    diameter_mm = 2 * np.sqrt(area_mm2 / np.pi)
    return np.interp(diameter_mm, _SLIM_AND_LARGE_MM, scanner.scatter_fraction).astype(np.float32)


def expected_sinogram(suv: Floats, ct_hu: Floats, scanner: Scanner) -> Sinogram:
    """The mean of the measurement: attenuated projections plus scatter and randoms.

    Args:
        suv: The true activity in SUVbw, (matrix, matrix, slices) as (x, y, z).
        ct_hu: On the same grid, with the bed.
        scanner: Gives that grid's voxel size, and the physics.
    """
    projector = _projector(scanner)
    resolution_mm = (scanner.resolution_mm,) * 3
    mu_per_mm = attenuation_map(ct_hu)
    survival = projector.survival(_blur(mu_per_mm, resolution_mm, scanner.spacing_mm))
    trues = survival * projector.project(_blur(suv, resolution_mm, scanner.spacing_mm))

    fraction = scatter_fractions(mu_per_mm, scanner)
    scatter = _spread(trues * (fraction / (1 - fraction)), scanner)
    level = (trues + scatter).mean() * scanner.randoms_fraction / (1 - scanner.randoms_fraction)
    randoms = np.full_like(trues, level)
    return Sinogram(trues + scatter + randoms, survival, scatter, randoms)


def reconstruct_nac(sinogram: Sinogram, scanner: Scanner) -> Floats:
    """(x, y, z) in SUV on the AC's calibration, corrected for randoms only, as on a clinical scanner."""
    image = _projector(scanner).osem(sinogram.prompts, scanner.iterations, background=sinogram.randoms)
    return _post_filter(image, scanner)


def reconstruct_ac(sinogram: Sinogram, scanner: Scanner) -> Floats:
    """(x, y, z) in SUV, corrected for attenuation, scatter and randoms."""
    background = sinogram.scatter + sinogram.randoms
    image = _projector(scanner).osem(sinogram.prompts, scanner.iterations, sinogram.survival, background)
    return _post_filter(image, scanner)


def _projector(scanner: Scanner) -> Projector:
    return cached_projector(scanner.matrix, scanner.pixel_mm, scanner.views, scanner.subsets)


def _spread(sinogram: Floats, scanner: Scanner) -> Floats:
    """Smear counts across bins and slices, keeping their total."""
    offsets_mm = np.subtract.outer(*[np.arange(scanner.matrix) * scanner.pixel_mm] * 2)
    sigma_mm = max(scanner.scatter_radial_mm / FWHM_PER_SIGMA, 1e-3)
    kernel = np.exp(-0.5 * (offsets_mm / sigma_mm) ** 2)
    radial = (kernel / kernel.sum(axis=0)).astype(np.float32) @ sinogram
    return _blur(radial, (0, 0, scanner.scatter_axial_mm), (1, 1, scanner.slice_mm))


def _post_filter(image: Floats, scanner: Scanner) -> Floats:
    return _blur(image, (scanner.filter_mm, scanner.filter_mm, scanner.axial_filter_mm), scanner.spacing_mm)


def _blur(array: Floats, fwhm_mm: tuple[float, ...], spacing_mm: tuple[float, ...]) -> Floats:
    sigmas = np.divide(fwhm_mm, spacing_mm) / FWHM_PER_SIGMA
    return ndimage.gaussian_filter(array, sigmas, output=np.float32, mode="reflect", truncate=3.0)
