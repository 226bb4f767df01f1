"""The attenuation map behind a correction, against the CT; and what the correction makes of the CT itself."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.study import Study
from petgate.evaluation import statistics
from petgate.evaluation.tables import TextTable, figure, words
from petgate.evaluation.task import Row
from petgate.evaluation.verdict import Value
from petgate.imaging.body import TISSUE_HU
from petgate.models.model import Prediction
from petgate.quantify.agreement import agreement
from petgate.settings import Record
from petgate.tomography.scanner import attenuation_map, hounsfield_units

if TYPE_CHECKING:
    from petgate.evaluation.attenuation.scoring import VoiScores

_BONE_HU = 200.0


class MapSummary(Record):
    """Of one VOI, as means over patients with a CT. Each ME is in per cent, and positive reads low."""

    mu_me: Value
    mu_mae_hu: Value
    bone_dice: Value  # this and the next are the body's only
    outside_percent: Value  # the map's attenuation outside the body, which is mostly the bed, of the CT's
    true_ct_me: Value  # of the PET, with the CT in place of the model's map
    true_ct_nmse: Value
    true_ct_psnr: Value


MAP_COLUMNS = tuple(MapSummary.model_fields)


def map_rows(
    study: Study, prediction: Prediction, by_voi: Callable[[NDArray[Any]], Sequence[NDArray[np.float64]]]
) -> list[Row]:
    """A row for each of `by_voi`'s sets of voxels, the body's first. None without a map or a CT."""
    if prediction.attenuation is None or study.ct_hu is None:
        return []
    mu_per_mm = prediction.attenuation()
    # A CT may be shorter than its PET. Beyond it the model's map stands in, and is not judged.
    covered = np.broadcast_to((study.ct_hu > TISSUE_HU).any(axis=(0, 1)), mu_per_mm.shape)
    true = np.where(covered, attenuation_map(study.ct_hu), mu_per_mm)
    rows: list[Row] = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for theirs, ours, seen in zip(*map(by_voi, (true, mu_per_mm, covered)), strict=True):
            theirs, ours = theirs[seen > 0], ours[seen > 0]
            hu = [hounsfield_units(values.astype(np.float32)) for values in (theirs, ours)]
            errors = np.abs(hu[0] - hu[1]).astype(np.float64)
            rows.append(
                {"mu_me": 100 * (1 - ours.sum() / theirs.sum()), "mu_mae_hu": statistics.mean(errors)}
            )
            if len(rows) == 1:
                bones = np.greater(hu, _BONE_HU)
                rows[0]["bone_dice"] = 2 * bones.all(axis=0).sum() / bones.sum()
        outside = covered & (study.organs == 0)
        rows[0]["outside_percent"] = 100 * mu_per_mm.sum(where=outside) / true.sum(where=outside)
    if prediction.with_map:
        for row, *pair in zip(rows, by_voi(study.ac.array), by_voi(prediction.with_map(true)), strict=True):
            own = agreement(*pair)
            row |= {"true_ct_me": own.me, "true_ct_nmse": own.nmse, "true_ct_psnr": own.psnr}
    return rows


def summarise_maps(scores: "VoiScores") -> dict[str, MapSummary]:
    cap_db, summaries = scores.limits["thresholds"]["psnr_cap_db"], {}
    for voi, scored in scores.scored.items():
        if len(rows := scored.dropna(subset="mu_me")):
            rows = rows.assign(true_ct_psnr=rows["true_ct_psnr"].clip(upper=cap_db))
            means = (statistics.mean(statistics.by_patient(rows["patient"], rows[c])) for c in MAP_COLUMNS)
            summaries[voi] = MapSummary(**dict(zip(MAP_COLUMNS, means, strict=True)))
    return summaries


def map_table(maps: dict[str, MapSummary], me: Callable[[str], float]) -> TextTable:
    """`me` gives the PET's own, by VOI."""
    body = maps["body"]
    headers = ["VOI", "Map's\nME, %", "Map's\nMAE, HU", "PET's\nME, %"]
    rows = [
        [words(voi), figure(one.mu_me, "+.1f"), figure(one.mu_mae_hu, ".0f"), figure(me(voi), "+.1f")]
        for voi, one in maps.items()
    ]
    note = (
        f"A positive ME reads low. Bone's Dice is {figure(body.bone_dice)}. Outside the body, where the bed "
        f"is, the map has {figure(body.outside_percent, '.0f')}% of the CT's attenuation."
    )
    if not np.isnan(body.true_ct_me):
        headers += [f"True CT's\n{name}" for name in ("ME, %", "NMSE, %", "PSNR, dB")]
        for row, one in zip(rows, maps.values(), strict=True):
            row += [figure(one.true_ct_me, "+.1f"), figure(one.true_ct_nmse), figure(one.true_ct_psnr, ".1f")]
        note += " With the true CT in the map's place, what is left is the error of petgate's own correction."
    return TextTable("The attenuation map against the CT", headers, rows, note)
