"""Attenuation correction as a task: the figures of its verdict, and its tables beside those of Dong et al."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.bland_altman import REPEATABILITY_PERCENT, agreements
from petgate.evaluation.attenuation.detection import DETECTION_COLUMNS, FOCUS_COLUMNS, detection_by_size
from petgate.evaluation.attenuation.follow_up import (
    CHANGE_COLUMNS,
    RESPONSE_COLUMNS,
    ChangeSummary,
    ResponseSummary,
    disagreeing,
    summarise_changes,
    summarise_responses,
)
from petgate.evaluation.attenuation.gallery import FOCI_SHOWN, HISTOGRAM_COLUMNS, PlaneGallery
from petgate.evaluation.attenuation.maps import MapSummary, map_table, summarise_maps
from petgate.evaluation.attenuation.rules import GATE, known_bad
from petgate.evaluation.attenuation.scoring import METRIC_COLUMNS, VOIS, VoiScorer, VoiScores, paired_errors
from petgate.evaluation.comparison import Entrant, PairedTests, pair_rows
from petgate.evaluation.gate import cohort_lines
from petgate.evaluation.intervals import kappa, share_over
from petgate.evaluation.tables import TextTable, figure, p_value, short, words
from petgate.evaluation.task import Picture, Pooled, Results, Sample, Task
from petgate.evaluation.verdict import Check, Value, Verdict
from petgate.quantify.diaphragm import MISMATCH_MM
from petgate.quantify.percist import Response
from petgate.settings import Record, if_known

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRACKED = ("me", "nmse", "psnr", "ncc", "nac_nmse", "nac_ncc", "gain_nmse")
_HEADLINE = ("body_me", "lung_me", "liver_me", "lesion_me", "body_nmse")
_WORST_SHOWN = 8
#: Dong et al. (2020), in the hold-out: the reference, the prediction and p.
_PAPER_LESIONS = {
    "snr": ("4.188 ± 3.086", "4.143 ± 3.047", "0.393"),
    "cnr": ("1.548 ± 0.787", "1.528 ± 0.768", "0.350"),
}
_SPECS = {"me": "+.2f", "nmse": ".2f", "psnr": ".1f", "ncc": ".3f"}
#: As the paper's text states them; for single organs it gives only bounds.
_PAPER_BODY = {"paper_me": -0.01, "paper_me_sd": 2.91, "paper_nmse": 1.21, "paper_nmse_sd": 1.73}
_PAPER_OTHERS = {"paper_me_within": 4.0, "paper_nmse_under": 1.5}
_PAPER_ROWS = (
    ("The paper, on its real patients",),
    (
        "body",
        "25",
        "{paper_me} ± {paper_me_sd}",
        "{paper_nmse} ± {paper_nmse_sd}",
        "near or\nover 30",
        "near 1",
    ),
    ("the others", "", "within {paper_me_within:g}", "under {paper_nmse_under}", "likewise", "near 1"),
)
#: A heading, a format, the model's field, and the fields of the baselines.
_MEASURES = (
    ("ME, %", "+.1f", "me", {"NAC": "nac_me"}),
    ("NMSE, %", ".2f", "nmse", {"NAC": "nac_nmse", "NAC × gain": "gain_nmse"}),
    ("PSNR, dB", ".1f", "psnr", {"NAC": "nac_psnr"}),
    ("NCC", ".3f", "ncc", {"NAC": "nac_ncc"}),
)
_ERRORS = ("|ME|", "NMSE")
_BASELINES = "A positive ME reads low. NAC is the uncorrected image; gain is its best factor."
_TESTED = """
Models are tested against the one with the lowest NMSE in the body.
* p < 0.05 in a paired t-test by patient, with Holm's correction."""


class VoiSummary(Record):
    """Means over patients."""

    patients: int
    me: Value
    me_sd: Value
    nmse: Value
    psnr: Value  # with the policy's cap on each scan
    psnr_uncapped: Value
    ncc: Value
    nac_me: Value
    nac_nmse: Value
    nac_psnr: Value
    nac_ncc: Value
    gain_nmse: Value  # of NAC times the one factor that suits this hold-out's bodies best


