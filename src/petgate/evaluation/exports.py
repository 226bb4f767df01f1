"""A report for a committee or a journal. Its Word file and tables are made from its page, so all agree."""

import csv
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from lxml import html

from petgate.cohort.table import as_text
from petgate.errors import BadInput
from petgate.evaluation.report import PAGE_START, REPORT, VERDICT, Evaluation
from petgate.evaluation.subgroups import SUBGROUP_COLUMNS, subgroup_table
from petgate.evaluation.tables import typeset, write_tables
from petgate.evaluation.vector import SVG_START, as_svg
from petgate.evaluation.word import is_unedited, write_word
from petgate.outputs import OutputKind, header_pattern, require_replaceable, starts_like, writing

WORD = "report.docx"
_LATEX_START = "% A table of petgate's. It needs \\usepackage{amssymb,booktabs,graphicx,longtable}.\n"
_STARTS = {
    REPORT: PAGE_START,
    "subgroups.csv": header_pattern(SUBGROUP_COLUMNS),
    ".svg": SVG_START,
    ".tex": re.escape(_LATEX_START).encode(),
}
_NUMBER = r"[-+]?(?:[\d.]+(?:e[-+]\d+)?|∞)|–"
#: Cells that hold several numbers, which a spreadsheet wants apart; and the names of the further ones.
_COMPOUND = {
    rf"({_NUMBER})(?: \((?:({_NUMBER}) to ({_NUMBER})|too few)\))?": ("low", "high"),
    rf"({_NUMBER}) ± ({_NUMBER})": ("SD",),
}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "[": "{[}",
        "*": "{*}",
    }
    | {character: f"${character}$" for character in "<>|"}
    | {
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "→": r"$\to$",
        "∞": r"$\infty$",
    }
    | {"✓": r"\checkmark{}", "✗": r"$\times$", "–": "--", "†": r"\dag{}", "κ": r"$\kappa$"}
)
#: What fits a page of LaTeX's article class: rows, and characters across.
_ROWS_A_PAGE, _ACROSS, _LONGEST_CELL = 36, 70, 40
_NO_WIDER = r"\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


@dataclass(frozen=True)
class PageTable:
    """A table of the page, as plain text. Columns of pictures are left out."""

    name: str
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, table: html.HtmlElement, simulated: bool) -> "PageTable":
        title = _text(table.xpath("preceding::*[self::h2 or self::h3][1]")[0], status=False)
        notes = [_text(note) for note in table.xpath("following-sibling::*[1][self::p][@class='aside']")]
        above = zip(*(_cells(row) for row in table.xpath("thead/tr")), strict=True)
        headers = [": ".join(filter(None, parts)) for parts in above]
        pictured = {len(cell.xpath("preceding-sibling::*")) for cell in table.xpath(".//td[@class='strip']")}
        headers, *rows = (
            [cell for column, cell in enumerate(row) if column not in pictured]
            for row in (headers, *map(_cells, table.xpath("tr")))
        )
        name = table.get("id") or re.sub(r"\W+", "-", title.lower().replace("'", ""))
        return cls(name, " ".join([f"{title}{' (simulated data)' * simulated}.", *notes]), headers, rows)

    def for_spreadsheet(self, simulated: bool) -> Iterator[Sequence[str]]:
        columns = [
            part
            for header, *cells in zip(self.headers, *self.rows, strict=True)
            for part in _apart(header, cells)
        ]
        columns += [["Data", *["simulated"] * len(self.rows)]] * simulated
        for row in zip(*columns, strict=True):
            yield [
                "" if cell == "–" else cell if re.fullmatch(_NUMBER, cell) else as_text(cell) for cell in row
            ]

    def latex(self) -> str:
        """Headers and long cells fold. A table that is still too wide is set smaller."""
        columns = list(zip(self.headers, *self.rows, strict=True))
        wide = sum(max(map(len, cells), default=0) + 2 for _, *cells in columns) > 2 * _ACROSS
        kinds, parts, across = "", [], 0
        for header, *cells in columns:
            side = "l" if any(re.match(r"[^\W\d]{2}", cell) for cell in cells) else "r"
            lines = [re.split(r" (?=\()", cell) if wide else [cell] for cell in cells]
            width = max((len(line) for cell in lines for line in cell), default=0)
            folds = width > _LONGEST_CELL > max(map(len, " ".join(cells).split()), default=0)
            above = textwrap.wrap(header, min(max(width, 14), _LONGEST_CELL), break_long_words=False)
            kinds += "p{18em}" if folds else side
            parts.append([_stacked(above, side, "b"), *(_stacked(cell, side, "t") for cell in lines)])
            across += max([_LONGEST_CELL if folds else width, *map(len, above)]) + 2
        headers, *rows = zip(*parts, strict=True)
        long = len(rows) > _ROWS_A_PAGE
        text = pd.DataFrame(rows, columns=headers).to_latex(
            index=False,
            column_format=kinds,
            longtable=long,
            caption=_escaped(self.caption),
            label=f"tab:{self.name}",
        )
        if long:
            size = r"\tiny" if wide else r"\scriptsize" if across > _ACROSS else ""
            return f"{_LATEX_START}{{{size}\\setlength{{\\tabcolsep}}{{3pt}}\n{text}}}\n"
        start, _, rest = text.partition(r"\begin{tabular}")
        body, _, end = rest.rpartition(r"\end{tabular}")
        return f"{_LATEX_START}{start}{_NO_WIDER}{{%\n\\begin{{tabular}}{body}\\end{{tabular}}}}{end}"


