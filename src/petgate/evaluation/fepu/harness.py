"""Scoring a FEPU model on a hold-out: each scan by itself, and then the small results together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

from petgate.cohort.manifest import Scan
from petgate.cohort.sketch import sketch
from petgate.evaluation.fepu.exams import Exam, read_exam
from petgate.evaluation.fepu.gallery import Projection, project, worst
from petgate.evaluation.fepu.gate import decide
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.fepu.report import draw_pictures, page_context
from petgate.evaluation.fepu.scores import Scores
from petgate.evaluation.fepu.scoring import ALONE, ScanScore, score_scan
from petgate.evaluation.fepu.two_fold import MOST_SCANS, two_fold
from petgate.evaluation.fepu.verdict import SELECTIVE, FepuVerdict
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.leakage import Seen, Sketched, find_overlap
from petgate.evaluation.output import Evaluation
from petgate.evaluation.policy import Policy
from petgate.evaluation.trial import Trial
from petgate.models.fepu.classifier_fitting import Example
from petgate.models.fepu.model import FepuModel, Labelling
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.survey import NoThreshold
from petgate.models.fepu.training import example_of
from petgate.workers import IN_PROCESS, Workers


@dataclass(frozen=True, eq=False)
class Examined:
    """All that is kept of a scan. It holds no volume, and so is cheap to send between processes."""

    score: ScanScore
    sketched: Sketched
    traits: Traits
    example: Example | None  # for the two-fold protocol
    projection: Projection | None


def evaluate(
    load: Callable[[], FepuModel],
    name: str,
    sha256: str,
    seen: Seen | None,
    holdout: Holdout,
    policy: Policy[Rules],
    report: Callable[[int, int], None] = lambda done, total: None,
    workers: Workers = IN_PROCESS,
) -> Evaluation:
    """`load` is called for each scan, wherever that is scored, so it should keep the model."""

    def examined() -> Iterator[Examined]:
        scans = sorted(holdout.scans, key=lambda scan: (scan.patient, scan.visit))
        patients = (visits for _, visits in groupby(scans, lambda scan: scan.patient))
        numbered = [(patient, scan) for patient, visits in enumerate(patients) for scan in visits]
        for done, scan in enumerate(workers.map(partial(_label_and_examine, load), numbered), 1):
            yield scan
            report(done, len(scans))

    return conclude(Trial.of(name, sha256, seen, holdout, policy), load().recipe, examined())


def _label_and_examine(load: Callable[[], FepuModel], numbered: tuple[int, Scan]) -> Examined:
    patient, scan = numbered
    exam = read_exam(scan)
    try:
        labelling = load().label(exam.images)
    except NoThreshold:
        labelling = None
    return examine(exam, labelling, patient)


def examine(exam: Exam, labelling: Labelling | None, patient: int) -> Examined:
    """`labelling` is None for a scan that the model refused. `patient` is the same for all of their scans."""
    score = score_scan(exam, labelling)
    example = example_of(labelling.survey, exam.truth, patient) if labelling else None
    projection = project(exam, labelling, score) if labelling else None
    return Examined(score, (exam.scan, [sketch(exam.pet.array)]), Traits.of(exam.pet), example, projection)


def conclude(trial: Trial[Rules], recipe: Recipe, scans: Iterable[Examined]) -> Evaluation:
    scored, sketched, traits = [], [], []
    examples: list[Example] = []
    projections: list[Projection] = []
    for scan in scans:
        scored.append(scan.score)
        sketched.append(scan.sketched)
        traits.append(scan.traits)
        examples += [scan.example] if scan.example and len(examples) < MOST_SCANS else []
        projections = worst([*projections, scan.projection]) if scan.projection else projections
    scores = Scores.collect(scored, find_overlap(sketched, trial.seen))
    domain = Domain.spanning(traits, corrected=True)
    confusions = {SELECTIVE: scores.confusion()} | {source: scores.confusion(source) for source in ALONE}
    verdict = FepuVerdict(
        **trial.fields(decide(scores, trial.policy.rules)),
        simulated=domain.simulated,
        patients=scores.patients,
        confusions={source: one for source, one in confusions.items() if one.size() or source == SELECTIVE},
        selection=scores.selection(),
        two_fold=two_fold(examples, recipe),
        other_called_organ=scores.percent("other_called_organ", "other"),
        lesions=len(scores.lesions),
        lesions_hidden=scores.percent("lesions_hidden", "lesions"),
        sphere_in_liver=100 * scores.metrics["sphere_in_liver"].mean(),
        domain=domain,
    )
    tables = {"metrics": scores.metrics, "regions": scores.regions, "lesions": scores.lesions}
    return Evaluation(verdict, tables, page_context, cache(partial(draw_pictures, verdict, projections)))
