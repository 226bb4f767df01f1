"""The scores of several models together, each on patients whom it never saw. There is no verdict on them."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from petgate.evaluation.output import Tables
from petgate.evaluation.report import TextTable


@dataclass(frozen=True, eq=False)
class Pooled:
    table: TextTable  # with the paper's values
    figures_table: pd.DataFrame  # the same, unrounded
    figures: Mapping[str, float]  # ours, by the names that a verdict gives them
    tables: Tables  # every scan's rows
