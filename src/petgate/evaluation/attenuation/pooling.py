"""Table 1 of Dong et al. (2020): each VOI's metrics over the patients of a cross-validation."""

import math

import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.output import Tables
from petgate.evaluation.pooling import Pooled
from petgate.evaluation.report import TextTable, figure, words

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


def pool(tables: Tables, psnr_cap_db: float) -> Pooled:
    # Each fold would have a best gain of its own, fitted to the very patients that it is scored on.
    metrics = tables["metrics"].drop(columns="gain_nmse").astype({"lesion": "Int64"})
    scores, rows, cells = Scores.of(metrics), [], []
    figures: dict[str, float] = {}
    for voi in (voi for voi, scored in scores.scored.items() if len(scored)):
        own: dict[str, float] = {}
        for name in (*_SPECS, "nac_ncc"):
            values = scores.by_patient(voi, name, psnr_cap_db if name == "psnr" else math.inf)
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
