"""Accuracy of FEPU on fresh simulated patients, on the demo's scanner and on others.

python benchmarks/fepu.py results/models/fepu
"""

import argparse
from pathlib import Path

import numpy as np

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.evaluation.fepu.rules import GATE
from petgate.evaluation.fepu.scoring import RegionScorer, RegionScores
from petgate.imaging.volume import Provenance, Volume
from petgate.models.fepu.model import NoThreshold, load_fepu
from petgate.models.model import Inputs
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

#: No cohort of `petgate simulate` has seeds of this length, so these patients are new to every model.
SEED = (2014,)
SCANNERS = {
    "demo": Scanner(96, 5.5, 6.5),
    "smooth": Scanner(96, 5.5, 6.5, resolution_mm=7, filter_mm=9, axial_filter_mm=8),
    "noisy": Scanner(96, 5.5, 6.5, counts_per_kbq=800),
    "sharp": Scanner(132, 4.0, 4.0, resolution_mm=4, filter_mm=4, axial_filter_mm=3, counts_per_kbq=5000),
}


def centred(array, spacing_mm):
    affine = np.diag([*spacing_mm, 1.0])
    affine[:3, 3] = -(np.array(array.shape) - 1) / 2 * spacing_mm
    return Volume(array, affine, Provenance(simulated=True))


def scanners(folder, patients, names):
    model, limits = load_fepu(folder), GATE.default_limits()
    print(
        "scanner, CT, regions, accuracy, balanced, heart, hidden, sphere, position, atlas position, refused"
    )
    for name in names:
        scored = {True: [], False: []}
        for number in range(patients):
            made = simulate_exam((*SEED, number), 1 + number % 3, SCANNERS[name])
            pet, ct = centred(made.ac, made.spacing_mm), centred(made.ct, made.spacing_mm)
            scorer = RegionScorer(Study(Scan(str(number)), pet, None, made.organs, made.lesions), limits)
            for with_ct, scans in scored.items():
                try:
                    scans.append(scorer.score(model.predict(Inputs(pet, ct if with_ct else None))))
                except NoThreshold:
                    scans.append(scorer.score(None))
        for with_ct, scans in scored.items():
            scores = RegionScores.collect(scans, limits, Overlap())
            own, metrics = scores.confusion(), scores.metrics
            print(
                f"{name}, {with_ct}, {own.size()}, {own.accuracy:.1f}, {own.balanced_accuracy:.1f}, "
                f"{own.recall('heart'):.1f}, {metrics['lesions_hidden'].sum()}/{metrics['lesions'].sum()}, "
                f"{metrics['sphere_in_liver'].sum():.0f}/{patients}, "
                f"{scores.confusion('position').accuracy:.1f}, "
                f"{scores.confusion('atlas_position').accuracy:.1f}, {(~metrics['labelled']).sum()}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--patients", type=int, default=20)
    parser.add_argument("--scanners", nargs="+", choices=list(SCANNERS), default=list(SCANNERS))
    options = parser.parse_args()
    scanners(options.model, options.patients, options.scanners)
