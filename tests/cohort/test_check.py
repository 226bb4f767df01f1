import shutil
from dataclasses import replace

import numpy as np
import pytest
from commands import petgate
from phantoms import ROOT
from scipy import ndimage

from petgate.cohort.check import check_cohort
from petgate.cohort.manifest import Scan, read_cohort, write_cohort
from petgate.errors import BadInput
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Provenance, Volume
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner

SUITE = ROOT / "evaluation" / "suites" / "cohort.yaml"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean") / "data"
    settings = Simulation(patients={"train": 1, "holdout": 1}, holdout_visits=2, scanner=Scanner(48, 11, 12))
    simulate_cohort(settings, 0, folder)
    return folder


@pytest.fixture
def table(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "data") / "cohort.csv"


def rewrite(path, change, **fields):
    """As another tool would save it: without petgate's marks, but for `simulated`."""
    volume = read_nifti(path)
    write_nifti(
        replace(volume, array=change(volume.array.copy()), provenance=Provenance(True), **fields), path
    )


def with_nan(image):
    image[3, 3, 3] = np.nan
    return image


def swap_pets(scan):
    nac, ac = read_nifti(scan.nac).array, read_nifti(scan.ac).array
    rewrite(scan.nac, lambda _: ac)
    rewrite(scan.ac, lambda _: nac)


def swap_kidneys(organs):
    return np.array([0, 1, 2, 3, 4, 6, 5, 7, 8], np.uint8)[organs]


def widen(organs):
    return ndimage.maximum_filter(organs > 0, (5, 5, 1)).astype(np.uint8)


FAULTS = {
    "missing": (lambda s: s.nac.unlink(), "nac", "no such file"),
    "unreadable": (lambda s: s.ct.write_bytes(s.ct.read_bytes()[:999]), "ct", "cut short"),
    "another shape": (lambda s: rewrite(s.nac, lambda a: a[:, :, 1:]), "nac", "grid"),
    "another place": (
        lambda s: rewrite(s.organs, np.copy, affine=np.diag([11, 11, 12, 1.0])),
        "organs",
        "grid",
    ),
    "NaN": (lambda s: rewrite(s.ac, with_nan), "ac", "not finite"),
    "all zero": (lambda s: rewrite(s.nac, np.zeros_like), "nac", "implausible"),
    "Bq/mL": (lambda s: rewrite(s.ac, lambda a: a * 4000), "ac", "implausible"),
    "kBq/mL": (lambda s: rewrite(s.ac, lambda a: a * 4), "ac", "liver's mean SUV"),
    "a CT as PET": (lambda s: shutil.copy(s.ct, s.ac), "ac", "implausible"),
    "swapped": (swap_pets, "nac", "swapped"),
    "swapped, by the header": (lambda s: shutil.copy(s.ac, s.nac), "nac", "header says corrected"),
    "identical": (lambda s: rewrite(s.nac, lambda _: read_nifti(s.ac).array / 9), "nac", "identical"),
    "mirrored organs": (lambda s: rewrite(s.organs, lambda a: a[::-1]), "organs", "mirrored"),
    "shifted organs": (
        lambda s: rewrite(s.organs, lambda a: ndimage.shift(a, (0, 0, 2), order=0)),
        "organs",
        "shifted",
    ),
    "too wide a body": (lambda s: rewrite(s.organs, widen), "organs", "of another exam"),
    "mirrored lesions": (lambda s: rewrite(s.lesions, lambda a: a[::-1]), "lesions", "mirrored or shifted"),
    "shifted lesions": (lambda s: rewrite(s.lesions, lambda a: np.roll(a, 3, 1)), "lesions", "or shifted"),
    "kidneys": (lambda s: rewrite(s.organs, swap_kidneys), "organs", "kidney are swapped"),
    "unknown label": (lambda s: rewrite(s.organs, lambda a: a * 3), "organs", "holds the label"),
}


def test_a_simulated_cohort_has_no_problem(table):
    result = petgate("check", table, cwd=table.parent)
    assert (result.status, result.output.splitlines()[-1]) == (
        0,
        "Scans: 3. Patients: 2. Errors: 0. Warnings: 0.",
    )