class AttenuationResults(Results):
    COLUMNS = ("body_psnr", "lowest_psnr", *_HEADLINE)
    BEST_FIRST = "body_nmse", True

    summary: dict[str, VoiSummary]
    change: dict[str, ChangeSummary]
    percist: ResponseSummary
    automatic_vois: dict[str, int] | None = if_known()  # in how many scans no mask gave each
    ct_mismatches: tuple[int, ...] | None = if_known()  # the lines whose CT is off at the diaphragm
    maps: dict[str, MapSummary] | None = if_known()  # by VOI, for a model that makes one

    @classmethod
    def of(cls, scores: VoiScores, gallery: object) -> Self:
        plain = ("me", "nmse", "psnr", "ncc", "nac_me", "nac_nmse", "nac_psnr", "nac_ncc", "gain_nmse")
        summary = {
            voi: VoiSummary(
                patients=rows["patient"].nunique(),
                me_sd=statistics.sd(scores.by_patient(voi, "me")),
                psnr_uncapped=statistics.mean(scores.by_patient(voi, "psnr", capped=False)),
                **{column: statistics.mean(scores.by_patient(voi, column)) for column in plain},
            )
            for voi, rows in scores.scored.items()
            if len(rows)
        }
        metrics = scores.metrics
        automatic = metrics[metrics["automatic"]].groupby("voi")["line"].nunique()
        return cls(
            summary=summary,
            change=summarise_changes(scores.tables["changes"], VOIS),
            percist=summarise_responses(scores.tables["percist"]),
            automatic_vois={voi: automatic[voi] for voi in VOIS if voi in automatic},
            ct_mismatches=tuple(sorted(metrics["line"][metrics["diaphragm_offset_mm"].abs() >= MISMATCH_MM])),
            maps=summarise_maps(scores) or None,
        )

    def notes(self, scans: int) -> list[str]:
        notes = []
        if self.automatic_vois:
            counts = ", ".join(f"{words(voi)} {count}" for voi, count in self.automatic_vois.items())
            notes.append(f"VOIs found automatically, in so many of the {scans} scans: {counts}.")
        if lines := self.ct_mismatches:
            notes.append(
                f"In {len(lines)} of {scans} scans the CT's diaphragm is {MISMATCH_MM:g} mm or more from the "
                f"PET's, so the reference itself is wrong there ({cohort_lines(lines)})."
            )
        if self.maps and not math.isnan((body := self.maps["body"]).true_ct_me):
            notes.append(
                f"Its map is {body.mu_mae_hu:.0f} HU from the CT (MAE). The body's ME is "
                f"{figure(self.mean('body', 'me'), '+.1f')}%; with the true CT it is "
                f"{figure(body.true_ct_me, '+.1f')}%, which is the error of petgate's own correction."
            )
        return notes

    def details(self) -> list[TextTable]:
        return [map_table(self.maps, lambda voi: self.mean(voi, "me"))] if self.maps else []

    def sample(self, check: Check, verdict: Verdict) -> Sample:
        """Rule 3 holds the further end of a signed difference's interval against its margin."""
        sample = replace(super().sample(check, verdict), patients=self.summary[str(check.voi)].patients)
        if check.rule != "equivalence":
            return sample
        _, low, high = sample.estimate
        middle, confidence = (low + high) / 2, verdict.rules["equivalence"]["confidence_percent"]
        limit = math.copysign(check.limit, middle)
        return Sample(statistics.Estimate(middle, low, high), sample.patients, limit, confidence)

    def mean(self, voi: str, name: str) -> float:
        """A field of a VOI's summary; NaN for a VOI that was not scored."""
        return getattr(self.summary[voi], name) if voi in self.summary else math.nan

    def figures(self) -> dict[str, float]:
        by_voi = {f"{voi}_{name}": self.mean(voi, name) for voi in VOIS for name in _TRACKED}
        return by_voi | {"percist_agreement": self.percist.agreement_percent}

    def headline(self) -> dict[str, float]:
        lowest = {"lowest_psnr": min(row.psnr for row in self.summary.values())} if self.summary else {}
        return {name: value for name, value in self.figures().items() if name in _HEADLINE} | lowest

    def error(self) -> float:
        return self.mean("body", "nmse")

    def table(self) -> TextTable:
        specs = {"patients": "d", "me": "+.1f", "nmse": ".2f", "psnr": ".1f", "ncc": ".3f", "nac_ncc": ".3f"}
        return TextTable(
            "Means over patients",
            ("VOI", "Patients", "ME, %", "NMSE, %", "PSNR, dB", "NCC", "NAC's NCC"),
            [
                [voi, *(figure(getattr(row, name), spec) for name, spec in specs.items())]
                for voi, row in self.summary.items()
            ],
            str(self.percist),
        )


