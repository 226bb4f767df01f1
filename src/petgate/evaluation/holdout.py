"""The scans that a verdict rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from petgate.cohort.manifest import COLUMNS, Cohort, Scan
from petgate.cohort.study import content_sha256
from petgate.errors import BadInput
from petgate.evaluation.checks import none_of
from petgate.evaluation.verdict import Check

#: Every cell that can move a figure in a verdict.
_EVIDENCE_COLUMNS = [column for column in COLUMNS if column != "split"]


@dataclass(frozen=True)
class Holdout:
    scans: tuple[Scan, ...]
    left_out: tuple[int, ...] = ()  # lines of the split that lack what the task needs

    @classmethod
    def of(cls, cohort: Cohort, split: str = "holdout", with_any: Sequence[str] = ("ac",)) -> "Holdout":
        """The split's rows that fill one of the columns `with_any`; the others are for another task.

        A cohort with no splits is all hold-out.
        """
        scans = cohort.split(split) if any(scan.split for scan in cohort.scans) else cohort.scans
        cohort.require(scans, "ac")
        left_out = tuple(scan.line for scan in scans if not any(getattr(scan, column) for column in with_any))
        scans = tuple(scan for scan in scans if scan.line not in left_out)
        if not scans:
            cause = f"no row has the split {split} and {' or '.join(with_any)}"
            raise BadInput(cohort.path, cause, "Set some such patients aside")
        for scan in scans:
            if not (scan.organs or scan.ct or (scan.regions and "regions" in with_any)):
                raise BadInput(
                    cohort.path,
                    f"line {scan.line} has neither organs nor ct",
                    "Give one, to outline the body",
                )
        return cls(scans, left_out)

    def omissions(self) -> tuple[Check, ...]:
        """For the verdict's checks, so that emptying a cell does not make a scan vanish without trace."""
        return (none_of("hold-out rows that lack this task's images", self.left_out, "not_assessed"),)

    def sha256(self) -> str:
        """The order of the rows and the names of the files do not count."""
        return content_sha256(
            sorted(self.scans, key=lambda scan: (scan.patient, scan.visit)), _EVIDENCE_COLUMNS
        )
