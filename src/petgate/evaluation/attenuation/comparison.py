"""Attenuation models side by side: the table 4 of Dong et al., and paired tests."""

import math
from collections.abc import Iterator, Mapping, Sequence

from petgate.evaluation.attenuation.challenge import paired_errors
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.comparison import Comparison, Entrant, PairedTest, paired_tests, short
from petgate.evaluation.report import Picture, TextTable, figure, p_value, words

Entrants = Sequence[Entrant[AttenuationVerdict]]
Tests = Mapping[tuple[Entrant[AttenuationVerdict], Entrant[AttenuationVerdict]], Mapping[str, PairedTest]]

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


def compare(entrants: Entrants) -> Comparison:
    def draw() -> Picture:
        from petgate.evaluation.attenuation.plots import draw_comparison
        from petgate.evaluation.drawing import png, style

        with style():
            return Picture("comparison", png(draw_comparison(entrants, vois)))

    first = entrants[0].verdict
    vois = [voi for voi in VOIS if any(voi in entrant.verdict.summary for entrant in entrants)]
    tests = paired_tests(entrants, paired_errors, lambda verdict: _mean(verdict, "body", "nmse"))
    title = f"Attenuation correction: {first.patients} hold-out patients, {first.scans} scans"
    terminal = TextTable(
        title,
        ["", *(voi.replace("_", "\n") for voi in vois)],
        [*_means(entrants, vois, with_sd=False), *_against_the_leader(tests, vois)],
        _BASELINES + _TESTED * bool(tests),
    )
    headers = ["", *map(words, vois)]
    page = [TextTable("Mean ± SD over patients", headers, list(_means(entrants, vois, True)), _BASELINES)]
    page += [
        TextTable(f"Paired tests of {error}", headers, list(_every_pair(tests, vois, error)), _reading(error))
        for error in _ERRORS
        if tests
    ]
    return Comparison(title, entrants, tests, [terminal], page, draw)


def _mean(verdict: AttenuationVerdict, voi: str, field: str) -> float:
    return getattr(verdict.summary[voi], field) if voi in verdict.summary else math.nan


def _means(entrants: Entrants, vois: Sequence[str], with_sd: bool) -> Iterator[list[str]]:
    scores = {entrant: Scores.of(entrant.metrics) for entrant in entrants if with_sd}
    spread = {(e, voi): one.spread(voi, e.verdict.psnr_cap_db) for e, one in scores.items() for voi in vois}
    # A model that left scans unscored has baselines of the others only.
    whole = max(entrants, key=lambda entrant: (entrant.metrics["status"] == "scored").sum()).verdict
    for heading, spec, field, baselines in _MEASURES:
        yield [heading]
        for entrant in entrants:
            means = {voi: _mean(entrant.verdict, voi, field) for voi in vois}
            if with_sd:
                sds = {voi: figure(spread[entrant, voi][field], spec.lstrip("+")) for voi in vois}
                yield [entrant.label, *(f"{figure(means[voi], spec)} ± {sds[voi]}" for voi in vois)]
            else:
                yield [entrant.label, *(short(mean, spec) for mean in means.values())]
        for name, baseline in baselines.items():
            yield [name, *(short(_mean(whole, voi, baseline), spec) for voi in vois)]


def _against_the_leader(tests: Tests, vois: Sequence[str]) -> Iterator[list[str]]:
    for _, leader in list(tests)[:1]:
        for error in _ERRORS:
            yield [f"{error} minus that of {leader.label}, in points: positive is worse"]
            for (model, other), found in tests.items():
                if other is leader:
                    names = [f"{voi} {error}" for voi in vois]
                    yield [model.label, *(found[name].shown if name in found else "–" for name in names)]


def _every_pair(tests: Tests, vois: Sequence[str], error: str) -> Iterator[list[str]]:
    for (model, other), found in tests.items():
        row = [found.get(f"{voi} {error}") for voi in vois]
        cells = [f"{test.shown}\np {p_value(test.p_holm)}" if test else "–" for test in row]
        yield [f"{model.label} − {other.label}", *cells]


def _reading(error: str) -> str:
    return (
        f"The first model's {error} minus the second's, in percentage points: positive means that the first "
        "is worse. Each scan or lesion counts without its sign. Two-sided paired t-tests by patient; p is "
        "adjusted by Holm's method over a pair's tests of |ME| and NMSE, and * marks p < 0.05."
    )
