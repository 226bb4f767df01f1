"""Momentum whose update is made orthogonal (Muon; Jordan et al., 2024)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STEPS = 5
#: Makes an update as large as Adam's, so that one learning rate serves both.
_ADAM_RMS = 0.2
_WEIGHT_DECAY = 0.03


class Muon(torch.optim.Optimizer):
    """Torch's own takes no convolution kernels, and works in bfloat16, which most CPUs only emulate."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        a, b, c = _NEWTON_SCHULZ
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = kernel.grad.lerp(momentum, _MOMENTUM).flatten(1)
            update /= update.norm() + 1e-12
            for _ in range(_STEPS):
                gram = update @ update.T
                update = torch.addmm(update, torch.addmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
            kernel.mul_(1 - group["lr"] * _WEIGHT_DECAY)
            kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * _ADAM_RMS * max(update.shape) ** 0.5)
