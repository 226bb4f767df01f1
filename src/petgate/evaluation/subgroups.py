"""For whom a model fails: its error in each subgroup of a hold-out, and the differences that hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from petgate.evaluation import statistics
from petgate.evaluation.covariates import TITLES
from petgate.evaluation.intervals import FEWEST_PATIENTS, mean_over, share_over
from petgate.evaluation.statistics import Estimate, Values
from petgate.evaluation.tables import figure, p_value, words

SUBGROUP_COLUMNS = ("factor", "level", "voi", "patients", "me", "me_low", "me_high")
#: Where numbers are cut, and their unit. For BMI these are the WHO's; 55 to 75 minutes is the EANM's window;
#: spheres of 4 and 14 mL are 2 and 3 cm wide.
_CUTS = {
    "bmi": ((25, 30), ""),
    "age": ((18, 50, 65), " years"),
    "uptake_min": ((55, 75), " min"),
    "lesion_size": ((4, 14), " mL"),
}
#: These describe a hold-out, and make subgroups only where they differ.
_IF_VARIED = ("reconstruction", "tracer")
#: A difference is not named unless it is this large, in percentage points, however steady it is.
LEAST_POINTS = 1.0
#: On each side of a comparison.
_FEWEST_TESTED = 3


@dataclass(frozen=True, eq=False)
class Factor:
    """Its arrays have an entry for each row of a table."""

    name: str
    levels: tuple[str, ...]
    codes: NDArray[np.intp]  # of the levels; -1 where it is not known
    numbers: Values | None = None

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]") -> "Factor":
        if not pd.api.types.is_float_dtype(values):
            codes, levels = pd.factorize(values, sort=True)
            return cls(name, tuple(levels), codes)
        numbers = values.to_numpy(float)
        known = np.unique(numbers[np.isfinite(numbers)])
        cuts, unit = _CUTS.get(name) or ((known[known.size // 2],), "")
        middle = (f"{low:g} to {high:g}{unit}" for low, high in pairwise(cuts))
        names = f"under {cuts[0]:g}{unit}", *middle, f"{cuts[-1]:g}{unit} or more"
        return cls(name, names, np.where(np.isfinite(numbers), np.digitize(numbers, cuts), -1), numbers)

    @property
    def title(self) -> str:
        return TITLES.get(self.name, self.name)

    @property
    def unit(self) -> str:
        return _CUTS.get(self.name, ((), ""))[1]

    def groups(self) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        """Each level that occurs, and its rows."""
        return ((self.levels[code], self.codes == code) for code in np.unique(self.codes) if code >= 0)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Factor":
        return replace(
            self, codes=self.codes[rows], numbers=None if self.numbers is None else self.numbers[rows]
        )


@dataclass(frozen=True)
class Subgroup:
    factor: str
    level: str
    voi: str
    patients: int
    error: Estimate

    @property
    def title(self) -> str:
        return TITLES.get(self.factor, self.factor)

    @property
    def judged(self) -> bool:
        return self.patients >= FEWEST_PATIENTS


@dataclass(frozen=True, eq=False)
class Trend:
    """How the error in one VOI goes with one factor: along its numbers, or in one level against the rest."""

    factor: Factor  # of that VOI's rows
    voi: str
    errors: Values  # likewise
    level: str | None
    ends: tuple[tuple[str, float], ...]  # two places, in words, and the error at each
    p: float
    p_holm: float = math.nan

    @property
    def holds(self) -> bool:
        return self.p_holm < 0.05 and abs(self.ends[0][1] - self.ends[1][1]) >= LEAST_POINTS


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Of a row for each scan, lesion or region: `patient`, `line`, `voi` and `error`, in per cent.

    A lesion's row also has `lesion_size` and `lesion_site`. Where `shares`, each error is 0 or 100.
    """

    rows: pd.DataFrame
    factors: Sequence[Factor]
    shares: bool

    @classmethod
    def of(cls, rows: pd.DataFrame, covariates: pd.DataFrame | None, shares: bool = False) -> "Subgroups":
        own = [Factor.of(name, rows[name]) for name in ("lesion_size", "lesion_site") if name in rows]
        factors = [f for f in (*factors_of(rows["line"], covariates), *own) if (f.codes >= 0).any()]
        factors = [f for f in factors if f.name not in _IF_VARIED or len(f.levels) > 1]
        order = list(TITLES)
        return cls(rows, sorted(factors, key=lambda f: [*order, f.name].index(f.name)), shares)

    @cached_property
    def groups(self) -> list[Subgroup]:
        """Factor by factor, and level by level."""
        found = []
        for factor, voi, patients, errors in self._by_voi:
            for level, inside in factor.groups():
                who, values = patients[inside], errors[inside]
                error = share_over(who, values / 100) if self.shares else mean_over(who, values)
                found.append(Subgroup(factor.name, level, voi, len(set(who)), error))
        order = [(factor.name, level) for factor in self.factors for level in factor.levels]
        return sorted(found, key=lambda one: order.index((one.factor, one.level)))

    @cached_property
    def trends(self) -> list[Trend]:
        """One for each factor and VOI that can be tested, the surest first, with Holm's correction."""
        found = [trend for one in self._by_voi if (trend := _trend(*one))]
        adjusted = statistics.holm(np.array([trend.p for trend in found]))
        return sorted((replace(t, p_holm=p) for t, p in zip(found, adjusted, strict=True)), key=lambda t: t.p)

    @property
    def findings(self) -> list[str]:
        """The trends that hold, in sentences."""
        return [self._in_words(trend) for trend in self.trends if trend.holds]

    @property
    def by_level(self) -> dict[tuple[str, str], dict[str, Subgroup]]:
        """By the factor's title and the level, and then by VOI."""
        found: dict[tuple[str, str], dict[str, Subgroup]] = {}
        for one in self.groups:
            found.setdefault((one.title, one.level), {})[one.voi] = one
        return found

    @property
    def too_small(self) -> list[tuple[str, str]]:
        """The keys of `by_level` that cannot be judged in any VOI."""
        return [key for key, vois in self.by_level.items() if not any(one.judged for one in vois.values())]

    def shown(self, error: float) -> str:
        return figure(np.clip(error, 0, 100), ".1f") if self.shares else figure(error, "+.1f")

    def _in_words(self, trend: Trend) -> str:
        (first, start), (last, end) = trend.ends
        values = [f"{self.shown(error)}%" for error in (start, end)]
        if trend.level is None:
            course = f"runs from {values[0]} at {first} to {values[1]} at {last}"
        else:
            course = f"is {values[0]} for {first}, against {values[1]} for {last}"
        subject = f"the share of {words(trend.voi)}" if self.shares else f"the {words(trend.voi)} ME"
        way = "" if self.shares else "; positive reads low"
        return f"By {trend.factor.title}: {subject} {course} (adjusted p {p_value(trend.p_holm)}{way})."

    @cached_property
    def _by_voi(self) -> list[tuple[Factor, str, NDArray[np.intp], Values]]:
        """Each factor in each VOI, with the patient and the error of the rows where it is known."""
        patients, errors = pd.factorize(self.rows["patient"])[0], self.rows["error"].to_numpy(float)
        codes, vois = pd.factorize(self.rows["voi"])
        return [
            (factor[rows], voi, patients[rows], errors[rows])
            for factor in self.factors
            for code, voi in enumerate(vois)
            if (rows := (codes == code) & (factor.codes >= 0)).any()
        ]


