"""What the report's figures add to an evaluation, in CPU time, on the demo's grid.

python benchmarks/report.py

The prediction reads 70% low in the liver and has an invented focus, so that every figure is drawn.
"""

import tempfile
import time
from pathlib import Path

from petgate.cohort.manifest import read_cohort
from petgate.cohort.study import Study, read_studies
from petgate.evaluation.attenuation import harness
from petgate.evaluation.attenuation.gallery import gallery_of
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.scoring import Image, Scorer
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.policy import read_policy
from petgate.imaging.labels import Organ
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.simulation.scanner import Scanner

POLICY = read_policy(Path(__file__).parents[1] / "evaluation" / "default.yaml", Rules)


def predict(study: Study) -> Image:
    image = study.ac.array.copy()
    image[study.organs == Organ.LIVER] *= 0.3
    image[study.organs == Organ.HEART] += 9
    return image


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, limits = Path(scratch, "data"), POLICY.rules.hidden_errors
        simulation = Simulation(patients={"holdout": 2}, holdout_visits=3, scanner=Scanner(96, 5.5, 6.5))
        simulate_cohort(simulation, 0, data)
        holdout = Holdout(read_cohort(data / "cohort.csv").scans)
        keeping_s = 0.0
        for study in read_studies(holdout.scans):
            scorer, prediction = Scorer(study), predict(study)
            rows, start = scorer.score(prediction, limits).rows, time.process_time()
            gallery_of(scorer, prediction, rows, limits)
            keeping_s += time.process_time() - start
        start = time.process_time()
        evaluation = harness.evaluate(harness.Candidate("spoiled", "", predict, None), holdout, POLICY)
        share, each_ms = keeping_s / (time.process_time() - start), 1000 * keeping_s / len(holdout.scans)
        print(f"Planes and histograms: {each_ms:.0f} ms a scan, {share:.0%} of reading and scoring it")
        start = time.process_time()
        evaluation.write(Path(scratch, "out"))
        drawing_s, size_mb = (
            time.process_time() - start,
            Path(scratch, "out/report.html").stat().st_size / 1e6,
        )
        print(f"A report of {len(evaluation.pictures())} figures: {drawing_s:.1f} s, {size_mb:.1f} MB")


if __name__ == "__main__":
    main()
