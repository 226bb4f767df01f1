"""The paper's networks, and a user's own, as a kind of model."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from petgate.errors import BadInput
from petgate.models.model import Kind, Model, Trained, TrainingJob

BUILT_IN_NETWORKS = ("unet", "residual")
#: The built-in networks halve a patch up to three times.
PATCH_MULTIPLE = 8


@dataclass(frozen=True)
class PaperRecipe:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    network: str  # a built-in name, or a Python file beside the recipe
    objective: Literal["supervised", "adversarial", "cycle"]
    patch: tuple[int, int, int]  # voxels
    batch: int
    iterations: int
    learning_rate: float
    width: int  # channels of the first layer
    overlap: tuple[int, int, int] | None = None  # if given, inference is in patches that share these voxels
    schedule: Literal["constant", "cosine"] = "constant"
    dropout: float = 0.0
    adversarial_weight: float = 1.0
    gradient_weight: float = 10.0
    paired_only_share: float = 0.0  # of the iterations, at the start; they cost a third as much
    checkpoint_every: int = 500  # iterations; the curves gain a point at the same moments

    def __post_init__(self) -> None:
        if self.network not in BUILT_IN_NETWORKS and not self.has_own_network:
            raise ValueError(f"network must be {', '.join(BUILT_IN_NETWORKS)}, physics or a .py file")
        for name in ("batch", "iterations", "learning_rate", "width", "checkpoint_every"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be above 0")
        if any(size <= 0 or size % PATCH_MULTIPLE for size in self.patch):
            raise ValueError(f"each side of patch must be a multiple of {PATCH_MULTIPLE}")
        if self.overlap and any(not 0 <= n < side for n, side in zip(self.overlap, self.patch, strict=True)):
            raise ValueError("overlap must be from 0 to less than patch")
        for name in ("dropout", "paired_only_share"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be from 0 to under 1")
        if min(self.adversarial_weight, self.gradient_weight) < 0:
            raise ValueError("no weight may be negative")

    @property
    def has_own_network(self) -> bool:
        return self.network.endswith(".py")


def _own_network(recipe: PaperRecipe, folder: Path) -> list[Path]:
    return [folder / recipe.network] if recipe.has_own_network else []


def _train(job: TrainingJob) -> Trained:
    from petgate.models.paper.model import OWN_NETWORK
    from petgate.models.paper.training import train_paper
    from petgate.models.training import Pair

    training, validation = (
        [Pair.of(study).without_air() for study in job.read(job.split(name))]
        for name in ("train", "validation")
    )
    network = next(iter(_own_network(job.recipe, job.recipe_file.parent)), None)
    try:
        model, curves = train_paper(
            job.recipe, training, validation, job.seed, job.checkpoint, network, job.report
        )
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
        if network is None:
            raise
        raise BadInput(network, f"training it raised {error!r}", "Make it work for any batch size") from error
    model.save(job.folder)
    if network:
        shutil.copyfile(network, job.folder / OWN_NETWORK)
    return Trained(curves)


def _load(folder: Path) -> Model:
    from petgate.models.paper.model import PaperModel

    return PaperModel.load(folder)


KIND = Kind(
    task="attenuation",
    recipe=PaperRecipe,
    columns=("nac", "ac"),
    libraries=("torch",),
    train=_train,
    load=_load,
    takes_profile=True,
    named_files=_own_network,
)
