"""A PET scanner: its grid, its detector and its reconstructions; and attenuation from a CT."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from petgate.tomography.reconstruction import Reconstruction

Floats = NDArray[np.float32]

WATER_MU_PER_MM = 0.0096
#: Calcium stops X-rays far better than it stops 511 keV photons, so above water the slope is about half.
_BONE_MU_PER_MM_PER_HU = 5.1e-6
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
    #: The timing resolution, if it measures time of flight.
    tof_ps: float | None = None
    #: Whether the NAC uses it too. Some protocols keep it for the AC.
    nac_tof: bool = True

    def __post_init__(self) -> None:
        for name in ("matrix", "pixel_mm", "slice_mm", "counts_per_kbq"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be above 0")
        for name in ("resolution_mm", "scatter_radial_mm", "scatter_axial_mm"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be 0 or more")
        if not 0 <= self.scatter_fraction[0] <= self.scatter_fraction[1] < 1:
            raise ValueError(f"scatter_fraction is {self.scatter_fraction}; it must rise from 0 to below 1")
        if not 0 <= self.randoms_fraction < 1:
            raise ValueError(f"randoms_fraction is {self.randoms_fraction}; it must be from 0 to below 1")
        _ = self.ac  # which checks its own settings

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        return (self.pixel_mm, self.pixel_mm, self.slice_mm)

    @property
    def field_of_view_mm(self) -> float:
        return self.matrix * self.pixel_mm

    @property
    def views(self) -> int:
        return self.ac.views(self.matrix)

    @property
    def ac(self) -> Reconstruction:
        return Reconstruction(
            self.iterations, self.subsets, self.filter_mm, self.axial_filter_mm, self.tof_ps
        )

    @property
    def nac(self) -> Reconstruction:
        return self.ac if self.nac_tof else replace(self.ac, tof_ps=None)


def hounsfield_units(mu_per_mm: Floats) -> Floats:
    """The inverse of `attenuation_map`."""
    excess = mu_per_mm - WATER_MU_PER_MM
    return excess / np.where(
        excess < 0, np.float32(WATER_MU_PER_MM / 1000), np.float32(_BONE_MU_PER_MM_PER_HU)
    )


def attenuation_map(ct_hu: Floats) -> Floats:
    """Linear attenuation at 511 keV, per mm, by the usual bilinear rule. `ct_hu` may have any shape."""
    hu = np.maximum(ct_hu.astype(np.float32), -1000)
    mu = WATER_MU_PER_MM * (1 + np.minimum(hu, 0) / 1000) + _BONE_MU_PER_MM_PER_HU * np.maximum(hu, 0)
    return mu.astype(np.float32, copy=False)