def _page_context(scores: VoiScores) -> dict[str, object]:
    scored, percist = scores.metrics.query("status == 'scored'"), scores.tables["percist"]
    assessed, foci = percist[percist["agree"].notna()], scores.details.get("foci")
    biases = {voi: scores.by_patient(voi, "me") for voi in ("body", "lung", "liver", "lesion")}
    return {
        "biases": {
            voi: statistics.Estimate(statistics.mean(me), *statistics.interval(me))
            for voi, me in biases.items()
            if me.size
        },
        "agreements": {one.name: one for one in agreements(scores)},
        "repeatability": REPEATABILITY_PERCENT,
        "detection": detection_by_size(scores),
        "foci": None if foci is None else foci.to_dict("records"),
        "most_foci": FOCI_SHOWN,
        "kappa": kappa(assessed["patient"], assessed["reference"], assessed["prediction"]),
        "same_response": share_over(assessed["patient"], assessed["agree"].to_numpy(float)),
        "responses": Counter(zip(assessed["reference"], assessed["prediction"], strict=True)),
        "categories": [one for one in Response if one in {*assessed["reference"], *assessed["prediction"]}],
        "me_by_scan": {(row.line, row.voi): row.me for row in scored[["line", "voi", "me"]].itertuples()},
        "spread": {voi: scores.spread(voi) for voi in VOIS},
        "detectability": [_detectability(scores, name) for name in _PAPER_LESIONS],
        "worst": scored.sort_values("me", key=abs, ascending=False).head(_WORST_SHOWN).to_dict("records"),
        "disagreements": disagreeing(percist).to_dict("records"),
        "not_assessable": percist[percist["agree"].isna()].to_dict("records"),
    }


def _detectability(scores: VoiScores, name: str) -> Sequence[str]:
    sides = [scores.by_patient("lesion", f"{name}_{side}") for side in ("ref", "pred")]
    cells = [f"{figure(statistics.mean(s), '.3f')} ± {figure(statistics.sd(s), '.3f')}" for s in sides]
    return name.upper(), *cells, p_value(statistics.paired_p(*sides)), *_PAPER_LESIONS[name]


def _pool(scores: VoiScores) -> Pooled:
    """Table 1 of Dong et al.: each VOI's metrics over the patients of a cross-validation."""
    # Each fold would have a best gain of its own, fitted to the very patients that it is scored on.
    metrics = scores.metrics.drop(columns="gain_nmse").astype({"lesion": "Int64"})
    rows, cells, psnr_cap_db = [], [], scores.limits["thresholds"]["psnr_cap_db"]
    figures: dict[str, float] = {}
    for voi in (voi for voi, scored in scores.scored.items() if len(scored)):
        own: dict[str, float] = {}
        for name in (*_SPECS, "nac_ncc"):
            values = scores.by_patient(voi, name)
            own |= {name: statistics.mean(values), f"{name}_sd": statistics.sd(values)}
        paper = _PAPER_BODY if voi == "body" else _PAPER_OTHERS
        rows.append({"voi": voi, "patients": values.size, **own, **paper})
        figures |= {f"{voi}_{name}": value for name, value in own.items()}
        shown = (f"{figure(own[n], s)} ± {figure(own[f'{n}_sd'], s.lstrip('+'))}" for n, s in _SPECS.items())
        cells.append([words(voi), str(values.size), *shown])
    cells += [[cell.format(**_PAPER_BODY, **_PAPER_OTHERS) for cell in row] for row in _PAPER_ROWS]
    unscored = metrics.loc[metrics["status"] != "scored", "line"].nunique()
    note = f"A scan's PSNR counts for at most {psnr_cap_db:g} dB."
    if unscored:
        note += f"\nThese figures leave out {unscored} scans, whose predictions are not finite."
    table = TextTable(
        "Mean ± SD over patients", ("VOI", "n", "ME, %", "NMSE, %", "PSNR, dB", "NCC"), cells, note
    )
    return Pooled(table, pd.DataFrame(rows), figures | {"scans_unscored": unscored}, {"metrics": metrics})


