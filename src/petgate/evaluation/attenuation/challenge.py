"""Is a challenger significantly worse than the champion, on the hold-out that both were scored on?"""

import pandas as pd

from petgate.evaluation import statistics
from petgate.evaluation.attenuation.scoring import VOIS


def where_worse(challenger: pd.DataFrame, champion: pd.DataFrame) -> list[str]:
    return statistics.significantly_larger(paired_errors(challenger, champion))


def paired_errors(challenger: pd.DataFrame, champion: pd.DataFrame) -> statistics.Pairs:
    """Each patient's |ME| and NMSE in each VOI, from the two `metrics` tables."""
    rows = challenger.merge(champion, on=["patient", "visit", "voi", "lesion"], suffixes=("", "_champion"))
    errors = {}
    for voi in VOIS:
        shared = rows[rows["voi"] == voi]
        for column, name in (("me", "|ME|"), ("nmse", "NMSE")):
            new, old = (
                statistics.by_patient(shared["patient"], shared[c].abs())
                for c in (column, f"{column}_champion")
            )
            errors[f"{voi} {name}"] = new, old
    return errors
