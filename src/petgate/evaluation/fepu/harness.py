"""Scoring a FEPU model on a hold-out, one scan in memory at a time."""

from collections.abc import Callable

from petgate.cohort.sketch import sketch
from petgate.evaluation.fepu.exams import read_exam
from petgate.evaluation.fepu.gate import decide
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.fepu.report import render_report
from petgate.evaluation.fepu.scores import Scores
from petgate.evaluation.fepu.scoring import ALONE, score_scan
from petgate.evaluation.fepu.two_fold import two_fold
from petgate.evaluation.fepu.verdict import SELECTIVE, FepuVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen, find_overlap
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.evaluation.verdict import Hashes
from petgate.models.fepu.model import FepuModel
from petgate.models.fepu.survey import NoThreshold
from petgate.models.fepu.training import example_of


def evaluate(
    model: FepuModel,
    name: str,
    sha256: str,
    seen: Seen,
    holdout: Holdout,
    policy: Policy[Rules],
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    hashes = Hashes(model=sha256, holdout=holdout.sha256(), policy=policy.sha256)
    patients = sorted({scan.patient for scan in holdout.scans})
    scored, sketched, traits, examples = [], [], [], []
    for scan in sorted(holdout.scans, key=lambda scan: (scan.patient, scan.visit)):
        exam = read_exam(scan)
        try:
            labelling = model.label(exam.images)
        except NoThreshold:
            labelling = None
        if labelling and (example := example_of(labelling.survey, exam.truth, patients.index(scan.patient))):
            examples.append(example)
        scored.append(score_scan(exam, labelling))
        sketched.append((scan, [sketch(exam.pet.array)]))
        traits.append(Traits.of(exam.pet))
        report(len(scored), len(holdout.scans))
    scores, domain = (
        Scores.collect(scored, find_overlap(sketched, seen)),
        Domain.spanning(traits, corrected=True),
    )
    decision = decide(scores, policy.rules)
    confusions = {SELECTIVE: scores.confusion()} | {source: scores.confusion(source) for source in ALONE}
    verdict = FepuVerdict(
        verdict=decision.verdict,
        reason=decision.reason,
        model=name,
        policy=policy.name,
        simulated=domain.simulated,
        patients=scores.patients,
        scans=len(scored),
        patients_needed=decision.patients_needed,
        checks=decision.checks + holdout.omissions(),
        confusions={source: one for source, one in confusions.items() if one.size() or source == SELECTIVE},
        selection=scores.selection(),
        two_fold=two_fold(examples, model.recipe),
        other_called_organ=scores.percent("other_called_organ", "other"),
        lesions=len(scores.lesions),
        lesions_hidden=scores.percent("lesions_hidden", "lesions"),
        sphere_in_liver=100 * scores.metrics["sphere_in_liver"].mean(),
        hashes=hashes,
        rules=policy.rules.model_dump(mode="json"),
        domain=domain,
    )
    tables = {"metrics": scores.metrics, "regions": scores.regions, "lesions": scores.lesions}
    return Evaluation(verdict, tables, render_report)
