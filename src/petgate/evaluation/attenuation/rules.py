"""The gate for attenuation correction, and the known-bad predictions that it must refuse."""

import math
import operator
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage

from petgate.cohort.study import Study
from petgate.evaluation import statistics
from petgate.evaluation.attenuation.follow_up import summarise_changes, summarise_responses
from petgate.evaluation.attenuation.scoring import MISSING, NOT_FINITE, VOIS, VoiScores
from petgate.evaluation.gate import (
    LEAKAGE_MEANINGS,
    FactorNames,
    Gate,
    Limit,
    Patients,
    Percent,
    Positive,
    at_least,
    at_most,
    check,
    no_leakage,
    none_of,
    worst_subgroups,
)
from petgate.evaluation.subgroups import Subgroup
from petgate.evaluation.tables import figure
from petgate.evaluation.task import REFERENCE, Spoiled
from petgate.evaluation.verdict import Check, Outcome
from petgate.imaging.labels import Organ
from petgate.models.model import Image, Prediction

GATE = Gate(shipped={"default": (), "equivalence": ("lesion_tests",)})
rule = GATE.rule

Voi = Literal["body", "brain", "lung", "heart", "kidney_left", "kidney_right", "liver", "lesion"]
Factor = Annotated[float, Field(ge=1)]
_BLUR_SD_MM = 5.0
_FOCUS_RADIUS_MM, _FOCUS_SUV = 9.0, 8.0
_AIR_SUV = 50.0


@rule(
    "Rule 1: thresholds",
    "uptake is biased or imprecise (rule 1)",
    {"|ME|": "Uptake is off on average", "PSNR": "Voxel by voxel, the image strays from the reference"},
)
def thresholds(
    scores: VoiScores,
    max_abs_me_percent: Annotated[Positive, at_most(4)],
    min_psnr_db: Annotated[float, at_least(30)],
    psnr_cap_db: Annotated[Positive, at_most(50)],
) -> Iterator[Check]:
    """In every VOI, a small mean error and a high PSNR. `scores` applies the cap."""
    for voi in scores.assessed:
        me, psnr = scores.by_patient(voi, "me"), scores.by_patient(voi, "psnr")
        bias = statistics.mean(me)
        interval, note = (
            statistics.interval(me * math.copysign(1, bias)),
            "reads low" if bias > 0 else "reads high" if bias < 0 else "",
        )
        yield check("|ME|", abs(bias), "<", max_abs_me_percent, "%", voi=voi, interval=interval, note=note)
        interval = statistics.interval(psnr)
        yield check("PSNR", statistics.mean(psnr), ">", min_psnr_db, " dB", voi=voi, interval=interval)


@rule(
    "Rule 2: lesion p-values",
    "lesion SNR or CNR differs significantly (rule 2)",
    {
        "SNR p": "Lesions are steadily smoother or rougher than in the reference",
        "CNR p": "Lesions stand out steadily more or less than in the reference",
    },
    omissible=True,
    alone="It fails rule 2 alone: lesion SNR or CNR differs from the reference's so steadily that the "
    "t-test detects it, though rule 3 shows the difference to be within the margin.",
)
def lesion_tests(
    scores: VoiScores, min_p: Annotated[float, Field(ge=0, lt=1), at_least(0.05)]
) -> Iterator[Check]:
    """No significant difference in the lesions' SNR or CNR."""
    for name, reference, prediction in _detectability(scores):
        means = (figure(statistics.mean(values), ".4g") for values in (reference, prediction))
        note = "reference {}, prediction {}".format(*means)
        yield check(
            f"{name} p", statistics.paired_p(reference, prediction), ">", min_p, voi="lesion", note=note
        )


def _patients_for_equivalence(scores: VoiScores) -> Iterator[float]:
    limits = scores.limits["equivalence"]
    for _, shares in _relative_differences(scores):
        if count := statistics.patients_to_fit(
            shares, limits["margin_percent"], limits["confidence_percent"]
        ):
            yield count * scores.patients / shares.size


