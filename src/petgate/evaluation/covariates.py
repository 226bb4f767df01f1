"""What is known of each scan, by which a hold-out is cut into subgroups. It identifies nobody.

A column that a user has added to the cohort may hold names, record numbers, dates or notes. So its cells are
kept only if they are measurements, which are rounded, or words that several patients share.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from petgate import hashing
from petgate.cohort.manifest import BLANKS, COLUMNS, OLDEST_AGE, Scan, identity_of
from petgate.imaging.volume import Provenance

#: A row for each scan and factor, with a level or a number. A column that is not used has a row of neither.
COVARIATE_COLUMNS = ("line", "factor", "level", "number")
#: The factors that are petgate's own, and their names for a reader.
TITLES = {
    "sex": "sex",
    "bmi": "BMI",
    "age": "age",
    "scanner": "scanner",
    "reconstruction": "reconstruction",
    "tracer": "tracer",
    "uptake_min": "uptake time",
    "lesion_size": "lesion size",
    "lesion_site": "lesion site",
}
RARER = "rarer values"
_SHARED_BY, _MOST_LEVELS, _LONGEST_LEVEL = 3, 8, 40
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d\d?)?%?", re.IGNORECASE)
_DATE_OR_CODE = re.compile(
    r"\d+[-/.: ]+\d+[-/.:]+\d+|\d{4}[-/.]\d|\d[-/.]\d{4}|\d{5}|@"
    r"|\d[-/. ]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*\d",
    re.IGNORECASE,
)
_PERSONAL = re.compile(
    r"^((patient|pt|first|last|family|given|full|sur) ?)?name$|birth|\bdob\b|initials|address"
)
_NUMBERING = re.compile(r"\b(\w*id|mrn|nhs|ssn|no|nr|num|number|accession|code|zip|phone|date|year|yob)$|^$")

Cell = tuple[int, str, str | None, float | None]


def covariates(scans: Sequence[Scan], headers: Mapping[int, Provenance]) -> pd.DataFrame:
    """`headers` are those of the references, by line. They hold the row's own cells where they are silent."""
    cells: list[Cell] = []
    for scan in scans:
        header, bmi = headers[scan.line], None
        if scan.weight_kg and scan.height_cm:
            bmi = round(scan.weight_kg / (scan.height_cm / 100) ** 2, 1)
        levels = {"sex": scan.sex, "scanner": scan.scanner or header.scanner}
        levels |= {"reconstruction": scan.reconstruction or header.reconstruction, "tracer": header.tracer}
        cells += [(scan.line, name, level, None) for name, level in levels.items() if level]
        numbers = {"bmi": bmi, "uptake_min": scan.uptake_min and round(scan.uptake_min, 1)}
        cells += [(scan.line, name, None, number) for name, number in numbers.items() if number is not None]
    table = pd.DataFrame([*cells, *_outside_the_holdouts_hash(scans)], columns=COVARIATE_COLUMNS)
    return table.astype({"line": int, "number": float})


def covariates_sha256(scans: Sequence[Scan]) -> str | None:
    """Of the factors that `evidence_sha256` leaves out; None without any. The rows' order does not count."""
    names = {scan.line: (scan.patient, scan.visit) for scan in scans}
    cells = [
        repr((names[line], factor, *value))
        for line, factor, *value in _outside_the_holdouts_hash(scans)
        if value != [None, None]
    ]
    return hashing.of_record(sorted(cells)) if cells else None


def _outside_the_holdouts_hash(scans: Sequence[Scan]) -> Iterator[Cell]:
    yield from ((s.line, "age", None, min(s.age // 1, OLDEST_AGE)) for s in scans if s.age is not None)
    for heading in dict.fromkeys(name for scan in scans for name in scan.typed if name not in COLUMNS):
        texts = {scan: " ".join(scan.typed.get(heading, "").split()) for scan in scans}
        filled = {scan: text for scan, text in texts.items() if text and text.casefold() not in BLANKS}
        name = " ".join(heading.split())
        taken = name.casefold() in map(str.casefold, (*TITLES, *TITLES.values()))
        factor = f"{name} (own column)" if taken else name
        kept = _own_column(re.sub(r"[\W_]+", " ", heading.casefold()).strip(), filled)
        yield from ((scan.line, factor, *value) for scan, value in kept.items())
        if filled and not kept:
            yield min(scan.line for scan in scans), factor, None, None


def _own_column(heading: str, texts: Mapping[Scan, str]) -> dict[Scan, tuple[str | None, float | None]]:
    """Each scan's level or number; nothing for a column that may identify a patient."""
    if _PERSONAL.search(heading):
        return {}
    numbers = {
        scan: float(text.rstrip("%").replace(",", ".").replace("−", "-"))
        for scan, text in texts.items()
        if _NUMBER.fullmatch(text)
    }
    if len(numbers) == len(texts):
        texts = {scan: f"{number:.12g}" for scan, number in numbers.items()}
    levels = _shared_levels(texts)
    graded = len(numbers) >= 0.8 * len(texts) and (len(set(numbers.values())) > 4 or not levels)
    if graded and not _is_numbering(heading, numbers):
        most = OLDEST_AGE if "age" in heading.split() else float("inf")
        return {scan: (None, float(f"{min(number, most):.3g}")) for scan, number in numbers.items()}
    return {scan: (level, None) for scan, level in levels.items()}


def _is_numbering(heading: str, numbers: Mapping[Scan, float]) -> bool:
    """Whether they may be record numbers or dates rather than measurements."""
    whole = all(number.is_integer() for number in numbers.values())
    large = sum(abs(number) >= (1_000 if whole else 10_000) for number in numbers.values())
    in_id = sum(number in map(float, re.findall(r"\d+", scan.patient)) for scan, number in numbers.items())
    return max(large, in_id) > len(numbers) / 2 or (whole and bool(_NUMBERING.search(heading)))


def _shared_levels(texts: Mapping[Scan, str]) -> dict[Scan, str]:
    """Letter case does not count. Nothing, unless a few levels cover most of the scans."""
    spelling = {text.casefold(): text for text in sorted(texts.values(), reverse=True)}
    patients: dict[str, set[str]] = {}
    for scan, text in texts.items():
        patients.setdefault(text.casefold(), set()).add(scan.identity)
    ids = {word for scan in texts for word in re.findall(r"[^\W\d_]{3,}", scan.identity)}
    shared = {
        level
        for level, who in patients.items()
        if len(who) >= _SHARED_BY and len(level) <= _LONGEST_LEVEL and not _DATE_OR_CODE.search(level)
        if identity_of(level) not in ids or len(who) > sum(level in one for one in who)
    }
    levels = {scan: spelling[t.casefold()] if t.casefold() in shared else RARER for scan, t in texts.items()}
    common = sum(level != RARER for level in levels.values())
    return levels if len(shared) <= _MOST_LEVELS and common >= len(texts) / 2 else {}
