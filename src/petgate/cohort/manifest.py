"""`cohort.csv`: one row a scan."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from petgate import hashing
from petgate.cohort.table import Row, as_text, read_table
from petgate.errors import BadInput
from petgate.imaging.nifti import read_provenance
from petgate.imaging.volume import SYNTHESISED, tracer_name
from petgate.outputs import INTERNAL, writing

SPLITS = ("train", "validation", "holdout")
IMAGES = ("nac", "ac", "ct", "organs", "lesions", "regions")
ACQUISITION = ("scanner", "reconstruction", "tof", "voxel_mm")
COLUMNS = (
    *("patient", "visit", "split"),
    *IMAGES,
    *("sex", "weight_kg", "height_cm", "day", "tracer", "dose_mbq", "uptake_min"),
    *ACQUISITION,
    *("age", "exclude", "credit"),
)
#: Between the parts of a `credit`.
CREDITS_APART = " // "
#: Greater ages are rare enough to identify a patient, so `import` writes them as this.
OLDEST_AGE = 90.0
#: A value outside its range is in another unit, or mistyped.
RANGES = {
    "weight_kg": (2, 400),
    "height_cm": (40, 260),
    "day": (-40_000, 60_000),
    "dose_mbq": (3, 3_000),
    "uptake_min": (0, 20_000),
}
_TICKS = {
    **dict.fromkeys(("yes", "y", "x", "true", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
}
_WORDS: dict[str, dict[str, str | bool | None]] = {
    "split": {"train": "train", "training": "train", "validation": "validation", "holdout": "holdout"},
    "sex": {"m": "M", "male": "M", "f": "F", "female": "F", "o": None, "other": None, "unknown": None},
    "tof": {**_TICKS, "tof": True, "nontof": False, "unknown": None},
}
_CHOICES = {"split": SPLITS, "sex": ("M", "F", "O"), "tof": ("yes", "no")}
BLANKS = {"na", "n/a", "#n/a", "nan", "none", "null", "-"}
_DATE_SPELLINGS = (
    "%Y %m %d",
    *(f"{start} {year}" for start in ("%d %m", "%m %d", "%d %b") for year in ("%Y", "%y")),
)
_PROBLEMS_SHOWN = 10
_OTHER_HEADINGS = {
    **dict.fromkeys(("age_years", "age_yrs", "age_y", "age_in_years", "patient_age"), "age"),
    **dict.fromkeys(("excluded", "exclusion", "exclude_reason", "exclusion_reason"), "exclude"),
}
#: By the first letter of an age's unit, as in DICOM's 045Y.
_PER_YEAR = {"y": 1, "m": 12, "w": 52.18, "d": 365.25}


def identity_of(patient: str) -> str:
    """The same for two spellings of one patient's ID."""
    return unicodedata.normalize("NFKC", patient).casefold()


def likely_identity_of(patient: str) -> str:
    """The same for IDs that a spreadsheet or another system may have made of one: P-007, p7 and P_7.0."""
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)\.0$", "", identity_of(patient)))
    return " ".join(part.lstrip("0") or "0" for part in parts) or identity_of(patient)


@dataclass(frozen=True)
class Scan:
    """A row of `cohort.csv`. Each field but the last two is a column, and None where its cell is empty."""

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
    scanner: str | None = None
    reconstruction: str | None = None
    tof: bool | None = None
    voxel_mm: str | None = None  # for the reader; models go by the image
    age: float | None = None  # in years
    exclude: str | None = None  # why nothing is to learn from this scan, or be scored on it
    credit: str | None = None  # the licence and citation of public data, for reports
    line: int = 0  # in the CSV; messages and verdicts name this rather than the patient
    #: Each cell as it was typed, those of the user's own columns too, so that writing the row loses nothing.
    typed: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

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
        """The rows of these splits, or without a name of any, that are not excluded."""
        return tuple(scan for scan in self.scans if (scan.split in names or not names) and not scan.exclude)

    def excluded(self, split: str) -> tuple[Scan, ...]:
        return tuple(scan for scan in self.scans if scan.exclude and scan.split in (split, None))

    def rows_for(self, split: str, with_any: Sequence[str]) -> tuple[tuple[Scan, ...], tuple[int, ...]]:
        """A split's rows that fill one of the columns `with_any`, and the lines of those that do not.

        The rows come sorted, so that no result follows their order in the file. A cohort with no splits is
        all hold-out. A correction is never held to a NAC that was synthesised from its reference.
        """
        all_holdout = split == "holdout" and not any(scan.split for scan in self.scans)
        scans = self.split() if all_holdout else self.split(split)
        self.require(scans, "ac")
        filled = wanted = [scan for scan in scans if any(getattr(scan, column) for column in with_any)]
        if {"nac", "ac"} & set(with_any):
            wanted = [scan for scan in filled if scan.split == "validation" or not is_synthesised(scan.nac)]
        if not wanted:
            cause = f"no row has the split {split} and {' or '.join(with_any)}"
            cause += ", but for synthesised NACs, which are no evidence" * bool(filled)
            raise BadInput(self.path, cause, "Set some such patients aside")
        left_out = tuple(sorted({scan.line for scan in scans} - {scan.line for scan in wanted}))
        return tuple(sorted(wanted, key=lambda scan: (scan.identity, scan.visit))), left_out

    def require(self, scans: Iterable[Scan], *columns: str) -> None:
        for scan in scans:
            for column in columns:
                if getattr(scan, column) is None:
                    raise BadInput(
                        self.path, f"line {scan.line} has no {column}", "Fill it in, or delete the row"
                    )


