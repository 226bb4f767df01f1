"""One model, on one hold-out, under one policy."""

from dataclasses import dataclass
from typing import Any, Generic

from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen
from petgate.evaluation.policy import Policy, R
from petgate.evaluation.verdict import Decision, Hashes


@dataclass(frozen=True)
class Trial(Generic[R]):
    model: str
    seen: Seen | None
    holdout: Holdout
    policy: Policy[R]
    hashes: Hashes

    @classmethod
    def of(
        cls, model: str, sha256: str, seen: Seen | None, holdout: Holdout, policy: Policy[R]
    ) -> "Trial[R]":
        """Call it before scoring: a scan that changes meanwhile then leaves the verdict stale."""
        hashes = Hashes(model=sha256, holdout=holdout.sha256(), policy=policy.sha256)
        return cls(model, seen, holdout, policy, hashes)

    def fields(self, decision: Decision) -> dict[str, Any]:
        """Those of a verdict that every task fills alike."""
        return {
            "verdict": decision.verdict,
            "reason": decision.reason,
            "model": self.model,
            "policy": self.policy.name,
            "scans": len(self.holdout.scans),
            "patients_needed": decision.patients_needed,
            "checks": decision.checks + self.holdout.omissions(),
            "hashes": self.hashes,
            "rules": self.policy.rules.model_dump(mode="json"),
        }
