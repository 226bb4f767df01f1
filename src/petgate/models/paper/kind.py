"""The paper's networks, and a user's own, as a kind of model."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from petgate.errors import BadInput
from petgate.models.model import Kind, Model, Trained, TrainingJob
from petgate.models.weights import SHIPPED, named_weights, read_patients, require_weights_setting

BUILT_IN_NETWORKS = ("unet", "residual")
#: The paper's three, as their network and objective. Each has shipped weights.
PAPER_MODELS = {
    "cyclegan": ("residual", "cycle"),
    "unet": ("unet", "supervised"),
    "gan": ("unet", "adversarial"),
}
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
    optimiser: Literal["adam", "muon"] = "adam"  # of the generators
    pretrained: bool | str = False  # from the shipped weights, from nothing, or from a file beside the recipe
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
        require_weights_setting(self.pretrained)
        if self.pretrained is True and (self.network, self.objective) not in PAPER_MODELS.values():
            raise ValueError(f"pretrained: true is for the networks of {', '.join(PAPER_MODELS)} only")

    @property
    def has_own_network(self) -> bool:
        return self.network.endswith(".py")


def network_and_weights(recipe: PaperRecipe, folder: Path) -> tuple[Path | None, Path | None]:
    name = next(
        (name for name, parts in PAPER_MODELS.items() if parts == (recipe.network, recipe.objective)), ""
    )
    weights = named_weights(recipe.pretrained, folder, SHIPPED / f"{name}.safetensors")
    return folder / recipe.network if recipe.has_own_network else None, weights


def _train(job: TrainingJob) -> Trained:
    from petgate.models.paper.model import OWN_NETWORK
    from petgate.models.paper.training import train_paper
    from petgate.models.training import Pair

    training, validation = (
        [Pair.of(study).without_air() for study in job.read(job.split(name))]
        for name in ("train", "validation")
    )
    network, weights = network_and_weights(job.recipe, job.recipe_file.parent)
    try:
        model, curves = train_paper(
            job.recipe, training, validation, job.seed, job.checkpoint, network, job.report, weights
        )
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
        if network is None:
            raise
        raise BadInput(network, f"training it raised {error!r}", "Make it work for any batch size") from error
    model.save(job.folder)
    if network:
        shutil.copyfile(network, job.folder / OWN_NETWORK)
    return Trained(curves, read_patients(weights))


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
    pretraining="petgate.models.paper.pretraining",
    takes_profile=True,
    named_files=lambda recipe, folder: list(filter(None, network_and_weights(recipe, folder))),
)
