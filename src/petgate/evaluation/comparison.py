"""Models that were scored on one hold-out, side by side, with paired tests by patient."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.tables import PRETRAINED, TextTable, p_value, short
from petgate.evaluation.task import Picture, Task, results_of, task_named
from petgate.evaluation.verdict import Value, Verdict
from petgate.settings import Record


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    verdict: Verdict
    metrics: pd.DataFrame
    pretrained: bool

    @property
    def label(self) -> str:
        """The mark goes wherever the name does."""
        return self.name + " †" * self.pretrained

    @cached_property
    def results(self) -> Any:
        return results_of(self.verdict)


class PairedTest(Record):
    """A two-sided paired t-test over patients. The difference is the model's error less the other's."""

    model: str
    against: str
    error: str
    patients: int
    difference: Value
    low: Value  # of the 95% interval
    high: Value
    p: Value
    p_holm: Value  # adjusted for the number of errors on which this pair is tested

    @property
    def significant(self) -> bool:
        return self.p_holm < 0.05

    @property
    def shown(self) -> str:
        return short(self.difference, "+.1f") + "*" * self.significant


#: For every pair of entrants, the later against the earlier in the order of their error; then by error.
PairedTests = Mapping[tuple[Entrant, Entrant], Mapping[str, PairedTest]]


@dataclass(frozen=True, eq=False)
class Comparison:
    title: str
    entrants: Sequence[Entrant]
    tests: PairedTests
    terminal: Sequence[TextTable]
    page: Sequence[TextTable]

    @classmethod
    def of(cls, entrants: Sequence[Entrant]) -> "Comparison":
        """They must be of one task and one hold-out. Pairs start with those against the best entrant."""
        task = task_named(entrants[0].verdict.task)
        ranked = sorted(entrants, key=lambda entrant: np.nan_to_num(entrant.results.error(), nan=math.inf))
        tests = {(model, other): _tests(model, other, task) for other, model in combinations(ranked, 2)}
        title, terminal, page = task.comparison(entrants, tests)
        return cls(title, entrants, tests, terminal, page)

    def draw(self) -> Picture:
        from petgate.evaluation.figures import png, style

        with style():
            return Picture(
                "comparison", png(task_named(self.entrants[0].verdict.task).comparison_figure(self.entrants))
            )

    @property
    def simulated(self) -> bool:
        return any(entrant.verdict.simulated for entrant in self.entrants)

    @property
    def caveat(self) -> str:
        names = [entrant.name for entrant in self.entrants if entrant.pretrained]
        return f"† {', '.join(names)}: {PRETRAINED}. This is no comparison at equal budgets." if names else ""


def where_worse(task: Task, challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
    """From two `metrics` tables of one hold-out, each way in which the first is significantly worse."""
    return statistics.significantly_larger(task.paired_errors(challenger, champion))


def pair_rows(tests: PairedTests, errors: Sequence[str]) -> list[list[str]]:
    """For a `TextTable`: a row for each pair of entrants, with a cell for each of these errors."""
    return [
        [
            f"{model.label} − {other.label}",
            *(
                f"{test.shown}\np {p_value(test.p_holm)}" if (test := found.get(name)) else "–"
                for name in errors
            ),
        ]
        for (model, other), found in tests.items()
    ]


def _tests(model: Entrant, other: Entrant, task: Task) -> dict[str, PairedTest]:
    pairs = {
        name: pair for name, pair in task.paired_errors(model.metrics, other.metrics).items() if pair[0].size
    }
    # Adding the whole makes float32 rounding of the uptake count as no difference.
    p_values = np.array([statistics.paired_p(100 + theirs, 100 + own) for own, theirs in pairs.values()])
    adjusted, tests = statistics.holm(p_values), {}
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
