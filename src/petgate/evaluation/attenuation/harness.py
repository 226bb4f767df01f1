"""Scoring a predictor on a hold-out: each scan by itself, and then the small results together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

from petgate.cohort.manifest import Scan, visits_by_patient
from petgate.cohort.study import Study, read_studies
from petgate.evaluation.attenuation import follow_up
from petgate.evaluation.attenuation.gallery import Gallery, gallery_of
from petgate.evaluation.attenuation.gate import decide
from petgate.evaluation.attenuation.limits import HiddenErrors, Rules
from petgate.evaluation.attenuation.report import draw_pictures, page_context
from petgate.evaluation.attenuation.scores import Scores
from petgate.evaluation.attenuation.scoring import Image, ScanScore, Scorer
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen, Sketched, find_overlap, sketch_study
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.evaluation.trial import Trial
from petgate.workers import IN_PROCESS, Workers

#: SUV on the reference's grid; None where there is none. Workers are sent it, so it holds no model.
Predict = Callable[[Study], Image | None]


@dataclass(frozen=True)
class Candidate:
    """What is being judged: a registered model, or a folder of some tool's predictions."""

    name: str
    sha256: str
    predict: Predict
    seen: Seen | None


@dataclass(frozen=True, eq=False)
class Examined:
    """All that is kept of a scan. It holds no volume, and so is cheap to send between processes."""

    score: ScanScore
    sketched: Sketched
    traits: Traits | None  # of the NAC
    simulated: bool
    gallery: Gallery


def evaluate(
    candidate: Candidate,
    holdout: Holdout,
    policy: Policy[Rules],
    report: Callable[[int, int], None] = lambda done, total: None,
    workers: Workers = IN_PROCESS,
) -> Evaluation:
    def examined() -> Iterator[Examined]:
        # A patient at a time: how lesions are numbered depends on all of the visits.
        patients = workers.map(
            partial(_examine_visits, candidate.predict, policy.rules.hidden_errors),
            list(visits_by_patient(holdout.scans).values()),
        )
        for done, scan in enumerate(chain.from_iterable(patients), 1):
            yield scan
            report(done, len(holdout.scans))

    return conclude(Trial.of(candidate.name, candidate.sha256, candidate.seen, holdout, policy), examined())


def _examine_visits(predict: Predict, limits: HiddenErrors, visits: Sequence[Scan]) -> list[Examined]:
    return [examine(study, predict(study), limits) for study in read_studies(visits)]


def examine(study: Study, prediction: Image | None, limits: HiddenErrors) -> Examined:
    scorer = Scorer(study)
    score, gallery = scorer.score(prediction, limits), Gallery()
    if prediction is not None and score.status == "scored":
        gallery = gallery_of(scorer, prediction, score.rows, limits)
    traits = Traits.of(study.nac) if study.nac else None
    return Examined(score, sketch_study(study), traits, study.simulated, gallery)


def conclude(trial: Trial[Rules], scans: Iterable[Examined]) -> Evaluation:
    """The scans come patient by patient, earliest visit first. Only the worst keep their planes."""
    scored, sketched, traits, simulated, gallery = [], [], [], False, Gallery()
    for scan in scans:
        scored.append(scan.score)
        sketched.append(scan.sketched)
        traits += [scan.traits] if scan.traits else []
        simulated |= scan.simulated
        gallery += scan.gallery
    scores, rules = Scores.collect(scored, find_overlap(sketched, trial.seen)), trial.policy.rules
    verdict = AttenuationVerdict(
        **trial.fields(decide(scores, rules)),
        simulated=simulated,
        patients=scores.patients_with("body"),
        summary=scores.summarise(rules.thresholds.psnr_cap_db),
        change=follow_up.summarise_changes(scores.changes),
        percist=follow_up.summarise_responses(scores.responses),
        domain=Domain.spanning(traits, corrected=False) if traits else None,
    )
    tables = {"metrics": scores.metrics, "changes": scores.changes, "percist": scores.responses}
    return Evaluation(verdict, tables, page_context, cache(partial(draw_pictures, verdict, scores, gallery)))
