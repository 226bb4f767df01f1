"""`petgate serve` under load on loopback, with a promotion in the middle; and what a request costs.

    python benchmarks/serve.py [--requests 200] [--clients 8] [--queue 6]

A promotion needs two versions that pass the gate. So each applies a known gain to the tests' phantoms, and
also runs the demo's UNET, whose output it multiplies by zero: it passes, and costs what that network costs.
Exits with 1 if a target is missed.

Eight clients send block phantoms of 96×96×120 voxels 200 times to a queue of 6, and `promote` runs after the
hundredth answer. On two shared cores of an AMD EPYC, with one thread for torch:

- Answers that equal `petgate correct` by the version that they name: 200 of 200: 111 by the old champion, 89
  by the new.
- Sent after the promotion, and answered by the old champion: 0.
- Other replies: 218, each a 503 with `Retry-After`.
- `/health`: 113 of 113 answered: median 0.03 s.
- The server's memory: 615 MB over the first 25 answers, 616 MB over the last 25.
- A request, against reading, correcting and writing in one process: 1.05× in CPU time (0.354 s and 0.342 s),
  and 1.05× by the clock; the median of 15 alternating pairs.

With an MLflow store other than SQLite, each request also asks the registry for the champion. On SQLite that
takes 40 ms, and is done only after a write.
"""

import argparse
import gzip
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import httpx
import nibabel as nib
import numpy as np
import psutil
from scipy import ndimage

from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.registry.deployment import Deployment
from petgate.registry.store import Store
from petgate.workflows.workspace import create_workspace

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import phantoms
from commands import petgate
from gated_workspace import STUDIES

PETGATE = Path(sys.executable).with_name("petgate")
NETWORK = """
import torch
from petgate.models.paper.networks import UNet

class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.ballast = gain, UNet(8, 0.5)

    def forward(self, image):
        return torch.asinh(self.gain * torch.sinh(image) ** 2) + 0 * self.ballast(image)

def build(width):
    return Gain(1 + width / 1000)
"""
#: Each version's recipe and its error in thousandths. The second is the better, and is promoted under load.
VERSIONS = {"attenuation/1": ("first", 20), "attenuation/2": ("second", 1)}
MOST_COST, MOST_GROWTH, PAIRS = 1.3, 0.05, 15


@dataclass
class Record:
    answers: list[tuple[float, str]] = field(default_factory=list)  # when it was sent, and who answered
    wrong: list[str] = field(default_factory=list)
    busy: list[float] = field(default_factory=list)
    memory_mb: list[float] = field(default_factory=list)  # after each answer
    health_s: list[float] = field(default_factory=list)
    promoted_at: float = 0.0


def run(*command: object, cwd: Path) -> None:
    result = petgate(*command, cwd=cwd)
    assert result.status == 0, result.output


def build(root: Path, clients: int) -> list[Path]:
    """A workspace with the first version promoted, and a different scan for each client."""
    create_workspace(root, "demo")
    phantoms.save_cohort(STUDIES, root / "data")
    (root / "models/gain.py").write_text(NETWORK)
    for name, width in VERSIONS.values():
        recipe = f"network: gain.py\nobjective: supervised\niterations: 1\nwidth: {width}\n"
        (root / f"models/{name}.yaml").write_text(recipe)
        run("train", name, cwd=root)
        run("evaluate", name, cwd=root)
    run("promote", "first", cwd=root)
    scans = [root / f"scan-{number}.nii.gz" for number in range(clients)]
    for number, path in enumerate(scans):
        nac = STUDIES[number % len(STUDIES)].nac
        array = np.pad(ndimage.zoom(nac.array, (2.5, 2.5, 3), order=0), ((13, 13), (23, 23), (0, 0)))
        noise = np.random.default_rng(number).normal(1, 0.1, array.shape)
        write_nifti(nac.with_array((array * noise).astype(np.float32)), path)
    return scans


def right_answers(root: Path, scans: list[Path]) -> dict[tuple[Path, str], bytes]:
    """The voxels that `petgate correct` writes."""
    answers = {}
    for scan in scans:
        for version in VERSIONS:
            run("correct", scan, "out.nii", "--model", version, cwd=root)
            answers[scan, version] = voxels_of((root / "out.nii").read_bytes())
    assert len(set(answers.values())) == len(answers)
    return answers


def voxels_of(nifti: bytes) -> bytes:
    """With the grid, but without the marks, which say whether the model was the champion."""
    image = nib.Nifti1Image.from_bytes(nifti)
    return image.affine.tobytes() + np.asarray(image.dataobj).tobytes()


