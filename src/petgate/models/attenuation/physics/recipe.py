"""Everything that decides how `physics` is trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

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

    def weights(self, beside: Path) -> Path | None:
        if isinstance(self.pretrained, str):
            return beside / self.pretrained
        return SHIPPED_WEIGHTS if self.pretrained else None
