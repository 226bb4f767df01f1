"""How soon `monitor` finds a drift in calibration, and how often it raises a false alarm.

python benchmarks/monitor.py [TRIALS]

260 patients are simulated on a coarse grid, with their reference as the model's result. Each trial deals them
anew into the demo's 30 training and 10 hold-out patients and a stream of scans, and asks after every scan.
It takes about 5 CPU-minutes.
"""

import sys

import numpy as np

from petgate.evaluation.drift import by_scanner
from petgate.imaging.volume import Volume
from petgate.models.controls import Controls, Use
from petgate.models.domain import Traits
from petgate.models.model import Inputs
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner
from petgate.workers import threads

TRAINING, HOLDOUT, STEADY, DRIFTED = 30, 10, 200, 20
GAINS = 1, 1.1, 0.9


def uses_of(patient):
    exam, uses = simulate_exam((2027, 2, patient), 1, Scanner(40, 14, 14)), {}
    for gain in GAINS:
        nac, ac = (Volume(gain * image, np.diag([*exam.spacing_mm, 1])) for image in (exam.nac, exam.ac))
        uses[gain] = Use.of("attenuation/1", "served", nac, Controls.of(Traits.of(Inputs(nac)), ac))
    return uses


def alarms(patients, steady, gain=None, training=TRAINING):
    """After each steady scan; or with a `gain`, after each drifted one that follows them."""
    known, stream = (
        [one[1].controls for one in patients[: HOLDOUT + training]],
        patients[HOLDOUT + TRAINING :],
    )
    uses = [one[1] for one in stream[:steady]] + [one[gain] for one in stream[steady:][:DRIFTED] if gain]
    counts = range(steady + 1 if gain else 1, len(uses) + 1)
    return [bool(by_scanner(uses[:n], known[:HOLDOUT], known[HOLDOUT:], 4)[0].alarms) for n in counts]


def main(trials):
    with threads(sharing_torch=True) as workers:
        patients = list(workers.map(uses_of, range(TRAINING + HOLDOUT + STEADY + DRIFTED)))
    print(
        "Liver found in", sum(one[1].controls.liver_suv is not None for one in patients), "of", len(patients)
    )
    random = np.random.default_rng(0)
    deals = [list(random.permutation(patients)) for _ in range(trials)]
    false = np.array([alarms(deal, STEADY) for deal in deals])
    print(
        f"Steady: alarms after {false.mean():.1%} of scans; any in {false.any(axis=1).mean():.0%} of trials"
    )
    for training, steady in ((TRAINING, STEADY), (TRAINING, 0), (0, 50), (0, 0)):
        found = np.array([alarms(deal, steady, gain, training) for deal in deals for gain in GAINS[1:]])
        scans = np.median([row.argmax() + 1 for row in found if row.any()])
        print(
            f"10% drift after {steady} scans, with {training} training patients: found within {DRIFTED} "
            f"scans in {found.any(axis=1).mean():.0%}, at a median of {scans:g}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