def require_report_place(folder: Path) -> None:
    """Raise `BadInput` now if `write_report` would refuse this folder."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(folder, "it is a file", "Name a folder")
    if (folder / VERDICT).exists():
        raise BadInput(folder, "it holds an evaluation, whose own page would be lost", "Name another folder")
    require_replaceable(_KIND, *(folder / n for n in (REPORT, WORD, "subgroups.csv", "figures", "tables")))


def write_report(evaluation: Evaluation, folder: Path) -> None:
    """The page, the Word file, `subgroups.csv`, `figures/` and `tables/`. They replace earlier ones."""
    require_report_place(folder)
    page, simulated = html.document_fromstring(evaluation.report()), evaluation.verdict.simulated
    shown = set(page.xpath("//figure/@id"))
    with writing(folder / REPORT, _KIND) as staged:
        figures, tables = staged.with_name("figures"), staged.with_name("tables")
        figures.mkdir()
        tables.mkdir()
        for picture in (one for one in evaluation.pictures() if one.name in shown):
            (figures / f"{picture.name}.svg").write_bytes(as_svg(picture))
        for table in (PageTable.of(one, simulated) for one in page.xpath("//table[thead]")):
            (tables / f"{table.name}.tex").write_text(table.latex(), encoding="utf-8")
            # With the mark by which Excel knows UTF-8.
            with (tables / f"{table.name}.csv").open("w", encoding="utf-8-sig", newline="") as stream:
                csv.writer(stream, lineterminator="\n").writerows(table.for_spreadsheet(simulated))
        write_tables({"subgroups": subgroup_table(evaluation.subgroups.groups)}, staged.parent)
        write_word(page, simulated, staged.with_name(WORD))
        staged.write_text(evaluation.report(), encoding="utf-8")


def _is_earlier(path: Path) -> bool:
    if path.is_dir():
        return path.name in ("figures", "tables") and all(
            file.is_file() and _is_earlier(file) for file in path.iterdir()
        )
    if path.suffix == ".csv" and path.parent.name == "tables":
        return starts_like(path.with_suffix(".tex"), _STARTS)
    return is_unedited(path) if path.name == WORD else starts_like(path, _STARTS)


_KIND = OutputKind("an unedited part of an earlier report", _is_earlier)


def _text(element: html.HtmlElement, status: bool = True) -> str:
    """On one line, with what is in small print in brackets."""
    parts = [element.text or ""]
    for child in element:
        own = _text(child) if status or child.tag != "span" else ""
        parts += [
            f" ({own})" if child.tag == "small" and own else " " if child.tag == "br" else own,
            child.tail or "",
        ]
    return " ".join("".join(parts).split())


def _cells(row: html.HtmlElement) -> list[str]:
    return [_text(cell) for cell in row for _ in range(int(cell.get("colspan", 1)))]


def _apart(header: str, cells: Sequence[str]) -> list[Sequence[str]]:
    """A column, or one for each of the numbers in its cells. Each starts with its header."""
    for pattern, names in _COMPOUND.items():
        found = [re.fullmatch(f"{pattern}|", cell) for cell in cells]
        if all(found) and any(match and match[2] for match in found):
            titles = header, *(f"{header}, {name}" for name in names)
            return list(zip(titles, *(match.groups("") for match in found if match), strict=True))
    return [[header, *cells]]


def _stacked(lines: Sequence[str], side: str, aligned: str) -> str:
    text = r"\\".join(map(_escaped, lines))
    return rf"\begin{{tabular}}[{aligned}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def _escaped(text: str) -> str:
    return typeset(text).translate(_LATEX)
