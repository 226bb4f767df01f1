"""A patient's exams as visits: their order, their rows, and their lesions' numbers."""

import itertools
import math
import re
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from petgate.cohort.importing.folder import ExamRecord, Prepared, image_path
from petgate.cohort.importing.key import KnownExam, KnownPatient
from petgate.cohort.manifest import IMAGES, RANGES, Scan, cell_text, in_time_order, is_synthesised
from petgate.imaging.labels import is_binary
from petgate.imaging.read import read_labels, read_pet
from petgate.imaging.volume import Volume
from petgate.quantify.tracking import LesionMap, lasting_numbers


@dataclass(frozen=True)
class PatientRows:
    rows: list[Scan]  # earliest first
    in_order: bool  # whether that order is certain
    kept: dict[
        Path, list[str]
    ]  # by exam's folder, the cells in which the user's edit stands against the source


def patients_rows(
    patient: KnownPatient, present: Sequence[Scan], imported: Mapping[Path, Prepared]
) -> PatientRows:
    """One patient's rows after an import. A cell follows the source unless the user has changed it.

    Args:
        patient: Its exams' `cells` are brought up to date.
        present: The patient's rows in the cohort so far.
        imported: The exams of this source, by their folders.
    """
    known = {exam.folder: exam for exam in patient.exams.values()}
    before = {row.ac.parent: row for row in present if row.ac and row.ac.parent.name in known}
    by_hand = [row for row in present if row not in before.values()]
    rows, kept = dict(before), {}
    for folder, prepared in imported.items():
        exam = known[folder.name]
        exam.cells = exam.cells if folder in before else {}
        row = before.get(folder, Scan(patient.pseudonym, split=patient.split))
        rows[folder], kept[folder] = _refreshed(
            row, folder, prepared, exam.cells, is_new=folder not in before
        )
    if len(rows) == len(before):
        return PatientRows([*rows.values(), *by_hand], True, kept)
    exams = {
        folder: known[folder.name] for folder in sorted(rows, key=lambda one: list(known).index(one.name))
    }
    ordered, in_order = _as_visits(rows, before, exams, {row.visit for row in by_hand})
    return PatientRows([*ordered, *by_hand], in_order, kept)


def _as_visits(
    rows: Mapping[Path, Scan], before: Collection[Path], exams: Mapping[Path, KnownExam], taken: set[str]
) -> tuple[list[Scan], bool]:
    """Name the visits and count their days anew, but for those that the user has typed."""
    counted = _days({folder: exams[folder] for folder in before})
    typed_days = {
        folder: day
        for folder in before
        if (day := rows[folder].day) is not None
        and f"{day:g}" != exams[folder].cells.get("day", _whole_day(counted[folder]))
    }
    days = _days(exams)
    if typed_days:  # then the user's zero holds
        anchor, typed_day = next(iter(typed_days.items()))
        zero = days[anchor]
        days = {
            f: None if day is None or zero is None else typed_day + day - math.floor(zero)
            for f, day in days.items()
        }
        days |= {folder: rows[folder].day for folder in before}
    named = {
        folder: rows[folder].visit
        for folder in before
        if rows[folder].visit != exams[folder].cells.get("visit", re.sub(r"\D", "", rows[folder].visit))
    }
    labelled = {replace(rows[f], visit=exam.label, day=days[f]): f for f, exam in exams.items()}
    ordered = in_time_order(list(labelled))
    # Numbers would pass a guess off as the order in time, and a response would then be read along it.
    names = map(str, itertools.count(1)) if ordered else _letters()
    free = (name for name in names if name not in {*taken, *named.values()})
    result = []
    for row in ordered or sorted(labelled, key=lambda row: row.day or 0):
        folder, cells = labelled[row], exams[labelled[row]].cells
        if folder not in named:
            cells["visit"] = next(free)
        if folder not in typed_days:
            cells["day"] = _whole_day(row.day)
            row = replace(row, day=row.day and math.floor(row.day))
        result.append(replace(row, visit=named.get(folder) or cells["visit"]))
    return result, ordered is not None


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def _days(exams: Mapping[Path, KnownExam]) -> dict[Path, float | None]:
    """Counted from the first exam, so that no date reaches the cohort."""
    days = {folder: exam.day for folder, exam in exams.items() if exam.day is not None}
    first = min(days.values(), default=0)
    if (
        len(days) < len(exams) or max(days.values(), default=0) - first > -RANGES["day"][0]
    ):  # they share no zero
        return dict.fromkeys(exams)
    return {folder: day - math.floor(first) for folder, day in days.items()}


def _whole_day(day: float | None) -> str:
    return "" if day is None else str(math.floor(day))


def _refreshed(
    row: Scan, folder: Path, prepared: Prepared, written: dict[str, str], is_new: bool
) -> tuple[Scan, list[str]]:
    """The row, and the columns in which the user's cell stays. `written` becomes what the source gives."""
    data, given = folder.parents[1], dict[str, Any](prepared.record.facts.model_dump(exclude_none=True))
    earlier = prepared.earlier.columns if prepared.earlier and not is_new else ()
    for column in IMAGES:
        given[column] = image_path(folder, column) if column in prepared.record.columns else None
        written.setdefault(column, cell_text(image_path(folder, column), data) if column in earlier else "")
    if is_synthesised(row.nac):  # it stands in until the source has a measured one
        given["nac"], written["nac"] = given["nac"] or row.nac, cell_text(row.nac, data)
    followed, kept = {}, []
    for column, value in given.items():
        present, source = cell_text(getattr(row, column), data), cell_text(value, data)
        if present == written.get(column, ""):
            followed[column] = value
        elif present != source:
            kept.append(column)
        written[column] = source
    return replace(row, **followed), kept


def match_lesions(rows: Sequence[Scan]) -> None:
    """Renumber one patient's lesion maps, so that a number means one lesion at every visit.

    A map that the user has changed keeps its numbers. Done twice it changes nothing, so a kill does no harm.
    """
    records = {
        row.lesions.parent: record
        for row in rows
        if row.lesions and (record := ExamRecord.read(row.lesions.parent)) and "lesions" in record.columns
    }
    if all(record.lesions_matched for record in records.values()):
        return
    ours = {folder for folder, record in records.items() if record.is_untouched(folder, "lesions")}
    given = [record.lesion_values for record in records.values()]
    numbered = [
        folder not in ours
        or (bool(r.lesion_values) and not is_binary(r.lesion_values, r.lesion_parts, given))
        for folder, r in records.items()
    ]
    masks: list[Volume] = []
    for (folder, record), is_numbered in zip(records.items(), numbered, strict=True):
        mask = read_labels(image_path(folder, "lesions"))
        if is_numbered and folder in ours and len(record.lesion_values) == 1:  # a lesion's number after all
            mask = mask.with_array((mask.array > 0) * np.uint16(record.lesion_values[0]))
        masks.append(mask)
    if all(numbered) or len(records) == 1:
        lasting = [{int(n): int(n) for n in np.unique(mask.array)} for mask in masks]
    else:
        pets = (read_pet(image_path(folder, "ac")) for folder in records)
        maps = [LesionMap.of(pet, mask.array) for pet, mask in zip(pets, masks, strict=True)]
        lasting = lasting_numbers(maps, numbered)
    for (folder, record), mask, numbers in zip(records.items(), masks, lasting, strict=True):
        table = np.zeros(max(numbers, default=0) + 1, np.uint16)
        table[list(numbers)] = list(numbers.values())
        renumbered = {"lesions": mask.with_array(table[mask.array])} if folder in ours else {}
        record.model_copy(update={"lesions_matched": True}).write(folder, renumbered)
