"""A labelled scan as a reader sees it: a table of foci, which they may relabel, and the tumour burden."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage

from petgate.errors import BadInput
from petgate.imaging.labels import NEIGHBOURS, ORGANS, SUSPECT, Label, connected_parts
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.images import Bools
from petgate.models.fepu.model import Labelling
from petgate.quantify.clusters import box_of, indices_of
from petgate.quantify.lesion import EDGE_SHARE, Lesion
from petgate.quantify.percist import Voxels

MIN_VOLUME_ML = 1.0
#: Pieces of one organ that lie this close are one focus.
_ONE_ORGAN_MM = 25.0
#: The 41% and SUV 4 contours may lie below the threshold. They stop this far out, as within a reader's box.
_REACH_MM, _FIXED_SUV = 12.0, 4.0
#: Above the threshold, a healthy organ is smaller.
_LARGEST_ML = {Label.HEART: 400.0, Label.KIDNEY_LEFT: 280.0, Label.KIDNEY_RIGHT: 280.0, Label.BLADDER: 750.0}


@dataclass(frozen=True)
class Readout:
    """What a reader asks of the table."""

    min_volume_ml: float = MIN_VOLUME_ML
    relabel: Mapping[int, Label] = field(default_factory=dict)  # by the focus's number

    @classmethod
    def of(cls, min_volume_ml: float | None, relabel: Iterable[str]) -> "Readout":
        """Each of `relabel` is as `3=bladder`, or `3,5=normal`."""
        if min_volume_ml is not None and not 0 <= min_volume_ml < math.inf:
            raise BadInput("--min-volume", f"it is {min_volume_ml:g}", "Give 0 or more, in mL")
        labels: dict[int, Label] = {}
        for text in relabel:
            given = re.fullmatch(r"\s*(\d{1,6}(?:\s*,\s*\d{1,6})*)\s*=\s*(.+?)\s*", text)
            words = sorted(re.findall("[a-z]+", given[2].casefold())) if given else None
            label = next((label for label in Label if sorted(label.word.split("_")) == words), None)
            if not (given and label):
                remedy = (
                    f"Write a focus's number and a label, as 3=normal: {', '.join(one.word for one in Label)}"
                )
                raise BadInput("--relabel", f"it is {text!r}", remedy)
            for number in map(int, given[1].split(",")):
                if labels.setdefault(number, label) != label:
                    raise BadInput("--relabel", f"focus {number} is given two labels", "Give it one")
        return cls(MIN_VOLUME_ML if min_volume_ml is None else min_volume_ml, labels)


@dataclass(frozen=True)
class Finding:
    region: int  # the focus's number, by falling volume
    label: str
    probability: float  # NaN where the classifier was not asked, or a reader has overruled it
    flag: str  # why a reader should look at it
    volume_ml: float
    suvmax: float
    suvmean: float
    suvpeak: float
    sulpeak: float  # NaN without weight, height and sex
    tlg: float  # total lesion glycolysis: mean SUVbw × mL
    in_tumour_volume: bool
    cluster: int  # foci of one cluster touch
    source: str
    #: The hottest voxel, in the scanner's coordinates: to the right, front and head.
    x_mm: float
    y_mm: float
    z_mm: float
    #: Within 41% of its SUVmax, and within SUV 4.
    volume_41_ml: float
    tlg_41: float
    volume_suv4_ml: float
    tlg_suv4: float


@dataclass(frozen=True, eq=False)
class Findings:
    """Maps are on the grid of the PET."""

    rows: list[Finding]  # those in the tumour volume first
    labels: NDArray[np.uint8]  # with the foci that are too small for the table
    foci: NDArray[np.uint16]  # the number of each that is in it
    small_ml: list[float]  # the volume of each suspect one that is not
    readout: Readout

    def total(self, column: str) -> float:
        """Of a column, over the foci that are in the tumour volume."""
        return math.fsum(getattr(row, column) for row in self.rows if row.in_tumour_volume)


@dataclass(frozen=True, eq=False)
class _Focus:
    voxels: Voxels  # in the labelling's box
    label: Label
    largest: Classification  # of its largest region
    cluster: int
    spill_from: Label | None


def read_out(labelling: Labelling, pet: Volume, sul_per_suv: float | None, readout: Readout) -> Findings:
    """Join a model's regions into foci, and measure those.

    Args:
        labelling: Of `pet`.
        pet: SUVbw, as the model was given it.
        sul_per_suv: Lean mass over weight, if known.
        readout: The least volume, and the reader's own labels.
    """
    images = labelling.survey.images
    everything = sorted(_foci(labelling), key=lambda focus: -focus.voxels[0].size)
    listed = [focus for focus in everything if focus.voxels[0].size * pet.voxel_ml >= readout.min_volume_ml]
    for number in readout.relabel.keys() - range(1, len(listed) + 1):
        raise BadInput(
            "--relabel", f"the table has no focus {number}", "Take the number from its first column"
        )
    labels, foci = labelling.paint(pet.array.shape), np.zeros(pet.array.shape, np.uint16)
    for number, focus in enumerate(listed, 1):
        foci[images.box][focus.voxels] = number
        if readout.relabel.get(number, focus.label) != focus.label or (
            focus.spill_from and number in readout.relabel
        ):
            labels[images.box][focus.voxels] = readout.relabel[number]
    table = _Table(labelling, pet, labels[images.box], foci[images.box] > 0, sul_per_suv or math.nan)
    rows = [table.row(number, focus, readout.relabel.get(number)) for number, focus in enumerate(listed, 1)]
    rows.sort(key=lambda row: not row.in_tumour_volume)
    small = [focus for focus in everything[len(listed) :] if focus.label in SUSPECT and not focus.spill_from]
    return Findings(rows, labels, foci, [focus.voxels[0].size * pet.voxel_ml for focus in small], readout)


def _foci(labelling: Labelling) -> Iterator[_Focus]:
    """Suspect regions that touch are one focus, in bone or out, unless they are doubted differently."""
    regions, given, images = labelling.survey.regions, labelling.classifications, labelling.survey.images
    hosts = {
        region.focus: (one.label, images.pet[region.voxels].max())
        for region, one in zip(regions, given, strict=True)
        if one.label in ORGANS
    }
    kinds: dict[tuple[Label | None, ...], list[int]] = {}
    for place, (region, one) in enumerate(zip(regions, given, strict=True)):
        # The skull around a brain is over the threshold by blur alone: it has no peak of its own.
        host, host_suv = hosts.get(region.focus, (None, 0.0))
        spill_from = host if region.in_bone and images.pet[region.voxels].max() < host_suv else None
        kinds.setdefault((one.label if one.label in ORGANS else None, spill_from, one.doubted), []).append(
            place
        )
    for (organ, spill_from, _), places in kinds.items():
        for group in _neighbours(
            [regions[place].voxels for place in places], images.spacing_mm, bool(organ or spill_from)
        ):
            own = sorted((places[n] for n in group), key=lambda place: -regions[place].voxels[0].size)
            voxels = tuple(np.concatenate([regions[place].voxels for place in own], axis=1))
            in_bone = sum(regions[place].voxels[0].size for place in own if regions[place].in_bone)
            label = organ or (Label.BONE if 2 * in_bone > voxels[0].size else Label.OTHER)
            yield _Focus(voxels, label, given[own[0]], regions[own[0]].cluster, spill_from)


def _neighbours(regions: Sequence[Voxels], spacing_mm: Any, loosely: bool) -> Iterator[NDArray[np.intp]]:
    """Groups of the regions that touch; or that lie as near as an organ's pieces do."""
    voxels = np.concatenate(regions, axis=1)
    corner = voxels.min(axis=1)
    mask = np.zeros(voxels.max(axis=1) - corner + 1, bool)
    mask[*(voxels.T - corner).T] = True
    if loosely:
        mask = ndimage.maximum_filter(mask, [math.ceil(_ONE_ORGAN_MM / mm) for mm in spacing_mm])
    parts = connected_parts(mask)[*(np.array([[axis[0] for axis in one] for one in regions]) - corner).T]
    return (np.flatnonzero(parts == part) for part in np.unique(parts))