def _comparison(
    entrants: Sequence[Entrant], tests: PairedTests
) -> tuple[str, list[TextTable], list[TextTable]]:
    """The table 4 of Dong et al., and the paired tests."""
    first, vois = entrants[0].verdict, _shown_vois(entrants)
    title = f"Attenuation correction: {first.patients} hold-out patients, {first.scans} scans"
    terminal = TextTable(
        title,
        ["", *(voi.replace("_", "\n") for voi in vois)],
        [*_means(entrants, vois, with_sd=False), *_against_the_leader(tests, vois)],
        _BASELINES + _TESTED * bool(tests),
    )
    headers = ["", *map(words, vois)]
    page = [TextTable("Mean ± SD over patients", headers, list(_means(entrants, vois, True)), _BASELINES)]
    for error in _ERRORS if tests else ():
        rows = pair_rows(tests, [f"{voi} {error}" for voi in vois])
        page.append(TextTable(f"Paired tests of {error}", headers, rows, _reading(error)))
    return title, [terminal], page


def _shown_vois(entrants: Sequence[Entrant]) -> list[str]:
    return [voi for voi in VOIS if any(voi in entrant.results.summary for entrant in entrants)]


def _means(entrants: Sequence[Entrant], vois: Sequence[str], with_sd: bool) -> Iterator[list[str]]:
    scores = {
        entrant: VoiScores({"metrics": entrant.metrics}, entrant.verdict.rules)
        for entrant in entrants
        if with_sd
    }
    spread = {(e, voi): one.spread(voi) for e, one in scores.items() for voi in vois}
    # A model that left scans unscored has baselines of the others only.
    whole = max(entrants, key=lambda entrant: (entrant.metrics["status"] == "scored").sum()).results
    for heading, spec, field, baselines in _MEASURES:
        yield [heading]
        for entrant in entrants:
            means = {voi: entrant.results.mean(voi, field) for voi in vois}
            if with_sd:
                sds = {voi: figure(spread[entrant, voi][field], spec.lstrip("+")) for voi in vois}
                yield [entrant.label, *(f"{figure(means[voi], spec)} ± {sds[voi]}" for voi in vois)]
            else:
                yield [entrant.label, *(short(mean, spec) for mean in means.values())]
        for name, baseline in baselines.items():
            yield [name, *(short(whole.mean(voi, baseline), spec) for voi in vois)]


def _against_the_leader(tests: PairedTests, vois: Sequence[str]) -> Iterator[list[str]]:
    for _, leader in list(tests)[:1]:
        for error in _ERRORS:
            yield [f"{error} minus that of {leader.label}, in points: positive is worse"]
            for (model, other), found in tests.items():
                if other is leader:
                    names = [f"{voi} {error}" for voi in vois]
                    yield [model.label, *(found[name].shown if name in found else "–" for name in names)]


def _reading(error: str) -> str:
    return (
        f"The first model's {error} minus the second's, in percentage points: positive means that the first "
        "is worse. Each scan or lesion counts without its sign. Two-sided paired t-tests by patient; p is "
        "adjusted by Holm's method over a pair's tests of |ME| and NMSE, and * marks p < 0.05."
    )


def _pictures(gallery: PlaneGallery) -> Iterator[Picture]:
    from petgate.evaluation.attenuation import figures, reference_figures

    yield from figures.pictures(gallery)
    yield from reference_figures.pictures(gallery)


def _charts(verdict: Verdict, scores: VoiScores) -> Iterator[tuple[str, "Figure"]]:
    from petgate.evaluation.attenuation.charts import charts

    return charts(verdict, scores)


def _comparison_figure(entrants: Sequence[Entrant]) -> "Figure":
    from petgate.evaluation.attenuation.charts import draw_comparison

    return draw_comparison(entrants, _shown_vois(entrants))


TASK = Task(
    name="attenuation",
    columns=("nac", "ct", "organs", "lesions"),
    table_columns={"metrics": METRIC_COLUMNS, "changes": CHANGE_COLUMNS, "percist": RESPONSE_COLUMNS},
    detail_columns={"detections": DETECTION_COLUMNS, "foci": FOCUS_COLUMNS, "histograms": HISTOGRAM_COLUMNS},
    scorer=VoiScorer,
    scores=VoiScores,
    results=AttenuationResults,
    paired_errors=paired_errors,
    pool=_pool,
    gate=GATE,
    known_bad=known_bad,
    vois=VOIS,
    page_context=_page_context,
    pictures=_pictures,
    charts=_charts,
    comparison=_comparison,
    comparison_figure=_comparison_figure,
)
