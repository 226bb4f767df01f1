"""Where networks run, and in which precision and layout."""

from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_device(network: Network, device: torch.device) -> Network:
    """Channels last makes convolutions and pooling several times faster on a CPU."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last_3d)
    return network.to(device)


def full_precision() -> AbstractContextManager[None]:
    """Full float32 on a GPU too, so that a verdict holds wherever the model is served."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Unshared, contiguous copies on the CPU, as safetensors needs them."""
    return {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
