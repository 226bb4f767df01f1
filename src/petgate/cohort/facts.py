"""What is measured of each scan for the expectations to judge. A fact that cannot be had is left out."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from petgate.cohort.manifest import Cohort, Scan, in_time_order, visits_by_patient
from petgate.cohort.sketch import Sketch, repeats, sketch
from petgate.cohort.study import Study, on_grid, read_lesions, read_organs, read_suv
from petgate.errors import BadInput
from petgate.imaging.labels import Organ
from petgate.imaging.read import read_ct, read_labels
from petgate.imaging.volume import Volume
from petgate.quantify.agreement import agreement
from petgate.quantify.alignment import lesion_misfit, organ_alignment
from petgate.quantify.appearance import appearance
from petgate.quantify.percist import why_not_comparable

T = TypeVar("T")
Facts = dict[str, Any]

FAULTS = tuple(f"{image}_fault" for image in ("nac", "ac", "ct", "organs", "lesions"))
TEXTS = (*FAULTS, "splits", "not_comparable")
NUMBERS = (
    *(
        "has_ac",
        "has_nac",
        "has_outline",
        "split_count",
        "copy_of_line",
        "simulated_among_real",
        "order_known",
    ),
    *("tissue_suv", "liver_suv", "nac_ac_correlation", "deepening"),
    *("organs_shift_mm", "organs_mirror_gain", "kidney_sides_mm", "lesion_misfit"),
)


def measure(cohort: Cohort, report: Callable[[int, int], None]) -> pd.DataFrame:
    """A row of facts for each scan, indexed by its line in the CSV."""
    rows: dict[int, Facts] = {}
    sketches = []
    for scan in cohort.scans:
        rows[scan.line], images = _measure_scan(scan)
        sketches.append((scan.line, images))
        report(len(rows), len(cohort.scans))
    for line, earlier in repeats(sketches).items():
        rows[line]["copy_of_line"] = earlier
    any_real = any(facts.get("simulated") is False for facts in rows.values())
    for first, *others in visits_by_patient(cohort.scans).values():
        splits = sorted({scan.split for scan in (first, *others) if scan.split})
        rows[first.line] |= {"splits": " and ".join(splits), "split_count": len(splits)}
        rows[first.line]["simulated_among_real"] = any_real and bool(rows[first.line].get("simulated"))
        rows[first.line]["order_known"] = in_time_order([first, *others]) is not None
        for later in others:
            reasons = why_not_comparable(
                (rows[first.line].get("liver_sul"), rows[later.line].get("liver_sul")),
                (first.uptake_min, later.uptake_min),
                (first.dose_mbq, later.dose_mbq),
            )
            rows[later.line]["not_comparable"] = "; ".join(reasons) or None
    remedies = [fault.replace("fault", "remedy") for fault in FAULTS]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=[*TEXTS, *remedies, *NUMBERS])
    return table.astype(dict.fromkeys(NUMBERS, float) | dict.fromkeys(TEXTS, object))


def _measure_scan(scan: Scan) -> tuple[Facts, list[Sketch]]:
    facts: Facts = {
        "has_ac": scan.ac is not None,
        "has_nac": scan.nac is not None,
        "has_outline": bool(scan.organs or scan.ct or (scan.regions and not scan.nac))
        or scan.split in ("train", "validation"),
    }

    def attempt(image: str, read: Callable[..., T], *arguments: Any) -> T | None:
        if getattr(scan, image) is None or f"{image}_fault" in facts:
            return None
        try:
            return read(*arguments)
        except BadInput as error:
            facts.update({f"{image}_fault": error.cause, f"{image}_remedy": error.remedy})
            return None

    ac, nac = attempt("ac", read_suv, scan, "ac"), attempt("nac", read_suv, scan, "nac")
    attempt("ct", read_ct, scan.ct)
    sketches = [sketch(image.array) for image in (nac, ac) if image]
    if ac is None:
        attempt("organs", read_labels, scan.organs)
        attempt("lesions", read_labels, scan.lesions)
        return facts, sketches
    facts |= _pet_facts(ac, nac and attempt("nac", on_grid, nac, ac, scan.nac))
    organs = attempt("organs" if scan.organs else "ct", read_organs, scan, ac)
    lesions = attempt("lesions", read_lesions, scan, ac)
    if lesions is not None and lesions.any():
        facts["lesion_misfit"] = lesion_misfit(ac.array, lesions, ac.spacing_mm)
    if organs is not None:
        facts |= _organ_facts(
            Study(scan, ac, nac, organs, np.zeros_like(organs) if lesions is None else lesions)
        )
    return facts, sketches


def _pet_facts(ac: Volume, nac: Volume | None) -> Facts:
    corrected = appearance(ac.array, ac.spacing_mm)
    facts = {"simulated": ac.provenance.simulated, "tissue_suv": corrected.tissue_suv}
    if nac is not None:
        facts["nac_ac_correlation"] = agreement(ac.array.ravel(), nac.array.ravel()).ncc
        with np.errstate(divide="ignore", invalid="ignore"):
            facts["deepening"] = np.divide(
                corrected.depth_ratio, appearance(nac.array, nac.spacing_mm).depth_ratio
            )
    return facts


def _organ_facts(study: Study) -> Facts:
    ac, organs = study.ac, study.organs
    fit = organ_alignment(ac.array, organs, ac.spacing_mm)
    facts = {"organs_mirror_gain": fit.mirrored - fit.as_given}
    # A mirrored mask also finds some better shift, which would be the wrong thing to tell the user.
    if fit.shifted >= fit.mirrored:
        facts = {"organs_shift_mm": fit.shift_mm}
    liver = ac.array[(organs == Organ.LIVER) & (study.lesions == 0)]
    if liver.size and ac.provenance.tracer in (None, "FDG"):
        facts["liver_suv"] = float(liver.mean())
    if study.sul_per_suv and study.liver_sphere:
        facts["liver_sul"] = study.sul_per_suv * float(ac.array[study.liver_sphere].mean())
    left, right = (np.nonzero(organs == side)[0] for side in (Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT))
    if left.size or right.size:
        midline = np.average(np.arange(len(organs)), weights=np.count_nonzero(organs, axis=(1, 2)))
        left_x, right_x = (side.mean() if side.size else midline for side in (left, right))
        facts["kidney_sides_mm"] = (right_x - left_x) * ac.spacing_mm[0]
    return facts