def is_synthesised(nac: Path | None) -> bool:
    """By the header alone."""
    provenance = nac and read_provenance(nac)
    return bool(provenance and SYNTHESISED in provenance.notes)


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
    seen: dict[tuple[str, str], int] = {}
    rows = read_table(path, COLUMNS, key="patient", synonyms=_OTHER_HEADINGS)
    spellings = sorted((row.cells["patient"] for row in rows if "patient" in row.cells), reverse=True)
    spelling = {identity_of(patient): patient for patient in spellings}  # one each, whatever the rows' order
    has_splits = any("split" in row.cells for row in rows)
    for row in rows:
        values = _parse_row(row, path, problems)
        if "patient" not in values:
            problems.append(Problem(row.line, path, "there is no patient", "Fill it in, or delete the row"))
            continue
        identity = identity_of(values["patient"])
        values["patient"] = spelling[identity]
        scan = Scan(**values, line=row.line, typed=row.cells | row.others)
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


def cell_text(value: str | float | Path | None, folder: Path) -> str:
    """A value as a cell of the `cohort.csv` in `folder`."""
    if isinstance(value, Path):
        return Path(os.path.relpath(value, folder)).as_posix()
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else value if isinstance(value, str) else f"{value:g}"


def voxel_text(spacing_mm: Iterable[float]) -> str:
    """The cell of `voxel_mm`, such as 4.69x4.69x3.27."""
    return "x".join(f"{mm:.3g}" for mm in spacing_mm)


def write_cohort(path: Path, scans: Sequence[Scan]) -> None:
    """Write rows that were read from this file, or new ones. Unchanged cells and further columns stay."""

    def cell(scan: Scan, column: str) -> str:
        typed = scan.typed.get(column, "")
        if column not in COLUMNS or (typed and parse_cell(column, typed, path) == getattr(scan, column)):
            return typed
        if column == "age" and typed.casefold() not in {"", *BLANKS} and _parse_age(typed) is None:
            return typed
        return cell_text(getattr(scan, column), path.parent)

    columns = list(dict.fromkeys([*COLUMNS, *(column for scan in scans for column in scan.typed)]))
    with writing(path, INTERNAL) as staged, staged.open("w", encoding="utf-8", newline="") as stream:
        rows = [columns, *([cell(scan, column) for column in columns] for scan in scans)]
        csv.writer(stream, lineterminator="\n").writerows([_guarded(text) for text in row] for row in rows)


def _guarded(cell: str) -> str:
    return cell if re.fullmatch(r"-[\d.,]+", cell) else as_text(cell)


def visits_by_patient(scans: Iterable[Scan]) -> dict[str, list[Scan]]:
    """Each patient's scans: earliest first where `in_time_order` can tell, and never by the rows' order."""
    groups: dict[str, list[Scan]] = defaultdict(list)
    for scan in scans:
        groups[scan.patient].append(scan)
    return {
        patient: in_time_order(visits) or sorted(visits, key=lambda scan: (scan.day or 0, scan.visit))
        for patient, visits in groups.items()
    }


def in_time_order(visits: Sequence[Scan]) -> list[Scan] | None:
    """By day, and then by the dates or numbers that the visits are called; None if these leave it open."""
    orders = _possible_orders(visits)
    return [visits[index] for index in orders.pop()] if len(orders) == 1 else None


