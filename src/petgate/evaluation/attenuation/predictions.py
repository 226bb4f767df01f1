"""Any tool's predictions, as a folder of `<patient>_<visit>.nii.gz` in SUV."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from petgate import hashing
from petgate.cohort.manifest import Cohort
from petgate.cohort.sketch import sketch
from petgate.cohort.study import Study, on_grid, read_suv
from petgate.errors import BadInput
from petgate.evaluation.attenuation.harness import Candidate, evaluate
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.scoring import Image
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.imaging.nifti import SUFFIXES
from petgate.imaging.read import read_pet
from petgate.workers import IN_PROCESS, Workers


def evaluate_folder(
    folder: Path,
    cohort: Cohort,
    split: str,
    policy: Policy[Rules],
    report: Callable[[int, int], None] = lambda done, total: None,
    workers: Workers = IN_PROCESS,
) -> Evaluation:
    """The tool is taken to have learned from the cohort's training and validation scans."""
    holdout = Holdout.of(cohort, split)
    files = _match_files(folder, holdout)
    learned = [
        (scan, [sketch(read_suv(scan, column).array) for column in ("nac", "ac") if getattr(scan, column)])
        for scan in cohort.split("train", "validation")
    ]
    sha256 = hashing.of_record({path.name: hashing.of_path(path) for path in files.values()})
    candidate = Candidate("predictions", sha256, partial(_read, files), Seen.of(learned) if learned else None)
    return evaluate(candidate, holdout, policy, report, workers)


def _read(files: dict[int, Path], study: Study) -> Image | None:
    path = files.get(study.scan.line)
    return np.ascontiguousarray(on_grid(read_pet(path), study.ac, path).array) if path else None


def _match_files(folder: Path, holdout: Holdout) -> dict[int, Path]:
    """By line of the cohort."""
    if not folder.is_dir():
        raise BadInput(folder, "no such folder", "Name the folder of <patient>_<visit>.nii.gz files")
    present: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.name.casefold().endswith(SUFFIXES):
            present.setdefault(path.name.casefold().removesuffix(".gz").removesuffix(".nii"), []).append(path)
    files: dict[int, Path] = {}
    taken: set[Path] = set()
    for scan in holdout.scans:
        for path in present.get(f"{scan.patient}_{scan.visit}".casefold(), []):
            if scan.line in files or path in taken:
                raise BadInput(
                    path, "its name matches a scan that another file, or row, does too", "Rename one"
                )
            files[scan.line] = path
            taken.add(path)
    if not files:
        first = holdout.scans[0]
        raise BadInput(
            folder,
            "it holds no prediction for the hold-out",
            f"Name them like {first.patient}_{first.visit}.nii.gz",
        )
    return files
