"""A simulated cohort on disk: NIfTI files and `cohort.csv`."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from petgate import hashing
from petgate.cohort.manifest import SPLITS, Scan, voxel_text, write_cohort
from petgate.cohort.simulated import RECEIPT, SIMULATED_COHORT
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Provenance, Volume
from petgate.outputs import writing
from petgate.settings import Record
from petgate.simulation.exam import SMALLEST_FIELD_OF_VIEW_MM, simulate_exam
from petgate.tomography.scanner import Scanner
from petgate.workers import OnProgress, Workers, quietly, threads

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
    report: OnProgress = quietly,
    open_workers: Callable[[], AbstractContextManager[Workers]] = threads,
) -> int:
    """Write the cohort whole or not at all, and return its number of scans."""
    out = out.resolve()
    exams = [
        (split, number, visit)
        for split, count in settings.patients.items()
        for number in range(1, count + 1)
        for visit in range(1, (settings.holdout_visits if split == "holdout" else 1) + 1)
    ]
    with writing(out, SIMULATED_COHORT) as folder:
        folder.mkdir()
        scans = []
        # They must have stopped writing before a failed run's folder is cleared away.
        with open_workers() as workers:
            for scan in workers.map(partial(_write_numbered, folder, settings.scanner, seed), exams):
                scans.append(scan)
                report(len(scans), len(exams))
        write_cohort(folder / "cohort.csv", scans)
        receipt = {"format": FORMAT, "seed": seed, "files": hashing.of_files(folder)}
        (folder / RECEIPT).write_text(json.dumps(receipt, indent=1) + "\n")
    return len(scans)


def _write_numbered(folder: Path, scanner: Scanner, seed: int, which: tuple[str, int, int]) -> Scan:
    split, number, visit = which
    # A patient depends on the seed, split and number alone, so enlarging one split changes no other.
    patient_seed = seed, SPLITS.index(split), number
    return write_exam(folder, scanner, patient_seed, f"sim{seed}-{split[0]}{number:02}", visit, split)


def write_exam(
    folder: Path, scanner: Scanner, patient_seed: tuple[int, ...], patient: str, visit: int, split: str
) -> Scan:
    """Simulate an exam into `folder`/`patient`/`visit`, and give its row of a cohort."""
    exam = simulate_exam(patient_seed, visit, scanner)
    affine = np.diag([*exam.spacing_mm, 1.0])
    affine[:3, 3] = -(np.array(exam.ac.shape) - 1) / 2 * exam.spacing_mm
    paths = {}
    pet = Provenance(
        simulated=True,
        calibrated=True,
        tracer="FDG",
        scanner=f"petgate simulator {scanner.resolution_mm:g}mm",
        reconstruction=str(scanner.ac),
        tof=bool(scanner.tof_ps),
    )
    for column in ("nac", "ac", "ct", "organs", "lesions"):
        provenance = Provenance(simulated=True)
        if column in ("nac", "ac"):
            used = getattr(scanner, column)
            provenance = replace(
                pet, corrected=column == "ac", reconstruction=str(used), tof=bool(used.tof_ps)
            )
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
        scanner=pet.scanner,
        reconstruction=pet.reconstruction,
        tof=pet.tof,
        voxel_mm=voxel_text(exam.spacing_mm),
    )