def _possible_orders(visits: Sequence[Scan]) -> set[tuple[int, ...]]:
    readings: list[Sequence[Any]] = [[0] * len(visits)]  # of the visits' names; the first ignores them
    dates = [re.sub(r"[-/. ]+", " ", scan.visit) for scan in visits]
    for spelling in _DATE_SPELLINGS:
        # Nobody writes the month first with dots.
        if not (spelling.startswith("%m") and any("." in scan.visit for scan in visits)):
            with suppress(ValueError):
                readings.append([datetime.strptime(date, spelling) for date in dates])
    numbered = [match for scan in visits if (match := re.fullmatch(r"(\D*)(\d+)", scan.visit.casefold()))]
    if len(numbered) == len(visits) and len({match[1] for match in numbered}) == 1:
        readings.append([int(match[2]) for match in numbered])
    all_dated, orders = all(scan.day is not None for scan in visits), set()
    for names in readings:
        keys = [(scan.day if all_dated else 0, name) for scan, name in zip(visits, names, strict=True)]
        order = tuple(sorted(range(len(keys)), key=keys.__getitem__))
        days = [day for index in order if (day := visits[index].day) is not None]
        if len(set(keys)) == len(keys) and days == sorted(days):
            orders.add(order)
    return orders


def _parse_row(row: Row, path: Path, problems: list[Problem]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for column, text in row.cells.items():
        try:
            values[column] = parse_cell(column, text, path)
        except BadInput as error:
            problems.append(Problem(row.line, path, error.cause, error.remedy))
    return values


def parse_cell(column: str, text: str, path: Path) -> str | float | Path | None:
    """A cell of the table at `path`. Raises `BadInput` if it makes no sense in that column."""
    if column == "patient":
        return text
    if column == "visit":
        return re.sub(r"^(\d+)[.,]0$", r"\1", text)  # as pandas writes a column of whole numbers
    if column in _WORDS:
        word = re.sub(r"[\s_-]", "", text.casefold())
        if word not in _WORDS[column] and (column == "split" or text.casefold() not in BLANKS):
            choices = ", ".join(_CHOICES[column])
            raise BadInput(path, f"{column} is {text!r}", f"Write one of {choices}")
        return _WORDS[column].get(word)
    if text.casefold() in BLANKS:
        return None
    if column in IMAGES:
        return path.parent / text.replace("\\", "/")
    if column == "age":
        return _parse_age(text)
    if column == "exclude" and (ticked := _TICKS.get(text.casefold())) is not None:
        if ticked:
            raise BadInput(path, f"exclude is {text!r}", "Write the reason, which the report shows")
        return None
    if column in (*ACQUISITION, "exclude", "credit"):
        return " ".join(text.split())
    return tracer_name(text) if column == "tracer" else _parse_number(column, text, path)


def _parse_age(text: str) -> float | None:
    """None for what is no age, such as 60-69: a table's own notes under this heading must not stop it."""
    units = "y|yrs?|years?|m|mo|months?|w|weeks?|d|days?"
    match = re.fullmatch(rf"(>?)[=≥]? ?(\d+(?:[.,]\d+)?)(\+?) ?({units})?", text.casefold())
    if not match:
        return None
    years = float(match[2].replace(",", ".")) / _PER_YEAR[(match[4] or "y")[0]]
    if not match[0][0].isdigit() or match[3]:  # only the oldest are grouped by convention
        return OLDEST_AGE if OLDEST_AGE - 1 <= years <= OLDEST_AGE else None
    return round(years, 2) if years < 125 else None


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


def content_sha256(scans: Iterable[Scan], columns: Sequence[str]) -> str:
    """A hash of these cells of these rows, with each file's bytes in place of its name.

    An empty cell of `ACQUISITION` counts as no column at all, so that a table keeps its hash without them.
    """

    def content(scan: Scan) -> list[object]:
        cells = [(column, getattr(scan, column)) for column in columns]
        plain = [hashing.of_path(v) if isinstance(v, Path) else v for c, v in cells if c not in ACQUISITION]
        return plain + [cell for cell in cells if cell[0] in ACQUISITION and cell[1] is not None]

    return hashing.of_record([content(scan) for scan in scans])


def evidence_sha256(scans: Iterable[Scan]) -> str:
    """Of every cell that can move a figure in a verdict. Row order and file names do not count."""
    columns = [
        column for column in COLUMNS if column not in ("split", "voxel_mm", "age", "exclude", "credit")
    ]
    return content_sha256(sorted(scans, key=lambda scan: (scan.patient, scan.visit)), columns)
