"""How close the simulator comes to a real exam, and what a simulated scan costs.

python benchmarks/realism.py exam FOLDER    FOLDER holds the DICOM series PET_NAC, PET_AC and CT
python benchmarks/realism.py anatomy        the sizes and places of organs, beside real patients'
python benchmarks/realism.py grid demo      one of smoke, demo and paper

exam
----
The real AC and CT of `acrin-042` go through the simulator's projector without added noise, and the NAC that
comes out is compared with the real one inside the body. The real AC already has its scanner's blur and
filter, so the simulator's are off, except in the fourth row.

    Image                                                Correlation with the real NAC  Sum / real sum
    Reprojected, default scatter (29% in this patient)   0.973                          1.02
    Reprojected, 15% scatter                             0.973                          0.90
    Reprojected, 35% scatter                             0.971                          1.09
    Reprojected, default scatter, blurred a second time  0.951                          1.02
    The real AC itself                                   0.706                          10.63

This tests the physics without time of flight. The scatter's width, counts, tissue uptake, lung density and
bed were chosen with this exam in view, so no result on it is independent evidence.

anatomy
-------
150 simulated patients, beside 150 whole-body FDG patients of autoPET (Gatidis et al.), whose organs were
model-labelled with TotalSegmentator.

    5th, 50th and 95th percentiles       Real              Simulated
    Lungs, mL                            1963, 3258, 5598  1979, 3382, 5468
    Lung height, mm                      198, 231, 278     208, 234, 266
    Liver, mL                            1047, 1601, 2409  1135, 1637, 2311
    Bladder, mL                          56, 123, 313      55, 134, 312
    Bladder width, mm                    59, 81, 106       55, 77, 110
    Brain above the lungs' centre, mm    256, 297, 335     263, 298, 334
    Bladder below the lungs' centre, mm  376, 415, 462     362, 408, 448

grid
----
`grid demo --patients 4`, on one thread of an AMD EPYC, takes 2.7 s a scan and 0.85 GB. The medians are a
liver SUVbw of 2.3, a liver CoV of 16% and a NAC/AC correlation of 0.86; `acrin-042`, scanned after 159
minutes, has a CoV of about 24% and a correlation of 0.71. Without time of flight a scan takes about 0.7 s,
and one of the `paper` profile about 30 s and several GB.
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from petgate.imaging.body import AIR_HU, body_mask
from petgate.imaging.labels import Organ
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample
from petgate.simulation.exam import SimulatedExam, build_phantom, simulate_exam
from petgate.simulation.patient import draw_patient
from petgate.tomography.scanner import Scanner, attenuation_map
from petgate.tomography.sinogram import expected_sinogram, reconstruct_nac, scatter_fractions
from petgate.workers import threads

GRIDS = {
    "smoke": Scanner(48, 11.0, 12.0),
    "demo": Scanner(96, 5.5, 6.5, tof_ps=380),
    "paper": Scanner(192, 3.65, 3.27, iterations=3, subsets=24, tof_ps=550, nac_tof=False),
}
#: The 5th, 50th and 95th percentiles in 150 patients of autoPET.
REAL_ANATOMY = {
    "Lungs, mL": (1963, 3258, 5598),
    "Lung height, mm": (198, 231, 278),
    "Liver, mL": (1047, 1601, 2409),
    "Bladder, mL": (56, 123, 313),
    "Bladder width, mm": (59, 81, 106),
    "Brain above the lungs' centre, mm": (256, 297, 335),
    "Bladder below the lungs' centre, mm": (376, 415, 462),
}
#: Keeps the liver's edge, and the spill from lesions, out of its noise.
LIVER_MARGIN_MM = 11.0


def compare_with_exam(folder: Path) -> None:
    nac, ac = read_pet(folder / "PET_NAC"), read_pet(folder / "PET_AC")
    ct = resample(read_ct(folder / "CT"), onto=ac, outside=AIR_HU)
    body = body_mask(ct)
    default = Scanner(ac.array.shape[0], ac.spacing_mm[0], ac.spacing_mm[2])
    # The real AC already carries its scanner's blur and filter.
    sharp = replace(default, resolution_mm=0, filter_mm=0, axial_filter_mm=0)
    scanners = {
        "default scatter": sharp,
        "15% scatter": replace(sharp, scatter_fraction=(0.15, 0.15)),
        "35% scatter": replace(sharp, scatter_fraction=(0.35, 0.35)),
        "blurred a second time": default,
    }
    images = {
        name: reconstruct_nac(expected_sinogram(ac.array, ct.array, s), s) for name, s in scanners.items()
    }
    print(f"Default scatter here: {scatter_fractions(attenuation_map(ct.array), default).mean():.0%}")
    print(f"{'Against the real NAC, in the body':36}correlation  sum")
    for name, image in (images | {"the real AC itself": ac.array}).items():
        correlation = np.corrcoef(image[body], nac.array[body])[0, 1]
        print(f"{name:36}{correlation:11.3f}  {image[body].sum() / nac.array[body].sum():.3f}")


def describe(exam: SimulatedExam) -> dict[str, float]:
    body = exam.organs > 0
    width = [2 * round(LIVER_MARGIN_MM / mm) + 1 for mm in exam.spacing_mm]
    liver = exam.ac[ndimage.minimum_filter((exam.organs == Organ.LIVER) & (exam.lesions == 0), width)]
    return {
        "slices": exam.ac.shape[2],
        "weight_kg": exam.weight_kg,
        "liver SUVbw": liver.mean(),
        "liver CoV": liver.std() / liver.mean(),
        "NAC/AC correlation": np.corrcoef(exam.nac[body], exam.ac[body])[0, 1],
        "NAC/AC sum": exam.nac[body].sum() / exam.ac[body].sum(),
    }


def measure_grid(scanner: Scanner, patients: int) -> None:
    rows = []
    for patient in range(patients):
        start = time.process_time()
        exam = simulate_exam((patient,), 1, scanner)
        rows.append({"CPU seconds": time.process_time() - start} | describe(exam))
    print(f"{'':20}{'min':>8}{'median':>8}{'max':>8}")
    for name in rows[0]:
        figures = np.percentile([row[name] for row in rows], [0, 50, 100])
        print(f"{name:20}" + "".join(f"{figure:8.2f}" for figure in figures))
    print(
        f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )  # Linux gives kB


def measure_anatomy(number: int) -> list[float]:
    """The figures of `REAL_ANATOMY`, in a patient who is in view from head to thigh."""
    patient, scanner = replace(draw_patient((number,)), scan_range=(-960, 20)), GRIDS["demo"]
    organs = build_phantom((number,), patient, 1, patient.liver_suv, scanner).organs
    lungs, liver, bladder, brain = (
        np.argwhere(organs == organ) * scanner.spacing_mm
        for organ in (Organ.LUNG, Organ.LIVER, Organ.BLADDER, Organ.BRAIN)
    )
    voxel_ml, centre_mm = np.prod(scanner.spacing_mm) / 1000, lungs[:, 2].mean()
    return [
        len(lungs) * voxel_ml,
        np.ptp(lungs[:, 2]) + scanner.slice_mm,
        len(liver) * voxel_ml,
        len(bladder) * voxel_ml,
        np.ptp(bladder[:, 0]) + scanner.pixel_mm,
        brain[:, 2].mean() - centre_mm,
        centre_mm - bladder[:, 2].mean(),
    ]


def compare_anatomy(patients: int) -> None:
    with threads() as workers:
        figures = np.percentile(list(workers.map(measure_anatomy, range(patients))), [5, 50, 95], axis=0)
    print(f"{'5th, 50th and 95th percentiles':38}{'real':>18}{'simulated':>24}")
    for (name, real), simulated in zip(REAL_ANATOMY.items(), figures.T, strict=True):
        print(f"{name:38}" + "      ".join("".join(f"{n:6.0f}" for n in row) for row in (real, simulated)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    jobs.add_parser("exam").add_argument("folder", type=Path)
    jobs.add_parser("anatomy").add_argument("--patients", type=int, default=150)
    grid = jobs.add_parser("grid")
    grid.add_argument("name", choices=GRIDS)
    grid.add_argument("--patients", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.job == "exam":
        compare_with_exam(arguments.folder)
    elif arguments.job == "anatomy":
        compare_anatomy(arguments.patients)
    else:
        measure_grid(GRIDS[arguments.name], arguments.patients)


if __name__ == "__main__":
    main()
