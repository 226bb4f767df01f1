"""Scoring a predictor on a hold-out, one scan in memory at a time."""

from collections.abc import Callable
from dataclasses import dataclass

from petgate.cohort.study import Study, read_studies
from petgate.evaluation.attenuation import follow_up
from petgate.evaluation.attenuation.gate import decide
from petgate.evaluation.attenuation.limits import Rules
from petgate.evaluation.attenuation.report import render_report
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import Image, Scorer
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen, find_overlap, sketch_study
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.evaluation.verdict import Hashes


@dataclass(frozen=True)
class Candidate:
    """What is being judged: a registered model, or a folder of some tool's predictions."""

    name: str
    sha256: str
    predict: Callable[[Study], Image | None]  # SUV on the reference's grid; None where there is none
    seen: Seen | None


def evaluate(
    candidate: Candidate,
    holdout: Holdout,
    policy: Policy[Rules],
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    hashes = Hashes(model=candidate.sha256, holdout=holdout.sha256(), policy=policy.sha256)
    scored, sketched, traits, simulated = [], [], [], False
    for study in read_studies(holdout.scans):
        scored.append(Scorer(study).score(candidate.predict(study), policy.rules.hidden_errors))
        sketched.append(sketch_study(study))
        traits += [Traits.of(study.nac)] if study.nac else []
        simulated |= study.simulated
        report(len(scored), len(holdout.scans))
    scores = Scores.collect(scored, find_overlap(sketched, candidate.seen))
    decision = decide(scores, policy.rules)
    verdict = AttenuationVerdict(
        verdict=decision.verdict,
        reason=decision.reason,
        model=candidate.name,
        policy=policy.name,
        simulated=simulated,
        patients=scores.patients_with("body"),
        scans=len(scored),
        patients_needed=decision.patients_needed,
        checks=decision.checks + holdout.omissions(),
        summary=scores.summarise(policy.rules.thresholds.psnr_cap_db),
        change=follow_up.summarise_changes(scores.changes),
        percist=follow_up.summarise_responses(scores.responses),
        hashes=hashes,
        rules=policy.rules.model_dump(mode="json"),
        domain=Domain.spanning(traits, corrected=False) if traits else None,
    )
    tables = {"metrics": scores.metrics, "changes": scores.changes, "percist": scores.responses}
    return Evaluation(verdict, tables, render_report)
