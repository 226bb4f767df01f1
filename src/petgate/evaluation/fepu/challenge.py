"""Is a challenger significantly worse than the champion, on the hold-out that both were scored on?"""

import pandas as pd

from petgate.evaluation import statistics

#: Two models cut a scan into different regions, so rates are compared, and not region with region.
RATES = {
    "the share of regions labelled wrongly": ("wrong", "regions"),
    "the share of other called an organ": ("other_called_organ", "other"),
    "the share of lesions hidden": ("lesions_hidden", "lesions"),
}


def where_worse(challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
    return statistics.significantly_larger(paired_errors(challenger, champion))


def paired_errors(challenger: pd.DataFrame, champion: pd.DataFrame) -> statistics.Pairs:
    """Each patient's error rates, from the two `metrics` tables."""
    errors = {}
    for name, (count, of) in RATES.items():
        sums = [table.groupby("patient")[[count, of]].sum() for table in (challenger, champion)]
        rates = pd.concat([100 * one[count] / one[of] for one in sums], axis=1).dropna().to_numpy(float)
        errors[name] = rates[:, 0], rates[:, 1]
    return errors