class _Table:
    """Measures foci one after another. No voxel counts towards two of them."""

    def __init__(
        self, labelling: Labelling, pet: Volume, labels: NDArray[np.uint8], listed: Bools, sul_per_suv: float
    ) -> None:
        self._survey, self._images, self._pet = labelling.survey, labelling.survey.images, pet
        self._labels, self._sul_per_suv = labels, sul_per_suv
        self._taken = {"41": listed, "suv4": listed.copy()}

    def row(self, number: int, focus: _Focus, given: Label | None) -> Finding:
        spacing_mm, label, voxel_ml = self._images.spacing_mm, given or focus.label, self._pet.voxel_ml
        box = box_of(focus.voxels, [math.ceil(_REACH_MM / mm) + 1 for mm in spacing_mm])
        pet, labels = self._images.pet[box].astype(np.float64), self._labels[box]
        mask = np.zeros(pet.shape, bool)
        mask[tuple(axis - side.start for axis, side in zip(focus.voxels, box, strict=True))] = True
        suv, near = pet[mask], ndimage.distance_transform_edt(~mask, spacing_mm) <= _REACH_MM
        in_41 = self._contour("41", box, mask, near & (pet >= EDGE_SHARE * suv.max()))
        in_suv4 = self._contour("suv4", box, mask, near & (pet >= _FIXED_SUV))
        # A peak's sphere must not take in the bladder next door.
        others = np.isin(labels, ORGANS) & (label in SUSPECT)
        peak = Lesion(box, mask, others, spacing_mm).peak(
            np.where(others, self._survey.reference.threshold_suv, pet)
        )
        overruled = given is not None and (given != focus.label or focus.spill_from is not None)
        counts = label in SUSPECT and (overruled or not focus.spill_from)
        flags = (
            [f"relabelled from {focus.label.word}"] if overruled else list(self._flags(focus, labels, mask))
        )
        if counts and (in_41 & ~ndimage.binary_erosion(near, border_value=1)).any():
            flags.append("41% reaches the background")
        hottest = np.transpose(indices_of(mask, box))[suv.argmax()] + [
            side.start or 0 for side in self._images.box
        ]
        x, y, z = apply_affine(self._pet.affine, hottest).tolist()
        return Finding(
            region=number,
            label=label.word,
            probability=math.nan if overruled else focus.largest.probability,
            flag="; ".join(flags),
            volume_ml=suv.size * voxel_ml,
            suvmax=float(suv.max()),
            suvmean=float(suv.mean()),
            suvpeak=peak,
            sulpeak=peak * self._sul_per_suv,
            tlg=float(suv.sum()) * voxel_ml,
            in_tumour_volume=counts,
            cluster=focus.cluster,
            source="reader" if overruled else focus.largest.source or "",
            x_mm=x,
            y_mm=y,
            z_mm=z,
            volume_41_ml=int(in_41.sum()) * voxel_ml,
            tlg_41=float(pet[in_41].sum()) * voxel_ml,
            volume_suv4_ml=int(in_suv4.sum()) * voxel_ml,
            tlg_suv4=float(pet[in_suv4].sum()) * voxel_ml,
        )

    def _contour(self, convention: str, box: tuple[slice, ...], own: Bools, above: Bools) -> Bools:
        free = above & (own | ~self._taken[convention][box])
        inside = ndimage.binary_propagation(own & above, NEIGHBOURS, free)
        self._taken[convention][box] |= inside
        return inside

    def _flags(self, focus: _Focus, labels: NDArray[np.uint8], mask: Bools) -> Iterator[str]:
        touched = [organ for organ in ORGANS if organ in labels[ndimage.binary_dilation(mask, NEIGHBOURS)]]
        if focus.spill_from:
            yield f"spill-over from {focus.spill_from.word}"
        elif focus.largest.doubted:
            yield f"doubtful: may be {focus.largest.doubted.word}"
        elif focus.label in SUSPECT and touched:
            yield f"touches {touched[0].word}"
        elif self._survey.frame is None and focus.label != Label.BONE:
            yield "not classified"
        elif mask.sum() * self._pet.voxel_ml > _LARGEST_ML.get(focus.label, math.inf):
            yield "large: may hold a tumour"
