"""A full disk, a second command and a kill end in a message, and leave the truth behind."""

import resource
import sys
import time

from commands import petgate, run, start

from petgate.registry.store import Store

SLOW = "network: unet\nobjective: supervised\npatch: [16, 16, 8]\niterations: 1000000\ncheckpoint_every: 1\n"


def test_a_disk_that_fills_during_training_is_named(gated):
    (gated / "models/slow.yaml").write_text(SLOW)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    with start("petgate", "train", "slow", cwd=gated, preexec_fn=no_room) as process:
        output, _ = process.communicate(timeout=300)
    assert (process.returncode, "Traceback" in output, "free space" in output) == (2, False, True), output


def test_a_second_training_of_one_recipe_is_told_to_wait(gated):
    (gated / "models/slow.yaml").write_text(SLOW)
    processes = [start("petgate", "train", "slow", cwd=gated)]
    try:
        while not list(gated.glob("results/checkpoints/slow/*.safetensors")):
            assert processes[0].poll() is None, processes[0].stdout.read()
            time.sleep(0.1)
        processes.append(second := start("petgate", "train", "slow", cwd=gated))
        output, _ = second.communicate(timeout=90)
        assert (second.returncode, "another command is training this recipe" in output) == (2, True)
        assert processes[0].poll() is None
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_a_killed_registration_leaves_no_run_that_seems_to_be_running(gated):
    recipe = gated / "models/exact.yaml"
    recipe.write_text(recipe.read_text().replace("width: 1", "width: 2"))
    assert petgate("train", "exact", "--no-register", cwd=gated).status == 0
    dies = "import mlflow.pyfunc, os; mlflow.pyfunc.save_model = lambda *a, **k: os.kill(os.getpid(), 9)"
    script = f"{dies}; from petgate.cli.main import main; main()"
    assert run(sys.executable, "-c", script, "register", "exact", cwd=gated).status == -9
    client = Store(gated).client
    runs = client.search_runs([client.get_experiment_by_name("attenuation").experiment_id])
    assert sorted(one.info.status for one in runs) == ["FINISHED"] * 3 + ["KILLED"]
    assert "attenuation/4" in petgate("register", "exact", cwd=gated).text
