"""Patients for pretraining, each on a scanner of their own, and more varied than a cohort's."""

import math
from functools import partial

import numpy as np

from petgate.simulation.canvas import AIR_HU, Canvas
from petgate.simulation.exam import Exam, simulate_exam
from petgate.simulation.patient import Stream, generator
from petgate.simulation.scanner import Scanner


def pretraining_seed(number: int) -> tuple[int, int, int]:
    """A cohort's patient has the seed (seed, split, number), where the split is 0, 1 or 2."""
    return 0, 3, number


def pretraining_id(number: int) -> str:
    return f"sim0-p{number:02}"


def pretraining_exam(number: int) -> tuple[Exam, Scanner]:
    seed = pretraining_seed(number)
    rng = generator(seed, Stream.VARIETY)
    scanner = draw_scanner(rng)
    return simulate_exam(seed, 1, scanner, partial(_vary, rng=rng)), scanner


def draw_scanner(rng: np.random.Generator) -> Scanner:
    def spread(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    # Fine grids are rarer, since they cost ten times as much.
    pixel_mm, slice_mm = rng.triangular(3.4, 5.8, 7.0), rng.triangular(2.8, 6.5, 7.5)
    slim = rng.uniform(0.10, 0.28)
    return Scanner(
        matrix=math.ceil(rng.triangular(524, 524, 660) / pixel_mm),
        pixel_mm=pixel_mm,
        slice_mm=slice_mm,
        resolution_mm=rng.uniform(3.5, 7.5),
        counts_per_kbq=spread(600, 8000),
        scatter_fraction=(slim, slim + rng.uniform(0, 0.22)),
        scatter_radial_mm=spread(150, 320),
        scatter_axial_mm=spread(25, 80),
        randoms_fraction=rng.uniform(0.03, 0.35),
        iterations=int(rng.choice([2, 2, 3, 4])),
        subsets=int(rng.choice([8, 12, 16, 21, 28])),
        filter_mm=rng.uniform(3, 8),
        axial_filter_mm=rng.uniform(0, 7),
    )


def _vary(phantom: Canvas, rng: np.random.Generator) -> None:
    """Another bed, contrast, lung uptake, height of the table and depth of the body."""
    air = phantom.organs == 0
    bed = np.median(phantom.hu, axis=2, keepdims=True) - AIR_HU
    phantom.hu += (rng.uniform(0.8, 2.0) - 1) * bed * air.all(axis=2, keepdims=True)
    lungs = np.clip((-300 - phantom.hu) / 400, 0, 1) * ~air
    phantom.suv *= 1 + (rng.lognormal(0, 0.25) - 1) * lungs
    phantom.suv **= rng.uniform(0.8, 1.15)

    size = air.shape[1]
    deeper, raised = rng.triangular(0.9, 1.0, 1.3), rng.uniform(-0.025, 0.025) * size
    rows = (np.arange(size) - (size - 1) / 2 - raised) / deeper + (size - 1) / 2
    weights = np.stack([np.interp(rows, np.arange(size), row, 0, 0) for row in np.eye(size)], 1)
    weights = weights.astype(np.float32)
    phantom.suv = weights @ phantom.suv
    phantom.hu = weights @ (phantom.hu - AIR_HU) + AIR_HU
    nearest = np.clip(np.rint(rows).astype(int), 0, size - 1)
    phantom.organs, phantom.lesions = phantom.organs[:, nearest], phantom.lesions[:, nearest]
