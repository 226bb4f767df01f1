"""How often the gate's rules pass models of a known true error: a seeded Monte Carlo trial.

    python benchmarks/gate.py [TRIALS]

Each trial draws the metrics of a hold-out of 10 patients (3 visits, 2 lesions a visit) and hands them to the
gate's own rules under the default policy.

These are simulated numbers, not images: SNR and CNR spread as in the paper, and a proportional error whose
variance is half the patient's and half the reading's. The cells are the per cent of 5,000 trials that pass,
which take 5 minutes. SNR −10% and CNR ±10% come within 3.2 points of SNR +10%.

    True bias  Error SD  Rule 2  Rule 3  Both
    none       2%        91.4    100.0   91.4
    none       5%        92.0    100.0   92.0
    none       10%       91.9    82.4    76.7
    SNR +10%   2%        0.1     0.1     0.0
    SNR +10%   5%        0.3     3.9     0.0
    SNR +10%   10%       10.5    6.2     2.2
    SNR +10%   20%       60.2    1.0     1.0
    both +12%  5%        0.0     0.0     0.0
    both +12%  30%       54.6    0.0     0.0

Rule 2 alone would pass over half of the noisy, biased models. Rule 3 alone, as in the `equivalence` policy,
passes up to 6.2% of models exactly at a limit, a little over its nominal 5%. Rule 1, in one VOI, by true ME:

    Error SD  ME 3%  ME 4%  ME 5%  ME 6%
    1%        100.0  49.2   0.0    0.0
    3%        92.0   49.2   7.9    0.3
    6%        75.8   50.3   24.1   8.2
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petgate.evaluation import statistics
from petgate.evaluation.attenuation import rules

LIMITS = rules.GATE.read_policy(Path(__file__).parents[1] / "evaluation" / "default.yaml").limits
PATIENTS, ROWS_A_PATIENT = 10, 6
PATIENT = np.repeat(np.arange(PATIENTS), ROWS_A_PATIENT)
#: The paper's lesions: SNR 4.19 ± 3.09, CNR 1.55 ± 0.79. As (mean, SD of the logarithm).
REFERENCE = {"snr": (4.19, 0.66), "cnr": (1.55, 0.48)}


def scatter(random: np.random.Generator, sd: float) -> np.ndarray:
    """Half of the variance belongs to the patient, and half to the single scan or lesion."""
    return (random.normal(size=PATIENTS)[PATIENT] + random.normal(size=PATIENT.size)) * sd / np.sqrt(2)


@dataclass
class Drawn:
    """The part of `VoiScores` that rules 1 to 3 read, for one VOI and without the cost of tables."""

    voi: str
    columns: dict[str, np.ndarray]

    @property
    def assessed(self) -> list[str]:
        return [self.voi]

    def by_patient(self, voi: str, column: str) -> np.ndarray:
        return statistics.by_patient(PATIENT, self.columns[column])


def passes(rule, scores: Drawn) -> bool:
    return all(check.outcome == "pass" for check in rule(scores, **LIMITS[rule.__name__]))


def lesion_trial(random: np.random.Generator, biases: dict[str, float], sd: float) -> tuple[bool, bool]:
    columns = {}
    for name, (mean, log_sd) in REFERENCE.items():
        reference = mean * np.exp(scatter(random, log_sd) - log_sd**2 / 2)
        columns[f"{name}_ref"] = reference
        columns[f"{name}_pred"] = reference * (1 + (biases.get(name, 0) + scatter(random, sd)) / 100)
    scores = Drawn("lesion", columns)
    return passes(rules.lesion_tests, scores), passes(rules.equivalence, scores)


def me_trial(random: np.random.Generator, me: float, sd: float) -> bool:
    columns = {"me": me + scatter(random, sd), "psnr": np.full(PATIENT.size, 40.0)}
    return passes(rules.thresholds, Drawn("liver", columns))


def main(trials: int) -> None:
    random = np.random.default_rng(0)
    print(f"Per cent of {trials} trials that pass.\n")
    print("| True bias | Error SD | Rule 2 | Rule 3 | Both |\n|---|---|---|---|---|")
    cases = [("none", {}, (2, 5, 10))]
    cases += [
        (f"{name.upper()} {bias:+}%", {name: bias}, (2, 5, 10, 20))
        for name in REFERENCE
        for bias in (10, -10)
    ]
    cases += [("both +12%", {"snr": 12, "cnr": 12}, (5, 30))]
    for label, biases, sds in cases:
        for sd in sds:
            passed = np.array([lesion_trial(random, biases, sd) for _ in range(trials)])
            second, third, both = (100 * column.mean() for column in (*passed.T, passed.all(axis=1)))
            print(f"| {label} | {sd}% | {second:.1f} | {third:.1f} | {both:.1f} |", flush=True)
    print("\n| Error SD | ME 3% | ME 4% | ME 5% | ME 6% |\n|---|---|---|---|---|")
    for sd in (1, 3, 6):
        shares = [100 * np.mean([me_trial(random, me, sd) for _ in range(trials)]) for me in (3, 4, 5, 6)]
        print(f"| {sd}% | " + " | ".join(f"{share:.1f}" for share in shares) + " |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
