"""Scans that are left out of a hold-out, and whether that was decided before any result on them was known."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.evaluation.verdict import Exclusion
from petgate.outputs import INTERNAL, write_text

_DIGITS = 16


def note_as_scored(scans: Iterable[Scan]) -> tuple[str, ...]:
    """Remember for this user, in any workspace, that a model is scored on these. Returns their hashes."""
    hashes = tuple(sorted(filter(None, map(_hash, scans))))
    with suppress(BadInput):  # a home folder may be read-only; the registry keeps the hashes too
        write_text(_ledger() / hashing.of_record(hashes), "\n".join(hashes), INTERNAL)
    return hashes


def exclusions(excluded: Collection[Scan], scored_by_others: Collection[str]) -> tuple[Exclusion, ...]:
    """`scored_by_others` are hashes from `note_as_scored`, as the registry's verdicts hold them."""
    scored = set(scored_by_others)
    for file in _ledger().glob("[0-9a-f]*") if excluded else ():
        scored.update(file.read_text().split())
    return tuple(Exclusion(line=scan.line, after_scoring=_hash(scan) in scored) for scan in excluded)


def _hash(scan: Scan) -> str | None:
    """Of its reference. A row may be excluded because that is missing."""
    return hashing.of_path(scan.ac)[:_DIGITS] if scan.ac and scan.ac.exists() else None


def _ledger() -> Path:
    return user_config_path("petgate") / "scored"
