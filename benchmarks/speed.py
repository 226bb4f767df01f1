"""Seconds and peak memory of every command, the Python API and the HTTP routes, as one table.

python benchmarks/speed.py WORKSPACE [PART ...] [--against WORKSPACE] [--inputs FOLDER]

WORKSPACE has run `petgate demo`, and is copied first. `--against` is a clone of another commit after its own
`make demo`, whose `correct` and `label` are timed in turn with these. All parts take about 20 minutes.

Each time is by the clock, the median of up to five runs. The scans are of simulated patients who are in no
cohort, resampled to each grid with new noise. A cohort of 500 is 10 coarse exams with 50 draws of noise.
"""

import argparse
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

BIN = Path(sys.executable).parent
#: Each grid's shape and voxels in mm; and its CT's.
GRIDS = {
    "small": (((96, 96, 150), (5.5, 5.5, 6.5)),) * 2,
    "paper": (((192, 192, 298), (3.65, 3.65, 3.27)), ((512, 512, 325), (0.98, 0.98, 3.0))),
    "total-body": (((440, 440, 645), (1.65, 1.65, 1.645)), ((512, 512, 353), (1.52, 1.52, 3.0))),
}
COHORTS = 50, 500
ANY_SCAN = "--allow-unvalidated"  # the demo's models have seen only its own grid


def write_inputs(folder):
    import numpy as np
    from scipy import ndimage

    from petgate.cohort.manifest import read_cohort, write_cohort
    from petgate.imaging.nifti import read_nifti, write_nifti
    from petgate.imaging.volume import Provenance, Volume
    from petgate.simulation.cohort import Simulation, simulate_cohort
    from petgate.simulation.exam import simulate_exam
    from petgate.tomography.scanner import Scanner

    random = np.random.default_rng(0)
    exam = simulate_exam((2027, 1), 1, Scanner(96, 5.5, 6.5, tof_ps=380))
    for grid, (pet, ct) in GRIDS.items():
        for name, (shape, spacing_mm) in (("nac", pet), ("ac", pet), ("ct", ct)):
            image, steps = getattr(exam, name).astype(np.float32), np.divide(spacing_mm, exam.spacing_mm)
            start = (np.array(image.shape) - 1 - (np.array(shape) - 1) * steps) / 2
            image = ndimage.affine_transform(image, steps, start, shape, order=1, cval=-1000 * (name == "ct"))
            noise = random.standard_normal(shape, np.float32)
            image = (image + 10 * noise).astype(np.int16) if name == "ct" else image * (1 + 0.02 * noise)
            affine = np.diag([*spacing_mm, 1.0])
            affine[:3, 3] = -(np.array(shape) - 1) / 2 * spacing_mm
            header = Provenance(simulated=True, tof=True)
            write_nifti(Volume(image, affine, header), folder / grid / f"{name}.nii.gz")
    simulate_cohort(
        Simulation(patients={"holdout": 10}, holdout_visits=1, scanner=Scanner(40, 14, 14)),
        2027,
        folder / "exams",
    )
    exams, scans = read_cohort(folder / "exams/cohort.csv").scans, []
    for number in range(max(COHORTS)):
        scan, paths = (
            exams[number % len(exams)],
            {name: folder / name / f"{number}_1.nii.gz" for name in ("nac", "ac")},
        )
        for name, path in paths.items():
            pet = read_nifti(getattr(scan, name))
            write_nifti(
                pet.with_array(pet.array * np.float32(random.lognormal(0, 0.15, pet.array.shape))), path
            )
        scans.append(replace(scan, patient=str(number), **paths))
    for size in COHORTS:
        (folder / f"nac-{size}").mkdir()
        for scan in scans[:size]:
            (folder / f"nac-{size}" / scan.nac.name).symlink_to(scan.nac)
        write_cohort(folder / f"{size}.csv", scans[:size])


