"""What the report's figures add to an evaluation, in CPU time, on the demo's grid.

python benchmarks/report.py

The prediction reads 70% low in the liver and has an invented focus, so that every figure is drawn.
"""

import tempfile
import time
from pathlib import Path

from petgate.cohort.check import require_checked
from petgate.cohort.study import Study, read_studies
from petgate.evaluation.attenuation.scoring import VoiScorer
from petgate.evaluation.attenuation.task import TASK
from petgate.evaluation.exports import write_report
from petgate.evaluation.harness import Candidate, Holdout, evaluate
from petgate.evaluation.stored import read_evaluation
from petgate.imaging.labels import Organ
from petgate.models.model import Inputs, Prediction
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner
from petgate.workflows.workspace import Workspace

SETTINGS = Workspace.template()
POLICY = TASK.gate.read_policy(SETTINGS.policy_file("default"))


class Answers(dict[int, Prediction]):
    """A model that knows each scan's prediction, by its line in the cohort."""

    def predict(self, inputs: Inputs) -> Prediction:
        return self[inputs.line]


def spoil(study: Study) -> Prediction:
    image = study.ac.array.copy()
    image[study.organs == Organ.LIVER] *= 0.3
    image[study.organs == Organ.HEART] += 9
    return Prediction(image)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, model = Path(scratch, "data"), Answers()
        simulation = Simulation(patients={"holdout": 2}, holdout_visits=3, scanner=Scanner(96, 5.5, 6.5))
        simulate_cohort(simulation, 0, data)
        holdout = Holdout.of(require_checked(data / "cohort.csv", SETTINGS.suite), TASK)
        keeping_s = 0.0
        for study in read_studies(holdout.scans):
            scorer, prediction = VoiScorer(study, POLICY.limits), spoil(study)
            score, start = scorer.score(prediction), time.process_time()
            scorer.gallery(prediction, score)
            scorer.details(prediction, score)
            keeping_s += time.process_time() - start
            model[study.scan.line] = prediction
        assert TASK.code_sha256  # hashed once in a process, and no part of a scan's cost
        start = time.process_time()
        evaluation = evaluate(Candidate("spoiled", "", model, None), holdout, POLICY)
        share, each_ms = keeping_s / (time.process_time() - start), 1000 * keeping_s / len(holdout.scans)
        print(f"Kept for the report: {each_ms:.0f} ms a scan, {share:.0%} of reading and scoring it")
        start = time.process_time()
        evaluation.write(Path(scratch, "out"))
        drawing_s, size_mb = (
            time.process_time() - start,
            Path(scratch, "out/report.html").stat().st_size / 1e6,
        )
        figures = sum(not picture.is_inset for picture in evaluation.pictures())
        print(f"A report of {figures} figures: {drawing_s:.1f} s, {size_mb:.1f} MB")
        start = time.process_time()
        write_report(read_evaluation(Path(scratch, "out")), Path(scratch, "report"))
        print(f"`petgate report`: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
