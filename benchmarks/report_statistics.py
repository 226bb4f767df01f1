"""Whether the report's statistics hold their level, on simulated errors whose truth is known.

python benchmarks/report_statistics.py

A patient has one to three visits, and up to six lesions that return at each. Errors have a part that is the
patient's, a part that is the lesion's, and noise; the VOIs share half of the patient's part.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression.mixed_linear_model import MixedLM

from petgate.evaluation import intervals, statistics
from petgate.evaluation.attenuation.scoring import VOIS
from petgate.evaluation.statistics import Estimate
from petgate.evaluation.subgroups import Subgroups

Random = np.random.Generator
SIZES, COHORTS, TRIALS = (10, 20, 30), 200, 2000
#: Each has a mean of 0 and an SD of 1.
SHAPES: dict[str, Callable[[Random, int], np.ndarray]] = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy-tailed": lambda random, n: random.standard_t(5, n) / (5 / 3) ** 0.5,
    "skewed": lambda random, n: (random.gamma(4, size=n) - 4) / 2,
}


def lesions_of(random: Random, patients: int) -> tuple[np.ndarray, np.ndarray]:
    """For each lesion at each visit: its patient, and its own number."""
    owners = np.repeat(np.arange(patients), random.integers(1, 7, patients))
    visits = random.integers(1, 4, patients)[owners]
    return np.repeat(owners, visits), np.repeat(np.arange(owners.size), visits)


def cohort(random: Random, patients: int, shape: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Errors that have nothing to do with any factor, and the factors. Patients differ by 2 points (SD)."""
    owner = np.repeat(np.arange(patients), random.integers(1, 4, patients))
    lines, shared, rows = np.arange(owner.size), SHAPES[shape](random, patients), []
    for voi in VOIS:
        own = 2**0.5 * (shared + SHAPES[shape](random, patients))
        for line, patient in enumerate(owner if voi != "lesion" else ()):
            rows.append((patient, line, voi, own[patient] + random.normal(), np.nan, None))
    for patient in range(patients):
        for _ in range(random.integers(1, 7)):
            size_ml, site = random.lognormal(2, 1.2), random.choice(["lung", "liver", "bone", "elsewhere"])
            error = own[patient] + 2 * random.normal()
            rows += [
                (patient, n, "lesion", error + random.normal(), size_ml, site)
                for n in lines[owner == patient]
            ]
    levels = {
        "sex": random.permutation(np.arange(patients) % 2 * 1).choose(["F", "M"])[owner],
        "scanner": random.choice(["A", "B", "C"], patients)[owner],
    }
    numbers = {
        "bmi": random.lognormal(3.25, 0.17, patients)[owner],
        "age": random.uniform(25, 85, patients)[owner],
        "uptake_min": random.normal(63, 8, owner.size),
        "glucose": random.lognormal(1.7, 0.2, owner.size),
    }
    cells = [(n, name, level, np.nan) for name, one in levels.items() for n, level in enumerate(one)]
    cells += [(n, name, None, number) for name, one in numbers.items() for n, number in enumerate(one)]
    columns = ["patient", "line", "voi", "error", "lesion_size", "lesion_site"]
    return pd.DataFrame(rows, columns=columns), pd.DataFrame(
        cells, columns=["line", "factor", "level", "number"]
    )


def named(rows: pd.DataFrame, covariates: pd.DataFrame, shares: bool = False) -> set[tuple[str, str]]:
    return {(t.factor.name, t.voi) for t in Subgroups.of(rows, covariates, shares).trends if t.holds}


