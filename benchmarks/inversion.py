"""How well the physics corrects simulated scans when it is given the true attenuation and scatter.

python benchmarks/inversion.py [SCANNER ...] [--patients 3]

These are PSNRs with `--patients 2`, each lesion counted at 50 dB at most. The simulator shares its projector
and its model of scatter with the inversion, which flatters them.

    Scanner    Voxels, mm       OSEM, filter  TOF     Lesions, dB  Liver, dB  Heart, dB
    `demo`     5.5 × 5.5 × 6.5  2 × 16, 6 mm  380 ps  46.5         37.3       44.7
    `untimed`  5.5 × 5.5 × 6.5  2 × 16, 6 mm  None    45.6         34.9       42.2
    `sharp`    4.1 × 4.1 × 5    3 × 21, 4 mm  None    41.2         33.5       38.0

In trials on one patient, lesions reached 43 dB on `digital` (3.65 mm, 4 × 5, 4 mm, 214 ps), and only 26 dB
with the `paper` protocol, whose AC has TOF and whose NAC has none.
"""

import argparse
from functools import partial

import numpy as np
import torch

from petgate.imaging.labels import Organ
from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import ScanProtocol, Scatter, invert
from petgate.quantify.agreement import agreement
from petgate.simulation.exam import simulate_exam
from petgate.tomography.filters import blur
from petgate.tomography.scanner import Scanner, attenuation_map
from petgate.tomography.sinogram import scatter_fractions
from petgate.workers import threads

SCANNERS = {
    "demo": Scanner(96, 5.5, 6.5, tof_ps=380),
    "untimed": Scanner(96, 5.5, 6.5),
    "sharp": Scanner(128, 4.1, 5.0, iterations=3, subsets=21, filter_mm=4, axial_filter_mm=4),
    "digital": Scanner(
        144, 3.65, 5.0, 4.0, iterations=4, subsets=5, filter_mm=4, axial_filter_mm=4, tof_ps=214
    ),
    "paper": Scanner(192, 3.65, 3.27, iterations=3, subsets=24, tof_ps=550, nac_tof=False),
}


def psnr_db(scanner: Scanner, patient: int) -> list[float]:
    """In the lesions, the liver and the heart."""
    exam = simulate_exam((patient, 1, 1), 1, scanner)
    grid, mu_per_mm = Grid.about(exam.nac, exam.spacing_mm), attenuation_map(exam.ct)
    grid = grid.finer(exam.nac.shape, exam.spacing_mm) or grid
    nac, fractions = grid.down(exam.nac).clamp(min=0), torch.from_numpy(scatter_fractions(mu_per_mm, scanner))
    scatter = Scatter(fractions / (1 - fractions), scanner.scatter_radial_mm).in_slices(len(nac))
    mu = blur(grid.down(mu_per_mm), (scanner.resolution_mm,) * 3, grid.steps_mm, mirrored=True).clamp(min=0)
    found = grid.up(invert(nac, mu, scatter, grid, ScanProtocol(scanner.nac, scanner.ac)).activity).numpy()

    def inside(mask: np.ndarray) -> float:
        return min(agreement(exam.ac[mask], found[mask]).psnr, 50)

    lesions = [inside(exam.lesions == number) for number in np.unique(exam.lesions)[1:]]
    return [np.mean(lesions), *(inside(exam.organs == organ) for organ in (Organ.LIVER, Organ.HEART))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scanners", nargs="*", default=SCANNERS, help=", ".join(SCANNERS))
    parser.add_argument("--patients", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'PSNR, dB':10}{'lesions':>9}{'liver':>9}{'heart':>9}")
    for name in arguments.scanners:
        with threads() as workers:
            rows = list(workers.map(partial(psnr_db, SCANNERS[name]), range(100, 100 + arguments.patients)))
        print(f"{name:10}" + "".join(f"{value:9.1f}" for value in np.mean(rows, axis=0)), flush=True)


if __name__ == "__main__":
    main()
