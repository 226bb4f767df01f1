"""Showing figures to people: in `report.html`, which is one file that loads nothing, and in a terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined


def figure(value: float, spec: str = ".2f") -> str:
    if math.isnan(value):
        return "–"
    text = format(value, spec)
    return text.lstrip("+-") if float(text.rstrip("%").replace(",", "")) == 0 else text.replace("inf", "∞")


@dataclass(frozen=True)
class TextTable:
    """The first column holds names, and the others figures. A row of one cell is a heading."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def render(template: str, **context: object) -> str:
    """Templates extend `base.html`, which wants `verdict`, and `titles` for its rules."""
    templates = Environment(
        loader=PackageLoader("petgate.evaluation"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["figure"] = figure
    return templates.get_template(template).render(context)
