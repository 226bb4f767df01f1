"""How many patients would settle a verdict that rests on intervals which hold their limits."""

import math
from dataclasses import dataclass

from petgate.evaluation import statistics
from petgate.evaluation.task import Sample, results_of
from petgate.evaluation.verdict import Check, Verdict

#: How the checks start whose failure is a single scan or lesion, which no further patient takes away.
_SINGLE_CASES = "worst ", "largest ", "most "


@dataclass(frozen=True)
class Narrow:
    """A check that other patients may turn. Its counts are of the hold-out, and None if beyond 10,000."""

    check: Check
    sample: Sample
    steady: int | None  # with which its interval would leave out the limit, were mean and SD to stay
    likely: int | None  # and with which a new hold-out would have an 80% chance of that


@dataclass(frozen=True)
class SampleSize:
    narrow: list[Narrow]
    beyond_doubt: list[Check]  # the failures that more patients would not mend

    @classmethod
    def of(cls, verdict: Verdict) -> "SampleSize":
        """Subgroups have no part in it: a policy that gates on them says how many each needs."""
        results, narrow, certain = results_of(verdict), [], []
        for check in verdict.checks:
            if check.rule != "subgroups" and check.interval and all(map(math.isfinite, check.interval)):
                sample = results.sample(check, verdict)
                if sample.estimate.low < sample.limit < sample.estimate.high:
                    counts = statistics.patients_to_clear(
                        sample.estimate, sample.patients, sample.limit, sample.confidence_percent
                    )
                    steady, likely = (n and math.ceil(n * verdict.patients / sample.patients) for n in counts)
                    narrow.append(Narrow(check, sample, steady, likely))
                    continue
            elif not check.name.startswith(_SINGLE_CASES):
                continue
            certain += [check] * (check.outcome == "fail")
        return cls(narrow, certain)

    @property
    def settling(self) -> int | None:
        """The fewest that would make one failure certain; or, with none failing, every pass."""
        if failing := [one.steady or math.inf for one in self.narrow if one.check.outcome == "fail"]:
            count = min(failing)
        else:
            count = max((one.steady or math.inf for one in self.narrow), default=math.inf)
        return int(count) if math.isfinite(count) else None
