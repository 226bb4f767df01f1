"""What the report's pictures need of the scans: a few planes of the worst, and joint histograms of all."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from petgate.cohort.study import Study
from petgate.evaluation.attenuation.limits import HiddenErrors
from petgate.evaluation.attenuation.scoring import Image, Row, Scorer
from petgate.evaluation.report import figure, words
from petgate.imaging.labels import Organ, connected_parts

#: Fixed bins, so that scans' histograms add up: 2.3% wide, from SUV 0.01 to 100. The end bins are open.
LOWEST_DECADE, BINS_A_DECADE, BINS = -2, 100, 400
LESIONS_SHOWN, LESION_REACH_MM = 4, 55.0
#: The ways in which a scan can be the worst.
KINDS = ("body", "organ", "invented", "erased")
_AIR_MM = 15.0

Box = tuple[slice, ...]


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
class Gallery:
    """Galleries add up, in any order, to one that is no larger."""

    scans: Mapping[str, Cut] = field(default_factory=dict)  # the worst of each of KINDS
    lesions: tuple[Cut, ...] = ()  # the worst first
    histograms: Mapping[str, sparse.csr_array] = field(default_factory=dict)  # reference × prediction

    def __add__(self, other: "Gallery") -> "Gallery":
        both = self, other
        scans = {
            kind: min(cuts, key=lambda cut: cut.rank)
            for kind in KINDS
            if (cuts := [one.scans[kind] for one in both if kind in one.scans])
        }
        lesions = sorted(self.lesions + other.lesions, key=lambda cut: cut.rank)[:LESIONS_SHOWN]
        histograms = dict(self.histograms)
        for voi, counts in other.histograms.items():
            histograms[voi] = histograms[voi] + counts if voi in histograms else counts
        return Gallery(scans, tuple(lesions), histograms)


def gallery_of(scorer: Scorer, prediction: Image, rows: list[Row], limits: HiddenErrors) -> Gallery:
    """`rows` are the scan's scores. The prediction must be finite."""
    study = scorer.study
    box = _body_box(study)
    images = {"reference": study.ac.array, "prediction": prediction}
    whole = images | ({"nac": study.nac.array} if study.nac else {})
    scans = {
        kind: _cut(study, whole, box, voxel, finding, severity)
        for kind, voxel, finding, severity in _faults(study, prediction, box, rows, limits)
    }
    histograms = {
        voi: _histogram(reference, predicted) for voi, (reference, predicted) in scorer.voxels(prediction)
    }
    return Gallery(scans, tuple(_lesions(scorer, images, rows)), histograms)


def _faults(
    study: Study, prediction: Image, box: Box, rows: list[Row], limits: HiddenErrors
) -> Iterator[tuple[str, Any, str, float]]:
    """For each of KINDS that applies: the voxel of the box to cut through, what is wrong, and how badly."""
    reference, predicted, organs = study.ac.array[box], prediction[box], study.organs[box]
    body, excess = rows[0], np.where(organs > 0, predicted - reference, 0)
    furthest = np.unravel_index(np.abs(excess).argmax(), excess.shape)
    yield "body", furthest, f"The highest NMSE in the body: {figure(body['nmse'])}%", body["nmse"]
    if named := [row for row in rows[1:] if row["voi"] != "lesion"]:
        row = max(named, key=lambda row: abs(row["me"]))
        reads = f"{abs(row['me']):.1f}% {'high' if row['me'] < 0 else 'low'}"
        finding = f"The largest error in an organ: the {words(row['voi'])} reads {reads}"
        yield "organ", _middle(organs == Organ[row["voi"].upper()]), finding, abs(row["me"])
    for kind, hot, cold in (("invented", predicted, reference), ("erased", reference, predicted)):
        if (size_ml := body[f"{kind}_ml"]) >= limits.focus_ml:
            apart = hot.astype(np.float64) - cold > limits.focus_suv
            apart &= (hot > np.float64(limits.focus_factor) * cold) & (organs > 0)
            parts = connected_parts(apart)
            largest = parts == np.bincount(parts[apart]).argmax()
            yield kind, _middle(largest), f"The largest {kind} focus: {size_ml:.1f} mL", size_ml


def _lesions(scorer: Scorer, images: Mapping[str, Image], rows: list[Row]) -> Iterator[Cut]:
    study = scorer.study
    errors = [(row["suvpeak_pred"] / row["suvpeak_ref"] - 1, row) for row in rows if row["voi"] == "lesion"]
    for error, row in sorted(errors, key=lambda pair: -abs(pair[0]))[:LESIONS_SHOWN]:
        lesion = scorer.lesions[row["lesion"]]
        hottest = np.argwhere(lesion.mask)[lesion.values(study.ac.array).argmax()]
        centre = hottest + [side.start for side in lesion.box]
        reach = [max(math.floor(LESION_REACH_MM / mm - 0.5), 0) for mm in study.ac.spacing_mm]
        box = tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(centre, reach, strict=True))
        finding = (
            f"lesion {row['lesion']}, {row['volume_ml']:.1f} mL\n"
            f"SUVpeak {row['suvpeak_ref']:.3g} → {row['suvpeak_pred']:.3g}\n({figure(100 * error, '+.1f')}%)"
        )
        voxel = centre - [side.start for side in box]
        cut = _cut(study, {**images, "lesion": study.lesions}, box, voxel, finding, abs(error))
        outline = tuple(plane == row["lesion"] for plane in cut.planes["lesion"])
        yield replace(cut, planes={**cut.planes, "lesion": outline})


def _cut(
    study: Study, images: Mapping[str, NDArray[Any]], box: Box, voxel: Any, finding: str, severity: float
) -> Cut:
    x, y, z = voxel = tuple(int(at) for at in voxel)
    boxed = {name: image[box] for name, image in images.items()}
    # Copies, since a view would keep the whole scan in memory.
    planes = {name: (a[x].copy(), a[:, y].copy(), a[:, :, z].copy()) for name, a in boxed.items()}
    shape, spacing_mm = boxed["reference"].shape, study.ac.spacing_mm
    # One real image makes it a picture of a patient.
    simulated = all(image.provenance.simulated for image in (study.ac, study.nac) if image)
    return Cut(planes, voxel, shape, spacing_mm, study.scan.line, simulated, finding, severity)


def _body_box(study: Study) -> Box:
    box = []
    for axis, mm in enumerate(study.ac.spacing_mm):
        inside = np.flatnonzero(study.organs.any(axis=tuple({0, 1, 2} - {axis})))
        air = math.ceil(_AIR_MM / mm)
        box.append(slice(max(inside[0] - air, 0), inside[-1] + air + 1))
    return tuple(box)


def _middle(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Its voxel nearest to its centroid, which for the lungs lies outside them."""
    voxels = np.argwhere(mask)
    return voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]


def _histogram(reference: NDArray[Any], prediction: NDArray[Any]) -> sparse.csr_array:
    def bins(suv: NDArray[Any]) -> NDArray[np.intp]:
        decades = np.log10(np.maximum(suv, 10.0**LOWEST_DECADE)) - LOWEST_DECADE
        return np.minimum((decades * BINS_A_DECADE).astype(np.intp), BINS - 1)

    counts = np.bincount(bins(reference) * BINS + bins(prediction), minlength=BINS**2)
    return sparse.csr_array(counts.reshape(BINS, BINS))
