"""Giving new patients a split."""

import hashlib
from collections import Counter
from collections.abc import Iterable

SHARES = {"train": 0.6, "holdout": 0.3, "validation": 0.1}


def assign_splits(present: Iterable[str], newcomers: Iterable[str]) -> dict[str, str]:
    """Each newcomer joins the split that is furthest below its share; nobody present moves.

    They are taken in the order of a hash, since an export's own order follows the date or the diagnosis.
    """
    counts = Counter(present)
    assigned = {}
    for identity in sorted(newcomers, key=lambda text: hashlib.sha256(text.encode()).digest()):
        total = counts.total() + 1
        split = max(SHARES, key=lambda name: round(SHARES[name] * total - counts[name], 9))
        assigned[identity] = split
        counts[split] += 1
    return assigned
