import socket
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import dask
import pieces
import psutil
import pytest
from commands import petgate, run
from distributed import Client
from schedulers import in_this_process

from petgate import hashing
from petgate.errors import BadInput
from petgate.simulation.cohort import Simulation, simulate_cohort
from petgate.simulation.scanner import Scanner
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
    monkeypatch.setattr("petgate.workflows.cluster.clients._PATIENCE_S", 1)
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
    monkeypatch.setattr("petgate.workflows.cluster.clients._PATIENCE_S", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = petgate("simulate", "--profile", "smoke", "--workers", address, cwd=tmp_path)
    assert (result.status, f"{address}: no Dask scheduler answers" in result.text) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_scheduler_without_workers_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("petgate.workflows.cluster.clients._PATIENCE_S", 1)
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
