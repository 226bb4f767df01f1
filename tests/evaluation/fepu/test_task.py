"""The selftest, the two-fold protocol and the truth's files, on a simulated hold-out."""

from dataclasses import replace

import numpy as np
import pytest
from evaluations import holdout_in
from phantoms import ROOT

from petgate.cohort.manifest import read_cohort
from petgate.cohort.study import read_studies
from petgate.errors import BadInput
from petgate.evaluation.fepu.task import TASK, two_fold
from petgate.evaluation.harness import selftest
from petgate.evaluation.task import REFERENCE
from petgate.imaging.labels import CLASSES
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.models.fepu.features import Example, Features
from petgate.models.fepu.kind import FepuRecipe
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner

POLICY = TASK.gate.read_policy(ROOT / "evaluation" / "fepu.yaml")


@pytest.fixture(scope="module")
def cohort_csv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fepu") / "data"
    simulate_cohort(
        Simulation(patients={"holdout": 12}, holdout_visits=1, scanner=Scanner(48, 11.0, 12.0)), 1, folder
    )
    return folder / "cohort.csv"


def test_the_truth_passes_and_each_known_bad_case_is_refused_by_its_rule(cohort_csv):
    limits = POLICY.limits | {"evidence": POLICY.limits["evidence"] | {"min_regions_per_class": 5}}
    decisions = selftest(holdout_in(cohort_csv, "fepu"), replace(POLICY, limits=limits))
    assert decisions.pop(REFERENCE).verdict == "pass"
    catchers = {
        "all other": "accuracy",
        "kidneys swapped": "accuracy",
        "the heart never found": "balanced accuracy",
        "lesions called organs": "lesions hidden",
        "one lesion a scan lost": "lesions hidden",
        "some of other called a kidney": "other called an organ",
        "a missing scan": "scans without labels",
    }
    assert decisions.keys() == catchers.keys()
    for name, decision in decisions.items():
        assert catchers[name] in [check.name for check in decision.checks if check.outcome == "fail"]


def test_masks_that_cannot_give_the_truth_are_bad_input(cohort_csv, tmp_path):
    def scorer_of(scan):
        [study] = read_studies([scan], TASK.columns)
        return TASK.scorer(study, POLICY.limits)

    scans = read_cohort(cohort_csv).scans
    organs = read_nifti(scans[0].organs)
    with pytest.raises(BadInput, match="label 3"):
        scorer_of(replace(scans[0], regions=scans[0].organs))
    write_nifti(organs.with_array(np.minimum(organs.array, 1)), tmp_path / "body.nii.gz")
    with pytest.raises(BadInput, match="outlines no brain"):
        scorer_of(replace(scans[0], organs=tmp_path / "body.nii.gz"))


@pytest.mark.parametrize(("same_in_all", "least", "most"), [(True, 95, 100), (False, 0, 45)])
def test_two_folds_learn_what_patients_share_and_never_a_patients_own_scans(same_in_all, least, most):
    rng, examples = np.random.default_rng(0), []
    for patient in range(6):
        places = np.repeat(np.arange(6) if same_in_all else np.roll(np.arange(6), patient), 3)
        for _visit in range(2):
            position_mm = 100 * places[:, None] + rng.normal(0, 5, (18, 3))
            statistics = {name: rng.normal(size=(18, 1)) for name in ("shape", "pet")}
            features = Features(position_mm, position_mm, statistics, {"pet": list(rng.random((18, 2, 36)))})
            examples.append(Example(patient, features, [label for label in CLASSES for _ in range(3)]))
    selective = two_fold(examples, FepuRecipe(words=4, costs=(10,), gammas=(4,), least_probability=0))[
        "selective"
    ]
    assert selective.size() == 216
    assert least <= selective.accuracy <= most
