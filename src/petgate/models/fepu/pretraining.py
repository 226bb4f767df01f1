"""A FEPU model for use without a workspace, from whole scans of simulated patients on many scanners."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from petgate.cohort.manifest import Scan
from petgate.models.lineage import train_model
from petgate.models.pretraining import PretrainingJob
from petgate.models.weights import PRETRAINED_WEIGHTS
from petgate.outputs import scratch_folder, writing
from petgate.simulation.cohort import write_exam
from petgate.simulation.pretraining import pretraining_id, pretraining_scanner, pretraining_seed
from petgate.workers import threads

_PATIENTS = 30
#: So few patients would seldom draw a coarse scanner by chance.
_COARSE_EVERY = 15
#: The short scans' patients share a scanner by fours. These take every fourth, and so have one each.
_SCANNER_STEP = 4


def pretrain(job: PretrainingJob) -> None:
    """Write the model's files and its lineage as one archive."""
    with scratch_folder() as scratch, threads() as workers:
        scans = list(workers.map(partial(_write_scan, scratch), job.numbers(_PATIENTS)))
        (folder := scratch / "model").mkdir()
        train_model(job.recipe, scans, 0, folder, scratch / "checkpoint", job.report).save(folder)
        with writing(job.out, PRETRAINED_WEIGHTS) as staged:
            shutil.make_archive(str(staged.with_suffix("")), "zip", folder)


def _write_scan(folder: Path, number: int) -> Scan:
    scanner = pretraining_scanner(_SCANNER_STEP * number)
    if number % _COARSE_EVERY == 0:
        scanner = replace(scanner, matrix=48, pixel_mm=11.0, slice_mm=12.0)
    return write_exam(folder, scanner, pretraining_seed(number), pretraining_id(number), 1, "train")
