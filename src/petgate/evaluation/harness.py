"""Scoring any model on a checked hold-out: each scan by itself, and then the small results together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petgate.cohort.check import CheckedCohort
from petgate.cohort.leakage import ScanSignatures, TrainingRecord, find_overlap, signatures_of
from petgate.cohort.manifest import CREDITS_APART, Scan, evidence_sha256, visits_by_patient
from petgate.cohort.study import Study, read_studies
from petgate.errors import BadInput, Refused, naming
from petgate.evaluation.covariates import covariates, covariates_sha256
from petgate.evaluation.exclusions import exclusions, note_as_scored
from petgate.evaluation.gate import Limits, Policy, Scores, none_of
from petgate.evaluation.report import Evaluation, draw_all
from petgate.evaluation.task import Gallery, Row, Spoiled, Task, task_named
from petgate.evaluation.verdict import Decision, Failure, Hashes, SecondDecision, Verdict
from petgate.imaging.units import Gives
from petgate.imaging.volume import Provenance
from petgate.models.controls import Controls
from petgate.models.domain import Domain, Traits
from petgate.models.lineage import inputs_of
from petgate.models.model import THE_CT, Inputs, Model, Prediction, Signature
from petgate.models.stored import PredictionFolder
from petgate.workers import IN_PROCESS, OnProgress, Workers, quietly

#: Gives a scan's predictions by name. Workers are sent it, so it holds no model in memory.
_Predict = Callable[[Study], Iterable[tuple[str, Prediction | Refused | None]]]
#: The names of a candidate's predictions. Use without a CT needs evidence of its own.
_AS_GIVEN, _WITHOUT_CT = "as given", "without a CT"
#: Of a folder's uptake over the reference's. Doing nothing gives about a seventh, and kBq/mL 2.5 to 6.
_SAME_UNIT = 0.08, 2.2


@dataclass(frozen=True)
class Holdout:
    """The scans that a verdict rests on."""

    task_name: str
    scans: tuple[Scan, ...]
    left_out: tuple[int, ...]  # lines of the split that lack what the task needs
    checked: CheckedCohort
    excluded: tuple[Scan, ...] = ()
    scored_by_others: frozenset[str] = frozenset()  # the `Hashes.scans` of earlier verdicts
    split: str = "holdout"

    @classmethod
    def of(
        cls, checked: CheckedCohort, task: Task, split: str = "holdout", needs_input: bool = True
    ) -> "Holdout":
        """A split's rows for a task.

        Args:
            checked: From `require_checked`: no other cohort can be scored.
            task: Whose rows to take.
            split: A cohort with no splits is all hold-out.
            needs_input: False where no model runs, so that a row without a NAC counts too.
        """
        columns = task.signature.columns if needs_input or task.signature.corrected else ("ac",)
        return cls(
            task.name,
            *checked.cohort.rows_for(split, columns),
            checked,
            checked.cohort.excluded(split),
            split=split,
        )

    @property
    def task(self) -> Task:
        return task_named(self.task_name)


@dataclass(frozen=True)
class Candidate:
    """What is being judged: a registered version, a fold's model, or a folder of some tool's predictions."""

    name: str
    sha256: str
    model: Model
    training: TrainingRecord | None  # None where it is unknown
    folder: Path | None = None  # of predictions that are PET images

    @classmethod
    def from_folder(cls, folder: Path, holdout: Holdout, gives: Gives = "ac") -> "Candidate":
        """The tool may have learned from the cohort's training and validation scans, and from any other."""
        files = PredictionFolder.of(folder, holdout.scans, gives)
        studies = read_studies(holdout.checked.cohort.split("train", "validation"), ("nac",))
        learned = TrainingRecord.of([signatures_of(study) for study in studies], basis="undeclared")
        if gives == "ac":
            return cls("predictions", files.sha256(), files, learned, folder)
        from petgate.models.physics.given_map import MapModel  # which imports torch

        return cls("predictions", files.sha256(), MapModel(files, gives), learned)


@dataclass(frozen=True, eq=False)
class _ScoredScan:
    """All that is kept of a scan. It holds no volume, and so is cheap to send between processes."""

    scores: dict[str, Any]  # by the prediction's name
    gallery: Gallery | None
    signatures: ScanSignatures
    traits: Traits | None  # of the model's input, if the row has one
    simulated: bool
    scan: Scan
    header: Provenance  # of the reference
    details: Mapping[str, list[Row]] = field(default_factory=dict)
    failure: Failure | None = None
    controls: Controls | None = None  # of a patient's first visit


