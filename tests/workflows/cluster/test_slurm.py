"""There is no SLURM here: `sbatch` is a stand-in that keeps each script, and runs it on this machine."""

import os
import shlex
import stat
from pathlib import Path

import pytest

from petgate.errors import BadInput
from petgate.workflows.cluster import open_workers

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
