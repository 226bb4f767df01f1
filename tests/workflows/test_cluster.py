import os
import shlex
import socket
import stat
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import phantoms
import pieces
import psutil
import pytest
from commands import petgate, run
from distributed import Client
from schedulers import in_this_process

from petgate import hashing
from petgate.errors import BadInput
from petgate.models.paper.model import PaperModel
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.tomography.scanner import Scanner
from petgate.workflows.cluster import open_workers


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with open_workers("2", tmp_path_factory.mktemp("two") / "out") as workers:
        yield workers


def test_results_come_in_order_though_the_first_is_the_slowest(two):
    assert list(two.map(pieces.square_late, range(6))) == [0, 1, 4, 9, 16, 25]


def test_a_local_cluster_listens_on_loopback_alone_and_admits_nobody_else(two):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c.laddr for process in family for c in process.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    with pytest.raises(OSError, match=r"reset|closed|Timed out"):
        Client(two.client.scheduler.address.replace("tls:", "tcp:"), timeout=0.5, set_as_default=False)


def test_a_simulated_cohort_is_the_same_to_the_byte_on_workers(two, tmp_path):
    tiny = Simulation(patients={"train": 1, "holdout": 1}, holdout_visits=2, scanner=Scanner(32, 17, 18))
    simulate_cohort(tiny, 3, tmp_path / "here")
    simulate_cohort(tiny, 3, tmp_path / "there", open_workers=partial(nullcontext, two))
    assert hashing.of_files(tmp_path / "there") == hashing.of_files(tmp_path / "here")


def test_bad_input_on_a_worker_is_raised_here_and_is_in_no_log(two):
    with pytest.raises(BadInput, match=r"^Smith\.nii: it is upside down\. Turn it over\.$"):
        list(two.map(pieces.refuse, ["Smith.nii"]))
    assert "Smith" not in str([two.client.get_worker_logs(), two.client.get_scheduler_logs()])


@pytest.mark.parametrize(
    ("field", "message"), [("code_sha256", "other petgate code"), ("scratch", "cannot see it")]
)
def test_a_worker_with_other_code_or_another_disk_is_refused(two, tmp_path, field, message):
    strange = replace(two, sender=replace(two.sender, **{field: tmp_path / "absent"}))
    with pytest.raises(BadInput, match=message):
        list(strange.map(pieces.square_late, [1]))


def test_a_relative_path_means_on_a_worker_what_it_means_to_the_command(two, tmp_path):
    (tmp_path / "note").write_text("here")
    moved = replace(two, sender=replace(two.sender, current_folder=tmp_path))
    assert list(moved.map(pieces.read, ["note"])) == ["here"]


def test_the_piece_of_a_killed_worker_is_done_by_another(two, tmp_path):
    (tmp_path / "safe").touch()
    assert list(two.map(pieces.die_once, [tmp_path / "fatal", tmp_path / "safe"])) == ["fatal", "safe"]


def test_threads_of_an_existing_schedulers_worker_take_turns_and_it_is_left_running(tmp_path):
    with in_this_process(n_workers=1, threads_per_worker=3) as cluster:
        with open_workers(cluster.scheduler_address, tmp_path / "out") as workers:
            assert all(workers.map(pieces.alone, [tmp_path / f"running-{n}" for n in range(3)]))
        assert len(cluster.scheduler.workers) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_scheduler_that_is_lost_ends_the_job_with_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr("petgate.workflows.cluster._PATIENCE_S", 1)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        in_this_process(n_workers=1, threads_per_worker=1) as cluster,
        open_workers(cluster.scheduler_address, tmp_path / "out") as workers,
    ):
        results = workers.map(pieces.square_late, [0] * 20)
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(BadInput, match="scheduler was lost"):
            list(results)


