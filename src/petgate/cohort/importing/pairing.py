"""Which of an acquisition's series are its AC, its NAC and its CT."""

import math
from collections.abc import Callable, Sequence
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
from petgate.imaging.masks.structure import plain_name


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
    #: The frames of reference whose coordinates are those of the chosen PET.
    frames: set[str] = field(default_factory=set)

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
    pets: Sequence[Series],
    cts_in: Callable[[set[str]], Sequence[Series]],
    prefer: Sequence[str],
    suspect: set[Series],
) -> Pairing:
    """Choose among the reconstructions of one acquisition, and the CT that goes with them.

    Args:
        pets: The reconstructions.
        cts_in: The exam's CTs in some frames of reference.
        prefer: The texts of --prefer.
        suspect: Series that may have lost a slice to a damaged file.
    """
    pairing = Pairing(frames={pet.frame_uid for pet in pets})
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
    wanted = _preferred(acs, prefer)
    paired = [ac for ac in wanted if any(_same_grid(ac, nac) for nac in nacs)]
    _choose("ac", _originals(paired or wanted), acs, pairing)
    ac = pairing.chosen.get("ac")
    # The one that happens to be readable need not be the one that the site reports from.
    if (
        acs
        and refused_acs
        and set(refused_acs) & set(_matching([*refused_acs, *(one.series for one in acs)], prefer))
    ):
        pairing.fault = "one of its AC series is refused. Mend it, or pick the other with --prefer TEXT."
    fitting = [nac for nac in nacs if ac is None or _same_grid(ac, nac)]
    pairing.unused |= {nac.series: "it is not on the AC's grid." for nac in nacs if nac not in fitting}
    best = _originals(_preferred(fitting, prefer))
    in_frame = [nac for nac in best if ac and nac.series.frame_uid == ac.series.frame_uid]
    _choose("nac", in_frame or best, fitting, pairing)
    if pet_choice := ac or pairing.chosen.get("nac"):
        # A reconstruction may get a new frame of reference; on the same grid, it is so only in name.
        pairing.frames = {one.series.frame_uid for one in (*acs, *nacs) if _same_grid(one, pet_choice)}
        _choose_ct(pet_choice, _readable(cts_in(pairing.frames), suspect, pairing), prefer, pairing)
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


def _matching(found: Sequence[Series], prefer: Sequence[str]) -> Sequence[Series]:
    """Each text in turn narrows the choice, if it fits any: first as a whole name, then as a part of one."""
    texts = [plain_name(text) for text in prefer]
    descriptions = {
        series: {plain_name(series.description), plain_name(tags.text(series.header, "SeriesDescription"))}
        for series in found
    }
    for typed, text in zip(prefer, texts, strict=True):
        found = [one for one in found if text in (*descriptions[one], f"series {one.number}")] or found
        found = [one for one in found if one.description == typed] or found
    for text in texts:
        found = [one for one in found if any(text in name for name in descriptions[one])] or found
    return found


def _preferred(candidates: list[ReadableSeries], prefer: Sequence[str]) -> list[ReadableSeries]:
    matching = _matching([one.series for one in candidates], prefer)
    return [one for one in candidates if one.series in matching]


def _originals(candidates: list[ReadableSeries]) -> list[ReadableSeries]:
    originals = [one for one in candidates if "DERIVED" not in tags.codes(one.series.header, "ImageType")]
    return originals or candidates


def _choose(column: str, best: list[ReadableSeries], others: list[ReadableSeries], pairing: Pairing) -> None:
    """Reconstructions differ in SUV, so between equals petgate does not guess."""
    if len(best) == 1:
        pairing.chosen[column] = best[0]
    elif best:
        alike = len({plain_name(one.series.description) for one in best}) < len(best)
        names = ", ".join(
            f"'{one.series.description}'" + f" as 'series {one.series.number}'" * alike for one in best
        )
        remedy = "Pick with --prefer TEXT"
        if alike and len({one.series.number for one in best}) < len(best):
            remedy = "Where --prefer TEXT cannot tell them apart, name the folder of one in a CSV"
        pairing.fault = pairing.fault or f"it has {len(best)} {column.upper()} series ({names}). {remedy}."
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
