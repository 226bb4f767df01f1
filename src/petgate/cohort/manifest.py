"""`cohort.csv`: one row a scan."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from petgate import atomic
from petgate.cohort.table import Row, as_text, read_table
from petgate.errors import BadInput
from petgate.imaging.volume import tracer_name

SPLITS = ("train", "validation", "holdout")
IMAGES = ("nac", "ac", "ct", "organs", "lesions", "regions")
COLUMNS = (
    *("patient", "visit", "split"),
    *IMAGES,
    *("sex", "weight_kg", "height_cm", "day", "tracer", "dose_mbq", "uptake_min"),
)
#: A value outside its range is in another unit, or mistyped.
RANGES = {
    "weight_kg": (2, 400),
    "height_cm": (40, 260),
    "day": (-40_000, 60_000),
    "dose_mbq": (3, 3_000),
    "uptake_min": (0, 20_000),
}
_WORDS: dict[str, dict[str, str | None]] = {
    "split": {"train": "train", "training": "train", "validation": "validation", "holdout": "holdout"},
    "sex": {"m": "M", "male": "M", "f": "F", "female": "F", "o": None, "other": None, "unknown": None},
}
_BLANKS = {"na", "n/a", "#n/a", "nan", "none", "null", "-"}
_DATE_SPELLINGS = (
    "%Y %m %d",
    *(f"{start} {year}" for start in ("%d %m", "%m %d", "%d %b") for year in ("%Y", "%y")),
)
_PROBLEMS_SHOWN = 10


def identity_of(patient: str) -> str:
    """The same for two spellings of one patient's ID."""
    return unicodedata.normalize("NFKC", patient).casefold()


@dataclass(frozen=True)
class Scan:
    patient: str
    visit: str = "1"
    split: str | None = None
    nac: Path | None = None
    ac: Path | None = None
    ct: Path | None = None
    organs: Path | None = None
    lesions: Path | None = None
    regions: Path | None = None
    sex: str | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    day: float | None = None
    tracer: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None
    line: int = 0  # in the CSV; messages and verdicts name this rather than the patient

    @property
    def identity(self) -> str:
        return identity_of(self.patient)


@dataclass(frozen=True)
class Problem:
    line: int | None
    file: Path
    cause: str
    remedy: str


@dataclass(frozen=True)
class Cohort:
    path: Path
    scans: tuple[Scan, ...]

    def split(self, *names: str) -> tuple[Scan, ...]:
        return tuple(scan for scan in self.scans if scan.split in names)

    def require(self, scans: Iterable[Scan], *columns: str) -> None:
        for scan in scans:
            for column in columns:
                if getattr(scan, column) is None:
                    raise BadInput(
                        self.path, f"line {scan.line} has no {column}", "Fill it in, or delete the row"
                    )


def read_cohort(path: Path) -> Cohort:
    cohort, problems = parse_cohort(path)
    if problems:
        causes = "; ".join(f"line {problem.line}: {problem.cause}" for problem in problems[:_PROBLEMS_SHOWN])
        raise BadInput(path, causes, problems[0].remedy)
    if not cohort.scans:
        raise BadInput(path, "the table has no scans", "Add a row for each scan")
    return cohort


def parse_cohort(path: Path) -> tuple[Cohort, list[Problem]]:
    """Every row, less the cells that make no sense, and what is wrong with those."""
    scans: list[Scan] = []
    problems: list[Problem] = []
    spelling: dict[str, str] = {}
    seen: dict[tuple[str, str], int] = {}
    rows = read_table(path, COLUMNS, key="patient")
    has_splits = any("split" in row.cells for row in rows)
    for row in rows:
        values = _parse_row(row, path, problems)
        if "patient" not in values:
            problems.append(Problem(row.line, path, "there is no patient", "Fill it in, or delete the row"))
            continue
        identity = identity_of(values["patient"])
        values["patient"] = spelling.setdefault(identity, values["patient"])
        scan = Scan(**values, line=row.line)
        first = seen.setdefault((identity, scan.visit.casefold()), row.line)
        if first != row.line:
            cause = f"it has the same patient and visit as line {first}"
            problems.append(Problem(row.line, path, cause, "Give each scan of a patient its own visit"))
        if "split" not in row.cells and has_splits:
            problems.append(Problem(row.line, path, "there is no split", f"Write {' or '.join(SPLITS)}"))
        scans.append(scan)
    for visits in visits_by_patient(scans).values():
        if len(_possible_orders(visits)) > 1:
            cause = "the order of this patient's visits depends on whether day or month comes first"
            problems.append(Problem(visits[0].line, path, cause, "Write dates as 2024-03-01, or fill in day"))
    return Cohort(path, tuple(scans)), problems


