"""The report, and the terminal's table, for attenuation correction."""

from collections.abc import Mapping, Sequence

import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.gallery import Gallery
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.explanation import RuleTable, faults
from petgate.evaluation.report import Picture, TextTable, figure, p_value

_RULE_TITLES = {
    "thresholds": "Rule 1: thresholds",
    "lesion_tests": "Rule 2: lesion p-values",
    "equivalence": "Rule 3: equivalence",
    "hidden_errors": "Rule 4: nothing hidden by a mean",
    "evidence": "Rule 5: enough clean evidence",
    "follow_up": "Follow-up",
}
_MEANINGS = {
    "|ME|": "Uptake is off on average",
    "PSNR": "Voxel by voxel, the image strays from the reference",
    "SNR p": "Lesions are steadily smoother or rougher than in the reference",
    "CNR p": "Lesions stand out steadily more or less than in the reference",
    "SNR difference": "Lesions' signal-to-noise ratio may be far from the reference's",
    "CNR difference": "Lesions' contrast-to-noise ratio may be far from the reference's",
    "NMSE": "The squared error is large for the uptake",
    "share within": "Too few scans or lesions come close to the reference",
    "worst mean error": "At least one scan is grossly wrong",
    "worst SUVpeak error": "At least one lesion is wrong by enough to look like a response or a progression",
    "largest invented focus": "It shows uptake that is not there",
    "largest erased focus": "It loses uptake that is there",
    "scans without a prediction": "Some scans were not corrected",
    "predictions with non-finite": "Some predictions hold voxels that are not numbers",
    "difference in change": "It misjudges the change between visits",
    "PERCIST agreement": "It changes patients' response category",
}
_WORST_SHOWN = 8
#: Dong et al. (2020), in the hold-out: the reference, the prediction and p.
_PAPER_LESIONS = {
    "snr": ("4.188 ± 3.086", "4.143 ± 3.047", "0.393"),
    "cnr": ("1.548 ± 0.787", "1.528 ± 0.768", "0.350"),
}


def draw_pictures(verdict: AttenuationVerdict, scores: Scores, gallery: Gallery) -> list[Picture]:
    from petgate.evaluation.attenuation import charts, scan_figures
    from petgate.evaluation.drawing import png, style

    if not verdict.summary:
        return []
    with style():
        pictures = [
            Picture("errors", png(charts.draw_errors(scores, verdict))),
            Picture("joint-histograms", png(charts.draw_histograms(gallery.histograms, verdict.simulated))),
        ]
        for kind, cut in gallery.scans.items():
            drawn = png(scan_figures.draw_scan(cut))
            pictures.append(Picture(f"worst-{kind}", drawn, (cut.line,), not cut.simulated))
        if cuts := gallery.lesions:
            lines, real = tuple(cut.line for cut in cuts), not all(cut.simulated for cut in cuts)
            pictures.append(Picture("worst-lesions", png(scan_figures.draw_lesions(cuts)), lines, real))
            pictures.append(Picture("lesions", png(charts.draw_lesion_agreement(scores, verdict))))
        if verdict.change:
            pictures.append(Picture("change", png(charts.draw_changes(scores.changes, verdict))))
    return pictures


def page_context(verdict: AttenuationVerdict, tables: Mapping[str, pd.DataFrame]) -> dict[str, object]:
    scores, percist = Scores.of(tables["metrics"]), tables["percist"]
    scored = scores.metrics.query("status == 'scored'")
    return {
        "rules": {rule: (title, RuleTable.of(verdict, rule, VOIS)) for rule, title in _RULE_TITLES.items()},
        "faults": faults(verdict, _MEANINGS),
        "spread": {voi: scores.spread(voi, verdict.psnr_cap_db) for voi in verdict.summary},
        "detectability": [_detectability(scores, name) for name in _PAPER_LESIONS],
        "worst": scored.sort_values("me", key=abs, ascending=False).head(_WORST_SHOWN).to_dict("records"),
        "disagreements": percist[~percist["agree"]].to_dict("records"),
        "not_comparable": int((percist["not_comparable"] != "").sum()),
    }


def verdict_table(verdict: AttenuationVerdict) -> TextTable:
    specs = {"patients": "d", "me": "+.1f", "nmse": ".2f", "psnr": ".1f", "ncc": ".3f", "nac_ncc": ".3f"}
    percist = verdict.percist
    agreeing = percist.comparisons - len(percist.disagreements)
    agreement = f"PERCIST agrees in {agreeing} of {percist.comparisons} follow-up scans."
    return TextTable(
        "Means over patients",
        ("VOI", "Patients", "ME, %", "NMSE, %", "PSNR, dB", "NCC", "NAC's NCC"),
        [
            [voi, *(figure(getattr(row, name), spec) for name, spec in specs.items())]
            for voi, row in verdict.summary.items()
        ],
        "\n  ".join([agreement, *percist.disagreements]) if percist.comparisons else "",
    )


def _detectability(scores: Scores, name: str) -> Sequence[str]:
    sides = [scores.by_patient("lesion", f"{name}_{side}") for side in ("ref", "pred")]
    cells = [f"{figure(statistics.mean(s), '.3f')} ± {figure(statistics.sd(s), '.3f')}" for s in sides]
    return name.upper(), *cells, p_value(statistics.paired_p(*sides)), *_PAPER_LESIONS[name]
