"""The terms of the paper's equations 1 to 4."""

import torch
from torch import Tensor, nn


def gradient_difference(image: Tensor, target: Tensor) -> Tensor:
    """Mean squared difference of the two images' gradients, averaged over the three axes."""
    error = image - target
    return torch.stack([error.diff(dim=axis).square().mean() for axis in (2, 3, 4)]).mean()


def fidelity(image: Tensor, target: Tensor, gradient_weight: float) -> Tensor:
    return nn.functional.mse_loss(image, target) + gradient_weight * gradient_difference(image, target)


def cross_entropy(logits: Tensor, real: bool) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, float(real)))
