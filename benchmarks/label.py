"""Figures of the FEPU model. Each mode takes a trained model's folder, such as results/models/fepu.

speed MODEL       seconds and memory of `petgate label` on a PET/CT of the paper's size; run in a workspace
scanners MODEL    accuracy on fresh simulated patients, on the demo's scanner and on others
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import ndimage

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.evaluation.fepu.rules import GATE
from petgate.evaluation.fepu.scoring import RegionScorer, RegionScores
from petgate.imaging.nifti import write_nifti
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
#: The grids of Bi et al., over a metre of patient.
PET_GRID, CT_GRID = ((168, 168, 330), (4.07, 4.07, 3.0)), ((512, 512, 330), (0.98, 0.98, 3.0))


def centred(array, spacing_mm):
    affine = np.diag([*spacing_mm, 1.0])
    affine[:3, 3] = -(np.array(array.shape) - 1) / 2 * spacing_mm
    return Volume(array, affine, Provenance(simulated=True))


def write_exam(folder):
    exam = simulate_exam((*SEED, 0), 1, Scanner(168, 4.07, 6.0))
    for name, array, (shape, spacing_mm) in (("pet", exam.ac, PET_GRID), ("ct", exam.ct, CT_GRID)):
        grid = centred(np.empty(shape, array.dtype), spacing_mm)
        to_source = np.linalg.inv(centred(array, exam.spacing_mm).affine) @ grid.affine
        scales, offsets = np.diag(to_source)[:3], to_source[:3, 3]
        ndimage.affine_transform(array, scales, offsets, output=grid.array, order=1, mode="nearest")
        write_nifti(grid, folder / f"{name}.nii.gz")


def speed(model):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In a process that is alive until the end, so that its memory is not counted as the command's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_exam, folder).result()
            files = [folder / "pet.nii.gz", folder / "out.nii.gz", "--ct", folder / "ct.nii.gz"]
            command = [Path(sys.executable).with_name("petgate"), "label", *files, "--model", model.name]
            command.append("--allow-unvalidated")  # the model has seen only coarser voxels
            start = time.perf_counter()
            subprocess.run(command, check=True)
            seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.1f} s ({used.ru_utime + used.ru_stime:.1f} s of CPU), {used.ru_maxrss / 1e6:.2f} GB")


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
    parser.add_argument("mode", choices=["speed", "scanners"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--patients", type=int, default=20)
    parser.add_argument("--scanners", nargs="+", choices=list(SCANNERS), default=list(SCANNERS))
    options = parser.parse_args()
    if options.mode == "speed":
        speed(options.model)
    else:
        scanners(options.model, options.patients, options.scanners)
