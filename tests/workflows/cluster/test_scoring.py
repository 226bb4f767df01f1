import phantoms
from commands import petgate
from schedulers import in_this_process

from petgate import hashing
from petgate.models.attenuation.model import AttenuationModel


def evaluations(cwd, *arguments):
    """The files that `evaluate` writes without workers, and with two."""
    with in_this_process(n_workers=2, threads_per_worker=1) as cluster:
        for out, workers in (("here", ()), ("there", ("--workers", cluster.scheduler_address))):
            result = petgate("evaluate", *arguments, "--no-figures", "--out", out, *workers, cwd=cwd)
            assert result.status in (0, 3), result.output
    return hashing.of_files(cwd / "here"), hashing.of_files(cwd / "there")


def test_workers_give_a_model_the_same_verdict_and_a_process_loads_it_once(gated, monkeypatch):
    loaded, load = [], AttenuationModel.load
    monkeypatch.setattr(AttenuationModel, "load", lambda folder: loaded.append(folder) or load(folder))
    here, there = evaluations(gated, "close")
    assert here == there
    assert len(loaded) == 2  # of 10 scans in each run
    assert loaded[1].is_relative_to(gated)
    assert not list(gated.glob(".partial-*"))


def test_workers_score_a_folder_of_predictions_alike_over_visits(tmp_path):
    studies = phantoms.holdout(patients=3, visits=2)
    phantoms.save_cohort(studies[::-1], tmp_path)
    phantoms.save_predictions(
        studies, tmp_path / "mine", lambda image, study: image * (1 + study.scan.line / 100)
    )
    here, there = evaluations(tmp_path, "--cohort", "cohort.csv", "--predictions", "mine")
    assert here == there
    assert len((tmp_path / "there" / "percist.csv").read_text().splitlines()) == 1 + 3
