"""Figures as people read them: in words, in a terminal's or a page's table, and in a spreadsheet."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from petgate.cohort.table import as_text

#: The columns, in any table, that hold the user's own words: the patient, and visits.
USERS_TEXT = ("patient", "visit", "earlier", "later")
PRETRAINED = "pretrained on simulated patients, so it has had more training than this cohort alone gives"


@dataclass(frozen=True)
class TextTable:
    """The first column holds names, and the others figures. A row of one cell is a heading."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def figure(value: float, spec: str = ".2f") -> str:
    if math.isnan(value):
        return "–"
    text = format(value, spec)
    return text.lstrip("+-") if float(text.rstrip("%").replace(",", "")) == 0 else text.replace("inf", "∞")


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else figure(p, ".3f")


def with_interval(estimate: Sequence[float], spec: str = ".1f", unit: str = "") -> str:
    """A figure, and in brackets the ends of its interval if it has one."""
    value, low, high = (figure(one, spec) for one in estimate)
    return value + unit * (value != "–") + f" ({low} to {high})" * (low != "–")


def typeset(text: str) -> str:
    """With true minus signs, after which no line breaks."""
    return re.sub(r"(?<![\w-])-(?=\d)", "−", text)


def words(name: str) -> str:
    """`kidney_left` as a reader would say it."""
    return re.sub(r"kidney_(left|right)", r"\1 kidney", name).replace("_", " ")


def short(value: float, spec: str) -> str:
    """In five characters, with fewer decimals if need be, so that a wild model leaves the columns whole."""
    sign = "+" * spec.startswith("+")
    texts = [figure(value, form).replace("e+", "e") for form in (spec, f"{sign}.1f", f"{sign}.0f", ".0e")]
    return next((text for text in texts if len(text) <= 5), texts[-1])


def _guarded(cell: object) -> object:
    return as_text(cell) if isinstance(cell, str) else cell


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path, digits: int = 10) -> None:
    """Each as `<name>.csv` in a folder of `outputs.writing`. No cell becomes a spreadsheet's formula."""
    for name, table in tables.items():
        texts = [column for column in table if not pd.api.types.is_numeric_dtype(table[column])]
        guarded = {
            c: table[c].map({cell: _guarded(cell) for cell in table[c].dropna().unique()}) for c in texts
        }
        table.assign(**guarded).to_csv(
            folder / f"{name}.csv", index=False, float_format=f"%.{digits}g", lineterminator="\n"
        )
