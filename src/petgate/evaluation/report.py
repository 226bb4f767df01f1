"""Showing figures to people: in a page, which is one file that loads nothing, and in a terminal."""

import base64
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined


def figure(value: float, spec: str = ".2f") -> str:
    if math.isnan(value):
        return "–"
    text = format(value, spec)
    return text.lstrip("+-") if float(text.rstrip("%").replace(",", "")) == 0 else text.replace("inf", "∞")


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else figure(p, ".3f")


def words(name: str) -> str:
    """`kidney_left` as a reader would say it."""
    return re.sub(r"kidney_(left|right)", r"\1 kidney", name).replace("_", " ")


@dataclass(frozen=True)
class TextTable:
    """The first column holds names, and the others figures. A row of one cell is a heading."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """It names scans by their line in the cohort and never a patient, so one drawing suits every copy."""

    name: str
    png: bytes
    lines: tuple[int, ...] = ()  # of the scans that it shows
    of_patients: bool = False  # whether any of those is real

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def render(template: str, **context: object) -> str:
    templates = Environment(
        loader=PackageLoader("petgate.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": figure, "p_value": p_value, "words": words}
    return templates.get_template(template).render(context)