@pytest.mark.parametrize(("spoil", "column", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_on_its_line_and_in_its_file(table, spoil, column, cause):
    scan = read_cohort(table).scans[1]
    spoil(scan)
    errors = check_cohort(table, SUITE).errors
    assert {error.line for error in errors} == {3}
    assert getattr(scan, column) in [error.file for error in errors if cause in error.cause]


def test_every_problem_is_listed_at_once_and_the_status_is_2(table):
    trained, first, later = read_cohort(table).scans
    trained.organs.unlink()
    copy = replace(first, patient="renamed", weight_kg=70_000)
    write_cohort(table, [trained, first, replace(later, patient=later.patient.upper(), split="train"), copy])
    result = petgate("check", "cohort.csv", cwd=table.parent)
    assert result.status == 2
    for cause in (
        "organs.nii.gz: no such file",
        "more than one split",
        "duplicate of the one on line 3",
        "weight_kg",
    ):
        assert cause in result.output


@pytest.mark.parametrize(("gain", "refused"), [(1, False), (12, True)])
def test_the_brain_in_a_scan_of_the_head_is_not_taken_for_a_wrong_unit(tmp_path, gain, refused):
    radius_mm = 5 * np.linalg.norm(np.indices((44, 44, 36)).T - (21.5, 21.5, 17.5), axis=-1).T
    images = {
        "ac": gain * np.select([radius_mm < 70, radius_mm < 85], [7.0, 0.6]),
        "organs": 1 * (radius_mm < 85),
    }
    for column, array in images.items():
        write_nifti(Volume(array.astype(np.float32), np.diag([5, 5, 5, 1.0])), tmp_path / f"{column}.nii")
    write_cohort(tmp_path / "cohort.csv", [Scan("a", **{c: tmp_path / f"{c}.nii" for c in images})])
    causes = [error.cause for error in check_cohort(tmp_path / "cohort.csv", SUITE).errors]
    assert causes == ["typical tissue reads SUV 7.2, which is implausible"] * refused


def test_an_empty_table_is_an_error(table):
    write_cohort(table, [])
    assert [error.cause for error in check_cohort(table, SUITE).errors] == ["the table has no scans"]


def test_a_hold_out_row_needs_an_ac_and_an_outline(table):
    trained, first, later = read_cohort(table).scans
    write_cohort(
        table,
        [
            replace(trained, ct=None, organs=None),
            replace(first, ac=None),
            replace(later, ct=None, organs=None),
        ],
    )
    assert [error.line for error in check_cohort(table, SUITE).errors] == [3, 4]


def test_visits_that_percist_would_not_compare_are_a_warning(table):
    trained, first, later = read_cohort(table).scans
    write_cohort(table, [trained, first, replace(later, uptake_min=120)])
    rewrite(later.ac, lambda image: image * 1.5)
    findings = check_cohort(table, SUITE)
    [warning] = findings.warnings
    assert not findings.errors
    assert "liver SUL" in warning.cause
    assert "uptake time" in warning.cause


@pytest.mark.parametrize(
    ("right", "wrong"), [("column: liver_suv", "column: livre"), ("to_be_null", "to_be_nul")]
)
def test_a_mistyped_suite_is_refused_and_not_passed_over(table, right, wrong):
    suite = table.with_name("suite.yaml")
    suite.write_text(SUITE.read_text().replace(right, wrong))
    with pytest.raises(BadInput, match=r"suite\.yaml: expectation"):
        check_cohort(table, suite)


def test_a_real_exam_is_accepted_from_its_dicom_folders(real_data, tmp_path):
    exam = real_data("acrin-042")
    write_cohort(
        tmp_path / "cohort.csv", [Scan("a", nac=exam / "PET_NAC", ac=exam / "PET_AC", ct=exam / "CT")]
    )
    findings = check_cohort(tmp_path / "cohort.csv", SUITE)
    assert findings.errors == []
    [warning] = findings.warnings
    assert "its diaphragm is 9 mm from the PET's" in warning.cause