def cell_text(value: str | float | None) -> str:
    return "" if value is None else as_text(value) if isinstance(value, str) else f"{value:g}"


def write_cohort(path: Path, scans: Iterable[Scan]) -> None:
    def cell(value: str | float | Path | None) -> str:
        if isinstance(value, Path):
            value = Path(os.path.relpath(value, path.parent)).as_posix()
        return cell_text(value)

    with atomic.staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows([cell(getattr(scan, column)) for column in COLUMNS] for scan in scans)


def visits_by_patient(scans: Iterable[Scan]) -> dict[str, list[Scan]]:
    """Each patient's scans, earliest first; in the order of the rows where nothing else tells."""
    groups: dict[str, list[Scan]] = defaultdict(list)
    for scan in scans:
        groups[scan.patient].append(scan)
    return {patient: in_time_order(visits) or visits for patient, visits in groups.items()}


def in_time_order(visits: Sequence[Scan]) -> list[Scan] | None:
    """By day, or else by the dates or numbers that the visits are called; None if nothing tells."""
    orders = _possible_orders(visits)
    return [visits[index] for index in orders.pop()] if len(orders) == 1 else None


def _possible_orders(visits: Sequence[Scan]) -> set[tuple[int, ...]]:
    def order(keys: Sequence[Any]) -> tuple[int, ...]:
        return tuple(sorted(range(len(keys)), key=keys.__getitem__))

    if len(visits) == 1 or all(scan.day is not None for scan in visits):
        return {order([scan.day for scan in visits])}
    dates = [re.sub(r"[-/. ]+", " ", scan.visit) for scan in visits]
    orders = set()
    for spelling in _DATE_SPELLINGS:
        # Nobody writes the month first with dots.
        if not (spelling.startswith("%m") and "." in visits[0].visit):
            with suppress(ValueError):
                orders.add(order([datetime.strptime(date, spelling) for date in dates]))
    numbered = [match for scan in visits if (match := re.fullmatch(r"(\D*)(\d+)", scan.visit.casefold()))]
    if len(numbered) == len(visits) and len({match[1] for match in numbered}) == 1:
        orders.add(order([int(match[2]) for match in numbered]))
    return orders


def _parse_row(row: Row, path: Path, problems: list[Problem]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for column, text in row.cells.items():
        try:
            values[column] = _parse_cell(column, text, path)
        except BadInput as error:
            problems.append(Problem(row.line, path, error.cause, error.remedy))
    return values


def _parse_cell(column: str, text: str, path: Path) -> str | float | Path | None:
    if column == "patient":
        return text
    if column == "visit":
        return re.sub(r"^(\d+)[.,]0$", r"\1", text)  # as pandas writes a column of whole numbers
    if column in _WORDS:
        word = re.sub(r"[\s_-]", "", text.casefold())
        if word not in _WORDS[column] and (column == "split" or text.casefold() not in _BLANKS):
            choices = ", ".join(SPLITS if column == "split" else ("M", "F", "O"))
            raise BadInput(path, f"{column} is {text!r}", f"Write one of {choices}")
        return _WORDS[column].get(word)
    if text.casefold() in _BLANKS:
        return None
    if column in IMAGES:
        return path.parent / text.replace("\\", "/")
    return tracer_name(text) if column == "tracer" else _parse_number(column, text, path)


def _parse_number(column: str, text: str, path: Path) -> float:
    low, high = RANGES[column]
    remedy = f"Write a plain number from {low} to {high}, in the column's unit"
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise BadInput(path, f"{column} is {text!r}, which is not a number", remedy) from None
    if not low <= value <= high:
        raise BadInput(path, f"{column} is {text}, which is implausible", remedy)
    if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text) and low <= value * 1000 <= high:
        raise BadInput(path, f"{column} is {text}, which may be {value:g} or {value * 1000:g}", remedy)
    return value
