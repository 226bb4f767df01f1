"""`physics` as a kind of model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from petgate.models.model import Kind, Model, Trained, TrainingJob

#: Made by `petgate pretrain`.
SHIPPED_WEIGHTS = Path(__file__).with_name("pretrained.safetensors")


@dataclass(frozen=True)
class PhysicsRecipe:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    network: Literal["physics"]
    pretrained: bool | str  # from the shipped weights, from nothing, or from a file beside the recipe
    anatomy_iterations: int = 0  # at the start, which learn only the attenuation
    iterations: int = 96
    learning_rate: float = 3e-4
    checkpoint_every: int = 24

    def __post_init__(self) -> None:
        for name in ("learning_rate", "checkpoint_every"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be above 0")
        if min(self.anatomy_iterations, self.iterations) < 0:
            raise ValueError("no number of iterations may be negative")
        if isinstance(self.pretrained, str) and not self.pretrained.endswith(".safetensors"):
            raise ValueError("pretrained must be true, false or a .safetensors file")


def _weights(recipe: PhysicsRecipe, folder: Path) -> list[Path]:
    if isinstance(recipe.pretrained, str):
        return [folder / recipe.pretrained]
    return [SHIPPED_WEIGHTS] if recipe.pretrained else []


def _train(job: TrainingJob) -> Trained:
    from petgate.imaging.body import AIR_HU
    from petgate.imaging.labels import connected_parts
    from petgate.imaging.volume import resample
    from petgate.models.physics.training import read_patients, train_physics
    from petgate.models.training import Pair

    def pairs(split: str) -> Iterator[Pair]:
        for study in job.read(job.split(split)):
            ct_hu = resample(study.ct, study.ac, outside=AIR_HU).array if study.ct else None
            yield replace(Pair.of(study), ct_hu=ct_hu, lesions=connected_parts(study.lesions > 0))

    weights = next(iter(_weights(job.recipe, job.recipe_file.parent)), None)
    patients = read_patients(weights) if weights else []
    model, curves = train_physics(
        job.recipe,
        list(pairs("train")),
        list(pairs("validation")),
        job.seed,
        job.checkpoint,
        weights,
        job.report,
    )
    model.save(job.folder)
    return Trained(curves, patients)


def _load(folder: Path) -> Model:
    from petgate.models.physics.model import PhysicsModel

    return PhysicsModel.load(folder)


KIND = Kind(
    task="attenuation",
    recipe=PhysicsRecipe,
    columns=("nac", "ac", "ct", "lesions"),
    libraries=("torch",),
    train=_train,
    load=_load,
    named_files=_weights,
)
