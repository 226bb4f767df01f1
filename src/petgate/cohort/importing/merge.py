"""Adding a source's exams to a cohort: who each patient is, and which split they join."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from petgate.cohort.importing.folder import RECORD_NAME, Prepared, prepare
from petgate.cohort.importing.key import Key
from petgate.cohort.importing.source import Exam
from petgate.cohort.importing.visits import patients_rows
from petgate.cohort.manifest import Scan, likely_identity_of
from petgate.errors import BadInput
from petgate.imaging.masks.structure import NameMap

_UNORDERED = "The order of this patient's visits would be a guess, so they get letters. Fill in their day."
SHARES = {"train": 0.6, "holdout": 0.3, "validation": 0.1}


@dataclass(frozen=True, repr=False)
class ExamOutcome:
    exam: Exam
    pseudonym: str
    state: Literal["added", "updated", "unchanged", "left out", "refused"]
    columns: tuple[str, ...]
    notes: tuple[str, ...]
    folder: Path
    prepared: Prepared | None = None  # without its images
    row: Scan | None = None


def require_whole_key(key: Key, data: Path, key_path: Path) -> None:
    """Under a second pseudonym, one patient could be both trained on and held out."""
    known = {patient.pseudonym for patient in key.patients.values()}
    if {record.parents[1].name for record in data.glob(f"*/exam*/{RECORD_NAME}")} - known:
        cause = "the cohort has imported patients who are not in this pseudonym key"
        raise BadInput(key_path, cause, "Copy the key here from the workspace that imported them")


def enrol(
    exams: Sequence[Exam], key: Key, rows: Sequence[Scan], where: Callable[[Path], str], split: str | None
) -> list[Exam]:
    """Enter the exams in the key, marking those that would confuse one patient with another.

    Args:
        exams: Of the source.
        key: It gains the new patients and exams.
        rows: The cohort so far.
        where: A source's path as the user knows it.
        split: The one that the user asks for, for new patients.
    """
    exams = sorted(exams, key=lambda exam: exam.day or 0)
    present = {row.patient: row.split for row in rows}
    wanted = {
        key.patient(exam.person).pseudonym: exam.split or key.patient(exam.person).split or split
        for exam in exams
    } | present
    unmasked, twins = {likely_identity_of(row.patient) for row in rows}, key.possible_twins()
    enrolled = []
    for exam in exams:
        patient, fault = key.patient(exam.person), None
        patient.split = present.get(patient.pseudonym) or patient.split
        others = ", ".join(twin.pseudonym for twin in twins[patient.pseudonym])
        splits = {wanted.get(one.pseudonym) for one in (patient, *twins[patient.pseudonym])} - {None}
        if patient.contradicts(exam.person):
            fault = "its patient ID is also that of another name or birth date. Give each patient their own."
        elif likely_identity_of(exam.person.identity) in unmasked:
            fault = "cohort.csv already has this patient, without a pseudonym. Remove those rows first."
        elif exam.split and present.get(patient.pseudonym) not in (None, exam.split):
            fault = f"its patient is already in the {patient.split} split. Give it the same one."
        elif len(splits) > 1:
            fault = f"its patient may be the same person as {others}, in another split. Give them one split."
        notes = {
            "Its patient is here under a like ID, with the same name and birth date: they count as one.": (
                exam.person.identity not in key.patients
            ),
            f"Its patient may be the same person as {others}, by ID or by name and birth date, "
            "so they share a split.": bool(others),
        }
        exam = replace(exam, key=key.key_of(exam))
        key.exam(exam, where(exam.origin))
        enrolled.append(
            replace(exam, fault=fault or exam.fault, notes=(*exam.notes, *filter(notes.get, notes)))
        )
    return enrolled


def take(
    exam: Exam, key: Key, data: Path, names: NameMap, in_cohort: Collection[Path], dry_run: bool
) -> ExamOutcome:
    """Read one enrolled exam, and write its folder in `data`. `in_cohort`: the folders with a row."""
    patient = key.patient(exam.person)
    known = patient.exams[exam.key]
    folder = data / patient.pseudonym / known.folder
    outcome = ExamOutcome(exam, patient.pseudonym, "refused", tuple(exam.images), exam.notes, folder)
    if exam.fault:
        return replace(outcome, notes=(f"Not imported, as {exam.fault}",))
    if "ac" not in exam.images:
        return replace(outcome, state="left out", notes=("Left out of the cohort, as it has no AC.",))
    if known.cells and in_cohort and folder.exists() and folder not in in_cohort:
        again = f"To have it back, delete {Path(*folder.parts[-3:])} and import again."
        return replace(outcome, state="left out", notes=(f"Left out, as you have deleted its row. {again}",))
    try:
        prepared = prepare(exam, folder, names, key)
    except BadInput as error:
        return replace(outcome, notes=(f"Not imported, as {error.cause}. {error.remedy}.",))
    record = prepared.record
    notes = (*exam.notes, *record.notes, *prepared.notes)
    outcome = replace(outcome, prepared=replace(prepared, volumes={}), columns=record.columns, notes=notes)
    if record is prepared.earlier:
        return replace(outcome, state="unchanged")
    outcome = replace(outcome, state="updated" if folder.exists() else "added")
    if not dry_run:
        prepared.write(folder)
    return outcome


def merge_rows(
    outcomes: Sequence[ExamOutcome], key: Key, rows: Sequence[Scan], split: str | None
) -> tuple[list[Scan], list[ExamOutcome]]:
    """The new cohort, and the outcomes with their rows. New patients' splits are entered in the key."""
    taken: dict[str, list[ExamOutcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.prepared:
            taken[outcome.pseudonym].append(outcome)
    _settle_splits(taken, key, rows, split)
    cohort: dict[str, list[Scan]] = defaultdict(list)
    for row in rows:
        cohort[row.patient].append(row)
    finished = {}
    for pseudonym, own in taken.items():
        imported = {one.folder: one.prepared for one in own if one.prepared}
        merged = patients_rows(key.patient(own[0].exam.person), cohort[pseudonym], imported)
        cohort[pseudonym] = merged.rows
        for one in own:
            kept = ", ".join(merged.kept[one.folder])
            notes = [f"Kept as you typed it in cohort.csv: {kept}."] * bool(kept) + [_UNORDERED] * (
                not merged.in_order
            )
            row = next(row for row in merged.rows if row.ac and row.ac.parent == one.folder)
            finished[id(one)] = replace(one, row=row, notes=(*one.notes, *notes))
    return [row for own in cohort.values() for row in own], [finished.get(id(one), one) for one in outcomes]


def _settle_splits(
    taken: dict[str, list[ExamOutcome]], key: Key, rows: Sequence[Scan], split: str | None
) -> None:
    splits = {row.patient: row.split for row in rows}
    patients = {known.pseudonym: (identity, known) for identity, known in key.patients.items()}
    for pseudonym, own in taken.items():
        splits.setdefault(pseudonym, own[0].exam.split or patients[pseudonym][1].split or split)
    twins = {name: [twin.pseudonym for twin in others] for name, others in key.possible_twins().items()}

    def follow_twins() -> None:
        for pseudonym in taken:
            splits[pseudonym] = splits[pseudonym] or next(
                filter(None, map(splits.get, twins[pseudonym])), None
            )

    # Only patients with an NAC count for attenuation correction, so their shares are kept apart.
    has_nac = {row.patient for row in rows if row.nac}
    has_nac |= {one.pseudonym for own in taken.values() for one in own if "nac" in one.columns}
    for paired in (True, False):
        follow_twins()
        group = [pseudonym for pseudonym in splits if (pseudonym in has_nac) == paired]
        waiting = {name for name in group if splits[name] is None}
        newcomers = {
            patients[name][0]: name
            for name in waiting
            if all(patients[name][0] < patients[twin][0] for twin in twins[name] if twin in waiting)
        }
        for identity, name in assign_splits(filter(None, map(splits.get, group)), newcomers).items():
            splits[newcomers[identity]] = name
    follow_twins()
    for pseudonym in taken:
        patients[pseudonym][1].split = splits[pseudonym]


def assign_splits(present: Iterable[str], newcomers: Iterable[str]) -> dict[str, str]:
    """Each newcomer joins the split that is furthest below its share; nobody present moves.

    They are taken in the order of a hash, since an export's own order follows the date or the diagnosis.
    """
    counts = Counter(present)
    assigned = {}
    for identity in sorted(newcomers, key=lambda text: hashlib.sha256(text.encode()).digest()):
        total = counts.total() + 1
        split = max(SHARES, key=lambda name: round(SHARES[name] * total - counts[name], 9))
        assigned[identity] = split
        counts[split] += 1
    return assigned
