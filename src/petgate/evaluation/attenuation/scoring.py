"""Scoring a corrected image: a row for each volume of interest (VOI) and for each lesion."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.errors import BadInput
from petgate.evaluation import statistics
from petgate.evaluation.attenuation.detection import detection_rows, focus_rows
from petgate.evaluation.attenuation.follow_up import VisitReading, changes, responses
from petgate.evaluation.attenuation.gallery import PlaneGallery
from petgate.evaluation.attenuation.maps import MAP_COLUMNS, map_rows
from petgate.evaluation.gate import Limits, Scores
from petgate.evaluation.subgroups import Subgroups
from petgate.evaluation.task import Row
from petgate.imaging.labels import Organ
from petgate.models.model import Image, Prediction
from petgate.quantify.agreement import agreement
from petgate.quantify.foci import Foci, excess_foci, excess_lesions
from petgate.quantify.lesion import find_lesions

_ORGANS = (Organ.BRAIN, Organ.LUNG, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.LIVER)
VOIS = ("body", *(organ.name.lower() for organ in _ORGANS), "lesion")
MISSING, NOT_FINITE = "missing", "not finite"
METRIC_COLUMNS = [
    *("patient", "visit", "voi", "me", "nmse", "psnr", "ncc", "lesion", "line", "status", "volume_ml"),
    *(
        f"{name}_{side}"
        for name in ("suvmean", "suvmax", "suvpeak", "snr", "cnr")
        for side in ("ref", "pred")
    ),
    *("invented_ml", "erased_ml", "nac_me", "nac_nmse", "nac_psnr", "nac_ncc", "gain_nmse"),
    *("invented_lesions", "erased_lesions", "automatic", "diaphragm_offset_mm"),
    *MAP_COLUMNS,
    "site",
]


@dataclass(frozen=True)
class VoiScore:
    """Of one scan."""

    scan: Scan
    status: str  # "scored", MISSING or NOT_FINITE; in the last two the prediction's figures are NaN
    rows: list[Row]  # the body's first
    foci: dict[str, Foci]  # by the column that counts them
    reading: VisitReading | None  # None for a patient who is seen once


class VoiScorer:
    """Finds a study's VOIs once; then scores any number of predictions of it."""

    def __init__(self, study: Study, limits: Limits) -> None:
        self.study, self._limits = study, limits["hidden_errors"]
        self.lesions = find_lesions(study.lesions, study.organs, study.ac.spacing_mm)
        self._body = np.flatnonzero(study.organs.ravel() > 0)
        labels = study.organs.ravel()[self._body]
        named = np.flatnonzero(labels > Organ.REST)
        named = named[study.lesions.ravel()[self._body[named]] == 0]
        labels = labels[named]
        # Each VOI as positions within the body's voxels, so that an image is gathered only once.
        self._vois: dict[str, Any] = {"body": slice(None)}
        for organ in _ORGANS:
            if (inside := named[labels == organ]).size:
                self._vois[organ.name.lower()] = inside
        self._reference = self._in_body(study.ac.array)

    def score(self, prediction: Prediction | None) -> VoiScore:
        """`prediction` holds SUV on the reference's grid."""
        status = (
            MISSING
            if prediction is None
            else "scored"
            if np.isfinite(prediction.voxels).all()
            else NOT_FINITE
        )
        image = (
            prediction.voxels
            if prediction and status == "scored"
            else np.full_like(self.study.ac.array, np.nan)
        )
        scan, foci = self.study.scan, self._foci(image)
        key = {"patient": scan.patient, "visit": scan.visit, "line": scan.line, "status": status}
        rows = [key | row | nac for row, nac in zip(self._rows(image), self._baseline, strict=True)]
        if prediction and status == "scored":
            for row, of_map in zip(rows, map_rows(self.study, prediction, self._by_row), strict=False):
                row |= of_map
        rows[0]["diaphragm_offset_mm"] = self.study.diaphragm_offset_mm
        for column, found in foci.items():
            rows[0][column] = (
                found.largest_voxels * self.study.ac.voxel_ml if column.endswith("_ml") else found.count
            )
        seen_once = self.study.earlier is None
        reading = None if seen_once else VisitReading.of(self.study, image if status == "scored" else None)
        return VoiScore(scan, status, rows, foci, reading)

    def gallery(self, prediction: Prediction | None, score: VoiScore) -> PlaneGallery:
        if prediction is None or score.status != "scored":
            return PlaneGallery()
        broken = {
            column: found
            for column, found in score.foci.items()
            if score.rows[0][column] >= (self._limits["focus_ml"] if column.endswith("_ml") else 1)
        }
        image = prediction.voxels
        listed, voxels = self._focus_rows(image, score), dict(self._voxels(image))
        return PlaneGallery.of(self.study, image, score.rows, broken, listed, self.lesions, voxels)

    def details(self, prediction: Prediction | None, score: VoiScore) -> dict[str, list[Row]]:
        if prediction is None or score.status != "scored":
            return {}
        return {
            "detections": detection_rows(self.study, prediction.voxels, self.lesions, self._threshold_suv),
            "foci": self._focus_rows(prediction.voxels, score),
        }

    @property
    def _threshold_suv(self) -> float:
        return self.study.threshold_suv or self._limits["lesion_suv_without_liver"]

    def _focus_rows(self, image: Image, score: VoiScore) -> list[Row]:
        return focus_rows(self.study, image, score.foci, self._limits["focus_ml"])

    def _foci(self, prediction: Image) -> dict[str, Foci]:
        """Over the whole image, since uptake in the air is invented too."""
        ac, limits, found = self.study.ac, self._limits, {}
        for kind, hot, cold in (("invented", prediction, ac.array), ("erased", ac.array, prediction)):
            found[f"{kind}_ml"] = excess_foci(hot, cold, limits["focus_suv"], limits["focus_factor"])
            found[f"{kind}_lesions"] = excess_lesions(
                hot, cold, ac.spacing_mm, self._threshold_suv, limits["lesion_factor"]
            )
        return found

    def _rows(self, prediction: Image) -> list[Row]:
        r, p = self._reference, self._in_body(prediction)
        rows = [self._row(name, r[where], p[where]) for name, where in self._vois.items()]
        for number, lesion in self.lesions.items():
            row = self._row("lesion", lesion.values(self.study.ac.array), lesion.values(prediction))
            for side, image in (("ref", self.study.ac.array), ("pred", prediction)):
                row |= {f"{name}_{side}": value for name, value in asdict(lesion.measure(image)).items()}
            rows.append(row | {"lesion": number, "site": lesion.site(self.study.organs, self.study.ct_hu)})
        return rows

    def _voxels(self, prediction: Image) -> Iterator[tuple[str, tuple[NDArray[np.float64], ...]]]:
        """Each VOI's voxels in the reference and in the prediction, with all lesions as one."""
        predicted = self._in_body(prediction)
        for name, where in self._vois.items():
            yield name, (self._reference[where], predicted[where])
        if lesions := self.lesions.values():
            images = self.study.ac.array, prediction
            yield "lesion", tuple(np.concatenate([one.values(image) for one in lesions]) for image in images)

    def _by_row(self, image: NDArray[Any]) -> list[NDArray[np.float64]]:
        """The voxels of each VOI, then of each lesion."""
        in_body = self._in_body(image)
        lesions = (lesion.values(image) for lesion in self.lesions.values())
        return [*(in_body[where] for where in self._vois.values()), *lesions]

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
            "automatic": voi in self.study.automatic,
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
        pairs = zip(self._by_row(self.study.ac.array), self._by_row(self.study.nac.array), strict=True)
        return [
            {f"nac_{name}": value for name, value in asdict(agreement(r, n)).items()}
            | {"nac_overlap": r @ n / (r @ r), "nac_energy": n @ n / (r @ r)}
            for r, n in pairs
        ]


