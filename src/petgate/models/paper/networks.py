"""The networks of Dong et al. (2020), and the losses of their equations 1 to 4.

All take and give (batch, 1, x, y, z) in transformed intensity.
"""

import runpy
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from petgate.errors import BadInput
from petgate.models.paper.kind import PaperRecipe

#: Intensities are logarithmic, so this lets a generator scale a voxel by up to e^5, about 150.
_LARGEST_CORRECTION = 5.0
_LEAK = 0.1


class _Head(nn.Conv3d):
    """The closing tanh bounds the correction added to the input, not the output: no SUV saturates."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def correct(self, image: Tensor, features: Tensor) -> Tensor:
        return image + _LARGEST_CORRECTION * torch.tanh(self(features).float() / _LARGEST_CORRECTION)


def _turned(network: nn.Module) -> nn.Module:
    """Run on (z, y, x). Patches are thin in z, and CPU convolutions are slow when the last axis is short."""
    network.register_forward_pre_hook(lambda network, inputs: inputs[0].transpose(2, 4).contiguous())
    network.register_forward_hook(lambda network, inputs, output: output.transpose(2, 4))
    return network


def _conv(inputs: int, outputs: int, normalised: bool = False) -> nn.Sequential:
    conv = nn.Conv3d(inputs, outputs, 3, padding=1, bias=not normalised)
    nn.init.kaiming_normal_(conv.weight, _LEAK)
    norm = nn.BatchNorm3d(outputs) if normalised else nn.Identity()
    return nn.Sequential(conv, norm, nn.LeakyReLU(_LEAK, inplace=True))


def _deconv(inputs: int, outputs: int) -> nn.ConvTranspose3d:
    deconv = nn.ConvTranspose3d(inputs, outputs, 2, stride=2)
    # Starting all eight taps alike starts without a checkerboard.
    with torch.no_grad():
        deconv.weight.copy_(torch.randn(inputs, outputs, 1, 1, 1).expand_as(deconv.weight) / inputs**0.5)
    return deconv


class UNet(nn.Module):
    """Encoder and decoder of three levels, with batch norm, max-pooling and dropout at the bottom."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(4)]
        self.encoders = nn.ModuleList(_conv(a, b, True) for a, b in pairwise([1, *widths[:-1]]))
        self.bottom = nn.Sequential(
            _conv(widths[2], widths[3], True), _conv(widths[3], widths[3], True), nn.Dropout(dropout)
        )
        self.deconvs = nn.ModuleList(_deconv(a, b) for a, b in pairwise(widths[::-1]))
        self.decoders = nn.ModuleList(_conv(channels, channels, True) for channels in widths[2::-1])
        self.head = _Head(width)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = image, []
        for encoder in self.encoders:
            skips.append(encoder(features))
            features = nn.functional.max_pool3d(skips[-1], 2)
        features = self.bottom(features)
        for deconv, decoder in zip(self.deconvs, self.decoders, strict=True):
            features = decoder(deconv(features) + skips.pop())
        return self.head.correct(image, features)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _conv(channels, channels)
        self.second = nn.Conv3d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.first(features))


class ResidualGenerator(nn.Module):
    """CycleGAN's generator: two stages of conv and max-pool, six residual blocks, two deconvs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine, self.coarse = _conv(1, width), _conv(width, 2 * width)
        self.blocks = nn.Sequential(*(_ResidualBlock(2 * width) for _ in range(6)))
        self.to_coarse, self.to_fine = _deconv(2 * width, 2 * width), _deconv(2 * width, width)
        self.head = _Head(width)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image)
        coarse = self.coarse(nn.functional.max_pool3d(fine, 2))
        deep = self.blocks(nn.functional.max_pool3d(coarse, 2))
        coarse = nn.functional.leaky_relu(self.to_coarse(deep) + coarse, _LEAK)
        fine = nn.functional.leaky_relu(self.to_fine(coarse) + fine, _LEAK)
        return self.head.correct(image, fine)


def build_discriminator(width: int) -> nn.Module:
    """Fully convolutional: one logit of 'real' for each 8×8×8 block. The loss applies the sigmoid."""
    widths = [1, width, 2 * width, 4 * width]
    stages = (nn.Sequential(_conv(a, b), nn.MaxPool3d(2)) for a, b in pairwise(widths))
    return _turned(nn.Sequential(*stages, nn.Conv3d(widths[-1], 1, 1)))


def build_generator(recipe: PaperRecipe, own_network: Path | None = None) -> nn.Module:
    if own_network is not None:
        return _build_own(own_network, recipe)
    width = recipe.width
    return _turned(UNet(width, recipe.dropout) if recipe.network == "unet" else ResidualGenerator(width))


def _build_own(file: Path, recipe: PaperRecipe) -> nn.Module:
    remedy = "Define build(width), returning a torch.nn.Module that keeps the shape (batch, 1, x, y, z)"
    patch = torch.zeros(1, 1, *recipe.patch)
    try:
        # Run, not imported: two models whose files have one name must not share a module.
        network: nn.Module = runpy.run_path(str(file))["build"](recipe.width)
        with torch.no_grad():
            shape = tuple(network.eval()(patch).shape)
    except Exception as error:
        raise BadInput(file, f"it raised {error!r}", remedy) from error
    if shape != patch.shape or not any(True for _ in network.parameters()):
        raise BadInput(
            file, f"its network has no weights, or turns {tuple(patch.shape)} into {shape}", remedy
        )
    return network.train()


def gradient_difference(image: Tensor, target: Tensor) -> Tensor:
    """Mean squared difference of the two images' gradients, averaged over the three axes."""
    error = image - target
    return torch.stack([error.diff(dim=axis).square().mean() for axis in (2, 3, 4)]).mean()


def fidelity(image: Tensor, target: Tensor, gradient_weight: float) -> Tensor:
    return nn.functional.mse_loss(image, target) + gradient_weight * gradient_difference(image, target)


def cross_entropy(logits: Tensor, real: bool) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, float(real)))


class Objective(nn.Module):
    """Generators and discriminators, each keyed by the kind of image that it makes or judges.

    `supervised` has one generator; `adversarial` adds its discriminator; `cycle` has both, both ways.
    """

    def __init__(self, recipe: PaperRecipe, new_generator: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.recipe = recipe
        made = ("ac", "nac") if recipe.objective == "cycle" else ("ac",)
        judged = () if recipe.objective == "supervised" else made
        self.generators = nn.ModuleDict({kind: new_generator() for kind in made})
        self.discriminators = nn.ModuleDict({kind: build_discriminator(recipe.width) for kind in judged})

    def generator_losses(
        self, real: dict[str, Tensor], paired_only: bool = False, one_way: bool = False
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weighted terms by name, and the synthetic images for the discriminators' turn.

        Args:
            real: The `nac` and `ac` patches, each (batch, 1, x, y, z) in transformed intensity.
            paired_only: Whether to leave out the cycle and adversarial terms.
            one_way: Whether to leave out the generator of the NAC as well.
        """
        other = {"ac": "nac", "nac": "ac"}
        weight = self.recipe.gradient_weight
        synthetic = {
            kind: self.generators[kind](real[other[kind]])
            for kind in (["ac"] if one_way else self.generators)
        }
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