@contextmanager
def serving(root: Path, queue: int) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [PETGATE, "serve", "--port", str(port), "--queue", str(queue)]
    with (
        subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    client.get("/health")
                    break
                time.sleep(0.3)
            yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def costs(root: Path, scan: Path, client: httpx.Client, server: psutil.Process) -> dict[str, list[float]]:
    """The bare job in this process and a request to the server, in turns, so that both meet the same load."""
    model = Deployment(Store(root), "attenuation").current().model

    def bare() -> None:
        nac = read_nifti(scan)
        write_nifti(nac.with_array(model.correct(nac.array, nac.spacing_mm)), root / "bare.nii.gz")

    def request() -> None:
        reply = client.post("/v1/correct", files={"scan": scan.read_bytes()}).raise_for_status()
        (root / "served.nii.gz").write_bytes(reply.content)

    def cpu_s() -> float:
        return time.process_time() + sum(server.cpu_times()[:2])

    seconds: dict[str, list[float]] = {}
    for _ in range(1 + PAIRS):
        for job in (bare, request):
            wall, cpu = time.perf_counter(), cpu_s()
            job()
            seconds.setdefault(f"{job.__name__} wall", []).append(time.perf_counter() - wall)
            seconds.setdefault(f"{job.__name__} CPU", []).append(cpu_s() - cpu)
    return {name: times[1:] for name, times in seconds.items()}  # the first pair warms up


def under_load(
    root: Path, scans: list[Path], requests: int, client: httpx.Client, server: psutil.Process
) -> Record:
    record, right, halfway = Record(), right_answers(root, scans), threading.Event()

    def send(number: int) -> None:
        scan = scans[number % len(scans)]
        while True:
            sent = time.monotonic()
            reply = client.post("/v1/correct", files={"scan": scan.read_bytes()})
            if reply.status_code != 503 or "Retry-After" not in reply.headers:
                break
            record.busy.append(sent)
            time.sleep(int(reply.headers["Retry-After"]))
        model = reply.headers.get("Petgate-Model", "")
        if reply.status_code != 200 or voxels_of(gzip.decompress(reply.content)) != right.get((scan, model)):
            record.wrong.append(f"request {number}: {reply.status_code} from {model}")
        record.answers.append((sent, model))
        record.memory_mb.append(server.memory_info().rss / 1e6)
        if len(record.answers) >= requests // 2:
            halfway.set()

    def promote() -> None:
        halfway.wait()
        subprocess.run([PETGATE, "promote", "second"], cwd=root, check=True, capture_output=True)
        record.promoted_at = time.monotonic()

    with ThreadPoolExecutor(1) as operator, ThreadPoolExecutor(len(scans)) as clients:
        promotion, sending = operator.submit(promote), [clients.submit(send, n) for n in range(requests)]
        while not all(one.done() for one in sending):
            start = time.perf_counter()
            if (status := client.get("/health").status_code) != 200:
                record.wrong.append(f"/health: {status}")
            record.health_s.append(time.perf_counter() - start)
            time.sleep(1)
        halfway.set()
    for future in (promotion, *sending):
        future.result()
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--requests", 200), ("--clients", 8), ("--queue", 6)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "workspace")
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):  # where trusted code and checks are remembered
            os.environ[name] = str(Path(scratch, name))
        scans = build(root, arguments.clients)
        print(f"Phantoms of {read_nifti(scans[0]).describe_grid()}")
        with serving(root, arguments.queue) as (client, server):
            seconds = costs(root, scans[0], client, server)
            record = under_load(root, scans, arguments.requests, client, server)

    models = [model for _, model in record.answers]
    stale = sum(sent > record.promoted_at and model != "attenuation/2" for sent, model in record.answers)
    print(f"Answers: {', '.join(f'{models.count(version)} by {version}' for version in VERSIONS)}")
    print(f"Wrong: {len(record.wrong)}; by the old champion after the promotion: {stale}", *record.wrong)
    print(f"503 with Retry-After: {len(record.busy)}")
    waits = record.health_s
    print(f"/health: {len(waits)} calls, median {median(waits):.3f} s, slowest {max(waits):.3f} s")
    eighths = [float(np.median(part)) for part in np.array_split(record.memory_mb, 8)]
    print(f"Server's memory, median of each eighth: {', '.join(f'{mb:.0f}' for mb in eighths)} MB")
    ratios = []
    for clock in ("wall", "CPU"):
        bare, request = seconds[f"bare {clock}"], seconds[f"request {clock}"]
        ratios.append(median(np.divide(request, bare)))
        print(f"{clock}: bare {median(bare):.3f} s, request {median(request):.3f} s, ratio {ratios[-1]:.2f}")
    print(f"This took {sum(os.times()[:4]):.0f} s of CPU")
    grew = eighths[-1] > eighths[0] * (1 + MOST_GROWTH)
    sys.exit(int(bool(record.wrong or stale or grew or max(ratios) > MOST_COST)))


if __name__ == "__main__":
    main()
