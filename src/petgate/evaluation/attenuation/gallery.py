"""What the report's pictures need of the scans: a few planes of the worst, and joint histograms of all."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from petgate.cohort.study import Study
from petgate.evaluation.gate import Tables
from petgate.evaluation.tables import figure, words
from petgate.evaluation.task import Row
from petgate.imaging.body import TISSUE_HU
from petgate.imaging.labels import Organ
from petgate.imaging.masks.structure import ORGAN_OF_ROLE, Box
from petgate.models.model import Image
from petgate.quantify.diaphragm import MISMATCH_MM, dome_heights
from petgate.quantify.foci import Foci, middle_voxel
from petgate.quantify.lesion import Lesion
from petgate.quantify.outline import box_around, face_mask

#: Fixed bins, so that scans' histograms add up: 2.3% wide, from SUV 0.01 to 100. The end bins are open.
LOWEST_DECADE, BINS_A_DECADE, BINS = -2, 100, 400
HISTOGRAM_COLUMNS = ("voi", "reference_bin", "prediction_bin", "voxels")
LESIONS_SHOWN, LESION_REACH_MM = 4, 55.0
#: Only a hopeless model has more foci.
FOCI_SHOWN = 300
#: The ways in which a scan can be the worst.
_FAULTS = ("body", "organ", "invented", "erased", "invented-lesion", "erased-lesion")
_AIR_MM = 15.0
_OVERVIEWS_SHOWN, _MISMATCHES_SHOWN, _ABOUT_DOME_MM = 120, 4, 70.0


@dataclass(frozen=True, eq=False)
class Cut:
    """The sagittal, coronal and axial plane of each image, through one voxel of a box."""

    planes: Mapping[str, tuple[NDArray[Any], ...]]
    voxel: tuple[int, ...]
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    line: int
    simulated: bool
    finding: str
    severity: float

    @property
    def rank(self) -> tuple[float, int]:
        """The line breaks ties, so that the order in which scans arrive does not count."""
        return -self.severity, self.line


@dataclass(frozen=True, eq=False)
class Overview:
    """A scan with automatic VOIs, projected along x and along y."""

    pet: tuple[NDArray[np.float16], ...]
    vois: Mapping[str, tuple[NDArray[np.bool_], ...]]
    automatic: frozenset[str]
    spacing_mm: tuple[float, ...]
    line: int
    simulated: bool


@dataclass(frozen=True, eq=False)
class PlaneGallery:
    """Galleries add up, in any order, to one that is no larger."""

    scans: Mapping[str, Cut] = field(default_factory=dict)  # the worst of each of _FAULTS
    lesions: tuple[Cut, ...] = ()  # the worst first
    histograms: Mapping[str, sparse.csr_array] = field(default_factory=dict)  # reference × prediction
    overviews: tuple[Overview, ...] = ()  # by line
    mismatches: tuple[Cut, ...] = ()  # of a CT at the diaphragm; the worst first
    foci: tuple[Cut, ...] = ()  # invented or erased, the largest first; each finding is its number

    @classmethod
    def of(
        cls,
        study: Study,
        prediction: Image,
        rows: list[Row],
        foci: Mapping[str, Foci],
        listed: list[Row],
        lesions: Mapping[int, Lesion],
        voxels: Mapping[str, tuple[NDArray[np.float64], ...]],
    ) -> "PlaneGallery":
        """Of one scan.

        Args:
            study, prediction: The scan, and finite SUV on its grid.
            rows: Its scores.
            foci: Those that break rule 4, by their column.
            listed: Its rows of the table `foci`.
            lesions: By number.
            voxels: Each VOI's in the reference and in the prediction.
        """
        cutter = _Cutter(study, prediction)
        scans = {
            kind: cutter.cut(_body_box(study, voxel), voxel, finding, severity)
            for kind, voxel, finding, severity in _faults(study, prediction, rows, foci)
        }
        histograms = {voi: _histogram(*pair) for voi, pair in voxels.items()}
        worst = tuple(_worst_lesions(cutter, lesions, rows))
        overviews = (cutter.overview(),) if study.automatic - {"body"} else ()
        mismatches = (cutter.diaphragm(),) if abs(study.diaphragm_offset_mm) >= MISMATCH_MM else ()
        about = [
            (_about(study, row["voxel"]), row["voxel"], str(row["focus"]), row["volume_ml"]) for row in listed
        ]
        return cls(scans, worst, histograms, overviews, mismatches, tuple(cutter.cut(*one) for one in about))

    def __add__(self, other: "PlaneGallery") -> "PlaneGallery":
        both = self, other
        scans = {
            kind: min(cuts, key=lambda cut: cut.rank)
            for kind in _FAULTS
            if (cuts := [one.scans[kind] for one in both if kind in one.scans])
        }
        lesions = sorted(self.lesions + other.lesions, key=lambda cut: cut.rank)[:LESIONS_SHOWN]
        histograms = dict(self.histograms)
        for voi, counts in other.histograms.items():
            histograms[voi] = histograms[voi] + counts if voi in histograms else counts
        overviews = sorted(self.overviews + other.overviews, key=lambda one: one.line)[:_OVERVIEWS_SHOWN]
        mismatches = sorted(self.mismatches + other.mismatches, key=lambda cut: cut.rank)[:_MISMATCHES_SHOWN]
        foci = sorted(self.foci + other.foci, key=lambda cut: cut.rank)[:FOCI_SHOWN]
        return PlaneGallery(
            scans, tuple(lesions), histograms, tuple(overviews), tuple(mismatches), tuple(foci)
        )

    def tables(self) -> Tables:
        """The bins of the joint histograms that hold any voxel."""
        filled = ((voi, self.histograms[voi].tocoo()) for voi in sorted(self.histograms))
        parts = [
            pd.DataFrame(dict(zip(HISTOGRAM_COLUMNS, (voi, c.row, c.col, c.data), strict=True)))
            for voi, c in filled
        ]
        return {"histograms": pd.concat(parts)} if parts else {}


@dataclass(frozen=True, eq=False)
class _Cutter:
    study: Study
    prediction: Image

    @cached_property
    def _face(self) -> NDArray[np.bool_]:
        study = self.study
        face = face_mask(study.ac.array, study.ac.spacing_mm, study.organs == Organ.LUNG)
        return face & (study.organs != Organ.BRAIN) & (study.lesions == 0)

    @property
    def _simulated(self) -> bool:
        """One real image makes it a picture of a patient."""
        return all(image.provenance.simulated for image in (self.study.ac, self.study.nac) if image)

    def overview(self) -> Overview:
        study, box = self.study, box_around(self.study.organs > 0)
        masks = {name: study.organs[box] == organ for name, organ in ORGAN_OF_ROLE.items()}
        masks["lesion"] = study.lesions[box] > 0
        pet = np.where(self._face[box], 0, study.ac.array[box])
        return Overview(
            tuple(pet.max(axis=axis).astype(np.float16) for axis in (0, 1)),
            {name: (mask.any(axis=0), mask.any(axis=1)) for name, mask in masks.items() if name != "body"},
            study.automatic,
            study.ac.spacing_mm,
            study.scan.line,
            self._simulated,
        )

    def diaphragm(self) -> Cut:
        """Through the top of the right dome."""
        study, offset_mm = self.study, self.study.diaphragm_offset_mm
        assert study.ct_hu is not None
        domes = dome_heights(study.organs == Organ.LUNG, study.ac.spacing_mm)
        columns = np.argwhere(np.isfinite(domes))
        x, y = middle_voxel(columns[columns[:, 0] >= np.median(columns[:, 0])])
        z, reach = math.ceil(domes[x, y]), round(_ABOUT_DOME_MM / study.ac.spacing_mm[2])
        box = (*_body_box(study, (x, y, z))[:2], slice(max(z - reach, 0), z + reach))
        finding = f"The CT's diaphragm is {abs(offset_mm):.0f} mm too {'low' if offset_mm > 0 else 'high'}"
        return self.cut(
            box, (x, y, z), finding, abs(offset_mm), (study.ct_hu < TISSUE_HU) & (study.organs > 0)
        )

    def cut(
        self,
        box: Box,
        voxel: Sequence[int],
        finding: str,
        severity: float,
        outline: NDArray[np.bool_] | None = None,
    ) -> Cut:
        """Through a voxel of the scan, with a mask to outline. The face is NaN in every image."""
        study = self.study
        x, y, z = within = tuple(int(at - side.start) for at, side in zip(voxel, box, strict=True))

        def planes_of(image: NDArray[Any]) -> tuple[NDArray[Any], ...]:
            return image[box][x], image[box][:, y], image[box][:, :, z]

        images = {"reference": study.ac.array, "prediction": self.prediction}
        images |= {"nac": study.nac.array} if study.nac else {}
        # Copies, since a view would keep the whole scan in memory.
        planes = {
            name: tuple(
                np.where(face, np.nan, plane)
                for face, plane in zip(planes_of(self._face), planes_of(image), strict=True)
            )
            for name, image in images.items()
        }
        if outline is not None:
            planes["outline"] = tuple(plane.copy() for plane in planes_of(outline))
        shape, line = study.ac.array[box].shape, study.scan.line
        return Cut(planes, within, shape, study.ac.spacing_mm, line, self._simulated, finding, severity)


def _faults(
    study: Study, prediction: Image, rows: list[Row], foci: Mapping[str, Foci]
) -> Iterator[tuple[str, Any, str, float]]:
    """For each of _FAULTS that applies: the voxel to cut through, what is wrong, and how badly."""
    body, excess = rows[0], np.where(study.organs > 0, prediction - study.ac.array, 0)
    furthest = np.unravel_index(np.abs(excess).argmax(), excess.shape)
    yield "body", furthest, f"The highest NMSE in the body: {figure(body['nmse'])}%", body["nmse"]
    if named := [row for row in rows[1:] if row["voi"] != "lesion"]:
        row = max(named, key=lambda row: abs(row["me"]))
        reads = f"{abs(row['me']):.1f}% {'high' if row['me'] < 0 else 'low'}"
        finding = f"The largest error in an organ: the {words(row['voi'])} reads {reads}"
        yield (
            "organ",
            middle_voxel(np.argwhere(study.organs == Organ[row["voi"].upper()])),
            finding,
            abs(row["me"]),
        )
    for column, found in foci.items():
        kind, _, counted = column.partition("_")
        size_ml = found.largest_voxels * study.ac.voxel_ml
        finding = (
            f"The largest {kind} focus: {size_ml:.1f} mL" if counted == "ml" else f"The largest {kind} lesion"
        )
        yield kind + "-lesion" * (counted != "ml"), found.largest_centre, finding, size_ml


def _worst_lesions(cutter: _Cutter, lesions: Mapping[int, Lesion], rows: list[Row]) -> Iterator[Cut]:
    ac = cutter.study.ac
    errors = [(row["suvpeak_pred"] / row["suvpeak_ref"] - 1, row) for row in rows if row["voi"] == "lesion"]
    for error, row in sorted(errors, key=lambda pair: -abs(pair[0]))[:LESIONS_SHOWN]:
        lesion = lesions[row["lesion"]]
        centre = np.argwhere(lesion.mask)[lesion.values(ac.array).argmax()] + [
            side.start for side in lesion.box
        ]
        finding = (
            f"lesion {row['lesion']}, {row['volume_ml']:.1f} mL\n"
            f"SUVpeak {row['suvpeak_ref']:.3g} → {row['suvpeak_pred']:.3g}\n({figure(100 * error, '+.1f')}%)"
        )
        outline = cutter.study.lesions == row["lesion"]
        yield cutter.cut(_about(cutter.study, centre), centre, finding, abs(error), outline)


def _about(study: Study, voxel: Sequence[int]) -> Box:
    reach = [max(math.floor(LESION_REACH_MM / mm - 0.5), 0) for mm in study.ac.spacing_mm]
    return tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(voxel, reach, strict=True))


def _body_box(study: Study, voxel: Sequence[int]) -> Box:
    """About the body and this voxel, which may lie in the air."""
    box = []
    for axis, mm in enumerate(study.ac.spacing_mm):
        inside = [*np.flatnonzero(study.organs.any(axis=tuple({0, 1, 2} - {axis}))), voxel[axis]]
        air = math.ceil(_AIR_MM / mm)
        box.append(slice(max(min(inside) - air, 0), max(inside) + air + 1))
    return tuple(box)


def _histogram(reference: NDArray[Any], prediction: NDArray[Any]) -> sparse.csr_array:
    def bins(suv: NDArray[Any]) -> NDArray[np.intp]:
        decades = np.log10(np.maximum(suv, 10.0**LOWEST_DECADE)) - LOWEST_DECADE
        return np.minimum((decades * BINS_A_DECADE).astype(np.intp), BINS - 1)

    counts = np.bincount(bins(reference) * BINS + bins(prediction), minlength=BINS**2)
    return sparse.csr_array(counts.reshape(BINS, BINS))
