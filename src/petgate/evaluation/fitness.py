"""Is a scan like those that a model has been shown to handle?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from petgate.imaging.volume import Provenance, Volume
from petgate.quantify.appearance import Appearance, appearance
from petgate.settings import Record

#: Patients' size alone moves uncorrected tissue values about twofold. Another calibration moves them further.
_LEVEL_FACTOR = 2.0
#: Correction raises the depth ratio about threefold in simulation, and by a third in a real exam.
_DEPTH_FACTOR = 1.4


@dataclass(frozen=True)
class Traits:
    provenance: Provenance
    appearance: Appearance

    @classmethod
    def of(cls, pet: Volume) -> "Traits":
        return cls(pet.provenance, appearance(pet.array, pet.spacing_mm))


class Domain(Record):
    """The span of a set of PET scans that are all corrected for attenuation, or all not."""

    corrected: bool
    simulated: bool  # any of them: a few real scans among simulated ones are no evidence on real scans
    tracers: tuple[str, ...]
    calibrated: tuple[bool, ...]
    tissue_suv: tuple[float, float] | None
    depth_ratio: tuple[float, float] | None

    @classmethod
    def spanning(cls, scans: Sequence[Traits], corrected: bool) -> "Domain":
        headers = [scan.provenance for scan in scans]
        return cls(
            corrected=corrected,
            simulated=any(header.simulated for header in headers),
            tracers=tuple(sorted({header.tracer for header in headers if header.tracer})),
            calibrated=tuple(
                sorted({header.calibrated for header in headers if header.calibrated is not None})
            ),
            tissue_suv=_span([scan.appearance.tissue_suv for scan in scans]),
            depth_ratio=_span([scan.appearance.depth_ratio for scan in scans]),
        )

    def objections(self, scan: Traits) -> list[str]:
        """Each way in which the scan lies outside this span."""
        header = scan.provenance
        # The other kind of image is on another scale anyway, and saying so would only mislead.
        found = self._other_kind(scan) or self._other_calibration(scan)
        if header.tracer and self.tracers and header.tracer not in self.tracers:
            found.append(f"its tracer is {header.tracer}, not {' or '.join(self.tracers)}")
        if self.simulated and not header.simulated:
            found.append("it is a real scan, and they were simulated")
        return found

    def _other_kind(self, scan: Traits) -> list[str]:
        state = f"{'not' if self.corrected else 'already'} corrected for attenuation"
        if scan.provenance.corrected not in (None, self.corrected):
            return [f"it is {state}, by its header"]
        if self.depth_ratio and scan.provenance.corrected is None:
            (low, high), ratio = self.depth_ratio, scan.appearance.depth_ratio
            if ratio < low / _DEPTH_FACTOR if self.corrected else ratio > high * _DEPTH_FACTOR:
                return [
                    f"it seems to be {state}: deep tissue is {ratio:.2f} times as bright as tissue under the "
                    f"skin, against {low:.2f} to {high:.2f}"
                ]
        return []

    def _other_calibration(self, scan: Traits) -> list[str]:
        calibrated, level = scan.provenance.calibrated, scan.appearance.tissue_suv
        signs = []
        if calibrated is not None and self.calibrated and calibrated not in self.calibrated:
            signs.append(
                "it is dose-calibrated, and they were not" if calibrated else "it is not dose-calibrated"
            )
        if self.tissue_suv:
            low, high = self.tissue_suv
            if not low / _LEVEL_FACTOR <= level <= high * _LEVEL_FACTOR:
                signs.append(f"typical tissue reads SUV {level:.2g}, against {low:.2g} to {high:.2g}")
            if not self.corrected and level > high * _LEVEL_FACTOR and scan.provenance.corrected is None:
                signs.append("it may be already corrected for attenuation")
        return [f"its calibration differs ({', and '.join(signs)})"] if signs else []


def _span(values: list[float]) -> tuple[float, float] | None:
    known = [value for value in values if math.isfinite(value)]
    return (min(known), max(known)) if known else None
