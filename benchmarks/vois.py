"""Automatic VOIs against true masks: `python benchmarks/vois.py RECIPE`, after `petgate demo`.

It scores the demo's simulated hold-out again without its masks, in 7 minutes. For `physics`, each cell has
the figure with the true masks and then with automatic ones:

              Body        Brain       Lung        Heart       Kidneys     Liver       Lesions
    ME, %     −0.4, −0.4  +0.2, −0.1  −0.5, −0.8  −1.4, −1.9  −0.1, −0.2  −1.0, −1.2  −0.9, −0.5
    PSNR, dB  48.3, 48.3  31.1, 32.8  36.5, 29.1  35.3, 36.1  39.6, 39.5  33.8, 31.7  31.1, 30.8

So the model fails three more checks: the lung's PSNR, and the lesions' SNR and CNR, which are 2% and 1% low.
`selftest` still refuses all 13 known-bad predictions.

The rule for small lesions came from this hold-out. The others were set on 35 other simulated patients, and on
the real exam `acrin-042`. There a model that looked at the pictures found every organ's VOI inside its organ,
and the tumours in the chest and the neck among the lesions; so were three spots of bowel and a calyx. No
other real scan has been tried. It takes under a second a scan.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from petgate.cohort.manifest import read_cohort, write_cohort
from petgate.cohort.study import read_studies
from petgate.quantify.lesion import find_lesions

COLUMNS = ("ct", "organs", "lesions")
OUT = Path("results/unmasked")


def count_lesions(drawn, unmasked):
    """A lesion is found if a third of what is within half its maximum lies in an automatic one."""
    found, others = [], 0
    for truth, study in zip(
        read_studies(drawn), read_studies(unmasked, COLUMNS, automatic=True), strict=True
    ):
        for lesion in find_lesions(truth.lesions, truth.organs, truth.ac.spacing_mm).values():
            if lesion.measure(truth.ac.array).suvpeak >= truth.threshold_suv:
                suv = lesion.values(truth.ac.array)
                found.append(np.mean(lesion.values(study.lesions)[suv >= suv.max() / 2] > 0) >= 1 / 3)
        others += np.setdiff1d(study.lesions, [0, *study.lesions[truth.lesions > 0]]).size
    print(f"Lesions above PERCIST's threshold: {sum(found)} of {len(found)} found. Other foci: {others}.")


def means(folder):
    rows = pd.read_csv(folder / "metrics.csv")
    return rows.groupby(["voi", "patient"])[["me", "psnr"]].mean().groupby("voi").mean()


def main(recipe):
    drawn = read_cohort(Path("data/cohort.csv").absolute()).split("holdout")
    unmasked, table = (
        [replace(scan, organs=None, lesions=None, typed={}) for scan in drawn],
        OUT / "cohort.csv",
    )
    write_cohort(table.absolute(), unmasked)
    count_lesions(drawn, unmasked)
    subprocess.run(["petgate", "evaluate", recipe, "--cohort", table, "--out", OUT / recipe], check=False)
    both = {"true masks": means(Path("results/evaluations", recipe)), "automatic": means(OUT / recipe)}
    print(pd.concat(both, axis=1).round(2))
    subprocess.run(["petgate", "selftest", "--cohort", table], check=False)


if __name__ == "__main__":
    main(sys.argv[1])
