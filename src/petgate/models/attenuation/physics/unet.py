"""A 3D U-Net for a slab of whole cross-sections, laid out so that a CPU can afford it.

Features are (z, x, y, channel). Each layer sees them as the 2D problem that it is, which takes half the
time of 3D convolutions.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

_WIDTHS = (32, 64, 112, 160)
_BLOCKS_DOWN, _BLOCKS_UP = (1, 1, 2, 3), (2, 2, 2)
#: The features that describe a whole slice come from this level, at a quarter of the slices.
_SUMMARY_LEVEL = 2
SUMMARY_WIDTH = _WIDTHS[_SUMMARY_LEVEL]
#: By how much each kind of kernel scales its input. Training keeps their lengths, so these last.
_GAINS = {"stem": 1.4, "across": 1.4, "along": 0.5, "whole": 0.5, "head": 0.0}


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _Block(nn.Module):
    """Across each slice, then along the body."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.across = _Conv(channels, channels, 3, padding=1)
        self.along = _Conv(channels, channels, (3, 1), padding=(1, 0))

    def forward(self, features: Tensor) -> Tensor:
        sagittal = relu(self.across(self.norm(features))).transpose(0, 1).contiguous()
        return features + self.along(sagittal).transpose(0, 1)


def _blocks(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Block(channels) for _ in range(count)))


class UNet(nn.Module):
    """Works at half the resolution of a slice and below. The number of slices is a multiple of 8."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        deepest = _WIDTHS[-1]
        self.stem = _Conv(inputs, _WIDTHS[0], 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(map(_blocks, _WIDTHS, _BLOCKS_DOWN))
        self.downs = nn.ModuleList(nn.Linear(8 * a, b) for a, b in pairwise(_WIDTHS))
        self.whole = nn.Sequential(nn.Linear(deepest, deepest), nn.ReLU(), nn.Linear(deepest, deepest))
        self.ups = nn.ModuleList(nn.Linear(b, 8 * a, bias=False) for a, b in pairwise(_WIDTHS))
        self.decoders = nn.ModuleList(map(_blocks, _WIDTHS, _BLOCKS_UP))
        self.head = nn.Linear(_WIDTHS[0], 4 * outputs)
        for name, kernel in self.named_parameters():
            if kernel.ndim > 1:
                gain = next((gain for kind, gain in _GAINS.items() if kind in name), 1.0)
                nn.init.normal_(kernel, std=gain / kernel[0].numel() ** 0.5)
            elif "norm" not in name:
                nn.init.zeros_(kernel)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Maps (channel, z, x, y), and summaries (z / 4, channel) of the slices."""
        # Learning is twice as fast in bfloat16, where the CPU has it. A correction is always in float32.
        halved = torch.is_grad_enabled() and torch.cpu._is_avx512_bf16_supported()
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            features, summaries = self._features(images)
        features, summaries = features.float(), summaries.float()
        maps = self.head.bias[:, None].addmm(self.head.weight, features.flatten(0, 2).T)
        maps = maps.view(-1, 2, 2, *features.shape[:3]).permute(0, 3, 4, 1, 5, 2)
        return maps.reshape(-1, *images.shape[:3]), summaries

    def _features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        skips = [self.encoders[0](relu(self.stem(images)))]
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(encoder(down(_folded(skips[-1]))))
        features = skips.pop()
        features = features + self.whole(features.mean((0, 1, 2)))
        for level in reversed(range(len(skips))):
            features = self.decoders[level](_unfolded(self.ups[level](features)) + skips[level])
            if level == _SUMMARY_LEVEL:
                summaries = relu(features).mean((1, 2))
        return features, summaries


def _folded(features: Tensor) -> Tensor:
    """Each cube of eight voxels as the channels of one."""
    z, x, y, channels = features.shape
    return features.view(z // 2, 2, x // 2, 2, y // 2, 2 * channels).permute(0, 2, 4, 1, 3, 5).flatten(3)


def _unfolded(features: Tensor) -> Tensor:
    z, x, y, _ = features.shape
    return features.view(z, x, y, 2, 2, -1).permute(0, 3, 1, 4, 2, 5).reshape(2 * z, 2 * x, 2 * y, -1)