@rule(
    "Rule 3: equivalence",
    "lesion SNR or CNR is not shown to be equivalent (rule 3)",
    {
        "SNR difference": "Lesions' signal-to-noise ratio may be far from the reference's",
        "CNR difference": "Lesions' contrast-to-noise ratio may be far from the reference's",
    },
    patients_needed=_patients_for_equivalence,
)
def equivalence(
    scores: VoiScores,
    confidence_percent: Annotated[float, Field(ge=50, lt=100), at_least(90)],
    margin_percent: Annotated[Positive, at_most(10)],
) -> Iterator[Check]:
    """The differences in SNR and CNR are shown to be small, which rule 2 cannot show."""
    for name, shares in _relative_differences(scores):
        low, high = interval = statistics.interval(shares, confidence_percent)
        furthest = max(abs(low), abs(high))
        note = (
            f"{confidence_percent:g}% interval {low:+.3g}% to {high:+.3g}%" if math.isfinite(furthest) else ""
        )
        if furthest > margin_percent > abs(statistics.mean(shares)) and (
            count := statistics.patients_to_fit(shares, margin_percent, confidence_percent)
        ):
            note += f"; about {count} patients with lesions would narrow it enough"
        yield check(
            f"{name} difference",
            furthest,
            "<=",
            margin_percent,
            "%",
            voi="lesion",
            interval=interval,
            note=note,
        )


@rule(
    "Rule 4: nothing hidden by a mean",
    "there are errors that a mean would hide (rule 4)",
    {
        "NMSE": "The squared error is large for the uptake",
        "share within": "Too few scans or lesions come close to the reference",
        "worst mean error": "At least one scan is grossly wrong",
        "worst SUVpeak error": "A lesion is wrong by enough to look like a response or a progression",
        "largest invented focus": "It shows uptake that is not there",
        "largest erased focus": "It loses uptake that is there",
        "most invented lesions": "A reader would report a lesion that is not there",
        "most erased lesions": "A reader would miss a lesion that is there",
    },
)
def hidden_errors(
    scores: VoiScores,
    max_nmse_percent: Annotated[Positive, at_most(3.5)],
    usual_me_percent: Annotated[Positive, at_most(15)],
    min_usual_share_percent: Annotated[Percent, at_least(90)],
    max_error_percent: Annotated[Positive, at_most(30)],
    focus_ml: Annotated[Positive, at_most(1)],
    focus_suv: Annotated[Positive, at_most(1.5)],
    focus_factor: Annotated[Factor, at_most(2)],
    lesion_factor: Annotated[Factor, at_most(1.5, required=False)],
    lesion_suv_without_liver: Annotated[Positive, Limit(4, operator.eq, required=False)],
) -> Iterator[Check]:
    """Nothing that a mean would hide. The last four limits define what the scorer finds."""
    for voi in scores.assessed:
        nmse = scores.by_patient(voi, "nmse")
        interval = statistics.interval(nmse)
        yield check("NMSE", statistics.mean(nmse), "<", max_nmse_percent, "%", voi=voi, interval=interval)
        usual = statistics.mean(
            100.0 * (np.abs(scores.scored[voi]["me"].to_numpy(float)) <= usual_me_percent)
        )
        yield check(f"share within {usual_me_percent:g}%", usual, ">=", min_usual_share_percent, "%", voi=voi)
    # One gross error needs no statistics, so rare organs and tiny lesions count here too.
    scored = scores.metrics[scores.metrics["status"] == "scored"]
    for voi in VOIS:
        if len(rows := scored[scored["voi"] == voi]):
            name, column = ("SUVpeak", "suvpeak") if voi == "lesion" else ("mean", "suvmean")
            errors = 100 * (rows[f"{column}_pred"] / rows[f"{column}_ref"] - 1).abs()
            yield _worst(f"worst {name} error", errors, rows, "<=", max_error_percent, "%", voi)
    scans = scores.scored["body"]
    for kind in ("invented", "erased") if len(scans) else ():
        yield _worst(f"largest {kind} focus", scans[f"{kind}_ml"], scans, "<", focus_ml, " mL")
        yield _worst(f"most {kind} lesions in a scan", scans[f"{kind}_lesions"], scans, "<=", 0)


