"""Adding a survey's exams to a cohort."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from petgate.cohort.importing.exam import Exam
from petgate.cohort.importing.key import Key
from petgate.cohort.importing.splits import assign_splits
from petgate.cohort.importing.store import RECEIPT_NAME, Receipt, prepare
from petgate.cohort.importing.visits import patients_rows
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.imaging.masks.names import NameMap


@dataclass(frozen=True, repr=False)
class Outcome:
    exam: Exam
    pseudonym: str
    state: Literal["added", "updated", "unchanged", "left out", "refused"]
    columns: tuple[str, ...]
    notes: tuple[str, ...]
    folder: Path
    receipt: Receipt | None = None
    row: Scan | None = None


def require_whole_key(key: Key, data: Path, key_path: Path) -> None:
    """Under a second pseudonym, one patient could be both trained on and held out."""
    known = {patient.pseudonym for patient in key.patients.values()}
    if {receipt.parents[1].name for receipt in data.glob(f"*/exam*/{RECEIPT_NAME}")} - known:
        cause = "the cohort has imported patients who are not in this pseudonym key"
        raise BadInput(key_path, cause, "Copy the key here from the workspace that imported them")


def enrol(exams: Sequence[Exam], key: Key, rows: Sequence[Scan], where: Callable[[Path], str]) -> list[Exam]:
    """Enter the exams in the key, marking those that would confuse one patient with another."""
    splits = {row.patient: row.split for row in rows}
    unmasked = {row.identity for row in rows}
    enrolled = []
    for exam in sorted(exams, key=lambda exam: exam.day or 0):
        patient, fault = key.patient(exam.person), None
        patient.split = splits.get(patient.pseudonym) or patient.split
        if patient.contradicts(exam.person):
            fault = "its patient ID is also that of another name or birth date. Give each patient their own."
        elif exam.person.identity in unmasked:
            fault = "cohort.csv already has this patient, without a pseudonym. Remove those rows first."
        elif exam.split and splits.get(patient.pseudonym) not in (None, exam.split):
            fault = f"its patient is already in the {patient.split} split. Give it the same one."
        key.exam(exam, where(exam.origin))
        enrolled.append(replace(exam, fault=fault or exam.fault))
    return enrolled


def take(exam: Exam, key: Key, data: Path, names: NameMap, dry_run: bool) -> Outcome:
    patient = key.patient(exam.person)
    folder = data / patient.pseudonym / patient.exams[exam.key].folder
    outcome = Outcome(exam, patient.pseudonym, "refused", tuple(exam.images), exam.notes, folder)
    if exam.fault:
        return replace(outcome, notes=(f"Not imported, as {exam.fault}",))
    if "ac" not in exam.images:
        return replace(outcome, state="left out", notes=("Left out of the cohort, as it has no AC.",))
    try:
        prepared = prepare(exam, folder, names, key)
    except BadInput as error:
        return replace(outcome, notes=(f"Not imported, as {error.cause}. {error.remedy}.",))
    receipt = prepared.receipt
    outcome = replace(
        outcome,
        receipt=receipt,
        columns=receipt.columns,
        notes=(*exam.notes, *receipt.notes, *prepared.notes),
    )
    if not prepared.volumes:
        return replace(outcome, state="unchanged")
    outcome = replace(outcome, state="updated" if folder.exists() else "added")
    if not dry_run:
        prepared.write(folder)
    return outcome


def merge_rows(
    outcomes: Sequence[Outcome], key: Key, rows: Sequence[Scan], split: str | None
) -> tuple[list[Scan], list[Outcome]]:
    """The new cohort, and the outcomes with their rows. New patients' splits are entered in the key."""
    taken: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.receipt:
            taken[outcome.exam.person.identity].append(outcome)
    _settle_splits(taken, key, rows, split)
    cohort: dict[str, list[Scan]] = defaultdict(list)
    for row in rows:
        cohort[row.patient].append(row)
    unordered = set()
    for identity, own in taken.items():
        patient = key.patients[identity]
        receipts = {outcome.folder: outcome.receipt for outcome in own if outcome.receipt}
        cohort[patient.pseudonym], in_order = patients_rows(patient, cohort[patient.pseudonym], receipts)
        unordered |= set() if in_order else {patient.pseudonym}
    merged = [row for own_rows in cohort.values() for row in own_rows]
    by_folder = {row.ac.parent: row for row in merged if row.ac}
    doubt = ("A date is missing, so the order of this patient's visits is a guess: check it in cohort.csv.",)
    return merged, [
        replace(one, row=by_folder[one.folder], notes=one.notes + doubt * (one.pseudonym in unordered))
        if one.receipt
        else one
        for one in outcomes
    ]


def _settle_splits(
    taken: dict[str, list[Outcome]], key: Key, rows: Sequence[Scan], split: str | None
) -> None:
    in_cohort = {row.patient for row in rows}
    for identity, own in taken.items():
        patient = key.patients[identity]
        if patient.pseudonym not in in_cohort:
            patient.split = own[0].exam.split or patient.split or split
    # Only patients with an NAC count for attenuation correction, so their shares are kept apart.
    has_nac = {row.patient for row in rows if row.nac}
    has_nac |= {one.pseudonym for own in taken.values() for one in own if "nac" in one.columns}
    splits = {row.patient: row.split for row in rows}
    splits |= {key.patients[identity].pseudonym: key.patients[identity].split for identity in taken}
    for paired in (True, False):
        present = [name for pseudonym, name in splits.items() if name and (pseudonym in has_nac) == paired]
        newcomers = [
            identity
            for identity in taken
            if (patient := key.patients[identity]).split is None and (patient.pseudonym in has_nac) == paired
        ]
        for identity, name in assign_splits(present, newcomers).items():
            key.patients[identity].split = name
