"""`physics` as a kind of model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from petgate.models.model import Kind, Model, Trained, TrainingJob
from petgate.models.weights import SHIPPED_PHYSICS, named_weights, read_patients, require_weights_setting


@dataclass(frozen=True)
class PhysicsRecipe:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    network: Literal["physics"]
    pretrained: bool | str  # from the shipped weights, from nothing, or from a file beside the recipe
    anatomy_iterations: int = 0  # at the start, which learn only the attenuation
    iterations: int = 72
    learning_rate: float = 1.5e-4
    checkpoint_every: int = 24
    readings: Literal[2, 3] = 3  # of a scan that is corrected

    def __post_init__(self) -> None:
        for name in ("learning_rate", "checkpoint_every"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be above 0")
        if min(self.anatomy_iterations, self.iterations) < 0:
            raise ValueError("no number of iterations may be negative")
        require_weights_setting(self.pretrained)


def _weights(recipe: PhysicsRecipe, folder: Path) -> Path | None:
    return named_weights(recipe.pretrained, folder, SHIPPED_PHYSICS)


def _train(job: TrainingJob) -> Trained:
    from petgate.models.physics.training import train_physics
    from petgate.models.training import Pair

    training, validation = (
        [Pair.with_anatomy(study) for study in job.read(job.split(name))] for name in ("train", "validation")
    )
    weights = _weights(job.recipe, job.recipe_file.parent)
    patients = read_patients(weights)
    model, curves = train_physics(
        job.recipe, training, validation, job.seed, job.checkpoint, weights, job.report
    )
    model.save(job.folder)
    return Trained(curves, patients)


def _load(folder: Path) -> Model:
    from petgate.models.physics.model import PhysicsModel

    return PhysicsModel.load(folder)


KIND = Kind(
    task="attenuation",
    recipe=PhysicsRecipe,
    columns=("nac", "ac", "ct", "organs", "lesions"),
    libraries=("torch",),
    train=_train,
    load=_load,
    pretraining="petgate.models.physics.pretraining",
    named_files=lambda recipe, folder: list(filter(None, [_weights(recipe, folder)])),
)