@rule(
    "Rule 5: enough clean evidence",
    "the evidence is not clean (rule 5)",
    {
        "scans without a prediction": "Some scans were not corrected",
        "predictions with non-finite": "Some predictions hold voxels that are not numbers",
        **LEAKAGE_MEANINGS,
    },
)
def evidence(
    scores: VoiScores,
    min_patients: Annotated[Patients, at_least(10)],
    min_patients_with_lesions: Annotated[Patients, at_least(10)],
    # Fewer is thinner evidence, and more leaves a rare organ unassessed.
    min_patients_per_voi: Annotated[Patients, Limit(5, operator.eq)],
    required_vois: Annotated[
        tuple[Voi, ...],
        Field(min_length=1),
        Limit(["body", "lung", "liver", "lesion"], lambda a, b: {*a} >= {*b}),
    ],
) -> Iterator[Check]:
    """Enough patients, all scored, none seen before."""
    yield check("patients", scores.patients, ">=", min_patients, otherwise="insufficient")
    with_lesions = scores.patients_with("lesion")
    yield check(
        "patients with lesions", with_lesions, ">=", min_patients_with_lesions, otherwise="insufficient"
    )
    for voi in VOIS:
        yield _enough("patients", scores.patients_with(voi), voi, scores)
    body = scores.present["body"]
    yield none_of("lesions too small to assess", scores.metrics["line"][scores.unmeasurable], "not_assessed")
    yield none_of("scans without a prediction", body["line"][body["status"] == MISSING])
    yield none_of("predictions with non-finite voxels", body["line"][body["status"] == NOT_FINITE])
    yield from no_leakage(scores.overlap)


@rule(
    "Follow-up",
    "it changes what follow-up shows",
    {
        "difference in change": "It misjudges the change between visits",
        "PERCIST agreement": "It changes patients' response category",
    },
)
def follow_up(
    scores: VoiScores,
    max_change_difference_percent: Annotated[Positive | None, at_most(None)],
    min_percist_agreement_percent: Annotated[Percent | None, at_least(None)],
) -> Iterator[Check]:
    """Only where a policy asks: the same change between visits, and the same PERCIST category."""
    if max_change_difference_percent:
        changes = summarise_changes(scores.tables["changes"], VOIS)
        for voi in scores.assessed:
            yield (
                enough := _enough(
                    "patients seen twice", changes[voi].patients if voi in changes else 0, voi, scores
                )
            )
            if enough.outcome == "pass":
                difference = abs(changes[voi].difference)
                yield check(
                    "difference in change", difference, "<", max_change_difference_percent, "%", voi=voi
                )
    if min_percist_agreement_percent:
        percist = summarise_responses(scores.tables["percist"])
        yield (enough := _enough("patients that PERCIST can assess", percist.patients, None, scores))
        if enough.outcome == "pass":
            yield check(
                "PERCIST agreement", percist.agreement_percent, ">=", min_percist_agreement_percent, "%"
            )


@rule(
    "Subgroups",
    "uptake is biased in a subgroup",
    {"|ME| by": "Uptake is off on average in one kind of patient, scan or lesion"},
)
def subgroups(
    scores: VoiScores,
    max_abs_me_percent: Annotated[Positive | None, at_most(None)],
    factors: Annotated[FactorNames, at_most(None)],
) -> Iterator[Check]:
    """Only where a policy asks: a small mean error in each subgroup too. The limit is otherwise rule 1's."""
    limit = max_abs_me_percent or scores.limits["thresholds"]["max_abs_me_percent"]

    def judge(worst: Subgroup) -> Check:
        bias, *ends = worst.error
        interval = sorted(end * math.copysign(1, bias) for end in ends)
        note = f"{worst.level}, reads {'low' if bias > 0 else 'high'}"
        name = f"|ME| by {worst.title}"
        return check(name, abs(bias), "<", limit, "%", voi=worst.voi, interval=interval, note=note)

    if max_abs_me_percent or factors:
        yield from worst_subgroups(scores, factors, judge)


def _enough(name: str, patients: int, voi: str | None, scores: VoiScores) -> Check:
    limits = scores.limits["evidence"]
    otherwise: Outcome = "insufficient" if voi in (None, *limits["required_vois"]) else "not_assessed"
    return check(name, patients, ">=", limits["min_patients_per_voi"], voi=voi, otherwise=otherwise)


def _relative_differences(scores: VoiScores) -> Iterator[tuple[str, statistics.Values]]:
    """Each patient's difference in SNR, then CNR, in per cent of the reference's mean."""
    for name, reference, prediction in _detectability(scores):
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = 100 * (prediction - reference) / abs(statistics.mean(reference))
        yield name, shares


