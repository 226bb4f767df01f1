"""The clinical task: what one detector finds in the reference and in the prediction, and rule 4's foci."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from petgate.cohort.study import Study
from petgate.evaluation.gate import Scores
from petgate.evaluation.intervals import share_over
from petgate.evaluation.statistics import Estimate, Values
from petgate.evaluation.subgroups import by_size
from petgate.evaluation.tables import words
from petgate.evaluation.task import Row
from petgate.imaging.labels import NEIGHBOURS, Organ
from petgate.models.model import Image
from petgate.quantify.detection import APART_MM, Detector, marked_volume_ml
from petgate.quantify.foci import Foci
from petgate.quantify.lesion import Lesion

#: A row for each lesion, and for each mark outside them. A level is SUVpeak over the scan's threshold, and
#: 0 in an image without that mark. `nearby_ref` is the reference's highest level about a prediction's mark.
DETECTION_COLUMNS = (
    *("line", "lesion", "volume_ml", "level_ref", "level_pred", "nearby_ref"),
    *("mtv_ref", "mtv_pred", "tlg_ref", "tlg_pred"),
)
FOCUS_COLUMNS = ("line", "focus", "kind", "volume_ml", "site", "suv_ref", "suv_pred")
#: Where the free-response curve ends: below this, the liver's own noise is marked.
LOWEST_LEVEL = 0.7
_MOST_MARKS = 500
_PHYSIOLOGICAL = Organ.BRAIN, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.BLADDER
_SIDES = "ref", "pred"


@dataclass(frozen=True)
class Detected:
    """Counts at the threshold, among lesions and marks of one size."""

    size: str
    lesions: int
    in_reference: int
    in_prediction: int
    missed: int  # lesions found in the reference alone
    gained: int  # and in the prediction alone
    invented: int  # marks outside the lesions, where the reference is under the threshold
    kept: Estimate  # of the lesions found in the reference, in per cent


def detection_rows(
    study: Study, prediction: Image, lesions: Mapping[int, Lesion], threshold_suv: float
) -> list[Row]:
    """One scan's rows of `detections`. A lesion is found by a mark in it or its margin."""
    images, spacing_mm, line = (study.ac.array, prediction), study.ac.spacing_mm, study.scan.line
    readers = [Detector(image, spacing_mm, LOWEST_LEVEL * threshold_suv) for image in images]
    owners = study.lesions.copy()
    for number, lesion in lesions.items():
        owners[lesion.box][lesion.margin] = number
    hits = [owners[*reader.marks.T] for reader in readers]
    rows = []
    for number, lesion in lesions.items():
        row = {"line": line, "lesion": number, "volume_ml": lesion.mask.sum() * study.ac.voxel_ml}
        for side, image, reader, hit in zip(_SIDES, images, readers, hits, strict=True):
            row[f"level_{side}"] = reader.suvpeak[hit == number].max(initial=0) / threshold_suv
            row[f"mtv_{side}"], row[f"tlg_{side}"] = lesion.metabolic(image)
        rows.append(row)
    for side, reader, hit in zip(_SIDES, readers, hits, strict=True):
        outside = (hit == 0) & ~_beside_normal_uptake(study, reader.marks)
        for voxel, peak in list(zip(reader.marks[outside], reader.suvpeak[outside], strict=True))[
            :_MOST_MARKS
        ]:
            row = {"line": line, "level_ref": 0, "level_pred": 0, f"level_{side}": peak / threshold_suv}
            if side == "pred":
                row["nearby_ref"] = readers[0].highest_near(voxel) / threshold_suv
                if row["level_pred"] >= 1 > row["nearby_ref"]:
                    row["volume_ml"] = marked_volume_ml(prediction, spacing_mm, voxel)
            rows.append(row)
    return rows


def _beside_normal_uptake(study: Study, voxels: NDArray[np.intp]) -> NDArray[np.bool_]:
    """In such an organ, or a voxel from it."""
    about = np.clip(voxels[:, None] + np.argwhere(NEIGHBOURS) - 1, 0, np.array(study.organs.shape) - 1)
    return np.asarray(np.isin(study.organs[*about.T], _PHYSIOLOGICAL).any(axis=0))


def focus_rows(study: Study, prediction: Image, foci: Mapping[str, Foci], least_ml: float) -> list[Row]:
    """Each focus or lesion that breaks rule 4, with its `voxel`. A place that breaks it twice is listed once.

    Args:
        foci: By the column of `metrics` that counts them.
        least_ml: The size from which a focus breaks the rule.
    """
    rows: list[Row] = []
    for column, found in foci.items():
        kind, _, counted = column.partition("_")
        listed = np.reshape([row["voxel"] for row in rows if row["kind"] == kind], (-1, 3))
        for voxels, centre in found.parts:
            volume_ml = voxels * study.ac.voxel_ml
            distances_mm = np.linalg.norm((listed - centre) * study.ac.spacing_mm, axis=1)
            if volume_ml >= least_ml if counted == "ml" else (distances_mm > APART_MM).all():
                rows.append(
                    {"line": study.scan.line, "focus": len(rows) + 1, "kind": kind, "volume_ml": volume_ml}
                    | {"site": _site(study, centre), "voxel": centre}
                    | {"suv_ref": float(study.ac.array[centre]), "suv_pred": float(prediction[centre])}
                )
    return rows


def _site(study: Study, voxel: tuple[int, ...]) -> str:
    if number := study.lesions[voxel]:
        return f"lesion {number}"
    organ = int(study.organs[voxel])
    return (
        words(Organ(organ).name.lower())
        if organ > Organ.REST
        else "elsewhere"
        if organ
        else "outside the body"
    )


def detections_of(scores: Scores) -> pd.DataFrame | None:
    """With each row's patient. None for an evaluation that did not keep them."""
    if (rows := scores.details.get("detections")) is None:
        return None
    patients = dict(zip(scores.metrics["line"], scores.metrics["patient"], strict=True))
    return rows.astype(float).assign(patient=rows["line"].map(patients))


def detection_by_size(scores: Scores) -> list[Detected] | None:
    if (table := detections_of(scores)) is None:
        return None
    found = []
    for size, rows in by_size(table):
        known = rows["lesion"].notna().to_numpy()
        ref, pred = (rows[f"level_{side}"].to_numpy() >= 1 for side in _SIDES)
        kinds = (
            known,
            known & ref,
            known & pred,
            known & ref & ~pred,
            known & pred & ~ref,
            pred & (rows["nearby_ref"].to_numpy() < 1),
        )
        lesions, before, after, missed, gained, invented = (int(kind.sum()) for kind in kinds)
        kept = share_over(rows["patient"][known & ref], pred[known & ref])
        found.append(Detected(size, lesions, before, after, missed, gained, invented, kept))
    return found


def free_response(rows: pd.DataFrame, side: str, scans: int, levels: Values) -> tuple[Values, Values]:
    """At each level: the marks outside the lesions for each scan, and the per cent of lesions found."""
    known, own = rows["lesion"].notna().to_numpy(), rows[f"level_{side}"].to_numpy(float)
    outside, found = (len(one) - np.searchsorted(np.sort(one), levels) for one in (own[~known], own[known]))
    return outside / scans, 100 * found / known.sum()