def test_an_address_where_nothing_answers_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("petgate.workflows.cluster._PATIENCE_S", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = petgate("simulate", "--profile", "smoke", "--workers", address, cwd=tmp_path)
    assert (result.status, f"{address}: no Dask scheduler answers" in result.text) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_scheduler_without_workers_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("petgate.workflows.cluster._PATIENCE_S", 1)
    with in_this_process(n_workers=0) as cluster:
        monkeypatch.setenv("PETGATE_WORKERS", cluster.scheduler_address)
        result = petgate("simulate", "--profile", "smoke", cwd=tmp_path)
    assert (result.status, "it has no workers" in result.text) == (2, True)


@pytest.mark.parametrize("where", ["0", "-1", "9999", "two", "٢", "node:8786", "http://node:8786", "slurm"])
def test_a_place_that_makes_no_sense_is_bad_input(tmp_path, where):
    with pytest.raises(BadInput, match="neither how many nor where"):
        open_workers(where, tmp_path / "out")


def test_dask_is_not_imported_unless_it_is_asked_for(tmp_path):
    program = (
        "import sys, pathlib, petgate.cli.main, petgate.workflows.cluster as c\n"
        "with c.open_workers(None, pathlib.Path('out')) as workers:\n"
        "    print(list(workers.map(abs, [-1])), 'dask' in sys.modules)"
    )
    assert run(sys.executable, "-c", program, cwd=tmp_path).text == "[1] False"


def evaluations(cwd, *arguments):
    """The files that `evaluate` writes without workers, and with two."""
    with in_this_process(n_workers=2, threads_per_worker=1) as cluster:
        for out, workers in (("here", ()), ("there", ("--workers", cluster.scheduler_address))):
            result = petgate("evaluate", *arguments, "--no-figures", "--out", out, *workers, cwd=cwd)
            assert result.status in (0, 3), result.output
    return hashing.of_files(cwd / "here"), hashing.of_files(cwd / "there")


def test_workers_give_a_model_the_same_verdict_and_a_process_loads_it_once(gated, monkeypatch):
    loaded, load = [], PaperModel.load
    monkeypatch.setattr(PaperModel, "load", lambda folder: loaded.append(folder) or load(folder))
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


#: There is no SLURM here: `sbatch` is a stand-in that keeps each script, and runs it on this machine.
SBATCH = """#!/bin/sh
here=$(dirname "$0")
if [ "$1" = --test-only ]; then
    cat > "$here/tried.sh"
    if grep -q -e '-p nowhere' "$here/tried.sh"; then echo 'sbatch: error: invalid partition' >&2; exit 1; fi
else
    script=$(mktemp "$here/job.XXXXXX")
    sed 's/^[^#].* -m distributed/exec &/' "$1" > "$script"
    bash "$script" > "$script.log" 2>&1 &
    echo "Submitted batch job $!"
fi
"""
SCANCEL = '#!/bin/sh\nkill "$1" 2> /dev/null || true\n'


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name, text in (("sbatch", SBATCH), ("scancel", SCANCEL)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(text):
        (tmp_path / "slurm.yaml").write_text(f"interface: lo\n{text}")
        return str(tmp_path / "slurm.yaml")

    return write


def script_of(file, gpu):
    with open_workers(file, Path(file).with_name("out"), gpu):
        return Path(file).with_name("tried.sh").read_text().splitlines()


def test_a_job_is_one_worker_of_one_thread_with_one_gpu(settings):
    file = settings(
        "jobs: 25\npartition: gpu\naccount: pet\nhours: 36\nmemory_gb: 48\n"
        "directives: [--qos=long]\nsetup: [module load cuda]\n"
    )
    lines = script_of(file, gpu=True)
    directives = {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")}
    assert {"-p gpu", "-A pet", "-n 1", "-t 36:00:00", "--mem=48G", "--gres=gpu:1", "--qos=long"} < directives
    command = shlex.split(lines[-1])
    assert lines[-2] == "module load cuda"
    assert command[3].startswith("tls://")
    assert command[command.index("--nthreads") + 1] == "1"
    assert "--nworkers" not in command


def test_work_that_has_no_use_for_a_gpu_asks_for_none(settings):
    assert not [line for line in script_of(settings("jobs: 1"), gpu=False) if "gres" in line]


def test_the_script_starts_a_worker_that_does_the_work_under_a_private_key(settings, tmp_path):
    with open_workers(settings("jobs: 1"), tmp_path / "out") as workers:
        assert list(workers.map(abs, [-1, -2, -3])) == [1, 2, 3]
        keys = list((tmp_path / ".petgate" / "slurm").glob(".dask*"))
        assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert len(list(tmp_path.glob("job.*.log"))) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs: 1\npartition: nowhere", "SLURM refuses the job .*invalid partition"),
        ("jobs: 1\nqueue: gpu", "queue is not a known key"),
        ('jobs: 1\naccount: "a\\nrm x"', "account: String should match"),
        ("jobs: 1\nfolder: two words", "cannot name"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_submitted(settings, tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        script_of(settings(text), gpu=True)
    assert not list(tmp_path.glob("job.*"))


def test_without_slurm_the_message_says_so(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    with pytest.raises(BadInput, match="sbatch: this program is not installed"):
        script_of(settings("jobs: 1"), gpu=True)
