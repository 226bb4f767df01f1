"""Models that were scored on one hold-out, side by side, with paired tests by patient."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Generic

import numpy as np
import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.report import Picture, TextTable, figure
from petgate.evaluation.verdict import Figure, V
from petgate.settings import Record

PRETRAINED = "pretrained on simulated patients, so it has had more training than this cohort alone gives"
PairedErrors = Callable[[pd.DataFrame, pd.DataFrame], statistics.Pairs]  # of two `metrics` tables


@dataclass(frozen=True, eq=False)
class Entrant(Generic[V]):
    name: str
    verdict: V
    metrics: pd.DataFrame
    pretrained: bool

    @property
    def label(self) -> str:
        """The mark goes wherever the name does."""
        return self.name + " †" * self.pretrained


class PairedTest(Record):
    """A two-sided paired t-test over patients. The difference is the model's error less the other's."""

    model: str
    against: str
    error: str
    patients: int
    difference: Figure
    low: Figure  # of the 95% interval
    high: Figure
    p: Figure
    p_holm: Figure  # adjusted for the number of errors on which this pair is tested

    @property
    def significant(self) -> bool:
        return self.p_holm < 0.05

    @property
    def shown(self) -> str:
        return short(self.difference, "+.1f") + "*" * self.significant


@dataclass(frozen=True, eq=False)
class Comparison:
    title: str
    entrants: Sequence[Entrant[Any]]
    #: For every pair of entrants, the later against the earlier in the order of their error; by error.
    tests: Mapping[tuple[Entrant[Any], Entrant[Any]], Mapping[str, PairedTest]]
    terminal: Sequence[TextTable]
    page: Sequence[TextTable]
    draw: Callable[[], Picture]

    @property
    def simulated(self) -> bool:
        return any(entrant.verdict.simulated for entrant in self.entrants)

    @property
    def caveat(self) -> str:
        names = [entrant.name for entrant in self.entrants if entrant.pretrained]
        return f"† {', '.join(names)}: {PRETRAINED}. This is no comparison at equal budgets." if names else ""


def paired_tests(
    entrants: Sequence[Entrant[V]], errors: PairedErrors, rank: Callable[[V], float]
) -> dict[tuple[Entrant[V], Entrant[V]], dict[str, PairedTest]]:
    """Every pair once, starting with those against the entrant of the lowest `rank`."""
    ranked = sorted(entrants, key=lambda entrant: np.nan_to_num(rank(entrant.verdict), nan=math.inf))
    return {(model, other): _tests(model, other, errors) for other, model in combinations(ranked, 2)}


def short(value: float, spec: str) -> str:
    """In five characters, with fewer decimals if need be, so that a wild model leaves the columns whole."""
    sign = "+" * spec.startswith("+")
    texts = [figure(value, form).replace("e+", "e") for form in (spec, f"{sign}.1f", f"{sign}.0f", ".0e")]
    return next((text for text in texts if len(text) <= 5), texts[-1])


def _tests(model: Entrant[V], other: Entrant[V], errors: PairedErrors) -> dict[str, PairedTest]:
    pairs = {name: pair for name, pair in errors(model.metrics, other.metrics).items() if pair[0].size}
    # Adding the whole makes float32 rounding of the uptake count as no difference.
    p_values = np.array([statistics.paired_p(100 + theirs, 100 + own) for own, theirs in pairs.values()])
    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    adjusted[tested] = statistics.holm(p_values[tested])
    tests = {}
    for (name, (own, theirs)), p, p_holm in zip(pairs.items(), p_values, adjusted, strict=True):
        low, high = statistics.interval(own - theirs)
        tests[name] = PairedTest(
            model=model.name,
            against=other.name,
            error=name,
            patients=own.size,
            difference=statistics.mean(own - theirs),
            low=low,
            high=high,
            p=p,
            p_holm=p_holm,
        )
    return tests
