"""The Muon optimiser, which learns a network's kernels in several times fewer steps than Adam."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STEPS = 5
#: A step's length over its kernel's, in learning rates. One rate then serves Adam too.
_STRIDE = 10.0


def muon_and_adam(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the kernels. Adam for the rest, and for a `head` or other kernel that must grow from zero."""
    named = dict(network.named_parameters())
    kernels = [
        named.pop(name)
        for name, weights in list(named.items())
        if weights.ndim > 1 and weights.any() and "head" not in name
    ]
    return [Muon(kernels), torch.optim.Adam(named.values(), betas=(0.9, 0.99))]


class Muon(torch.optim.Optimizer):
    """Keeps each kernel's length, or noisy steps would lengthen it until the features blow up.

    Torch's own takes no convolution kernels, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = orthogonal(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            length = kernel.norm()
            step = group["lr"] * _STRIDE * length / (update.norm() + 1e-12)
            kernel.sub_(step * update.reshape(kernel.shape))
            kernel.mul_(length / kernel.norm())


def orthogonal(wide: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1. The steps work on the small Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    if wide.shape[0] > wide.shape[1]:
        return orthogonal(wide.T).T
    wide = wide / (wide.norm() + 1e-12)
    gram = wide @ wide.T
    total = torch.eye(len(wide), device=wide.device)
    for _ in range(_STEPS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ wide
