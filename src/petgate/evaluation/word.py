"""A report's page as a Word file."""

import base64
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import docx
import numpy as np
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor
from lxml import html

from petgate.evaluation.tables import typeset

_AUTHOR = "petgate"
_PAGE_MM, _MARGIN_MM, _TALLEST_MM, _STRIP_MM = (210, 297), 15, 215, 64
_WIDTH_MM = _PAGE_MM[0] - 2 * _MARGIN_MM
#: By the page's classes.
_COLOURS = {"pass": "16692F", "fail": "B3261E", "insufficient": "8A5A00"} | dict.fromkeys(
    ("not_assessed", "aside", "paper"), "5B6570"
)
_SIZES_PT = {"Normal": 9.5, "Title": 20, "Heading 1": 14, "Heading 2": 11, "Caption": 8.5}
_STYLES = {"h1": "Title", "h2": "Heading 1", "h3": "Heading 2", "li": "List Bullet", "figcaption": "Caption"}
#: A table of up to so many rows stays on one page.
_KEPT_TOGETHER = 14
#: Enough for the widest font that may stand in for Arial.
_LETTER_MM, _PADDING_MM = {"th": 1.85, "td": 1.7, "small": 1.3}, 2.2


def write_word(page: html.HtmlElement, simulated: bool, path: Path) -> None:
    """A4, with Word's own styles, so that it has an outline and takes a journal's template."""
    document = docx.Document()
    about = document.core_properties
    about.title, about.author, about.last_modified_by, about.comments = (
        page.findtext(".//title")[:255],
        _AUTHOR,
        _AUTHOR,
        "",
    )
    _lay_out(document, simulated)
    for element in page.body:
        _add(document, element)
    document.save(str(path))


