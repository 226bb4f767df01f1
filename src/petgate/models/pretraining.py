"""Pretraining a recipe of any kind, on simulated patients and scanners of every sort."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file, save
from torch import nn

from petgate import hashing
from petgate.errors import BadInput
from petgate.models.model import Curves
from petgate.models.training import Pair
from petgate.models.weights import PRETRAINED_WEIGHTS, read_patients, save_pretrained
from petgate.outputs import INTERNAL, require_replaceable, writing
from petgate.quantify.outline import Spacing, appearance
from petgate.simulation.pretraining import pretraining_exam, pretraining_id, pretraining_scanner
from petgate.workers import OnProgress

# Pretraining runs on GPU nodes, which have no nibabel or pydantic.
if TYPE_CHECKING:
    from petgate.models.lineage import Recipe

#: A scan gives a slab of the `physics` network.
_SLICES, _SLICE_MM = 32, 6.5
_VALIDATION_SHARE = 0.007
_SCANS_FOR_DOMAIN = 300


@dataclass(frozen=True)
class PretrainingJob:
    """A number that is None is the kind's own default."""

    recipe: "Recipe"
    out: Path
    spacing_mm: Spacing  # of the profile's scanner, for a network that learns one voxel size
    report: OnProgress
    patients: int | None = None
    iterations: int | None = None
    anatomy_iterations: int | None = None
    start: Path | None = None  # weights to go on from
    first: int | None = None  # the first patient's number; otherwise the next after those of `start`
    scans: Path | None = None  # a folder in which simulated scans are kept, for other runs

    def numbers(self, default: int) -> range:
        """Of its patients."""
        first = self.first or 1 + max(
            (int(name.split("-p")[1]) for name in read_patients(self.start)), default=0
        )
        return range(first, first + (self.patients or default))

    def split(self, default: int) -> tuple[range, range]:
        """Those numbers, as the ones to learn from and the ones for validation."""
        numbers = self.numbers(default)
        held_back = round(_VALIDATION_SHARE * len(numbers))
        return numbers[held_back:], numbers[:held_back]

    def scan(self, number: int) -> Pair:
        """A short scan of that patient, on the scanner `pretraining_scanner(number)`."""
        file = self.scans and self.scans / _simulator_sha256()[:16] / f"{number}.safetensors"
        if file and file.exists():
            images = load_file(file)
        else:
            exam = pretraining_exam(number, _SLICES, _SLICE_MM)
            images = {
                "nac": exam.nac.astype(np.float16),
                "ac": exam.ac.astype(np.float16),
                "ct": exam.ct,
                "lesions": exam.lesions,
            }
            if file:
                with writing(file, INTERNAL) as staged:
                    staged.write_bytes(save(images))
        nac, ac, ct_hu = (images[name].astype(np.float32) for name in ("nac", "ac", "ct"))
        return Pair(nac, ac, pretraining_scanner(number).spacing_mm, ct_hu, images["lesions"])

    def traits(self, numbers: range) -> list[dict[str, Any]]:
        """Of a sample of these patients' NACs, as `deploy_pretrained` reads them."""
        sample = []
        for number in numbers[:: -(-len(numbers) // _SCANS_FOR_DOMAIN)]:
            pair, tof = self.scan(number), bool(pretraining_scanner(number).nac.tof_ps)
            looks = astuple(appearance(pair.nac, pair.spacing_mm))
            sample.append(
                {"tof": tof, "looks": looks, "voxel_mm": pair.spacing_mm, "slices": pair.nac.shape[2]}
            )
        return sample

    @property
    def checkpoint(self) -> Path:
        """From which a killed run goes on, if nothing has changed."""
        start = self.start and hashing.of_path(self.start)
        settings = [
            self.spacing_mm,
            self.patients,
            self.iterations,
            self.anatomy_iterations,
            self.first,
            start,
        ]
        key = hashing.of_record([hashing.of_code(self.recipe.kind.pretraining), self.recipe.params, settings])
        return self.out.with_suffix(".checkpoints") / f"{key[:16]}.safetensors"

    def save(self, network: nn.Module, numbers: Iterable[int], curves: Curves, **more: Any) -> None:
        patients = dict.fromkeys([*read_patients(self.start), *map(pretraining_id, sorted(numbers))])
        save_pretrained(network, {"patients": list(patients), "curves": curves, **more}, self.out)
        self.checkpoint.unlink()
        with suppress(OSError):  # it may hold another run's, or the user's files
            self.checkpoint.parent.rmdir()


@cache
def _simulator_sha256() -> str:
    return hashing.of_code("petgate.simulation.pretraining")


def pretrain(job: PretrainingJob) -> None:
    """Write `job.out`."""
    kind, name = job.recipe.kind, job.recipe.name
    if not kind.pretraining:
        raise BadInput(job.recipe.file, "its kind of model cannot be pretrained", "Name another with --model")
    suffix = ".safetensors" if kind.uses_torch else ".zip"
    if job.out.suffix != suffix or job.out.is_dir():
        raise BadInput(job.out, f"it is not the name of a {suffix} file, as {name} needs", "Name one")
    unused: dict[str, object] = (
        {"--anatomy-iterations": job.anatomy_iterations} if job.recipe.kind_name != "physics" else {}
    )
    if not kind.uses_torch:
        unused |= {"--iterations": job.iterations, "--start": job.start, "--scans": job.scans}
    for option in (option for option, value in unused.items() if value is not None):
        raise BadInput(option, f"it does not apply to {name}", "Leave it out")
    require_replaceable(PRETRAINED_WEIGHTS, job.out)
    import_module(kind.pretraining).pretrain(job)
