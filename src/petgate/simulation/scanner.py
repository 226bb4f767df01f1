"""The settings of a simulated scanner."""

import math
from dataclasses import dataclass

#: Coarse grids still need this many views, or each subset would see the body from too few sides.
_FEWEST_VIEWS = 96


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
