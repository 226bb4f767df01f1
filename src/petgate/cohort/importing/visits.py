"""A patient's exams as visits: their order, their rows, and their lesions' numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from petgate.cohort.importing.exam import Facts
from petgate.cohort.importing.key import KnownExam, KnownPatient
from petgate.cohort.importing.store import Receipt, image_path
from petgate.cohort.manifest import IMAGES, RANGES, Scan, cell_text, in_time_order
from petgate.imaging.labels import is_binary
from petgate.imaging.masks.matching import Visit, locate, match, shift_between
from petgate.imaging.nifti import write_nifti
from petgate.imaging.read import read_labels, read_pet
from petgate.imaging.volume import Volume


def patients_rows(
    patient: KnownPatient, present: Sequence[Scan], imported: dict[Path, Receipt]
) -> tuple[list[Scan], bool]:
    """The rows, earliest first, and whether their order is certain. What a user typed in a row is kept."""
    known = {exam.folder: exam for exam in patient.exams.values()}
    ours = {row.ac.parent: row for row in present if row.ac and row.ac.parent.name in known}
    by_hand = [row for row in present if row not in ours.values()]
    is_growing = bool(imported.keys() - ours.keys())
    for folder, receipt in imported.items():
        ours[folder] = _refreshed(
            ours.get(folder, Scan(patient.pseudonym, split=patient.split)),
            folder,
            receipt,
            known[folder.name].facts,
        )
        known[folder.name].facts = receipt.facts.filled_from(known[folder.name].facts)
    if not is_growing:
        return [*ours.values(), *by_hand], True
    folders = sorted(ours, key=lambda folder: list(known).index(folder.name))
    exams = [known[folder.name] for folder in folders]
    days = _days(exams)
    labelled = [
        replace(ours[folder], visit=exam.label, day=day)
        for folder, exam, day in zip(folders, exams, days, strict=True)
    ]
    taken = {row.visit for row in by_hand}
    numbers = [str(number) for number in range(1, len(labelled) + len(taken) + 1) if str(number) not in taken]
    ordered = in_time_order(labelled)
    rows = [
        replace(row, visit=number, day=row.day and math.floor(row.day))
        for row, number in zip(ordered or labelled, numbers, strict=False)
    ]
    return [*rows, *by_hand], ordered is not None


def _days(exams: Sequence[KnownExam]) -> Sequence[float | None]:
    """Counted from the first exam, so that no date reaches the cohort."""
    days = [exam.day for exam in exams if exam.day is not None]
    if len(days) < len(exams) or max(days) - min(days) > -RANGES["day"][0]:  # they share no zero
        return [None] * len(exams)
    return [day - math.floor(min(days)) for day in days]


def _refreshed(row: Scan, folder: Path, receipt: Receipt, written: Facts) -> Scan:
    """A cell follows the source unless the user has changed it since an import wrote it."""
    cells: dict[str, Any] = {
        name: value
        for name, value in receipt.facts
        if value is not None and cell_text(getattr(row, name)) in ("", cell_text(getattr(written, name)))
    }
    for column in IMAGES:
        if getattr(row, column) in (None, image_path(folder, column)):
            cells[column] = image_path(folder, column) if column in receipt.columns else None
    return replace(row, **cells)


def match_lesions(rows: Sequence[Scan]) -> None:
    """Renumber one patient's lesion maps. Done twice it changes nothing, so a kill does no harm."""
    receipts = {
        row.lesions.parent: receipt
        for row in rows
        if row.lesions and (receipt := Receipt.read(row.lesions.parent)) and "lesions" in receipt.columns
    }
    if all(receipt.lesions_matched for receipt in receipts.values()):
        return
    given = [receipt.lesion_values for receipt in receipts.values()]
    numbered = [
        bool(r.lesion_values) and not is_binary(r.lesion_values, r.lesion_parts, given)
        for r in receipts.values()
    ]
    first = None if all(numbered) or len(receipts) == 1 else read_pet(image_path(next(iter(receipts)), "ac"))
    masks: list[Volume] = []
    visits: list[Visit] = []
    for (folder, receipt), is_numbered in zip(receipts.items(), numbered, strict=True):
        mask = read_labels(image_path(folder, "lesions"))
        if is_numbered and len(receipt.lesion_values) == 1:  # its one value is a lesion's number after all
            mask = mask.with_array((mask.array > 0) * np.uint16(receipt.lesion_values[0]))
        shift_mm = np.zeros(3)
        if first and visits and mask.array.any():
            shift_mm = shift_between(read_pet(image_path(folder, "ac")), first)
        masks.append(mask)
        visits.append(Visit(locate(mask, shift_mm), is_numbered))
    for folder, mask, numbers in zip(receipts, masks, match(visits), strict=True):
        table = np.zeros(max(numbers, default=0) + 1, np.uint16)
        table[list(numbers)] = list(numbers.values())
        write_nifti(mask.with_array(table[mask.array]), image_path(folder, "lesions"))
    for folder, receipt in receipts.items():
        receipt.model_copy(update={"lesions_matched": True}).write(folder)