def evaluate(
    candidate: Candidate,
    holdout: Holdout,
    policy: Policy,
    report: OnProgress = quietly,
    workers: Workers = IN_PROCESS,
) -> Evaluation:
    """Score a candidate and give the gate's verdict.

    Args:
        candidate: The workers must be able to read its files.
        holdout: The scans, and with them the task.
        policy: The gate's limits, which also define a focus.
        report: Told of each scan.
        workers: Each gets a patient at a time.
    """
    task = holdout.task
    # Before scoring: a scan that changes meanwhile then leaves the verdict stale.
    hashes = Hashes(
        model=candidate.sha256,
        holdout=evidence_sha256(holdout.scans),
        policy=policy.sha256,
        code=task.code_sha256,
        scans=note_as_scored(holdout.scans, holdout.checked.cohort.path),
        covariates=covariates_sha256(holdout.scans),
    )
    also_without_ct = task.signature.takes_ct and any(scan.ct for scan in holdout.scans)
    predict = partial(_predict, candidate.model, task.signature, also_without_ct)
    scans: list[_ScoredScan] = []
    gallery = None
    for scan in _score(holdout, predict, policy, report, workers):
        gallery = gallery + scan.gallery if gallery else scan.gallery
        scans.append(replace(scan, gallery=None))
    collected = _collect(task, scans, policy, candidate.training)
    scores = collected[_AS_GIVEN]
    details = {
        name: pd.DataFrame([row for scan in scans for row in scan.details.get(name, ())], columns=columns)
        for name, columns in task.detail_columns.items()
    }
    scores = replace(scores, details={**scores.details, **details, **(gallery.tables() if gallery else {})})
    if candidate.folder:
        _require_references_unit(scores, candidate.folder)
    decision, without_ct = task.gate.decide(scores), None
    # So that emptying a cell does not make a scan vanish without trace.
    omitted = none_of("hold-out rows that lack this task's images", holdout.left_out, "not_assessed")
    traits = [scan.traits for scan in scans if scan.traits]
    domain = Domain.spanning(traits, task.signature.corrected) if traits else None
    if domain and _WITHOUT_CT in collected:
        alone = task.gate.decide(collected[_WITHOUT_CT])
        without_ct = SecondDecision(verdict=alone.verdict, reason=alone.reason, checks=alone.checks)
        domain = domain.model_copy(update={"with_ct": (False,) * (alone.verdict == "pass") + (True,)})
    verdict = Verdict(
        task=task.name,
        verdict=decision.verdict,
        reason=decision.reason,
        model=candidate.name,
        policy=policy.name,
        simulated=any(scan.simulated for scan in scans),
        patients=scores.patients,
        scans=len(scans),
        patients_needed=decision.patients_needed,
        checks=(*decision.checks, omitted.model_copy(update={"rule": "evidence"})),
        hashes=hashes,
        rules=dict(policy.limits),
        domain=domain,
        excluded=exclusions(holdout.excluded, holdout.checked.cohort.path, holdout.scored_by_others),
        credits=tuple(
            sorted({part for s in holdout.scans if s.credit for part in s.credit.split(CREDITS_APART)})
        ),
        without_ct=without_ct,
        failures=tuple(sorted((s.failure for s in scans if s.failure), key=lambda one: one.line)) or None,
        basis=candidate.training.basis if candidate.training else "undeclared",
        split=None if holdout.split == "holdout" else holdout.split,
        controls=tuple(scan.controls for scan in scans if scan.controls) or None,
        trends=tuple(scores.subgroups.findings) or None,
        **task.results.of(scores, gallery).model_dump(mode="json"),
    )
    draw = cache(partial(draw_all, verdict, scores, gallery))
    excluded = {scan.line: scan for scan in holdout.excluded}
    return Evaluation(verdict, scores.tables, scores.details, scores.subgroups, draw, excluded)


