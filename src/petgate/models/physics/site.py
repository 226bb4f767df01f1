"""The scanner that a model was fitted to, and the settings with which a scan is inverted."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from petgate.models.model import Image
from petgate.models.physics.inversion import ScanProtocol, Solver
from petgate.models.training import Pair
from petgate.quantify.outline import Spacing, appearance
from petgate.tomography.filters import blur
from petgate.tomography.reconstruction import USUAL, Reconstruction, ScannerHeader, plain, stated_values

#: Scatter's halo over the depth ratio, which is lower with time of flight.
_UNTIMED_FROM = 0.1
#: A scanner's settings show in the fine structure of an image. What is coarser shows the map and the scatter.
_SMOOTH_MM = (30.0, 30.0, 30.0)
#: What is tried for each setting that the training scans' headers do not state, most telling first.
_CANDIDATES: dict[str, tuple[Any, ...]] = {
    "tof_ps": (None, 550.0, 380.0, 240.0),
    "subsets": (10, 16, 21, 28),
    "iterations": (2, 3, 4),
    "filter_mm": (2.0, 4.0, 6.0, 8.0),
}


@dataclass(frozen=True)
class ImagingSite:
    """By its training scans. With none, as for the shipped weights, it takes every scan as it comes."""

    nac: Reconstruction = USUAL
    ac: Reconstruction = USUAL
    scanners: tuple[str, ...] = ()  # as their headers name them
    tof: tuple[bool, ...] = ()  # whether their NACs used time of flight
    reads_headers: bool = True  # if not, every scan is inverted with these settings

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "ImagingSite":
        return cls(**{**stored, **{name: Reconstruction(**stored[name]) for name in ("nac", "ac")}})

    def protocol(
        self, nac: Image, spacing_mm: Spacing, header: ScannerHeader, solver: Solver
    ) -> ScanProtocol:
        """For an (x, y, z) NAC: what its header states, and for the rest the site's settings."""
        if not self.reads_headers:
            return ScanProtocol(self.nac, self.ac, solver)
        tof, own = header.timed, self.has_scanner(header)
        if tof is None:
            tof = self.tof[0] if len(self.tof) == 1 else seems_timed(nac, spacing_mm)
        settings = (self.nac if own else USUAL).as_stated(replace(header, tof=tof))
        return ScanProtocol(settings, self.ac if own and settings == self.nac else settings, solver)

    def has_scanner(self, header: ScannerHeader) -> bool:
        """Unless the header names another, or the other use of time of flight."""
        other_name = (
            header.scanner and self.scanners and plain(header.scanner) not in map(plain, self.scanners)
        )
        return not (other_name or (self.tof and header.timed not in (None, *self.tof)))


def seems_timed(nac: Image, spacing_mm: Spacing) -> bool:
    """Time of flight keeps counts in the depth of the body, and scatter out of the air."""
    looks = appearance(nac, spacing_mm)
    return looks.halo < _UNTIMED_FROM * looks.depth_ratio


def fine_structure(image: Tensor, steps_mm: Spacing) -> Tensor:
    """Of an image in which tissue is about 1."""
    return image / (blur(image, _SMOOTH_MM, steps_mm) + 1)


def fit_site(pairs: Sequence[Pair], misfit: Callable[[list[Pair], ImagingSite], float]) -> ImagingSite:
    """The commonest settings in the headers. Those that they leave open are searched, one after another.

    Args:
        pairs: The training scans.
        misfit: How badly the physics explains the AC of some of these scans, at a site.
    """
    (((header, ac_header), _),) = Counter((pair.nac_header, pair.ac_header) for pair in pairs).most_common(1)
    alike = [pair for pair in pairs if (pair.nac_header, pair.ac_header) == (header, ac_header)]
    scanners = stated_values(pair.nac_header.scanner for pair in pairs)

    def site_with(nac: Reconstruction) -> ImagingSite:
        tof = stated_values([bool(nac.tof_ps), *(pair.nac_header.timed for pair in pairs)])
        return ImagingSite(nac, nac.as_stated(ac_header), scanners, tof)

    nac = USUAL.as_stated(header)
    for name, values in _CANDIDATES.items():
        if name not in header.settings:
            trials = [replace(nac, **{name: value}) for value in values if value or not header.timed]
            nac = min(trials, key=lambda trial: misfit(alike, site_with(trial)))
    return site_with(nac)
