"""Who and what a hold-out holds, for the report's claim and its table of the cohort."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.covariates import TITLES
from petgate.evaluation.subgroups import Factor, factors_of


@dataclass(frozen=True)
class Characteristic:
    title: str
    summary: str  # a level; or the median over patients, and the range
    patients: int
    scans: int


@dataclass(frozen=True, eq=False)
class Population:
    patients: "pd.Series[str]"  # of each scan
    lines: list[int]
    factors: dict[str, Factor]  # likewise
    unused: list[str]  # the user's columns that may identify a patient
    recorded: bool  # an earlier petgate kept none of this

    @classmethod
    def of(cls, scans: pd.DataFrame, covariates: pd.DataFrame | None) -> "Population":
        """`scans` has a row for each, with its `patient` and `line`."""
        found = {factor.name: factor for factor in factors_of(scans["line"], covariates)}
        factors = {name: found[name] for name in (*TITLES, *found) if name in found}
        unused = [] if covariates is None else [n for n in covariates["factor"].unique() if n not in found]
        return cls(scans["patient"], scans["line"].tolist(), factors, unused, covariates is not None)

    @property
    def lacking(self) -> list[str]:
        """The usual factors that no scan states."""
        return [
            TITLES[name]
            for name in ("sex", "bmi", "age", "scanner", "uptake_min")
            if name not in self.factors
        ]

    def characteristics(self, name: str) -> list[Characteristic]:
        """A row for each level of a factor, or one for its numbers; and one for the scans that lack it."""
        if (factor := self.factors.get(name)) is None:
            return []
        known = factor.codes >= 0
        parts = list(factor.groups())
        if factor.numbers is not None:
            numbers = factor.numbers[known]
            median = np.median(statistics.by_patient(self.patients[known], numbers))
            spread = f" ({numbers.min():g} to {numbers.max():g})" if np.ptp(numbers) else ""
            parts = [(f"{median:.3g}{factor.unit}{spread}", known)]
        parts += [("not stated", ~known)] * (not known.all())
        return [
            Characteristic(factor.title, text, self.patients[rows].nunique(), rows.sum())
            for text, rows in parts
        ]

    def stated(self, name: str) -> list[Characteristic]:
        return [one for one in self.characteristics(name) if one.summary != "not stated"]

    def cell(self, name: str, line: int) -> str:
        """What one scan states."""
        factor, at = self.factors[name], self.lines.index(line)
        if factor.codes[at] < 0:
            return "–"
        return factor.levels[factor.codes[at]] if factor.numbers is None else f"{factor.numbers[at]:g}"
