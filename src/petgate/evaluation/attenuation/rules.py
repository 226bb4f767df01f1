"""The gate's rules. Each takes the scores and the policy, and yields its checks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.follow_up import summarise_changes, summarise_responses
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import MISSING, NOT_FINITE, VOIS
from petgate.evaluation.checks import check, no_leakage, none_of
from petgate.evaluation.verdict import Check


def thresholds(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Rule 1: in every VOI, a small mean error and a high PSNR."""
    limits = rules.thresholds
    for voi in _assessed(scores, rules):
        me, psnr = scores.by_patient(voi, "me"), scores.by_patient(voi, "psnr", limits.psnr_cap_db)
        bias = statistics.mean(me)
        yield check(
            "thresholds",
            "|ME|",
            abs(bias),
            "<",
            limits.max_abs_me_percent,
            "%",
            voi=voi,
            interval=statistics.interval(me * math.copysign(1, bias)),
            note="reads low" if bias > 0 else "reads high" if bias < 0 else "",
        )
        yield check(
            "thresholds",
            "PSNR",
            statistics.mean(psnr),
            ">",
            limits.min_psnr_db,
            " dB",
            voi=voi,
            interval=statistics.interval(psnr),
        )


def lesion_tests(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Rule 2: no significant difference in the lesions' SNR or CNR."""
    if rules.lesion_tests:
        for name, reference, prediction in _detectability(scores, rules):
            note = f"reference {statistics.mean(reference):.4g}, prediction {statistics.mean(prediction):.4g}"
            p = statistics.paired_p(reference, prediction)
            yield check(
                "lesion_tests", f"{name} p", p, ">", rules.lesion_tests.min_p, voi="lesion", note=note
            )


def equivalence(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Rule 3: the differences in SNR and CNR are shown to be small, which rule 2 cannot show."""
    margin, confidence = rules.equivalence.margin_percent, rules.equivalence.confidence_percent
    for name, shares in relative_differences(scores, rules):
        low, high = statistics.interval(shares, confidence)
        furthest = max(abs(low), abs(high))
        note = f"{confidence:g}% interval {low:+.3g}% to {high:+.3g}%" if math.isfinite(furthest) else ""
        if furthest > margin > abs(statistics.mean(shares)) and (
            count := statistics.patients_to_fit(shares, margin, confidence)
        ):
            note += f"; about {count} patients with lesions would narrow it enough"
        yield check(
            "equivalence",
            f"{name} difference",
            furthest,
            "<=",
            margin,
            "%",
            voi="lesion",
            interval=(low, high),
            note=note,
        )


def hidden_errors(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Rule 4: nothing that a mean would hide."""
    limits, rule = rules.hidden_errors, "hidden_errors"
    for voi in _assessed(scores, rules):
        nmse = scores.by_patient(voi, "nmse")
        yield check(
            rule,
            "NMSE",
            statistics.mean(nmse),
            "<",
            limits.max_nmse_percent,
            "%",
            voi=voi,
            interval=statistics.interval(nmse),
        )
        usual = np.abs(scores.scored[voi]["me"].to_numpy(float)) <= limits.usual_me_percent
        name = f"share within {limits.usual_me_percent:g}%"
        yield check(
            rule, name, statistics.mean(100.0 * usual), ">=", limits.min_usual_share_percent, "%", voi=voi
        )
    # One gross error needs no statistics, so rare organs and tiny lesions count here too.
    scored = scores.metrics[scores.metrics["status"] == "scored"]
    for voi in VOIS:
        rows = scored[scored["voi"] == voi]
        if len(rows):
            name, column = ("SUVpeak", "suvpeak") if voi == "lesion" else ("mean", "suvmean")
            errors = 100 * (rows[f"{column}_pred"] / rows[f"{column}_ref"] - 1).abs()
            yield _worst(
                f"worst {name} error", voi, errors, rows["line"], "<=", limits.max_error_percent, "%"
            )
    body = scores.scored["body"]
    for kind in ("invented", "erased") if len(body) else ():
        yield _worst(
            f"largest {kind} focus", "body", body[f"{kind}_ml"], body["line"], "<", limits.focus_ml, " mL"
        )


def evidence(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Rule 5: enough patients, all scored, none seen before."""
    limits = rules.evidence
    for name, voi, limit in (
        ("patients", "body", limits.min_patients),
        ("patients with lesions", "lesion", limits.min_patients_with_lesions),
    ):
        yield check("evidence", name, scores.patients_with(voi), ">=", limit, otherwise="insufficient")
    for voi in VOIS:
        yield check(
            "evidence",
            "patients",
            scores.patients_with(voi),
            ">=",
            limits.min_patients_per_voi,
            voi=voi,
            otherwise="insufficient" if voi in limits.required_vois else "not_assessed",
        )
    body = scores.present["body"]
    yield none_of("lesions too small to assess", scores.metrics["line"][scores.unmeasurable], "not_assessed")
    yield none_of("scans without a prediction", body["line"][body["status"] == MISSING])
    yield none_of("predictions with non-finite voxels", body["line"][body["status"] == NOT_FINITE])
    yield from no_leakage(scores.overlap)


def follow_up(scores: Scores, rules: Rules) -> Iterator[Check]:
    """Only where a policy asks: the same change between visits, and the same PERCIST category."""
    if not rules.follow_up:
        return
    changes, fewest = summarise_changes(scores.changes), rules.evidence.min_patients_per_voi
    if limit := rules.follow_up.max_change_difference_percent:
        for voi in _assessed(scores, rules):
            patients = changes[voi].patients if voi in changes else 0
            yield check(
                "follow_up",
                "patients seen twice",
                patients,
                ">=",
                fewest,
                voi=voi,
                otherwise="insufficient" if voi in rules.evidence.required_vois else "not_assessed",
            )
            if patients >= fewest:
                difference = abs(changes[voi].difference)
                yield check("follow_up", "difference in change", difference, "<", limit, "%", voi=voi)
    if limit := rules.follow_up.min_percist_agreement_percent:
        percist = summarise_responses(scores.responses)
        name = "patients that PERCIST can assess"
        yield check("follow_up", name, percist.patients, ">=", fewest, otherwise="insufficient")
        if percist.patients >= fewest:
            yield check("follow_up", "PERCIST agreement", percist.agreement_percent, ">=", limit, "%")


RULES: tuple[Callable[[Scores, Rules], Iterator[Check]], ...] = (
    thresholds,
    lesion_tests,
    equivalence,
    hidden_errors,
    evidence,
    follow_up,
)


def relative_differences(scores: Scores, rules: Rules) -> Iterator[tuple[str, statistics.Values]]:
    """Each patient's difference in SNR, then CNR, in per cent of the reference's mean."""
    for name, reference, prediction in _detectability(scores, rules):
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = 100 * (prediction - reference) / abs(statistics.mean(reference))
        yield name, shares


def _detectability(
    scores: Scores, rules: Rules
) -> Iterator[tuple[str, statistics.Values, statistics.Values]]:
    if "lesion" in _assessed(scores, rules):
        for name in ("snr", "cnr"):
            reference, prediction = (
                scores.by_patient("lesion", f"{name}_{side}") for side in ("ref", "pred")
            )
            yield name.upper(), reference, prediction


def _assessed(scores: Scores, rules: Rules) -> list[str]:
    return [voi for voi in VOIS if scores.patients_with(voi) >= rules.evidence.min_patients_per_voi]


def _worst(name: str, voi: str, values: Any, lines: Any, comparison: str, limit: float, unit: str) -> Check:
    position = int(np.argmax(values.to_numpy()))
    value = values.iloc[position]
    note = f"cohort line {lines.iloc[position]}" if value else ""
    return check("hidden_errors", name, value, comparison, limit, unit, voi=voi, note=note)