def is_unedited(path: Path) -> bool:
    """Whoever saves a Word file is named in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"lastModifiedBy>{_AUTHOR}<".encode() in archive.read("docProps/core.xml")
    except (KeyError, zipfile.BadZipFile):
        return False


def _lay_out(document: Any, simulated: bool) -> None:
    section = document.sections[0]
    section.page_width, section.page_height = map(Mm, _PAGE_MM)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Mm(_MARGIN_MM)
    section.header_distance = section.footer_distance = Mm(7)
    for name, size in _SIZES_PT.items():
        style = document.styles[name]
        style.font.name, style.font.size, style.font.color.rgb = "Arial", Pt(size), RGBColor(29, 35, 42)
        style.element.rPr.rFonts.attrib.pop(qn("w:asciiTheme"), None)  # which would overrule the name
        style.element.rPr.rFonts.attrib.pop(qn("w:hAnsiTheme"), None)
        style.paragraph_format.space_after, style.paragraph_format.line_spacing = Pt(4), 1
    document.styles["Caption"].font.bold = False
    cells = document.styles.add_style("Table Text", 1)
    cells.base_style, cells.font.size = document.styles["Normal"], Pt(7.5)
    cells.paragraph_format.space_before = cells.paragraph_format.space_after = Pt(1)
    header, footer = section.header.paragraphs[0], section.footer.paragraphs[0]
    header.add_run("Simulated data" * simulated).bold = True
    header.alignment = footer.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    footer._p.append(_element("fldSimple", instr="PAGE"))


def _add(document: Any, element: html.HtmlElement) -> None:
    if element.tag == "table":
        _add_table(document, element)
    elif element.tag == "img":
        paragraph = document.add_paragraph()
        paragraph.paragraph_format.keep_with_next = True
        _add_picture(paragraph, element, _WIDTH_MM)
    elif element.tag in ("ul", "figure"):
        for child in element:
            _add(document, child)
    elif element.text_content().strip():
        paragraph = document.add_paragraph(style=_STYLES.get(element.tag))
        if "notice" in (*element.classes, *element.getparent().classes):
            paragraph._p.get_or_add_pPr().append(_element("shd", val="clear", fill="FFF3CD"))
        if element.getprevious() is not None and element.getprevious().tag == "table":
            paragraph.paragraph_format.space_before = Pt(5 if element.tag == "p" else 12)
        if element.getnext() is not None and element.getnext().tag == "table":
            paragraph.paragraph_format.keep_with_next = True
        _fill(paragraph, element)


def _add_table(document: Any, source: html.HtmlElement) -> None:
    rows, heads = source.xpath("thead/tr | tr"), len(source.xpath("thead/tr"))
    if source.getprevious().tag == "table":  # or Word would join the two
        document.add_paragraph(style="Table Text")
    widths = _widths_mm(rows)
    table = document.add_table(0, len(widths))
    table.autofit = False
    borders = _element("tblBorders")
    borders.extend(
        _element(side, val="single", sz="4", color="CDD3DA") for side in ("top", "bottom", "insideH")
    )
    margins = _element("tblCellMar")
    margins.extend(_element(side, w="50", type="dxa") for side in ("left", "right"))
    layout = table._tbl.tblPr.find(qn("w:tblLayout"))
    layout.addprevious(borders)
    layout.addnext(margins)
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Mm(width)
    style = document.styles["Table Text"].style_id
    for number, cells in enumerate(rows):
        row = table.add_row()
        row._tr.get_or_add_trPr().extend(map(_element, ("cantSplit", "tblHeader")[: 1 + (number < heads)]))
        places, at = row.cells, 0
        for cell in cells:
            span = int(cell.get("colspan", 1))
            paragraph = (places[at].merge(places[at + span - 1]) if span > 1 else places[at]).paragraphs[0]
            paragraph._p.style = style  # by its ID: looking it up for each cell takes most of the time
            kept = number < (len(rows) - 1 if len(rows) <= _KEPT_TOGETHER else heads)
            paragraph.paragraph_format.keep_with_next = kept
            if at and not {"text", "strip"} & set(cell.classes):
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if span > 1 else WD_ALIGN_PARAGRAPH.RIGHT
            if "blank" in cell.classes:
                row.height = Mm(12)
            _fill(paragraph, cell)
            at += span


def _widths_mm(rows: list[html.HtmlElement]) -> list[float]:
    """Each column has room for its longest word. What is left goes to those whose lines would fold."""
    rows = [row for row in rows if not row.xpath("*[@colspan]")]
    least, wanted = np.zeros((2, len(rows[0])))
    for row in rows:
        for column, cell in enumerate(row):
            lines = [(one.text_content(), _LETTER_MM["small"]) for one in cell.findall("small")]
            lines.append(("".join(cell.xpath(".//text()[not(ancestor::small)]")), _LETTER_MM[cell.tag]))
            for line, letter_mm in lines:
                word_mm = letter_mm * max(map(len, line.split(" ")))
                least[column] = max(least[column], word_mm, _STRIP_MM * ("strip" in cell.classes))
                wanted[column] = max(wanted[column], letter_mm * len(line) * (cell.tag == "td"))
    least += _PADDING_MM
    folding = np.clip(wanted + _PADDING_MM - least, 0, _WIDTH_MM / 2)
    widths = least + folding * np.clip((_WIDTH_MM - least.sum()) / max(folding.sum(), 1), 0, 1)
    return (widths * _WIDTH_MM / widths.sum()).tolist()


def _fill(paragraph: Any, element: html.HtmlElement) -> None:
    """Each piece of text, in the look of all the elements that it lies within."""
    gap = True  # so that no line starts with a space, and none follows another
    for node in element.xpath(".//text() | .//br | .//img | .//small[normalize-space()]"):
        if not isinstance(node, str):
            _add_picture(paragraph, node, _STRIP_MM) if node.tag == "img" else paragraph.add_run().add_break()
            gap = True
        elif text := re.sub(r"[\x00-\x20]+", " ", node).removeprefix(" " * gap):
            owner = node.getparent().getparent() if node.is_tail else node.getparent()  # type: ignore[attr-defined]
            within = [owner, *owner.iterancestors()]
            tags, classes = {one.tag for one in within}, [name for one in within for name in one.classes]
            run, gap = paragraph.add_run(typeset(text)), text.endswith(" ")
            if tags & {"b", "th"} or "fail" in classes:
                run.bold = "small" not in tags
            if "i" in tags:
                run.italic = True
            if colour := next(
                (_COLOURS[n] for n in ["aside"] * ("small" in tags) + classes if n in _COLOURS), None
            ):
                run.font.color.rgb = RGBColor.from_string(colour)
            if "small" in tags or (element.tag == "p" and "aside" in classes):
                run.font.size = Pt(6.5 if "small" in tags else _SIZES_PT["Caption"])


def _add_picture(paragraph: Any, image: html.HtmlElement, width_mm: float) -> None:
    stream = io.BytesIO(base64.b64decode(image.get("src").partition(",")[2]))
    shape = paragraph.add_run().add_picture(stream, width=Mm(width_mm))
    if (scale := Mm(_TALLEST_MM) / shape.height) < 1:
        shape.width, shape.height = int(shape.width * scale), int(shape.height * scale)
    shape._inline.docPr.set("descr", image.get("alt", ""))


def _element(name: str, **attributes: str) -> Any:
    """For what python-docx has no property for."""
    return OxmlElement(f"w:{name}", {qn(f"w:{key}"): value for key, value in attributes.items()})
