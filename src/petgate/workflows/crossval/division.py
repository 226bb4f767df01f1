"""Dividing the training patients into folds. Validation patients stay so in all; the hold-out is not read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petgate.cohort.manifest import Cohort, Scan
from petgate.cohort.sketch import repeats, sketch
from petgate.cohort.study import read_suv
from petgate.errors import BadInput


@dataclass(frozen=True)
class Division:
    learning: tuple[Scan, ...]  # training and validation
    test: tuple[Scan, ...]


def divide(cohort: Cohort, scans: Sequence[Scan], folds: int | None, seed: int) -> list[Division]:
    """`scans` are those to learn from. Without `folds`, each patient is one, in the order of the rows."""
    _require_one_split_each(cohort)
    patients = list(dict.fromkeys(scan.identity for scan in scans if scan.split == "train"))
    if len(patients) < max(folds or 0, 2):
        raise BadInput(
            cohort.path,
            f"the split train has {len(patients)} of the {folds or 2} patients needed, one for each fold",
            "Add patients" + ", or ask for fewer folds" * (len(patients) > 1),
        )
    groups = [{patient} for patient in patients]
    if folds and folds < len(patients):
        patients.sort()
        order = np.random.default_rng(seed).permutation(len(patients))
        groups = [{patients[index] for index in part} for part in np.array_split(order, folds)]
    return [
        Division(
            learning=tuple(scan for scan in scans if scan.identity not in group),
            test=tuple(scan for scan in scans if scan.identity in group),
        )
        for group in groups
    ]


def require_no_copies(cohort: Cohort, scans: Sequence[Scan], columns: Sequence[str]) -> None:
    """An image under two names would be learned from in the very fold that tests it."""
    images = [column for column in ("nac", "ac") if column in columns]
    by_line = {scan.line: scan for scan in scans}
    sketches = ((scan.line, [sketch(read_suv(scan, column).array) for column in images]) for scan in scans)
    for line, earlier in repeats(sketches).items():
        if by_line[line].identity != by_line[earlier].identity:
            cause = f"line {line} holds a copy of an image of line {earlier}, under another patient"
            raise BadInput(cohort.path, cause, "Delete one of the rows")


def _require_one_split_each(cohort: Cohort) -> None:
    firsts: dict[str, Scan] = {}
    for scan in cohort.scans:
        if (first := firsts.setdefault(scan.identity, scan)).split != scan.split:
            cause = (
                f"one patient is in {first.split} at line {first.line}, and in {scan.split} at {scan.line}"
            )
            raise BadInput(cohort.path, cause, "Put all of a patient's visits in one split")
