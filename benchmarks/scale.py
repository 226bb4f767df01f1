"""CPU time and peak memory of `check` and `evaluate`, on the demo's 30 hold-out scans and on 300.

python benchmarks/scale.py [RECIPE ...]

The default, unet, takes 2 minutes of one core; fepu adds 3.
To be quick, the grid is coarse (14 mm), and the 300 are 30 simulated exams with ten draws of added noise.
Starting up is then much of a command, so 3 scans are run too: that shows what each further scan costs.
`evaluate` checks its cohort first, unless the user's cache holds a pass. Here it never does.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

PETGATE = Path(sys.executable).with_name("petgate")
SIZES = FEW, DEMO, MANY = 3, 30, 300


def prepare(root: Path, recipes: list[str]) -> None:
    import numpy as np

    from petgate.cohort.manifest import read_cohort, write_cohort
    from petgate.imaging.nifti import write_nifti
    from petgate.imaging.read import read_pet
    from petgate.simulation.cohort import Simulation, simulate_cohort
    from petgate.tomography.scanner import Scanner
    from petgate.workflows.stages import register_recipe, train_recipe
    from petgate.workflows.workspace import create_workspace

    workspace, random = create_workspace(root, "smoke"), np.random.default_rng(0)
    settings = Simulation(patients={"train": 4, "holdout": 10}, holdout_visits=3, scanner=Scanner(40, 14, 14))
    simulate_cohort(settings, 0, workspace.data)
    for recipe in recipes:
        train_recipe(workspace, recipe)
        register_recipe(workspace, recipe)
    scans = []
    for draw in range(MANY // DEMO):
        for scan in read_cohort(workspace.cohort_csv).split("holdout"):
            paths = {column: root / "more" / f"{len(scans)}-{column}.nii.gz" for column in ("nac", "ac")}
            for column, path in paths.items():
                pet = read_pet(getattr(scan, column))
                noise = random.lognormal(0, 0.15, pet.array.shape).astype(np.float32)
                write_nifti(pet.with_array(pet.array * noise), path)
            scans.append(replace(scan, patient=f"{scan.patient}-{draw}", **paths))
    for size in SIZES:
        write_cohort(root / f"{size}.csv", scans[:size])


def measure(root: Path, command: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    # Only petgate's part of the cache: Matplotlib would otherwise list its fonts again.
    shutil.rmtree(root.with_name("cache") / "petgate", ignore_errors=True)
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([PETGATE, *command.split()], cwd=root, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert os.waitstatus_to_exitcode(status) in (0, 3), log.read()  # 3: these models do not pass
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(recipes: list[str]) -> None:
    for name in ("MLFLOW_TRACKING_URI", "PETGATE_WORKERS"):
        os.environ.pop(name, None)
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        root, os.environ["XDG_CACHE_HOME"] = Path(folder, "workspace"), str(Path(folder, "cache"))
        # In another process, since a child's peak memory starts from its parent's.
        preparing = multiprocessing.get_context("spawn").Process(target=prepare, args=(root, recipes))
        preparing.start()
        preparing.join()
        assert preparing.exitcode == 0
        for command in ("check {}.csv", *(f"evaluate {r} --cohort {{}}.csv --out out" for r in recipes)):
            (few_s, _), (demo_s, demo_mb), (many_s, many_mb) = (
                measure(root, command.format(size)) for size in SIZES
            )
            print(
                f"{command.split(' --')[0].removesuffix(' {}.csv')}, {DEMO} and {MANY} simulated scans\n"
                f"  CPU: {demo_s:.1f} and {many_s:.1f} s, {many_s / demo_s:.1f} times; a further scan takes "
                f"{(demo_s - few_s) / (DEMO - FEW):.3f} s, then {(many_s - demo_s) / (MANY - DEMO):.3f} s\n"
                f"  memory: {demo_mb:.0f} and {many_mb:.0f} MB, {many_mb / demo_mb:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["unet"])
