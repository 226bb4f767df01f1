"""The report, and the terminal's tables, for attenuation correction."""

from collections.abc import Mapping

from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.output import Tables
from petgate.evaluation.report import TextTable, figure, render

_RULE_TITLES = {
    "thresholds": "Rule 1: thresholds",
    "lesion_tests": "Rule 2: lesion p-values",
    "equivalence": "Rule 3: equivalence",
    "hidden_errors": "Rule 4: nothing hidden by a mean",
    "evidence": "Rule 5: enough clean evidence",
    "follow_up": "Follow-up",
}
_WORST_SHOWN = 8
#: A heading, a format, the model's field, and the fields of the baselines.
_COMPARED = (
    ("ME, %", "+.1f", "me", {"NAC": "nac_me"}),
    ("PSNR, dB", ".1f", "psnr", {"NAC": "nac_psnr"}),
    ("NMSE, %", ".1f", "nmse", {"NAC": "nac_nmse", "NAC × gain": "gain_nmse"}),
)


def render_report(verdict: AttenuationVerdict, tables: Tables) -> str:
    scored, percist = tables["metrics"].query("status == 'scored'"), tables["percist"]
    return render(
        "attenuation.html",
        verdict=verdict,
        titles=_RULE_TITLES,
        worst=scored.sort_values("me", key=abs, ascending=False).head(_WORST_SHOWN).to_dict("records"),
        disagreements=percist[~percist["agree"]].to_dict("records"),
        not_comparable=int((percist["not_comparable"] != "").sum()),
    )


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


def comparison_table(verdicts: Mapping[str, AttenuationVerdict]) -> TextTable:
    """Models that were scored on one hold-out, against its VOIs."""
    first = next(iter(verdicts.values()))
    vois = [voi for voi in VOIS if any(voi in verdict.summary for verdict in verdicts.values())]

    def row(name: str, verdict: AttenuationVerdict, field: str, spec: str) -> list[str]:
        summary = verdict.summary
        return [
            name,
            *(figure(getattr(summary[voi], field), spec) if voi in summary else "–" for voi in vois),
        ]

    rows = []
    for heading, spec, field, baselines in _COMPARED:
        rows += [[heading], *(row(name, verdict, field, spec) for name, verdict in verdicts.items())]
        rows += [row(name, first, baseline, spec) for name, baseline in baselines.items()]
    return TextTable(
        f"Attenuation correction: {first.patients} hold-out patients, {first.scans} scans",
        ["", *(voi.replace("_", "\n") for voi in vois)],
        rows,
        "A positive ME reads low. NAC is the uncorrected image; gain is its best factor.",
    )