def _detectability(scores: VoiScores) -> Iterator[tuple[str, statistics.Values, statistics.Values]]:
    for name in ("snr", "cnr") if "lesion" in scores.assessed else ():
        yield (
            name.upper(),
            scores.by_patient("lesion", f"{name}_ref"),
            scores.by_patient("lesion", f"{name}_pred"),
        )


def _worst(
    name: str,
    values: Any,
    rows: pd.DataFrame,
    comparison: str,
    limit: float,
    unit: str = "",
    voi: str | None = None,
) -> Check:
    position = int(np.argmax(values.to_numpy()))
    value = values.iloc[position]
    note = f"cohort line {rows['line'].iloc[position]}" if value else ""
    return check(name, value, comparison, limit, unit, voi=voi, note=note)


def known_bad(scan: Spoiled) -> Iterator[tuple[str, Prediction | None]]:
    """The reference, and each way of spoiling it, one at a time."""
    study, image = scan.study, scan.study.ac.array
    in_lesions, lung = image[study.lesions > 0], (study.organs == Organ.LUNG) & (study.lesions == 0)
    yield REFERENCE, Prediction(image)
    yield "a 5% gain", Prediction(image * 1.05)
    yield "errors that cancel across patients", Prediction(image * (0.8, 1.2)[scan.patient % 2])
    yield "a third of the patients 25% off", Prediction(image * (0.75, 1, 1, 1.25, 1, 1)[scan.patient % 6])
    yield (
        "blur",
        Prediction(
            ndimage.gaussian_filter(image, [max(_BLUR_SD_MM / mm, 0.8) for mm in study.ac.spacing_mm])
        ),
    )
    yield "clipped peaks", Prediction(np.minimum(image, 0.4 * in_lesions.max()) if in_lesions.size else image)
    yield "a lung-only bias", Prediction(np.where(lung, 0.92 * image, image))
    yield "a mirror image", Prediction(image[::-1].copy())
    for name, spoil in _IN_ONE_SCAN.items():
        spoiled = image.copy() if scan.chosen else image
        if scan.chosen:
            spoil(spoiled, study)
        yield name, Prediction(spoiled)
    yield "a missing scan", None if scan.chosen else Prediction(image)


def _erase_lesion(image: Image, study: Study) -> None:
    lesions = study.lesions
    hottest = lesions == lesions[lesions > 0][image[lesions > 0].argmax()]
    image[hottest] = np.median(image[study.organs > 0])


def _invent_focus(image: Image, study: Study) -> None:
    plain = (study.organs == Organ.REST) & (study.lesions == 0) & (image < _FOCUS_SUV / 4)
    image[_deepest_cube(plain, study)] = _FOCUS_SUV


def _invent_faint_lesion(image: Image, study: Study) -> None:
    """In the liver, a tenth over PERCIST's threshold: often under twice the liver's uptake."""
    liver = (study.organs == Organ.LIVER) & (study.lesions == 0)
    if study.threshold_suv is None:
        return _invent_focus(image, study)
    image[_deepest_cube(liver, study)] = 1.1 * study.threshold_suv


def _fill_air(image: Image, study: Study) -> None:
    image[_deepest_cube(study.organs == 0, study)] = _AIR_SUV


def _one_nan(image: Image, study: Study) -> None:
    image[0, 0, 0] = np.nan


def _deepest_cube(mask: NDArray[np.bool_], study: Study) -> tuple[slice, ...]:
    """At least three voxels wide."""
    depth_mm = ndimage.distance_transform_edt(np.pad(mask, 1), study.ac.spacing_mm)[1:-1, 1:-1, 1:-1]
    reach = [max(int(_FOCUS_RADIUS_MM / mm), 1) for mm in study.ac.spacing_mm]
    centre = np.unravel_index(depth_mm.argmax(), mask.shape)
    return tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(centre, reach, strict=True))


_IN_ONE_SCAN = {
    "one lesion erased": _erase_lesion,
    "one focus invented": _invent_focus,
    "a faint liver lesion invented": _invent_faint_lesion,
    "uptake in the air": _fill_air,
    "a NaN": _one_nan,
}