@dataclass(frozen=True, eq=False)
class VoiScores(Scores):
    """Its tables are `metrics`, `changes` and `percist`."""

    @classmethod
    def collect(cls, scans: Sequence[VoiScore], limits: Limits, overlap: Overlap) -> Self:
        rows = pd.DataFrame([row for scan in scans for row in scan.rows])
        if "nac_energy" in rows:
            rows["gain_nmse"] = _nmse_at_best_gain(rows)
        metrics = rows.reindex(columns=METRIC_COLUMNS).astype({"lesion": "Int64"})
        return cls(
            {"metrics": metrics, "changes": changes(scans), "percist": responses(scans)}, limits, overlap
        )

    @cached_property
    def present(self) -> dict[str, pd.DataFrame]:
        """Each VOI's rows, less the lesions that have no SD or no margin in the reference."""
        rows = self.metrics[~self.unmeasurable]
        return {voi: rows[rows["voi"] == voi] for voi in VOIS}

    @cached_property
    def scored(self) -> dict[str, pd.DataFrame]:
        """Those of `present` for which there is a finite prediction."""
        return {voi: rows[rows["status"] == "scored"] for voi, rows in self.present.items()}

    @property
    def unmeasurable(self) -> "pd.Series[bool]":
        return (self.metrics["voi"] == "lesion") & ~np.isfinite(self.metrics["cnr_ref"])

    @cached_property
    def subgroups(self) -> Subgroups:
        rows = pd.concat(
            [rows[["patient", "line", "voi", "me", "volume_ml", "site"]] for rows in self.scored.values()]
        )
        rows = rows.assign(
            error=rows["me"],
            lesion_size=rows["volume_ml"].astype(float).where(rows["voi"] == "lesion"),
            lesion_site=rows["site"].astype(object),
        )
        return Subgroups.of(rows, self.details.get("covariates"))

    def patients_with(self, voi: str) -> int:
        return int(self.present[voi]["patient"].nunique())

    @cached_property
    def assessed(self) -> list[str]:
        """The VOIs that enough patients show."""
        return [
            voi for voi in VOIS if self.patients_with(voi) >= self.limits["evidence"]["min_patients_per_voi"]
        ]

    def by_patient(self, voi: str, column: str, capped: bool = True) -> statistics.Values:
        """Each patient's mean of a column of `metrics`. Each scan's `psnr` is capped as the policy says."""
        rows = self.scored[voi]
        cap = self.limits["thresholds"]["psnr_cap_db"] if capped and column == "psnr" else np.inf
        return statistics.by_patient(rows["patient"], np.minimum(rows[column].to_numpy(float), cap))

    def spread(self, voi: str) -> dict[str, float]:
        """The SD over patients of each metric."""
        return {
            column: statistics.sd(self.by_patient(voi, column)) for column in ("me", "nmse", "psnr", "ncc")
        }


def paired_errors(challenger: pd.DataFrame, champion: pd.DataFrame) -> statistics.Pairs:
    """Each patient's |ME| and NMSE in each VOI, from the two `metrics` tables."""
    rows = challenger.merge(champion, on=["patient", "visit", "voi", "lesion"], suffixes=("", "_champion"))
    errors = {}
    for voi in VOIS:
        shared = rows[rows["voi"] == voi]
        for column, name in (("me", "|ME|"), ("nmse", "NMSE")):
            new, old = (
                statistics.by_patient(shared["patient"], shared[c].abs())
                for c in (column, f"{column}_champion")
            )
            errors[f"{voi} {name}"] = new, old
    return errors


def _nmse_at_best_gain(rows: pd.DataFrame) -> "pd.Series[float]":
    """NMSE is a parabola in the gain, so the gain with the lowest mean in the body has a closed form."""
    body = rows[rows["voi"] == "body"].dropna(subset="nac_energy")
    overlap, energy = (
        statistics.by_patient(body["patient"], body[c]).mean() for c in ("nac_overlap", "nac_energy")
    )
    gain = overlap / energy
    return 100 * (1 - 2 * gain * rows["nac_overlap"] + gain**2 * rows["nac_energy"])
