"""For notebooks: the commands' numbers and refusals, as functions. Import them from `petgate`."""

from petgate.api.registered import load_champion, load_model
from petgate.api.scoring import apply_policy, score_arrays, score_cohort

__all__ = ["apply_policy", "load_champion", "load_model", "score_arrays", "score_cohort"]
