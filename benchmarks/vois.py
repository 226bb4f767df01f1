"""Automatic VOIs against true masks: `python benchmarks/vois.py RECIPE`, after `petgate demo`."""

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
