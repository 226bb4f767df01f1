"""The networks of a `physics` model stored in format 2, so that it gives the images on which it was judged.

Both are 2D, and see a cross-section with summaries of the slices about it. Nothing trains them.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle, relu, softplus

from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import Scatter, blur, gaussian, invert
from petgate.simulation.acquisition import WATER_MU_PER_MM

#: Slices averaged into one channel, by their first and last offset.
_BANDS = ((0, 0), (-1, -1), (1, 1), (-4, -2), (2, 4), (-11, -5), (5, 11))
_WIDTHS = (32, 56, 88, 128)
_BATCH = 16


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + relu(self.conv(features))


class _SliceNet(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(inputs, _WIDTHS[0], 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(map(_Block, _WIDTHS))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in pairwise(_WIDTHS))
        self.whole = nn.Conv2d(_WIDTHS[-1], _WIDTHS[-1], 1)
        self.bottom = _Block(_WIDTHS[-1])
        self.ups = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(_WIDTHS[::-1]))
        self.decoders = nn.ModuleList(map(_Block, _WIDTHS[-2::-1]))
        self.head = nn.Conv2d(_WIDTHS[0], 4 * outputs, 1)

    def forward(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        skips = [self.encoders[0](relu(self.stem(slices.contiguous(memory_format=torch.channels_last))))]
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(encoder(relu(down(skips[-1]))))
        features = skips.pop()
        features = self.bottom(features + self.whole(features.mean((2, 3), keepdim=True)))
        whole = features.mean((2, 3))
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            features = decoder(interpolate(up(features), scale_factor=2.0, mode="bilinear") + skips.pop())
        return pixel_shuffle(self.head(features), 2), whole


class TwoNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.anatomist = nn.ModuleDict({"net": _SliceNet(9, 1), "head": nn.Linear(_WIDTHS[-1], 2)})
        self.refiner = nn.ModuleDict({"net": _SliceNet(20, 5)})

    @torch.no_grad()
    def correct(self, nac: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        nac = nac.to(next(self.parameters()).device).float()
        overview = 2 * torch.stack([nac.clamp(max=3).mean(0), nac.clamp(max=1).square().mean(0)]) - 0.5

        def first_look(z: int) -> Tensor:
            return torch.cat([torch.asinh(2 * _around(nac, z)) - 0.5, overview])

        maps, whole = map(
            torch.cat, zip(*_by_slice(self.anatomist["net"], first_look, len(nac)), strict=True)
        )
        density = softplus(4 * maps[:, 0] - 1) / 4
        log_odds, log_radial = (self.anatomist["head"](whole) + whole.new_tensor((1 / 3, 220.0)).log()).T
        log_odds = gaussian(len(nac), 40 / grid.slice_mm).to(nac.device) @ log_odds
        scatter = Scatter(log_odds.exp(), log_radial.median().exp().item())
        inversion = invert(nac, WATER_MU_PER_MM * density, scatter, grid)

        activity, factor = inversion.activity, inversion.factor.clamp(min=1)
        smooth, across, along = (
            blur(activity, mm, grid.steps_mm) for mm in ((20,) * 3, (0, 8, 8), (9, 0, 0))
        )
        unexplained = torch.tanh(2 * inversion.unexplained / (smooth + 1))
        facts = torch.stack(
            [unexplained, factor.log() - 1, density, (log_odds + 1)[:, None, None] + 0 * nac], 1
        )

        def second_look(z: int) -> Tensor:
            return torch.cat([first_look(z), 1.5 * torch.asinh(_around(activity, z) / 5) - 0.5, facts[z]])

        maps = 0.1 * torch.cat([part for part, _ in _by_slice(self.refiner["net"], second_look, len(nac))])
        terms = torch.stack([inversion.unexplained, smooth, activity - across, activity - along], 1)
        refined = torch.exp(2 * torch.tanh(maps[:, 0] / 2)) * (activity + (maps[:, 1:] * terms).sum(1))
        return refined.cpu(), factor.cpu()


def _by_slice(net: nn.Module, look: Callable[[int], Tensor], slices: int) -> Iterator[tuple[Tensor, Tensor]]:
    for first in range(0, slices, _BATCH):
        yield net(torch.stack([look(z) for z in range(first, min(first + _BATCH, slices))]))


def _around(image: Tensor, z: int) -> Tensor:
    """Past either end of the scan, the last slice stands in."""
    bands = (torch.arange(z + first, z + last + 1).clamp(0, len(image) - 1) for first, last in _BANDS)
    return torch.stack([image[band].mean(0) for band in bands])