def factors_of(lines: "pd.Series[int]", covariates: pd.DataFrame | None) -> Iterator[Factor]:
    """Each factor of a table of `covariates`, at these lines."""
    for name, cells in () if covariates is None else covariates.groupby("factor", sort=False):
        column = "number" if cells["number"].notna().any() else "level"
        values = lines.map(dict(zip(cells["line"], cells[column], strict=True)))
        if values.notna().any():
            yield Factor.of(str(name), values.astype(float if column == "number" else object))


def by_size(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each size of lesion, by their `volume_ml`; and then all."""
    for level, inside in Factor.of("lesion_size", rows["volume_ml"].astype(float)).groups():
        yield level, rows[inside]
    yield "all", rows


def subgroup_table(groups: Sequence[Subgroup]) -> pd.DataFrame:
    rows = [(one.factor, one.level, one.voi, one.patients, *one.error) for one in groups]
    return pd.DataFrame(rows, columns=SUBGROUP_COLUMNS)


def _trend(factor: Factor, voi: str, patients: NDArray[np.intp], errors: Values) -> Trend | None:
    """The surest of a line through the numbers and each level against the rest, with p times their number."""
    if not np.isfinite(errors).all():
        return None
    tried: list[Trend] = []
    groups = list(factor.groups())
    for level, inside in groups[: 1 if len(groups) == 2 else None]:
        sides = [statistics.by_patient(patients[side], errors[side]) for side in (inside, ~inside)]
        if min(side.size for side in sides) >= _FEWEST_TESTED:
            rest = groups[1][0] if len(groups) == 2 else "the others"
            ends = [(level, statistics.mean(sides[0])), (rest, statistics.mean(sides[1]))]
            ends.sort(key=lambda end: len(groups) == 2 and -abs(end[1]))
            p = slope_test(patients, inside.astype(float), errors)[1]
            tried.append(Trend(factor, voi, errors, ends[0][0], tuple(ends), p))
    if (numbers := factor.numbers) is not None:
        x = np.log(numbers) if factor.name == "lesion_size" else numbers
        slope, p = slope_test(patients, x, errors)
        centre, middle = (statistics.by_patient(patients, values).mean() for values in (x, errors))
        places = (x.argmin(), x.argmax())
        ends = [(f"{numbers[at]:.3g}{factor.unit}", middle + slope * (x[at] - centre)) for at in places]
        tried.append(Trend(factor, voi, errors, None, tuple(ends), p))
    if not (tried := [trend for trend in tried if not math.isnan(trend.p)]):
        return None
    best = min(tried, key=lambda trend: trend.p)
    return replace(best, p=min(best.p * len(tried), 1.0))


def slope_test(patients: NDArray[np.intp], x: Values, y: Values) -> tuple[float, float]:
    """The slope of y on x and its two-sided p, from one figure a patient; NaN where too few tell.

    If x varies mostly between patients, that is a regression of their means. If it varies mostly within
    them, as a lesion's size may, it is a t-test of their own slopes, weighted by their spread in x.
    """
    codes = pd.factorize(patients)[0]
    x_means, y_means = statistics.by_patient(codes, x), statistics.by_patient(codes, y)
    within = x - x_means[codes]
    spreads = np.bincount(codes, within**2)
    varied = spreads > 1e-9 * x.var()
    between = x_means - x_means.mean()
    if varied.sum() >= FEWEST_PATIENTS and (spreads / np.bincount(codes)).sum() > between @ between:
        across = np.sqrt(spreads[varied])
        up, freedom = np.bincount(codes, within * y)[varied] / across, across.size - 1
    else:
        across, up, freedom = between, y_means - y_means.mean(), between.size - 2
        # One or two patients apart from all the others are no trend.
        apart = between.size - np.unique(x_means.round(9), return_counts=True)[1].max()
        if between.size < 2 * _FEWEST_TESTED or apart < _FEWEST_TESTED:
            return math.nan, math.nan
    slope = float(across @ up / (across @ across))
    residuals, leverage = up - slope * across, across**2 / (across @ across)
    variance = residuals @ residuals / freedom
    if varied.any():
        # A patient with one scan is then both noisier and further out in x, which the sandwich allows for.
        variance = max(variance, leverage @ (residuals**2 / (1 - leverage)))
    error = math.sqrt(variance / (across @ across))
    return slope, float(2 * special.stdtr(freedom, -abs(slope) / max(error, 1e-12)))
