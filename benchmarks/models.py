"""Speed and memory of the attenuation models, on a GPU if there is one.

python benchmarks/models.py inference [--profile paper]    against MONAI's sliding window
python benchmarks/models.py training [--profile demo]      seconds an iteration, for each recipe

Speed does not depend on the weights' values, so the networks of patches are untrained.

`inference` corrects a simulated scan of 192 × 192 × 263 voxels. MONAI's sliding window has the same network
and patches of 72 × 72 × 32, over the whole image; much of the gain comes from leaving out the air. The
paper's overlap is timed on one of its 30 layers of patches, and scaled. On two cores of an AMD EPYC, in under
0.9 GB:

    Seconds                  MONAI, overlap 0.25  The paper's overlap  Slabs  Slabs against those two
    cyclegan, `paper` width  37.7                 714                  10.3   3.7×, 70×
    cyclegan, width 8        8.5                  179                  2.3    3.7×, 78×
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from petgate.device import default_device
from petgate.models.paper.model import PaperModel
from petgate.models.paper.networks import build_generator
from petgate.models.paper.training import fit_preprocessing, train_paper
from petgate.models.physics.model import PhysicsModel
from petgate.models.physics.training import train_physics
from petgate.models.training import Pair, to_device
from petgate.models.weights import SHIPPED_PHYSICS
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

SHAPE, SPACING_MM = (192, 192, 263), (3.65, 3.65, 3.27)
PATCH, PAPER_OVERLAP = (72, 72, 32), (60, 60, 24)
#: The first validation patient. Slabs gain less on a larger one.
PATIENT = (0, 1, 1)


def recipes(profile: str):
    from petgate.workflows.workspace import create_workspace, read_profile, read_recipe

    with tempfile.TemporaryDirectory() as folder:
        workspace = create_workspace(Path(folder), profile)
        found = {
            name: read_recipe(workspace, name).settings for name in ("cyclegan", "unet", "gan", "physics")
        }
        return found, read_profile(workspace).simulation.scanner


def timed(job, repeats: int) -> float:
    """The best of several runs; the first also builds kernels and matrices."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def measure(way: str, recipe, pair: Pair, paper_slices: int) -> tuple[float, float]:
    """Seconds, and this process's peak memory in GB."""
    if way == "physics":
        model = PhysicsModel.pretrained(SHIPPED_PHYSICS)
    else:
        network = to_device(build_generator(recipe), default_device()).eval()
        model = PaperModel(network, replace(recipe, patch=PATCH), fit_preprocessing([pair]))
    if way in ("slabs", "physics"):
        seconds = timed(lambda: model.correct(pair.nac, pair.spacing_mm), 3)
    else:
        from monai.inferers import sliding_window_inference

        # MONAI rounds its stride down, so stay just under the overlap.
        overlap = 0.25 if way == "monai" else tuple(np.divide(PAPER_OVERLAP, PATCH) - 1e-6)
        slices = SHAPE[2] if way == "monai" else paper_slices
        image = model.preprocessing.encode_nac(torch.from_numpy(pair.nac[:, :, :slices]))[None, None]

        def slide() -> None:
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                sliding_window_inference(image.to(default_device()), PATCH, 1, model.network, overlap).cpu()

        seconds = timed(slide, 2) * layers(SHAPE[2]) / layers(slices)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux gives kB


def layers(slices: int) -> int:
    """Of patches, at the paper's overlap."""
    return int(np.ceil((slices - PATCH[2]) / (PATCH[2] - PAPER_OVERLAP[2]))) + 1


def simulated_pair() -> Pair:
    exam = simulate_exam(PATIENT, 1, Scanner(SHAPE[0], SPACING_MM[0], SPACING_MM[2]))
    chosen = np.linspace(0, exam.nac.shape[2] - 1, SHAPE[2]).round().astype(int)
    return Pair(exam.nac[:, :, chosen].copy(), exam.ac[:, :, chosen].copy(), SPACING_MM)


def inference(profile: str, paper_slices: int) -> None:
    found, _ = recipes(profile)
    ways = {
        "monai": "cyclegan, MONAI at overlap 0.25",
        "paper": "cyclegan, the paper's overlap",
        "slabs": "cyclegan, petgate",
        "physics": "physics",
    }
    print(f"{SHAPE} voxels, cyclegan of width {found['cyclegan'].width}, on {default_device()}")
    print(f"{'':34}{'seconds':>9}{'MONAI / this':>14}{'paper / this':>14}{'peak GB':>9}")
    # A process for each, so that peak memory is its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pair = pool.apply(simulated_pair)
        results = {
            way: pool.apply(
                measure, (way, found["physics" if way == "physics" else "cyclegan"], pair, paper_slices)
            )
            for way in ways
        }
    for way, (seconds, peak_gb) in results.items():
        ratios = "".join(f"{results[peer][0] / seconds:14.2f}" for peer in ("monai", "paper"))
        print(f"{ways[way]:34}{seconds:9.2f}{ratios}{peak_gb:9.2f}")


def training(profile: str, iterations: int) -> None:
    found, scanner = recipes(profile)
    exam = simulate_exam(PATIENT, 1, scanner)
    pairs = [Pair(exam.nac, exam.ac, exam.spacing_mm, exam.ct.astype(np.float32), exam.lesions)]
    print(f"The profile {profile}, on {default_device()}\n{'':20}{'seconds an iteration':>22}{'/ unet':>8}")
    seconds = {}
    for name, recipe in found.items():
        marks = []
        options = {"report": lambda done, total, marks=marks: marks.append(time.perf_counter())}
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder, "checkpoint.safetensors")
            if name == "physics":
                recipe = replace(recipe, iterations=iterations)
                train_physics(recipe, pairs, [], 0, checkpoint, SHIPPED_PHYSICS, **options)
            else:
                recipe = replace(recipe, iterations=iterations, paired_only_share=0, pretrained=False)
                train_paper(recipe, pairs, [], 0, checkpoint, **options)
            seconds[name] = np.median(np.diff(marks))
    for name, value in seconds.items():
        print(f"{name:20}{value:22.3f}{value / seconds['unet']:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    inferring, fitting = jobs.add_parser("inference"), jobs.add_parser("training")
    inferring.add_argument("--profile", default="paper", help="sets cyclegan's width")
    inferring.add_argument(
        "--paper-slices",
        type=int,
        default=PATCH[2],
        help="the paper's overlap is timed on so many, and scaled",
    )
    fitting.add_argument("--profile", default="demo")
    fitting.add_argument("--iterations", type=int, default=12)
    arguments = parser.parse_args()
    if arguments.job == "inference":
        inference(arguments.profile, arguments.paper_slices)
    else:
        training(arguments.profile, arguments.iterations)


if __name__ == "__main__":
    main()
