"""Scans that are left out of a hold-out, and whether that was decided before any result on them was known."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.evaluation.verdict import Exclusion
from petgate.outputs import INTERNAL, write_text

_DIGITS = 16


def note_as_scored(scans: Collection[Scan], cohort_csv: Path) -> tuple[str, ...]:
    """Remember for this user, in any workspace, that a model is scored on these.

    Returns:
        The hashes of their images. Those of their names stay with this user, since a name can be guessed.
    """
    hashes = tuple(sorted({mark for scan in scans for mark in _by_content(scan)}))
    marks = [*hashes, *sorted(mark for scan in scans for mark in _by_name(scan, cohort_csv))]
    with suppress(BadInput):  # a home folder may be read-only; the registry keeps the hashes too
        write_text(_ledger() / hashing.of_record(marks), "\n".join(marks), INTERNAL)
    return hashes


def exclusions(
    excluded: Collection[Scan], cohort_csv: Path, scored_by_others: Collection[str]
) -> tuple[Exclusion, ...]:
    """`scored_by_others` are hashes from `note_as_scored`, as the registry's verdicts hold them."""
    scored = set(scored_by_others)
    for file in _ledger().glob("[0-9a-f]*") if excluded else ():
        scored.update(file.read_text().split())
    return tuple(
        Exclusion(
            line=scan.line,
            after_scoring=not scored.isdisjoint([*_by_name(scan, cohort_csv), *_by_content(scan)]),
        )
        for scan in excluded
    )


def _by_content(scan: Scan) -> list[str]:
    """Of each image that is there, since a row may be excluded because one is missing or has been changed."""
    return [
        hashing.of_path(path)[:_DIGITS] for path in (scan.ac, scan.nac, scan.ct) if path and path.exists()
    ]


def _by_name(scan: Scan, cohort_csv: Path) -> list[str]:
    """Of its patient and visit in that table, and of where its reference lies."""
    names = [[scan.identity, scan.visit.casefold(), str(cohort_csv.resolve())]]
    names += [[str(scan.ac.resolve())]] if scan.ac else []
    return [hashing.of_record(name)[:_DIGITS] for name in names]


def _ledger() -> Path:
    return user_config_path("petgate") / "scored"
