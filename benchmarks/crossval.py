"""Leave-one-out over 25 simulated patients: on one worker, on two, without Dask, and with a worker killed.

python benchmarks/crossval.py [ITERATIONS]

It needs two idle cores. The grid is the smoke profile's, and the UNET's budget is tiny. Each time is of the
whole command, in a workspace whose MLflow store exists. The last two runs are not timed, and share the cores.

With 10 iterations, all four runs give the same tables and weights to the byte, and the kill redoes no
finished fold. The command is 1.75 times as fast on two workers as on one (51 s and 89 s). Starting up, about
10 s, is what keeps that from 25/13.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from petgate import hashing
from petgate.registry.store import Store
from petgate.simulation.cohort import simulate_cohort
from petgate.workflows.workspace import create_workspace, read_profile

PATIENTS, KILL_AFTER_FOLDS = 25, 8
PETGATE = Path(sys.executable).with_name("petgate")


@dataclass(frozen=True)
class Run:
    wall_s: float
    folds_a_minute: float  # once every worker has finished one
    command_cpu_s: float  # with the scheduler
    workers_cpu_s: float
    figures: tuple[dict[str, str], ...]


def prepare(root: Path, iterations: int) -> None:
    workspace = create_workspace(root, "smoke")
    patients = {"patients": {"train": PATIENTS, "validation": 1}}
    simulate_cohort(read_profile(workspace).simulation.model_copy(update=patients), 0, workspace.data)
    with workspace.recipe_file("unet").open("a") as recipe:
        recipe.write(f"iterations: {iterations}\n")
    Store(root)


def finished(root: Path) -> dict[Path, float]:
    return {file: file.stat().st_mtime for file in root.glob("results/folds/unet/*/scores-*.json")}


def crossval(original: Path, name: str, workers: int = 0, kill: bool = False) -> Run:
    root = Path(shutil.copytree(original, original.with_name(name)))
    command = [PETGATE, "crossval", "unet", *(["--workers", str(workers)] if workers else [])]
    environment = {name: value for name, value in os.environ.items() if name != "PETGATE_WORKERS"}
    environment["XDG_CACHE_HOME"] = f"{root}-cache"  # or only the first run would check the cohort
    start, before_kill, own_s = time.perf_counter(), {}, 0.0
    process = psutil.Popen(command, cwd=root, env=environment, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.NoSuchProcess):
            own_s = sum(process.cpu_times()[:2])
        if kill and not before_kill and len(done := finished(root)) >= KILL_AFTER_FOLDS:
            max(process.children(), key=lambda child: child.cpu_times().user).kill()
            before_kill = done
        time.sleep(0.1)
    wall_s, (_, status, usage) = time.perf_counter() - start, ended
    assert status == 0
    assert bool(before_kill) == kill
    assert before_kill.items() <= finished(root).items(), "a finished fold was redone"
    ends = sorted(finished(root).values())
    assert len(ends) == PATIENTS
    # From the 2nd fold's end to the 24th's: whole rounds, with one worker or two.
    rate = 60 * (PATIENTS - 3) / (ends[-2] - ends[1])
    results = root / "results"
    weights = {
        str(file.relative_to(results)): hashing.of_path(file) for file in results.rglob("weights.safetensors")
    }
    assert len(weights) == PATIENTS
    figures = hashing.of_files(results / "crossval"), weights
    return Run(wall_s, rate, own_s, usage.ru_utime + usage.ru_stime - own_s, figures)


def main(iterations: int = 10) -> None:
    start = time.perf_counter()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as beside:
        prepare(original := Path(folder, "original"), iterations)
        one, two = crossval(original, "one", 1), crossval(original, "two", 2)
        serial = beside.submit(crossval, original, "serial")
        runs = {
            "one worker": one,
            "two workers": two,
            "one of two killed": crossval(original, "kill", 2, True),
        }
        runs["without Dask"] = serial.result()
    for name, run in runs.items():
        assert run.figures == runs["without Dask"].figures, name
        print(
            f"{name:18} CPU: the command {run.command_cpu_s:5.1f} s, its workers {run.workers_cpu_s:5.1f} s"
        )
    print("Every table, and every fold's weights, are the same to the byte in all four (simulated data).")
    print(
        f"One worker {one.wall_s:.1f} s, two {two.wall_s:.1f} s: {one.wall_s / two.wall_s:.2f} times as fast"
    )
    print(f"Once they have started: {two.folds_a_minute / one.folds_a_minute:.2f} times")
    print(f"This benchmark took {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
