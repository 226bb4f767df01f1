import phantoms
import pytest
from commands import petgate
from evaluations import holdout_in

from petgate.evaluation.harness import selftest
from petgate.evaluation.task import REFERENCE
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner

SHOULD_CATCH = {
    "a 5% gain": "thresholds: body |ME|",
    "errors that cancel across patients": "hidden_errors: body share within 15%",
    "a third of the patients 25% off": "hidden_errors: body share within 15%",
    "blur": "equivalence: lesion CNR difference",
    "clipped peaks": "hidden_errors: lesion worst SUVpeak error",
    "a lung-only bias": "thresholds: lung |ME|",
    "one lesion erased": "hidden_errors: largest erased focus",
    "one focus invented": "hidden_errors: largest invented focus",
    "a faint liver lesion invented": "hidden_errors: most invented lesions in a scan",
    "uptake in the air": "hidden_errors: largest invented focus",
    "a mirror image": "thresholds: liver |ME|",
    "a NaN": "evidence: predictions with non-finite voxels",
    "a missing scan": "evidence: scans without a prediction",
}


@pytest.fixture(scope="module")
def decisions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selftest") / "data"
    simulate_cohort(
        Simulation(patients={"holdout": 10}, holdout_visits=1, scanner=Scanner(64, 8.5, 9)), 0, folder
    )
    return selftest(holdout_in(folder / "cohort.csv"), phantoms.DEFAULT)


def test_the_reference_passes(decisions):
    assert decisions[REFERENCE].verdict == "pass"
    assert decisions.keys() == {REFERENCE, *SHOULD_CATCH}


@pytest.mark.parametrize("case", SHOULD_CATCH)
def test_each_known_bad_case_is_refused_by_the_check_that_should_catch_it(decisions, case):
    assert decisions[case].verdict == "fail"
    assert SHOULD_CATCH[case] in phantoms.failures(decisions[case])


def test_errors_that_cancel_do_get_past_the_mean(decisions):
    for case in ("errors that cancel across patients", "a third of the patients 25% off"):
        assert "thresholds: body |ME|" not in phantoms.failures(decisions[case])


def test_the_command_exposes_a_loose_policy(tmp_path):
    cohort = phantoms.save_cohort(phantoms.holdout(10), tmp_path)
    assert petgate("selftest", "--cohort", cohort, cwd=tmp_path).status == 0
    default = (phantoms.ROOT / "evaluation" / "default.yaml").read_text()
    (tmp_path / "loose.yaml").write_text(
        default.replace("me_percent: 4", "me_percent: 6").replace("db: 30", "db: 25")
    )
    result = petgate("selftest", "--cohort", cohort, "--policy", "loose.yaml", cwd=tmp_path)
    assert result.status == 3
    assert "lets through: a 5% gain" in result.text


def test_too_small_a_hold_out_proves_nothing(tmp_path):
    result = petgate(
        "selftest", "--cohort", phantoms.save_cohort(phantoms.holdout(2), tmp_path), cwd=tmp_path
    )
    assert result.status == 3
    assert "not even the reference passes" in result.text
