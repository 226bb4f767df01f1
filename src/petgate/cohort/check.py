"""Every problem of a cohort at once: facts are measured of each scan, and a suite judges them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from petgate import hashing
from petgate.cohort.leakage import ImageSignature, image_signature, repeats
from petgate.cohort.manifest import (
    COLUMNS,
    Cohort,
    Problem,
    Scan,
    content_sha256,
    in_time_order,
    likely_identity_of,
    parse_cohort,
    read_cohort,
    visits_by_patient,
)
from petgate.cohort.study import Study, read_lesions, read_organs, read_suv
from petgate.errors import BadInput
from petgate.imaging.body import AIR_HU
from petgate.imaging.labels import Organ
from petgate.imaging.read import on_grid, read_ct, read_labels
from petgate.imaging.volume import Volume, resample
from petgate.outputs import INTERNAL, write_text
from petgate.quantify.agreement import agreement
from petgate.quantify.alignment import lesion_misfit, organ_alignment
from petgate.quantify.outline import appearance, deepening
from petgate.quantify.percist import Conditions, why_not_comparable
from petgate.settings import Record, read_settings
from petgate.workers import OnProgress, quietly, threads

T = TypeVar("T")
Facts = dict[str, Any]

_ERRORS_SHOWN = 3
_CLEARLY_BETTER = 0.02  # in correlation
_MIRROR_ALIKE = 0.9  # as a share of the fit
#: A trunk's median is about 2.5 times its lower quartile. Under the share lie air, and a head rest.
_BRAIN_OVER_FLESH, _AIR_SHARE = 5.0, 0.02
FAULTS = tuple(f"{image}_fault" for image in ("nac", "ac", "ct", "organs", "lesions"))
TEXTS = (*FAULTS, "splits", "not_comparable")
NUMBERS = (
    *(
        "has_ac",
        "has_nac",
        "has_outline",
        "split_count",
        "copy_of_line",
        "simulated_among_real",
        "order_known",
    ),
    *("tissue_suv", "liver_suv", "nac_ac_correlation", "deepening"),
    *("organs_shift_mm", "organs_mirror_gain", "organs_edges_seen", "vague_organs_edges_seen"),
    *("kidney_sides_mm", "lesion_misfit", "diaphragm_mm"),
)


def _splits_by_id(scans: Sequence[Scan]) -> dict[str, dict[str, str]]:
    """The splits that each patient is in, in words. 007 and 7 may be one patient, and so count as one."""
    groups: dict[str, list[Scan]] = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: scan.split or ""):
        groups[likely_identity_of(scan.patient)].append(scan)
    return {
        identity: {
            scan.split: scan.split
            + f" (line {scan.line}, under a like ID)" * (scan.patient != own[0].patient)
            for scan in own
            if scan.split
        }
        for identity, own in groups.items()
    }


def _measure(cohort: Cohort, scans: Sequence[Scan], report: OnProgress) -> pd.DataFrame:
    """A row of facts for each of `scans`, indexed by its line. A fact that cannot be had is left out."""
    rows: dict[int, Facts] = {}
    signatures = []
    with threads() as workers:
        for scan, (facts, images) in zip(scans, workers.map(_measure_scan, scans), strict=True):
            rows[scan.line] = facts
            signatures.append((scan.line, images))
            report(len(rows), len(scans))
    for line, earlier in repeats(signatures).items():
        rows[line]["copy_of_line"] = earlier
    any_real = any(facts.get("simulated") is False for facts in rows.values())
    splits_by_id = _splits_by_id(cohort.scans)
    for first, *others in visits_by_patient(scans).values():
        splits = splits_by_id[likely_identity_of(first.patient)]
        rows[first.line] |= {"splits": " and ".join(splits.values()), "split_count": len(splits)}
        rows[first.line]["simulated_among_real"] = any_real and bool(rows[first.line].get("simulated"))
        rows[first.line]["order_known"] = order_known = in_time_order([first, *others]) is not None
        for later in others if order_known else ():
            before, after = rows[first.line], rows[later.line]
            reasons = why_not_comparable(
                (before.get("liver_sul"), after.get("liver_sul")),
                (before.get("conditions", Conditions()), after.get("conditions", Conditions())),
            )
            after["not_comparable"] = reasons or None
    remedies = [fault.replace("fault", "remedy") for fault in FAULTS]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=[*TEXTS, *remedies, *NUMBERS])
    return table.astype(dict.fromkeys(NUMBERS, float) | dict.fromkeys(TEXTS, object))


def _measure_scan(scan: Scan) -> tuple[Facts, list[ImageSignature]]:
    facts: Facts = {
        "has_ac": scan.ac is not None,
        "has_nac": scan.nac is not None,
        "has_outline": bool(scan.organs or scan.ct or (scan.regions and not scan.nac))
        or scan.split in ("train", "validation"),
    }

    def attempt(image: str, read: Callable[..., T], *arguments: Any) -> T | None:
        if getattr(scan, image) is None or f"{image}_fault" in facts:
            return None
        try:
            return read(*arguments)
        except BadInput as error:
            facts.update({f"{image}_fault": error.cause, f"{image}_remedy": error.remedy})
            return None

    ac, nac = attempt("ac", read_suv, scan, "ac"), attempt("nac", read_suv, scan, "nac")
    ct = attempt("ct", read_ct, scan.ct)
    signatures = [image_signature(image.array) for image in (nac, ac) if image]
    if ac is None:
        attempt("organs", read_labels, scan.organs)
        attempt("lesions", read_labels, scan.lesions)
        return facts, signatures
    nac, ct = nac and attempt("nac", on_grid, nac, ac, scan.nac), ct and resample(ct, ac, outside=AIR_HU)
    facts |= _pet_facts(ac, nac)
    organs = attempt("organs" if scan.organs else "ct", read_organs, scan, ac, ct)
    lesions = attempt("lesions", read_lesions, scan, ac)
    nothing = np.zeros(ac.array.shape, np.uint16)
    organ_map, lesion_map = (nothing if found is None else found for found in (organs, lesions))
    study = Study(scan, ac, nac, organ_map, lesion_map, ct=ct)
    facts["diaphragm_mm"] = abs(study.diaphragm_offset_mm)
    facts["conditions"] = study.conditions
    if study.lesions.any():
        facts["lesion_misfit"] = lesion_misfit(ac.array, study.lesion_parts, study.organs, ac.spacing_mm)
    if organs is not None:
        facts |= _organ_facts(study)
        facts["tissue_suv"] = _besides_brain(facts["tissue_suv"], study)
    return facts, signatures


def _pet_facts(ac: Volume, nac: Volume | None) -> Facts:
    corrected = appearance(ac.array, ac.spacing_mm)
    facts = {"simulated": ac.provenance.simulated, "tissue_suv": corrected.tissue_suv}
    if nac is not None:
        facts["nac_ac_correlation"] = agreement(ac.array.ravel(), nac.array.ravel()).ncc
        facts["deepening"] = deepening(ac.array, nac.array, ac.spacing_mm)
    return facts


def _besides_brain(tissue_suv: float, study: Study) -> float:
    """In a scan of the head the brain passes for the body, and reads far above the flesh around it."""
    body = study.ac.array[::2, ::2, ::2][study.organs[::2, ::2, ::2] > 0]
    body = body[body > _AIR_SHARE * tissue_suv]
    flesh_suv = float(np.percentile(body, 25)) if body.size else tissue_suv
    return flesh_suv if tissue_suv > _BRAIN_OVER_FLESH * flesh_suv else tissue_suv


def _organ_facts(study: Study) -> Facts:
    ac, organs = study.ac, study.organs
    fit = organ_alignment(ac.array, organs, ac.spacing_mm)
    facts = {}
    # A mirrored mask also finds some better shift, and a shifted one a better mirror: name the likelier one.
    if fit.mirrored > fit.shifted:
        facts["organs_mirror_gain"] = fit.mirrored - fit.as_given
    if fit.mirrored < fit.shifted + _CLEARLY_BETTER:
        facts |= {"organs_shift_mm": fit.shift_mm, "organs_edges_seen": fit.edges_seen}
        if fit.mirrored > _MIRROR_ALIKE * fit.as_given:
            facts["vague_organs_edges_seen"] = fit.edges_seen
    liver = ac.array[(organs == Organ.LIVER) & (study.lesions == 0)]
    if liver.size and ac.provenance.tracer in (None, "FDG"):
        facts["liver_suv"] = float(liver.mean())
    if study.sul_per_suv and study.liver_sphere:
        facts["liver_sul"] = study.sul_per_suv * float(ac.array[study.liver_sphere].mean())
    left, right = (np.nonzero(organs == side)[0] for side in (Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT))
    if left.size or right.size:
        midline = np.average(np.arange(len(organs)), weights=np.count_nonzero(organs, axis=(1, 2)))
        left_x, right_x = (side.mean() if side.size else midline for side in (left, right))
        facts["kidney_sides_mm"] = (right_x - left_x) * ac.spacing_mm[0]
    return facts


class _Expectation(Record):
    type: str
    kwargs: dict[str, Any]
    severity: Literal["error", "warning"] = "error"
    file: Literal["nac", "ac", "ct", "organs", "lesions"] | None = None  # the one to blame, if not the CSV
    cause: str  # this and the remedy may quote the scan's facts in braces
    remedy: str


@dataclass(frozen=True)
class CheckReport:
    cohort: Cohort
    errors: list[Problem]
    warnings: list[Problem]


@dataclass(frozen=True)
class CheckedCohort:
    """A cohort in which `check` has found no error. Only `require_checked` makes one."""

    cohort: Cohort


def require_checked(
    path: Path, suite: Path, report: OnProgress = quietly, splits: Collection[str] | None = None
) -> CheckedCohort:
    """The cohort, if `check_cohort` finds no error in it now, or has found none in the very same files.

    Args:
        path, suite, report, splits: As for `check_cohort`. With `splits`, only their rows are returned.

    Raises:
        BadInput: With the first few errors.
    """
    cohort = read_cohort(path)
    scans = cohort.split(*splits or ())
    certificate = _certificate(cohort, scans, suite)
    if not (certificate and certificate.exists()) and (
        errors := check_cohort(path, suite, report, splits).errors
    ):
        causes = "; ".join(
            f"line {one.line} ({one.file.name}): {one.cause}" for one in errors[:_ERRORS_SHOWN]
        )
        cause = f"`petgate check` finds {len(errors)} error{'s' * (len(errors) > 1)} in it: {causes}"
        raise BadInput(
            path, cause, f"{errors[0].remedy}. `petgate check` lists every problem with its remedy"
        )
    return CheckedCohort(Cohort(path, scans if splits else cohort.scans))


def check_cohort(
    path: Path, suite: Path, report: OnProgress = quietly, splits: Collection[str] | None = None
) -> CheckReport:
    """Find every problem of a cohort.

    Args:
        path: A `cohort.csv`.
        suite: The YAML file of expectations.
        report: Told of each scan that has been read.
        splits: If given, the files of other rows are not opened.
    """
    expectations = read_settings(suite, list[_Expectation])
    cohort, errors = parse_cohort(path)
    warnings: list[Problem] = []
    wanted = cohort.split(*splits or ())
    certificate = _certificate(cohort, wanted, suite)  # first, or a file that changes meanwhile would get one
    facts = _measure(cohort, wanted, report)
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
    if certificate and not errors:
        with suppress(BadInput):  # without it, the next command only takes longer
            write_text(certificate, "", INTERNAL)
    return CheckReport(cohort, errors, warnings)


def _certificate(cohort: Cohort, scans: Sequence[Scan], suite: Path) -> Path | None:
    """An empty file in the user's cache, named by the hash of what a check reads, if all of that exists."""
    try:
        read = [content_sha256(scans, COLUMNS), content_sha256(cohort.scans, ("patient", "split"))]
    except BadInput:
        return None
    sha256 = hashing.of_record([read, hashing.of_path(suite), hashing.of_code(__name__)])
    return user_cache_path("petgate") / "checked" / sha256


def _unmet(
    expectations: list[_Expectation], facts: pd.DataFrame, source: Path
) -> Iterator[tuple[_Expectation, int | None]]:
    """Each unmet expectation with each line that fails it, or None if it concerns the whole table."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.exceptions.exceptions import GreatExpectationsError
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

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
