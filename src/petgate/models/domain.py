"""The scans that a model has been shown to handle, and whether another scan is like them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from petgate.imaging.volume import Provenance, times
from petgate.models.model import Inputs, Signature
from petgate.quantify.outline import Appearance, Spacing, appearance
from petgate.settings import Record, if_known
from petgate.tomography.reconstruction import plain, stated_values

#: Patients' size alone moves uncorrected tissue values about twofold. Another calibration moves them further.
_LEVEL_FACTOR = 2.0
#: Correction raises the depth ratio about threefold in simulation, and by a third in a real exam.
_DEPTH_FACTOR = 1.4
#: A scanner's voxels vary a little with the field of view. Another matrix changes them by a third or more.
_VOXEL_FACTOR = 1.1
#: Of the least variation, and of the shortest scan, in the evidence.
_LEAST_VARIATION, _LEAST_LENGTH = 0.25, 0.5
#: Where the evidence does not record them: the bounds of any patient's PET. One bed position is 150 mm long.
_ANY_VOXEL_MM, _ANY_VARIATION, _ANY_LENGTH_MM = (1.2, 15.0), 0.04, 200.0
#: The facts of a header that are compared, and their names for a reader.
FACT_NAMES = {
    "origin": "whether it is simulated",
    "tracer": "tracer",
    "calibration": "dose calibration",
    "scanner": "scanner",
    "reconstruction": "reconstruction",
    "tof": "time of flight",
    "voxel_size": "voxel size",
}

Span = tuple[float, float]


@dataclass(frozen=True)
class Traits:
    """What is compared of a scan. It holds no voxel."""

    provenance: Provenance
    appearance: Appearance
    voxel_mm: Spacing
    length_mm: float
    with_ct: bool

    @classmethod
    def of(cls, inputs: Inputs) -> "Traits":
        pet = inputs.pet
        length_mm = pet.array.shape[2] * pet.spacing_mm[2]
        return cls(
            pet.provenance,
            appearance(pet.array, pet.spacing_mm),
            pet.spacing_mm,
            length_mm,
            inputs.ct is not None,
        )


@dataclass(frozen=True)
class Fitness:
    miscalibrated: list[str]  # signs that its values are on another scale; nothing waives these
    objections: list[str]  # every other way in which it lies outside the domain
    unknown: list[str]  # keys of FACT_NAMES that the scan or the domain does not state


class Domain(Record):
    """The span of a set of PET scans that are all corrected for attenuation, or all not.

    A tuple holds the values that their headers state, and is empty or None if none does.
    """

    corrected: bool
    simulated: bool  # any of them: a few real scans among simulated ones are no evidence on real scans
    tracers: tuple[str, ...]
    calibrated: tuple[bool, ...]
    tissue_suv: Span | None
    depth_ratio: Span | None
    all_simulated: bool | None = if_known()
    scanners: tuple[str, ...] | None = if_known()
    reconstructions: tuple[str, ...] | None = if_known()
    tof: tuple[bool, ...] | None = if_known()
    with_ct: tuple[bool, ...] | None = if_known()
    voxel_mm: tuple[Span, ...] | None = if_known()  # along x, y and z
    variation: Span | None = if_known()
    length_mm: Span | None = if_known()

    @classmethod
    def spanning(cls, scans: Sequence[Traits], corrected: bool) -> "Domain":
        headers = [scan.provenance for scan in scans]
        return cls(
            corrected=corrected,
            simulated=any(header.simulated for header in headers),
            tracers=stated_values(header.tracer for header in headers),
            calibrated=stated_values(header.calibrated for header in headers),
            tissue_suv=_span(scan.appearance.tissue_suv for scan in scans),
            depth_ratio=_span(scan.appearance.depth_ratio for scan in scans),
            all_simulated=all(header.simulated for header in headers),
            scanners=stated_values(header.scanner for header in headers),
            reconstructions=stated_values(header.reconstruction for header in headers),
            tof=stated_values(header.tof for header in headers),
            with_ct=stated_values(scan.with_ct for scan in scans),
            voxel_mm=tuple(
                (min(axis), max(axis)) for axis in zip(*(scan.voxel_mm for scan in scans), strict=True)
            ),
            variation=_span(scan.appearance.variation for scan in scans),
            length_mm=_span(scan.length_mm for scan in scans),
        )

    @property
    def evidence(self) -> str:
        """What its scans are: simulated, real, or for a model that was trained elsewhere, unknown."""
        return "simulated" if self.simulated else "unknown" if self.voxel_mm == () else "real"

    def fitness(self, scan: Traits, signature: Signature, has_header: bool = True) -> Fitness:
        """Hold a scan against this span.

        Args:
            scan: The model's input.
            signature: Of the model's task.
            has_header: False for a bare array, which cannot show that it is simulated.
        """
        header, other_kind = scan.provenance, self._other_kind(scan)
        objections = [*other_kind, *self._other_body(scan)]
        unknown = ["origin"] * (self.simulated and not has_header)
        tracers = (signature.tracer,) if signature.tracer else self.tracers
        for fact, value, known in (
            ("tracer", header.tracer, tracers),
            ("scanner", header.scanner, self.scanners),
            ("reconstruction", header.reconstruction, self.reconstructions),
            ("tof", header.tof, self.tof),
        ):
            if value is None or not known:
                unknown.append(fact)
            elif plain(value) not in map(plain, known):
                objections.append(
                    f"its {FACT_NAMES[fact]} is {_shown(value)}, not {' or '.join(map(_shown, known))}"
                )
        unknown += ["calibration"] * (header.calibrated is None) + ["voxel_size"] * (not self.voxel_mm)
        if self.with_ct and scan.with_ct not in self.with_ct:
            objections.append(
                "it has a CT, and they had none"
                if scan.with_ct
                else "it has no CT, and no pass without one is on record"
            )
        if self.simulated and has_header and not header.simulated:
            objections.append("it is a real scan, and they were simulated")
        # The other kind of image is on another scale anyway, and saying so would only mislead.
        return Fitness(self._other_calibration(scan, by_level=not other_kind), objections, unknown)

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

    def _other_body(self, scan: Traits) -> Iterator[str]:
        spans = self.voxel_mm or (_ANY_VOXEL_MM,) * 3
        axes = zip(scan.voxel_mm, spans, strict=True)
        if not all(low / _VOXEL_FACTOR <= mm <= high * _VOXEL_FACTOR for mm, (low, high) in axes):
            ends = dict.fromkeys(times(round(mm, 2) for mm in end) for end in zip(*spans, strict=True))
            size = times(round(mm, 2) for mm in scan.voxel_mm)
            yield f"its voxel size is {size} mm, not {' to '.join(ends)}"
        shortest_mm = min(self.length_mm[0] if self.length_mm else math.inf, _ANY_LENGTH_MM)
        if scan.length_mm < _LEAST_LENGTH * shortest_mm:
            yield f"it covers only {scan.length_mm:.0f} mm of the body's length"
        if not scan.appearance.variation >= _LEAST_VARIATION * (self.variation or (_ANY_VARIATION,))[0]:
            yield "its uptake is uniform, as no patient's is"

    def _other_calibration(self, scan: Traits, by_level: bool) -> list[str]:
        calibrated, level = scan.provenance.calibrated, scan.appearance.tissue_suv
        signs = []
        # Scans whose headers are silent were given as SUV, and so as calibrated.
        if calibrated is not None and calibrated not in (self.calibrated or (True,)):
            signs.append(
                "it is dose-calibrated, and they were not" if calibrated else "it is not dose-calibrated"
            )
        if self.tissue_suv and by_level:
            low, high = self.tissue_suv
            if not low / _LEVEL_FACTOR <= level <= high * _LEVEL_FACTOR:
                signs.append(f"typical tissue reads SUV {level:.2g}, against {low:.2g} to {high:.2g}")
            if not self.corrected and level > high * _LEVEL_FACTOR and scan.provenance.corrected is None:
                signs.append("it may be already corrected for attenuation")
        return signs


def _span(values: Iterable[float]) -> Span | None:
    known = [value for value in values if math.isfinite(value)]
    return (min(known), max(known)) if known else None


def _shown(value: object) -> str:
    return ("used" if value else "unused") if isinstance(value, bool) else str(value)
