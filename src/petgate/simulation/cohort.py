"""A simulated cohort on disk: NIfTI files and `cohort.csv`."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from petgate import atomic, hashing
from petgate.cohort.importing.simulated import RECEIPT
from petgate.cohort.manifest import SPLITS, Scan, write_cohort
from petgate.errors import BadInput
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Provenance, Volume
from petgate.settings import Record
from petgate.simulation.exam import simulate_exam
from petgate.simulation.phantom import SMALLEST_FIELD_OF_VIEW_MM
from petgate.simulation.scanner import Scanner
from petgate.workers import Workers, threads

FORMAT = 1


class Simulation(Record):
    patients: dict[Literal["train", "validation", "holdout"], NonNegativeInt]
    holdout_visits: int = Field(ge=1, le=10)
    scanner: Scanner

    @field_validator("scanner")
    @classmethod
    def _wide_enough(cls, scanner: Scanner) -> Scanner:
        if scanner.field_of_view_mm < SMALLEST_FIELD_OF_VIEW_MM:
            raise ValueError(
                f"the field of view, matrix × pixel_mm, is under {SMALLEST_FIELD_OF_VIEW_MM:g} mm"
            )
        return scanner


def simulate_cohort(
    settings: Simulation,
    seed: int,
    out: Path,
    report: Callable[[int, int], None] = lambda done, total: None,
    open_workers: Callable[[], AbstractContextManager[Workers]] = threads,
) -> int:
    """Write the cohort whole or not at all, and return its number of scans."""
    out = out.resolve()
    _require_replaceable(out)
    exams = [
        (split, number, visit)
        for split, count in settings.patients.items()
        for number in range(1, count + 1)
        for visit in range(1, (settings.holdout_visits if split == "holdout" else 1) + 1)
    ]
    with atomic.staged_folder(out) as folder:
        scans = []
        # They must have stopped writing before a failed run's folder is cleared away.
        with open_workers() as workers:
            for scan in workers.map(partial(_write_exam, folder, settings.scanner, seed), exams):
                scans.append(scan)
                report(len(scans), len(exams))
        write_cohort(folder / "cohort.csv", scans)
        receipt = {"format": FORMAT, "seed": seed, "files": hashing.of_files(folder)}
        (folder / RECEIPT).write_text(json.dumps(receipt, indent=1) + "\n")
        _require_replaceable(out)
    return len(scans)


def _write_exam(folder: Path, scanner: Scanner, seed: int, which: tuple[str, int, int]) -> Scan:
    split, number, visit = which
    # A patient depends on the seed, split and number alone, so enlarging one split changes no other.
    exam = simulate_exam((seed, SPLITS.index(split), number), visit, scanner)
    patient = f"sim{seed}-{split[0]}{number:02}"
    affine = np.diag([*exam.spacing_mm, 1.0])
    affine[:3, 3] = -(np.array(exam.ac.shape) - 1) / 2 * exam.spacing_mm
    paths = {}
    for column in ("nac", "ac", "ct", "organs", "lesions"):
        provenance = Provenance(simulated=True)
        if column in ("nac", "ac"):
            provenance = Provenance(simulated=True, corrected=column == "ac", calibrated=True, tracer="FDG")
        paths[column] = folder / patient / str(visit) / f"{column}.nii.gz"
        write_nifti(Volume(getattr(exam, column), affine, provenance), paths[column])
    return Scan(
        patient,
        str(visit),
        split,
        nac=paths["nac"],
        ac=paths["ac"],
        ct=paths["ct"],
        organs=paths["organs"],
        lesions=paths["lesions"],
        sex=exam.sex,
        weight_kg=exam.weight_kg,
        height_cm=exam.height_cm,
        day=exam.day,
        tracer="FDG",
        dose_mbq=exam.dose_mbq,
        uptake_min=exam.uptake_min,
    )


def _require_replaceable(out: Path) -> None:
    remedy = "Move it away, or simulate elsewhere with --out"
    if out.is_file():
        raise BadInput(out, "it is a file, not a folder", remedy)
    try:
        written = json.loads((out / RECEIPT).read_text())["files"] | {RECEIPT: hashing.of_path(out / RECEIPT)}
    except (OSError, ValueError, KeyError, TypeError):
        written = {}
    for file in (path for path in out.rglob("*") if not path.is_dir() or path.is_symlink()):
        expected = written.get(file.relative_to(out).as_posix())
        if expected is None or expected != hashing.of_path(file):
            raise BadInput(
                file, "the simulator did not write this file, or it has been changed since", remedy
            )
