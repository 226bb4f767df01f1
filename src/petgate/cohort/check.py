"""Every problem of a cohort at once, as a Great Expectations suite judges the facts of its scans."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from petgate.cohort.facts import measure
from petgate.cohort.manifest import Cohort, Problem, parse_cohort
from petgate.errors import BadInput
from petgate.settings import Record, read_settings


class _Expectation(Record):
    type: str
    kwargs: dict[str, Any]
    severity: Literal["error", "warning"] = "error"
    file: Literal["nac", "ac", "ct", "organs", "lesions"] | None = None  # the one to blame, if not the CSV
    cause: str  # this and the remedy may quote the scan's facts in braces
    remedy: str


@dataclass(frozen=True)
class Findings:
    cohort: Cohort
    errors: list[Problem]
    warnings: list[Problem]


def check_cohort(
    path: Path, suite: Path, report: Callable[[int, int], None] = lambda done, total: None
) -> Findings:
    expectations = read_settings(suite, list[_Expectation])
    cohort, errors = parse_cohort(path)
    warnings: list[Problem] = []
    facts = measure(cohort, report)
    scans = {scan.line: scan for scan in cohort.scans}
    for expectation, line in _unmet(expectations, facts, suite):
        values = {} if line is None else facts.loc[line].to_dict()
        file = path
        if line is not None and expectation.file:
            # With no organ mask, the body's outline is the CT's.
            file = getattr(scans[line], expectation.file) or scans[line].ct or path
        try:
            problem = Problem(
                line, file, expectation.cause.format(**values), expectation.remedy.format(**values)
            )
        except (KeyError, IndexError, ValueError) as error:
            raise BadInput(suite, f"a message cannot be filled in ({error})", "Correct its braces") from error
        (errors if expectation.severity == "error" else warnings).append(problem)
    errors, warnings = (sorted(found, key=lambda problem: problem.line or 0) for found in (errors, warnings))
    return Findings(cohort, errors, warnings)


def _unmet(
    expectations: list[_Expectation], facts: pd.DataFrame, source: Path
) -> Iterator[tuple[_Expectation, int | None]]:
    """Each unmet expectation with each line that fails it, or None if it concerns the whole table."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("cohort").add_dataframe_asset("facts")
    batch = asset.add_batch_definition_whole_dataframe("scans").get_batch({"dataframe": facts})
    for number, expectation in enumerate(expectations, 1):
        remedy = "Correct it: see the Great Expectations gallery, and the facts that the shipped suite uses"
        try:
            configured = ExpectationConfiguration(expectation.type, expectation.kwargs).to_domain_obj()
            result = batch.validate(configured, result_format="COMPLETE")
        except (GreatExpectationsError, ValueError) as error:
            raise BadInput(source, f"expectation {number} is not valid ({error})", remedy) from error
        if not result.success and not result.result:
            raise BadInput(source, f"expectation {number} could not be run", remedy)
        if not result.success:
            for line in result.result.get("unexpected_index_list") or [None]:
                yield expectation, line
