"""Scoring one scan: a row for each volume of interest (VOI) and for each lesion."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.errors import BadInput
from petgate.evaluation.attenuation.limits import HiddenErrors
from petgate.imaging.labels import Organ
from petgate.quantify import percist
from petgate.quantify.agreement import agreement
from petgate.quantify.foci import largest_excess_voxels
from petgate.quantify.lesion import find_lesions

ORGANS = (Organ.BRAIN, Organ.LUNG, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.LIVER)
VOIS = ("body", *(organ.name.lower() for organ in ORGANS), "lesion")
MISSING, NOT_FINITE = "missing", "not finite"

Image = NDArray[np.float32]
Row = dict[str, Any]


@dataclass(frozen=True)
class ScanScore:
    scan: Scan
    status: str  # "scored", MISSING or NOT_FINITE; in the last two the prediction's figures are NaN
    rows: list[Row]
    burdens: tuple[percist.Burden, percist.Burden] | None  # in the reference and in the prediction
    lesions_matched: bool


class Scorer:
    """Finds a study's VOIs once; then scores any number of predictions of it."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.lesions = find_lesions(study.lesions, study.organs, study.ac.spacing_mm)
        self._body = np.flatnonzero(study.organs.ravel() > 0)
        labels = study.organs.ravel()[self._body]
        named = np.flatnonzero(labels > Organ.REST)
        named = named[study.lesions.ravel()[self._body[named]] == 0]
        labels = labels[named]
        # Each VOI as positions within the body's voxels, so that an image is gathered only once.
        self._vois: dict[str, Any] = {"body": slice(None)}
        for organ in ORGANS:
            if (inside := named[labels == organ]).size:
                self._vois[organ.name.lower()] = inside
        self._reference = self._in_body(study.ac.array)

    def score(self, prediction: Image | None, limits: HiddenErrors) -> ScanScore:
        status = MISSING if prediction is None else "scored" if np.isfinite(prediction).all() else NOT_FINITE
        if prediction is None or status != "scored":
            prediction = np.full(self.study.ac.array.shape, np.nan, np.float32)
        scan = self.study.scan
        key = {"patient": scan.patient, "visit": scan.visit, "line": scan.line, "status": status}
        rows = zip(self.metrics(prediction, limits), self._baseline, strict=True)
        burdens = self._burdens(prediction) if status == "scored" else None
        return ScanScore(
            scan, status, [key | row | nac for row, nac in rows], burdens, self.study.lesions_matched
        )

    def metrics(self, prediction: Image, limits: HiddenErrors) -> list[Row]:
        r, p = self._reference, self._in_body(prediction)
        rows = [self._row(name, r[where], p[where]) for name, where in self._vois.items()]
        for name, hot, cold in (("invented_ml", p, r), ("erased_ml", r, p)):
            size = largest_excess_voxels(
                hot, cold, self._body, prediction.shape, limits.focus_suv, limits.focus_factor
            )
            rows[0][name] = size * self.study.ac.voxel_ml
        for number, lesion in self.lesions.items():
            row = self._row("lesion", lesion.values(self.study.ac.array), lesion.values(prediction))
            for side, image in (("ref", self.study.ac.array), ("pred", prediction)):
                row |= {f"{name}_{side}": value for name, value in asdict(lesion.measure(image)).items()}
            rows.append(row | {"lesion": number})
        return rows

    def voxels(self, prediction: Image) -> Iterator[tuple[str, tuple[NDArray[np.float64], ...]]]:
        """Each VOI's voxels in the reference and in the prediction, with all lesions as one."""
        predicted = self._in_body(prediction)
        for name, where in self._vois.items():
            yield name, (self._reference[where], predicted[where])
        if lesions := self.lesions.values():
            images = self.study.ac.array, prediction
            yield "lesion", tuple(np.concatenate([one.values(image) for one in lesions]) for image in images)

    def _in_body(self, image: Image) -> NDArray[np.float64]:
        return image.ravel()[self._body].astype(np.float64)

    def _row(self, voi: str, r: NDArray[np.float64], p: NDArray[np.float64]) -> Row:
        if not (mean := r.mean()) > 0:
            raise BadInput(
                str(self.study.scan.ac),
                f"it has no uptake in the {voi} mask",
                "Check that the masks are its own",
            )
        return {
            "voi": voi,
            **asdict(agreement(r, p)),
            "volume_ml": r.size * self.study.ac.voxel_ml,
            "suvmean_ref": mean,
            "suvmean_pred": p.mean(),
            "suvmax_ref": r.max(),
            "suvmax_pred": p.max(),
        }

    @cached_property
    def _baseline(self) -> list[Row]:
        """What doing nothing scores, row for row, and the two sums that give its NMSE at any gain."""
        if self.study.nac is None:
            return [{}] * (len(self._vois) + len(self.lesions))
        nac, in_body = self.study.nac.array, self._in_body(self.study.nac.array)
        pairs = [(self._reference[where], in_body[where]) for where in self._vois.values()]
        pairs += [
            (lesion.values(self.study.ac.array), lesion.values(nac)) for lesion in self.lesions.values()
        ]
        return [
            {f"nac_{name}": value for name, value in asdict(agreement(r, n)).items()}
            | {"nac_overlap": r @ n / (r @ r), "nac_energy": n @ n / (r @ r)}
            for r, n in pairs
        ]

    def _burdens(self, prediction: Image) -> tuple[percist.Burden, percist.Burden] | None:
        factor, ac = self.study.sul_per_suv, self.study.ac
        if factor is None or not self.study.lesions_drawn or self.study.liver_sphere is None:
            return None
        reference, predicted = (
            percist.measure_burden(image, factor, self.study.liver_sphere, self.lesions, ac.voxel_ml)
            for image in (ac.array, prediction)
        )
        return reference, predicted
