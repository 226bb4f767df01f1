"""A whole hold-out's scores: the tables that the gate's rules read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.attenuation import follow_up
from petgate.evaluation.attenuation.scoring import VOIS, ScanScore
from petgate.evaluation.attenuation.verdict import VoiSummary
from petgate.evaluation.leakage import Overlap

COLUMNS = [
    *("patient", "visit", "voi", "me", "nmse", "psnr", "ncc", "lesion", "line", "status", "volume_ml"),
    *(
        f"{name}_{side}"
        for name in ("suvmean", "suvmax", "suvpeak", "snr", "cnr")
        for side in ("ref", "pred")
    ),
    *("invented_ml", "erased_ml", "nac_me", "nac_nmse", "nac_psnr", "nac_ncc", "gain_nmse"),
]


@dataclass(frozen=True, eq=False)
class Scores:
    metrics: pd.DataFrame
    changes: pd.DataFrame
    responses: pd.DataFrame
    overlap: Overlap

    @classmethod
    def collect(cls, scans: Sequence[ScanScore], overlap: Overlap) -> "Scores":
        rows = pd.DataFrame([row for scan in scans for row in scan.rows])
        if "nac_energy" in rows:
            rows["gain_nmse"] = _nmse_at_best_gain(rows)
        metrics = rows.reindex(columns=COLUMNS).astype({"lesion": "Int64"})
        return cls(metrics, follow_up.changes(scans), follow_up.responses(scans), overlap)

    @classmethod
    def of(cls, metrics: pd.DataFrame) -> "Scores":
        """For the figures that need that table alone."""
        return cls(metrics, follow_up.changes(()), follow_up.responses(()), Overlap())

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

    def patients_with(self, voi: str) -> int:
        return int(self.present[voi]["patient"].nunique())

    def by_patient(self, voi: str, column: str, cap: float = np.inf) -> statistics.Values:
        rows = self.scored[voi]
        return statistics.by_patient(rows["patient"], np.minimum(rows[column].to_numpy(float), cap))

    def spread(self, voi: str, psnr_cap_db: float) -> dict[str, float]:
        """The SD over patients of each metric."""
        caps = {"me": np.inf, "nmse": np.inf, "psnr": psnr_cap_db, "ncc": np.inf}
        return {column: statistics.sd(self.by_patient(voi, column, cap)) for column, cap in caps.items()}

    def summarise(self, psnr_cap_db: float) -> dict[str, VoiSummary]:
        plain = ("me", "nmse", "ncc", "nac_me", "nac_nmse", "nac_psnr", "nac_ncc", "gain_nmse")
        return {
            voi: VoiSummary(
                patients=rows["patient"].nunique(),
                me_sd=statistics.sd(self.by_patient(voi, "me")),
                psnr=statistics.mean(self.by_patient(voi, "psnr", psnr_cap_db)),
                psnr_uncapped=statistics.mean(self.by_patient(voi, "psnr")),
                **{column: statistics.mean(self.by_patient(voi, column)) for column in plain},
            )
            for voi, rows in self.scored.items()
            if len(rows)
        }


def _nmse_at_best_gain(rows: pd.DataFrame) -> "pd.Series[float]":
    """NMSE is a parabola in the gain, so the gain with the lowest mean in the body has a closed form."""
    body = rows[rows["voi"] == "body"].dropna(subset="nac_energy")
    overlap, energy = (
        statistics.by_patient(body["patient"], body[c]).mean() for c in ("nac_overlap", "nac_energy")
    )
    gain = overlap / energy
    return 100 * (1 - 2 * gain * rows["nac_overlap"] + gain**2 * rows["nac_energy"])
