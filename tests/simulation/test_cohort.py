import nibabel as nib
import pytest

from petgate import hashing
from petgate.cohort.manifest import read_cohort
from petgate.errors import BadInput
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner

TINY = Simulation(patients={"train": 1, "holdout": 1}, holdout_visits=2, scanner=Scanner(32, 17, 18))


def test_a_seed_gives_one_cohort_and_every_file_says_that_it_is_simulated(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        simulate_cohort(TINY, seed, tmp_path / name)
    scans = read_cohort(tmp_path / "a" / "cohort.csv").scans
    assert [(scan.split, scan.visit) for scan in scans] == [
        ("train", "1"),
        ("holdout", "1"),
        ("holdout", "2"),
    ]
    assert all(b"simulated" in nib.load(file).header["descrip"].item() for file in tmp_path.rglob("*.gz"))
    assert (
        hashing.of_path(tmp_path / "a") == hashing.of_path(tmp_path / "b") != hashing.of_path(tmp_path / "c")
    )


def test_it_replaces_its_own_cohort_whole(tmp_path):
    simulate_cohort(TINY, 1, tmp_path / "data")
    simulate_cohort(TINY, 2, tmp_path / "data")
    assert {path.name for path in (tmp_path / "data").glob("sim*-*")} == {"sim2-t01", "sim2-h01"}


@pytest.mark.parametrize("name", ["mine.nii.gz", "cohort.csv", "sim1-t01/1/ac.nii.gz"])
def test_it_never_overwrites_what_a_user_put_or_changed(tmp_path, name):
    simulate_cohort(TINY, 1, tmp_path / "data")
    (tmp_path / "data" / name).write_text("mine")
    before = hashing.of_path(tmp_path)
    with pytest.raises(BadInput, match="did not write this file"):
        simulate_cohort(TINY, 2, tmp_path / "data")
    assert hashing.of_path(tmp_path) == before


def test_an_interrupted_run_leaves_nothing(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_cohort(TINY, 1, tmp_path / "data", interrupt)
    assert list(tmp_path.iterdir()) == []


def test_a_field_of_view_that_would_cut_patients_is_refused_with_the_settings():
    with pytest.raises(ValueError, match="field of view"):
        Simulation(patients={"train": 1}, holdout_visits=1, scanner=Scanner(32, 4, 4))
