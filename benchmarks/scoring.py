"""Scoring's speed against plain NumPy, and its memory against the number of scans.

python benchmarks/scoring.py

It scores a simulated scan of 192×192×300 voxels and 11 VOIs. On two cores of an AMD EPYC that is 2.9 times as
fast as masking the volume for each VOI and metric in NumPy, though it adds SUVpeak, SNR, CNR and the search
of the whole image for foci and lesions. On one thread the peak is 260 MB, for 3 scans and for 30.
"""

import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from petgate.cohort.check import CheckedCohort
from petgate.cohort.manifest import Cohort, Scan
from petgate.cohort.study import Study
from petgate.evaluation.attenuation.scoring import VOIS, VoiScorer
from petgate.evaluation.attenuation.task import TASK
from petgate.evaluation.harness import Candidate, Holdout, evaluate
from petgate.imaging.labels import Organ
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Volume
from petgate.models.model import Prediction
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

POLICY = TASK.gate.read_policy(Path(__file__).parents[1] / "evaluation" / "default.yaml")
ORGANS = [Organ[voi.upper()] for voi in VOIS if voi not in ("body", "lesion")]
SLICES = 300
METRICS = {
    "me": lambda r, p: 100 * (r - p).sum() / r.sum(),
    "nmse": lambda r, p: 100 * ((r - p) ** 2).sum() / (r**2).sum(),
    "psnr": lambda r, p: 10 * np.log10(r.max() ** 2 / ((r - p) ** 2).mean()),
    "ncc": lambda r, p: np.corrcoef(r, p)[0, 1],
}


def plainly(study: Study, prediction: np.ndarray) -> list[list[float]]:
    """Masks the volume once for each VOI and metric. It leaves out SUVpeak, SNR, CNR and the foci."""
    masks = [lambda: study.organs > 0]
    masks += [lambda organ=organ: (study.organs == organ) & (study.lesions == 0) for organ in ORGANS]
    masks += [lambda number=number: study.lesions == number for number in range(1, study.lesions.max() + 1)]

    def figure(metric, mask):
        return (
            metric(study.ac.array[mask].astype(float), prediction[mask].astype(float)) if mask.any() else None
        )

    rows = [[figure(metric, mask()) for metric in METRICS.values()] for mask in masks]
    return [row for row in rows if row[0] is not None]


def fastest(job):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def main() -> None:
    exam = simulate_exam((0,), 1, Scanner(192, 3.65, 3.27))
    slices = np.linspace(0, exam.ac.shape[2] - 1, SLICES).round().astype(int)
    arrays = {
        name: np.ascontiguousarray(getattr(exam, name)[:, :, slices]) for name in ("ac", "organs", "lesions")
    }
    ac = Volume(arrays["ac"], np.diag([*exam.spacing_mm, 1]))
    study = Study(
        Scan("a"), ac, None, arrays["organs"].astype(np.uint16), arrays["lesions"].astype(np.uint16)
    )
    prediction = ac.array * np.random.default_rng(0).normal(0.98, 0.05, ac.array.shape).astype(np.float32)

    plain_s, expected = fastest(lambda: plainly(study, prediction))
    ours_s, score = fastest(lambda: VoiScorer(study, POLICY.limits).score(Prediction(prediction)))
    np.testing.assert_allclose([[row[name] for name in METRICS] for row in score.rows], expected)
    print(f"{ac.array.shape} voxels, {len(expected)} VOIs")
    print(f"{ours_s:.3f} s against {plain_s:.3f} s: {plain_s / ours_s:.1f} times as fast")

    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.nii") for name in arrays}
        for name, path in paths.items():
            write_nifti(ac.with_array(arrays[name]), path)
        model = SimpleNamespace(predict=lambda inputs: Prediction(prediction))
        assert TASK.code_sha256  # hashed once in a process, which would count against the first run
        for count in (3, 30):
            scans = tuple(replace(study.scan, patient=str(n), line=n, **paths) for n in range(count))
            # The rows are copies of one scan, which `check` would refuse.
            unchecked = CheckedCohort(Cohort(Path(folder, "cohort.csv"), scans))
            holdout = Holdout.of(unchecked, TASK, needs_input=False)
            tracemalloc.start()
            evaluate(Candidate("noisy", "", model, None), holdout, POLICY)
            print(f"{count} scans: peak {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
            tracemalloc.stop()


if __name__ == "__main__":
    main()