def once(root, words, statuses=(0, 3)):
    """Seconds, and peak gigabytes."""
    own = root / ".venv/bin" if (root / ".venv").exists() else BIN
    environment = os.environ | {"PATH": f"{own}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, words)), cwd=root, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert os.waitstatus_to_exitcode(status) in statuses, log.read()
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def timed(root, *words, statuses=(0, 3)):
    runs = [once(root, words, statuses)]
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 6:
        runs.append(once(root, words, statuses))
    return median(seconds for seconds, _ in runs), runs[-1][1]


def row(name, found, base=None, base_name=""):
    memory = f"{found[1]:.2f}" if found[1] else ""
    ratio = (
        f"{found[0] / base[0]:.2f}× {base_name} ({base[0]:.2f} s{f', {base[1]:.2f} GB' * (base[1] > 0.3)})"
        if base
        else ""
    )
    print(f"| {name} | {found[0]:.2f} | {memory} | {ratio} |", flush=True)
    return found


def start_up(root, inputs, against):
    base = timed(root, "python", "-c", "import typer")
    for words in ("--help", "--version", "correct mistyped out.nii.gz"):
        row(f"`{words}`", timed(root, "petgate", *words.split(), statuses=(0, 2)), base, "`import typer`")


def registry(root, inputs, against):
    base = timed(root, "python", "-c", "import mlflow")
    for words in (
        "models",
        "history",
        "compare",
        "promote unet",
        "rollback attenuation",
        "trust unet",
        "monitor",
    ):
        row(f"`{words}`", timed(root, "petgate", *words.split()), base, "`import mlflow`")


def pipeline(root, inputs, against):
    once(root, ["dvc", "repro"])
    row(
        "`dvc repro`, nothing to do",
        timed(root, "dvc", "repro"),
        timed(root, "dvc", "status"),
        "`dvc status`",
    )


def others(root, inputs, against):
    for words in (
        "init new",
        "simulate --profile smoke --out exams",
        "check",
        "register unet",
        "report unet --out paper",
        "fetch",
    ):
        row(f"`{words}`", once(root, ["petgate", *words.split()]))
    few = "--cohort", inputs / "exams/cohort.csv"
    row("`selftest`, 10 coarse scans", once(root, ["petgate", "selftest", *few]))
    row("`import`, 10 coarse scans", once(root / "new", ["petgate", "import", few[1]]))


def applying(task, folder, out="out.nii.gz"):
    if task == "label":
        return (
            "petgate",
            "label",
            folder / "ac.nii.gz",
            f"labels-{out}",
            "--ct",
            folder / "ct.nii.gz",
            ANY_SCAN,
        )
    return "petgate", "correct", folder / "nac.nii.gz", out, "--model", task, ANY_SCAN


def on_each_grid(name, task, root, inputs, against):
    smaller = None
    for grid in GRIDS:
        found = timed(root, *applying(task, inputs / grid, f"{task}-{grid}.nii.gz"), statuses=(0,))
        if against and grid == "paper":
            theirs = timed(against, *applying(task, inputs / grid, "speed.nii.gz"), statuses=(0,))
            row(f"{name}, {grid}", found, theirs, "the other commit")
        else:
            row(f"{name}, {grid}", found, smaller if grid == "total-body" else None, "a tenth of the voxels")
        smaller = found


def correct(root, inputs, against):
    for model in ("physics", "unet"):
        on_each_grid(f"`correct` with {model}", model, root, inputs, against)


def label(root, inputs, against):
    on_each_grid("`label`", "label", root, inputs, against)


def busy(root, inputs, against):
    jobs = {"`train unet`": ("petgate", "train", "unet", "--no-register")}
    jobs["`correct` with physics, small"] = applying("physics", inputs / "small")
    for name, words in jobs.items():
        alone = timed(root, *words)
        with running(root, sys.executable, "-c", "while True: pass"):
            row(f"{name}, beside a busy process", timed(root, *words), alone, "alone")


def cohorts(root, inputs, against):
    """`check` comes first, so the others find its certificate."""
    for name, words in {
        "`check`": "check {0}/{1}.csv",
        "`evaluate --predictions`": "evaluate --cohort {0}/{1}.csv --predictions {0}/ac --out out",
        "`correct --batch` with unet": "correct --batch {0}/nac-{1} batch-{1} --model unet " + ANY_SCAN,
    }.items():
        few, many = (
            once(root, ["petgate", *(word.format(inputs, size) for word in words.split())])
            for size in COHORTS
        )
        row(f"{name}, {COHORTS[1]} coarse scans", many, few, f"{COHORTS[0]} scans")


_API = """
import sys, time, petgate, nibabel, numpy
model, folder = petgate.load_model(sys.argv[1]), sys.argv[2]
for _ in range(2):
    start = time.perf_counter()
    if sys.argv[1] == "fepu":
        model.label(f"{folder}/ac.nii.gz", ct=f"{folder}/ct.nii.gz", allow_unvalidated=True)
    else:
        model.correct(f"{folder}/nac.nii.gz", allow_unvalidated=True)
print(time.perf_counter() - start, file=open("seconds", "w"))
"""


def api(root, inputs, against):
    for model, method in (("unet", "correct"), ("fepu", "label")):
        for grid in GRIDS:
            _, memory = once(root, ["python", "-c", _API, model, inputs / grid])
            row(
                f"API `.{method}` with {model}, {grid}, once loaded",
                (float((root / "seconds").read_text()), memory),
            )


def http(root, inputs, against):
    import httpx

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}", transport=httpx.HTTPTransport(retries=8), timeout=600
    )
    with running(root, BIN / "petgate", "serve", "--port", str(port), "--model", "unet", ANY_SCAN):
        client.get("/health")
        for route in ("/health", "/v1/models"):
            row(f"`GET {route}`", (client.get(route).raise_for_status().elapsed.total_seconds(), 0))
        for route, fields in (("correct", {"scan": "nac"}), ("label", {"scan": "ac", "ct": "ct"})):
            for grid in GRIDS:
                files = {
                    field: (inputs / grid / f"{name}.nii.gz").read_bytes() for field, name in fields.items()
                }
                reply = client.post(f"/v1/{route}", files=files).raise_for_status()
                row(f"`POST /v1/{route}`, {grid}", (reply.elapsed.total_seconds(), 0))


@contextmanager
def running(root, *words):
    with subprocess.Popen(words, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


PARTS = {
    part.__name__: part
    for part in (start_up, pipeline, registry, others, correct, label, busy, cohorts, api, http)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--against", type=Path)
    parser.add_argument("--inputs", type=Path, help="Keeps the scans for another run.")
    given = parser.parse_args()
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DVC_NO_ANALYTICS="1")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = (given.inputs or Path(scratch, "inputs")).absolute()
        if not (inputs / f"{COHORTS[-1]}.csv").exists():
            # In another process, since a child's peak memory starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(write_inputs, [inputs])
        root = shutil.copytree(
            given.workspace, Path(scratch, "workspace"), ignore=shutil.ignore_patterns(".venv")
        )
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        once(root, ["petgate", "history"])  # which follows the move
        print("| | Seconds | GB | Ratio |\n|---|---|---|---|")
        for part in given.parts:
            PARTS[part](root, inputs, given.against and given.against.absolute())


if __name__ == "__main__":
    main()
