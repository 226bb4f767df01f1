"""Which networks a recipe trains, and what each of them minimises."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from petgate.models.attenuation.losses import cross_entropy, fidelity
from petgate.models.attenuation.networks import build_discriminator
from petgate.models.attenuation.recipe import Recipe


class Objective(nn.Module):
    """Generators and discriminators, each keyed by the kind of image that it makes or judges.

    `supervised` has one generator; `adversarial` adds its discriminator; `cycle` has both, both ways.
    """

    def __init__(self, recipe: Recipe, new_generator: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.recipe = recipe
        made = ("ac", "nac") if recipe.objective == "cycle" else ("ac",)
        judged = () if recipe.objective == "supervised" else made
        self.generators = nn.ModuleDict({kind: new_generator() for kind in made})
        self.discriminators = nn.ModuleDict({kind: build_discriminator(recipe.width) for kind in judged})

    def generator_losses(
        self, real: dict[str, Tensor], paired_only: bool = False
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weighted terms by name, and the synthetic images for the discriminators' turn."""
        other = {"ac": "nac", "nac": "ac"}
        weight = self.recipe.gradient_weight
        synthetic = {kind: make(real[other[kind]]) for kind, make in self.generators.items()}
        terms = {"paired": [fidelity(synthetic[kind], real[kind], weight) for kind in synthetic]}
        if self.recipe.objective == "cycle" and not paired_only:
            # A cycle returns to its input. The paper's equation 2 compares it with the other image.
            terms["cycle"] = [
                fidelity(make(synthetic[other[kind]]), real[kind], weight)
                for kind, make in self.generators.items()
            ]
        if self.discriminators and not paired_only:
            terms["adversarial"] = [
                self.recipe.adversarial_weight * cross_entropy(judge(synthetic[kind]), real=True)
                for kind, judge in self.discriminators.items()
            ]
        return {name: torch.stack(parts).sum() for name, parts in terms.items()}, synthetic

    def discriminator_loss(self, real: dict[str, Tensor], synthetic: dict[str, Tensor]) -> Tensor:
        parts = [
            cross_entropy(judge(real[kind]), real=True)
            + cross_entropy(judge(synthetic[kind].detach()), real=False)
            for kind, judge in self.discriminators.items()
        ]
        return torch.stack(parts).sum()