def selftest(holdout: Holdout, policy: Policy, report: OnProgress = quietly) -> dict[str, Decision]:
    """The gate's decision on `REFERENCE`, and on each known-bad prediction made from the hold-out."""
    task, patients = holdout.task, list(visits_by_patient(holdout.scans))
    chosen: list[Scan] = []

    def spoil(study: Study) -> Iterable[tuple[str, Prediction | None]]:
        chosen.extend([study.scan] * bool(study.lesions.any()))
        return task.known_bad(Spoiled(study, patients.index(study.scan.patient), chosen[:1] == [study.scan]))

    scans = list(_score(holdout, spoil, policy, report, IN_PROCESS))
    return {name: task.gate.decide(scores) for name, scores in _collect(task, scans, policy, None).items()}


def _predict(
    model: Model, signature: Signature, also_without_ct: bool, study: Study
) -> Iterator[tuple[str, Prediction | Refused]]:
    def predict(inputs: Inputs) -> Prediction | Refused:
        try:
            with naming(study.scan.ct, THE_CT):
                return model.predict(inputs)
        except Refused as refusal:
            return refusal

    inputs = inputs_of(study, signature)
    yield _AS_GIVEN, (as_given := predict(inputs))
    if also_without_ct:
        yield _WITHOUT_CT, predict(replace(inputs, ct=None)) if inputs.ct else as_given


def _score(
    holdout: Holdout,
    predict: _Predict,
    policy: Policy,
    report: OnProgress,
    workers: Workers,
) -> Iterator[_ScoredScan]:
    # A patient at a time: how lesions are numbered depends on all of the visits.
    score_visits = partial(_score_visits, holdout.task_name, predict, policy.limits)
    patients = workers.map(score_visits, list(visits_by_patient(holdout.scans).values()))
    for done, scan in enumerate(chain.from_iterable(patients), 1):
        yield scan
        report(done, len(holdout.scans))


def _score_visits(
    task_name: str, predict: _Predict, limits: Limits, visits: Sequence[Scan]
) -> list[_ScoredScan]:
    task, scored = task_named(task_name), list[_ScoredScan]()
    for study in read_studies(visits, task.columns, automatic=not task.signature.corrected):
        inputs, has_input = inputs_of(study, task.signature), task.signature.corrected or study.nac
        traits = Traits.of(inputs) if has_input else None
        scan = _ScoredScan(
            {}, None, signatures_of(study), traits, study.simulated, study.scan, study.ac.provenance
        )
        scorer = task.scorer(study, limits)
        for name, answer in predict(study):
            prediction = None if isinstance(answer, Refused) else answer
            scan.scores[name] = scorer.score(prediction)
            if name == _AS_GIVEN:
                scan = replace(
                    scan,
                    gallery=scorer.gallery(prediction, scan.scores[name]),
                    details=scorer.details(prediction, scan.scores[name]),
                    failure=None if prediction else Failure(line=study.scan.line, cause=str(answer)),
                    controls=_controls(study, traits, prediction)
                    if traits and prediction and not scored
                    else None,
                )
        scored.append(scan)
    return scored


def _controls(study: Study, traits: Traits, prediction: Prediction) -> Controls | None:
    if prediction.labelling:
        return Controls.of(traits, study.ac)
    finite = np.isfinite(prediction.voxels).all()
    return Controls.of(traits, study.ac.with_array(prediction.voxels), study.ac.array) if finite else None


def _require_references_unit(scores: Scores, folder: Path) -> None:
    """A unit such as kBq/mL shows only against the reference."""
    body = scores.metrics.query("voi == 'body' and status == 'scored'")
    factor = (body["suvmean_pred"] / body["suvmean_ref"]).median()
    if 0 < factor < _SAME_UNIT[0] or factor > _SAME_UNIT[1]:
        likely = "kBq/mL" if factor > 1 else "MBq/mL or a share of the maximum"
        cause = f"its images read {factor:.2g} times the references, so their unit looks like {likely}"
        raise BadInput(folder, cause, "Convert them to SUVbw")


def _collect(
    task: Task, scans: Sequence[_ScoredScan], policy: Policy, training: TrainingRecord | None
) -> dict[str, Scores]:
    overlap = find_overlap([scan.signatures for scan in scans], training)
    details = {"covariates": covariates([one.scan for one in scans], {s.scan.line: s.header for s in scans})}
    return {
        name: replace(
            task.scores.collect([scan.scores[name] for scan in scans], policy.limits, overlap),
            details=details,
        )
        for name in scans[0].scores
    }
