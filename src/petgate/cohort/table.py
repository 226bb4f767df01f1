"""CSV as spreadsheets save it, and as they can safely open it."""

import csv
import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from petgate.errors import BadInput

MAX_TABLE_BYTES = 20_000_000
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


@dataclass(frozen=True)
class Row:
    line: int  # in the file, from 1
    cells: dict[str, str]  # by column name; empty cells are left out
    others: dict[str, str]  # the cells of further columns, empty ones too, by their headings as typed


def read_table(path: Path, columns: Collection[str], key: str, synonyms: Mapping[str, str]) -> list[Row]:
    """The rows below the first line that names the column `key`. Every cell stays text.

    `synonyms` are further names of columns. Each counts only where no other heading gives that column.
    """
    text = _read_text(path)
    try:
        separator, header_line, headings = _find_header(text, columns, key, synonyms, path)
        header = [_column_name(heading) for heading in headings]
        body = io.StringIO("\n".join(text.split("\n")[header_line:]))
        # Strict, or a quote left open would swallow the rows below it.
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
        records = [(header_line + reader.line_num, record) for record in reader]
    except csv.Error as error:
        raise BadInput(path, f"it is not a CSV table ({error})", "Save it as CSV UTF-8") from error
    as_typed = list(header)
    for place, name in enumerate(as_typed):
        header[place] = synonyms[name] if name in synonyms and synonyms[name] not in header else name
    repeated = sorted({name for name in header if name in columns and header.count(name) > 1})
    if repeated:
        raise BadInput(path, f"the column {repeated[0]} appears twice", "Delete or rename one")
    others: dict[int, str] = {}
    for place, heading in enumerate(map(unguard, headings)):
        if header[place] not in columns and (
            heading or any("".join(r[place : place + 1]) for _, r in records)
        ):
            taken = not heading or heading in others.values()
            others[place] = f"{heading} (column {place + 1})".strip() if taken else heading
    rows = []
    for line, record in records:
        if any(cell.strip() for cell in record[len(header) :]):
            raise BadInput(
                path,
                f"line {line} has more cells than the header",
                f"Put quotes around a cell that holds {separator!r}",
            )
        cells = {name: cell.strip() for name, cell in zip(header, record, strict=False) if cell.strip()}
        if cells and [_column_name(cell) for cell in record] != as_typed:
            known = {name: unguard(cell) for name, cell in cells.items() if name in columns}
            further = {
                heading: unguard("".join(record[place : place + 1]).strip())
                for place, heading in others.items()
            }
            rows.append(Row(line, known, further))
    return rows


def as_text(cell: str) -> str:
    """Guard a cell that a spreadsheet would run as a formula. `read_table` undoes it."""
    return "'" + cell if re.match(r"'*[=+\-@\t\r]", cell) else cell


def unguard(cell: str) -> str:
    """A cell as it was before `as_text`."""
    return cell[1:] if re.match(r"'+[=+\-@\t\r]", cell) else cell


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise BadInput(path, f"it is larger than {MAX_TABLE_BYTES:,} bytes", "Name the table of scans")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(path, "it is not UTF-8 text", "Save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise BadInput(path, f"it cannot be read ({error.strerror})", "Check the path") from error


def _find_header(
    text: str, columns: Collection[str], key: str, synonyms: Mapping[str, str], path: Path
) -> tuple[str, int, list[str]]:
    keys = {key, *(name for name, column in synonyms.items() if column == key)}
    candidates = [
        (separator, number, [cell.strip() for cell in record])
        for number, line in enumerate(text.split("\n")[:_HEADER_WITHIN_LINES], 1)
        for separator in _SEPARATORS
        for record in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    headers = [candidate for candidate in candidates if keys & set(map(_column_name, candidate[2]))]
    if not headers:
        raise BadInput(
            path, f"no line names a column '{key}'", f"Start the table with a header: {', '.join(columns)}"
        )
    return max(headers, key=lambda header: len(set(map(_column_name, header[2])) & set(columns)))


def _column_name(cell: str) -> str:
    """'Weight (kg)' and 'weight_kg' are one column."""
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")