def findings(patients: int) -> Iterator[str]:
    random = np.random.default_rng(patients)
    for shape in SHAPES:
        share = np.mean([bool(named(*cohort(random, patients, shape))) for _ in range(COHORTS)])
        yield f"none planted, {shape}: {share:.1%} name one"
    wrong, women, small = [], [], []
    for _ in range(COHORTS):
        rows, covariates = cohort(random, patients, "normal")
        female = rows["line"].isin(covariates["line"][covariates["level"] == "F"]) & (rows["voi"] == "lung")
        women.append(("sex", "lung") in named(rows.assign(error=rows["error"] + 10 * female), covariates))
        planted = rows.assign(error=rows["error"] + 10 * (rows["lesion_size"] < 4))
        small.append(("lesion_size", "lesion") in named(planted, covariates))
        wrong.append(bool(named(rows.assign(error=100.0 * (rows["error"] > 3.5)), covariates, shares=True)))
    yield f"none planted, rates as FEPU's: {np.mean(wrong):.1%} name one"
    yield f"10 points planted in women's lungs: {np.mean(women):.0%} name it"
    yield f"10 points planted in small lesions: {np.mean(small):.0%} name it"


def estimates(random: Random, patients: int) -> Iterator[tuple[str, Estimate, float]]:
    """Each kind of interval once, with the truth."""
    owner, lesion = lesions_of(random, patients)
    for name, shape in SHAPES.items():
        errors = 3 * shape(random, patients)[owner] + 3 * shape(random, lesion.max() + 1)[lesion]
        errors += random.normal(0, 2, owner.size)
        yield f"mean, {name}", intervals.mean_over(owner, errors), 0
        if name == "normal":
            yield "limit of agreement", intervals.limits_of_agreement(owner, errors).upper, 1.96 * 22**0.5
            means = random.choice(statistics.by_patient(owner, errors), (2000, patients)).mean(axis=1)
            yield "(a percentile bootstrap)", Estimate(0, *np.percentile(means, (2.5, 97.5))), 0
    for rate in (0.05, 0.3):
        odds = 0.4 * random.normal(size=patients)[owner] + 0.84**0.5 * random.normal(size=owner.size)
        yield f"share of {rate:.0%}", intervals.share_over(owner, odds < special.ndtri(rate)), 100 * rate
    # A reading is copied with a chance that is the true kappa, and otherwise drawn anew.
    owner = np.repeat(np.arange(patients), 2)
    first, anew = random.choice(4, (2, owner.size), p=(0.15, 0.35, 0.3, 0.2))
    copied = random.random(owner.size) < random.beta(3, 1, patients)[owner]
    yield "kappa", intervals.kappa(owner, first, np.where(copied, first, anew)), 0.75


def against_mixed_model(patients: int) -> float:
    """The median distance of the upper limit from statsmodels', in per cent of the limits' width."""
    random, gaps = np.random.default_rng(patients), []
    for _ in range(COHORTS // 4):
        owner, _ = lesions_of(random, patients)
        values = random.normal(0, 3, patients)[owner] + random.normal(0, 4, owner.size)
        with warnings.catch_warnings(action="ignore"):  # of a variance at 0
            fit = MixedLM(values, np.ones(owner.size), owner).fit()
        reach = 1.96 * np.sqrt(fit.cov_re[0, 0] + fit.scale)
        gaps.append(
            (intervals.limits_of_agreement(owner, values).upper.value - fit.fe_params[0] - reach) / reach / 2
        )
    return 100 * float(np.median(np.abs(gaps)))


def main() -> None:
    for patients in SIZES:
        print(f"{patients} patients, {COHORTS} cohorts:", *findings(patients), sep="\n  ")
        print(f"  limits of agreement: {against_mixed_model(patients):.1f}% of their width from MixedLM's")
    covered = {}
    for patients in SIZES:
        random = np.random.default_rng(patients)
        hits = [
            (name, one.low <= truth <= one.high)
            for _ in range(TRIALS)
            for name, one, truth in estimates(random, patients)
        ]
        covered[f"{patients} patients"] = 100 * pd.DataFrame(hits).groupby(0, sort=False)[1].mean()
    print(f"Coverage in {TRIALS} cohorts, %:\n{pd.DataFrame(covered).rename_axis(None).round(1)}")


if __name__ == "__main__":
    main()
