"""Which of an acquisition's series are its AC, its NAC and its CT."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from nibabel.affines import apply_affine

from petgate.cohort.importing.source import ExamFacts, SourceImage, ct_image, pet_image
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.folder import grid_of
from petgate.imaging.dicom.provenance import is_corrected
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack
from petgate.imaging.dicom.suv import Supplied


@dataclass(frozen=True, eq=False, repr=False)
class ReadableSeries:
    image: SourceImage
    stack: Stack
    facts: ExamFacts = field(default_factory=ExamFacts)

    @property
    def series(self) -> Series:
        return self.stack.series


@dataclass(repr=False)
class Pairing:
    chosen: dict[str, ReadableSeries] = field(default_factory=dict)  # by column
    unused: dict[Series, str] = field(default_factory=dict)  # with the reason
    refused: list[Series] = field(default_factory=list)  # static series that should have been readable
    fault: str | None = None

    @property
    def missed(self) -> list[Series]:
        """The refused series that the exam would have used."""
        return [
            series
            for series in self.refused
            if ("ct" if series.modality == "CT" else "ac" if is_corrected(series) else "nac")
            not in self.chosen
        ]


def pair(
    pets: Sequence[Series], cts: Sequence[Series], prefer: Sequence[str], suspect: set[Series]
) -> Pairing:
    """`suspect` series may have lost a slice to a damaged file."""
    pairing = Pairing()
    acs = _readable([pet for pet in pets if is_corrected(pet)], suspect, pairing)
    if pairing.unused and not acs:
        pairing.fault = f"its AC is refused: {next(iter(pairing.unused.values()))}"
    refused_acs = list(pairing.refused)
    nacs = _readable([pet for pet in pets if is_corrected(pet) is False], suspect, pairing)
    for pet in pets:
        if is_corrected(pet) is None:
            pairing.unused[pet] = (
                "its tags do not agree on whether it is corrected. Name it in a CSV instead."
            )
    paired = [ac for ac in _preferred(acs, prefer) if any(_same_grid(ac, nac) for nac in nacs)]
    _choose("ac", _originals(paired or _preferred(acs, prefer)), acs, pairing)
    ac = pairing.chosen.get("ac")
    if ac and refused_acs and not _is_preferred(ac.series, prefer):
        # The one that happens to be readable need not be the one that the site reports from.
        pairing.fault = "one of its AC series is refused. Mend it, or pick the other with --prefer TEXT."
    fitting = [nac for nac in nacs if ac is None or _same_grid(ac, nac)]
    pairing.unused |= {nac.series: "it is not on the AC's grid." for nac in nacs if nac not in fitting}
    _choose("nac", _originals(_preferred(fitting, prefer)), fitting, pairing)
    if pet_choice := ac or pairing.chosen.get("nac"):
        _choose_ct(pet_choice, _readable(cts, suspect, pairing), prefer, pairing)
    return pairing


def _readable(found: Sequence[Series], suspect: set[Series], pairing: Pairing) -> list[ReadableSeries]:
    candidates = []
    for series in found:
        try:
            if series in suspect:
                raise BadInput("", "a damaged file beside it may be one of its slices", "Export it again")
            planned = ct_image(series) if series.modality == "CT" else pet_image(series, Supplied())
            grid_of(planned[1])
            candidates.append(ReadableSeries(*planned))
        except BadInput as error:
            pairing.unused[series] = f"{error.cause}. {error.remedy}."
            pairing.refused += [series] if _is_static_original(series) else []
    return candidates


def _is_static_original(series: Series) -> bool:
    kinds = {*tags.codes(series.header, "SeriesType"), *tags.codes(series.header, "ImageType")}
    return not kinds & {"DYNAMIC", "GATED", "DERIVED"} and "NumberOfFrames" not in series.header


def _same_grid(one: ReadableSeries, other: ReadableSeries) -> bool:
    return grid_of(one.stack).same_grid(grid_of(other.stack))


def _is_preferred(series: Series, prefer: Sequence[str]) -> bool:
    return any(text.casefold() in series.description.casefold() for text in prefer)


def _preferred(candidates: list[ReadableSeries], prefer: Sequence[str]) -> list[ReadableSeries]:
    return [one for one in candidates if _is_preferred(one.series, prefer)] or candidates


def _originals(candidates: list[ReadableSeries]) -> list[ReadableSeries]:
    originals = [one for one in candidates if "DERIVED" not in tags.codes(one.series.header, "ImageType")]
    return originals or candidates


def _choose(column: str, best: list[ReadableSeries], others: list[ReadableSeries], pairing: Pairing) -> None:
    """Reconstructions differ in SUV, so between equals petgate does not guess."""
    if len(best) == 1:
        pairing.chosen[column] = best[0]
    elif best:
        names = ", ".join(f"'{one.series.description}'" for one in best)
        pairing.fault = f"it has {len(best)} {column.upper()} series ({names}). Pick with --prefer TEXT."
    for one in others:
        if one is not pairing.chosen.get(column):
            pairing.unused[one.series] = f"the exam has another {column.upper()}."


def _choose_ct(
    pet: ReadableSeries, cts: list[ReadableSeries], prefer: Sequence[str], pairing: Pairing
) -> None:
    """The CT that covers most of the PET; of equals, the nearest in time, as the patient has moved least."""

    def rank(ct: ReadableSeries) -> tuple[float, float]:
        clocks = [tags.to_clock_s(tags.code(one.series.header, "SeriesTime")) or 0 for one in (pet, ct)]
        return -round(_share_covered(pet.stack, ct.stack), 1), abs(
            math.remainder(clocks[0] - clocks[1], 86_400)
        )

    covering = [ct for ct in cts if _share_covered(pet.stack, ct.stack) > 0]
    pairing.unused |= {ct.series: "it does not cover the PET." for ct in cts if ct not in covering}
    _choose("ct", sorted(_originals(_preferred(covering, prefer)), key=rank)[:1], covering, pairing)


def _share_covered(pet: Stack, ct: Stack) -> float:
    points = np.array(list(product(*(np.linspace(0, size - 1, 12) for size in pet.shape))))
    in_ct = apply_affine(np.linalg.inv(ct.affine) @ pet.affine, points)
    return float(((in_ct >= -0.5) & (in_ct <= np.array(ct.shape) - 0.5)).all(axis=1).mean())
