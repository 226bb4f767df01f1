"""The two networks. Each sees a whole cross-section, with summaries of the slices above and below it."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle, relu, softplus

from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import Inversion, Scatter, blur, gaussian
from petgate.simulation.acquisition import WATER_MU_PER_MM

#: Slices averaged into one channel, as (nearest, furthest); each band is taken above and below.
_BANDS = ((1, 1), (2, 4), (5, 11))
_REACH = _BANDS[-1][1]
_NAC_CHANNELS = 2 * len(_BANDS) + 3
_WIDTHS = (32, 56, 88, 128)
_SCATTER_SMOOTHING_MM = 40.0
#: What an untrained network estimates.
_USUAL_SCATTER = (1 / 3, 220.0)
#: The log of the factor by which the refiner can change a voxel.
_LARGEST_GAIN = 2.0
#: The refiner's corrections are small, and each step of training should be too.
_OUTPUT_SCALE = 0.1
#: Corrected tissue is about this many times as bright as uncorrected.
TISSUE_FACTOR = 5.0


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + relu(self.conv(features), inplace=True)


class SliceNet(nn.Module):
    """A 2D U-Net that works at half resolution and below, where a CPU can afford the channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = _WIDTHS
        self.stem = nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(_Block(width) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in pairwise(widths))
        self.whole = nn.Conv2d(widths[-1], widths[-1], 1)
        self.bottom = _Block(widths[-1])
        self.ups = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.decoders = nn.ModuleList(_Block(width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        """Maps of the input's size, and features of each slice as a whole."""
        skips = [self.encoders[0](relu(self.stem(slices.contiguous(memory_format=torch.channels_last))))]
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(encoder(relu(down(skips[-1]))))
        features = skips.pop()
        features = self.bottom(features + self.whole(features.mean((2, 3), keepdim=True)))
        whole = features.mean((2, 3))
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            features = decoder(interpolate(up(features), scale_factor=2.0, mode="bilinear") + skips.pop())
        return pixel_shuffle(self.head(features), 2), whole


class Anatomist(nn.Module):
    """From the NAC to the attenuation map and the scatter."""

    def __init__(self) -> None:
        super().__init__()
        self.net = SliceNet(_NAC_CHANNELS, 1)
        self.head = nn.Linear(_WIDTHS[-1], 2)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    @staticmethod
    def overview(nac: Tensor) -> Tensor:
        """The whole scan seen from the feet, which shows where the patient's back meets the bed."""
        nac = nac.float()
        return torch.stack([nac.clamp(max=3).mean(0), nac.clamp(max=1).square().mean(0)])

    @staticmethod
    def see(nac: Tensor, overview: Tensor, z: int) -> Tensor:
        return torch.cat([torch.asinh(2 * _around(nac, z)) - 0.5, 2 * overview - 0.5])

    def forward(self, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each slice: attenuation per mm, and the logs of the scatter's odds and radial width."""
        maps, whole = self.net(seen)
        log_odds, log_radial = (self.head(whole) + whole.new_tensor(_USUAL_SCATTER).log()).unbind(1)
        return WATER_MU_PER_MM / 4 * softplus(4 * maps[:, 0] - 1), log_odds, log_radial

    @torch.no_grad()
    def survey(self, nac: Tensor, grid: Grid) -> tuple[Tensor, Scatter]:
        overview = self.overview(nac)
        parts = [self(torch.stack([self.see(nac, overview, z) for z in some])) for some in batches(len(nac))]
        mu_per_mm, log_odds, log_radial = map(torch.cat, zip(*parts, strict=True))
        smoothing = gaussian(len(nac), _SCATTER_SMOOTHING_MM / grid.slice_mm).to(nac.device)
        return mu_per_mm, Scatter((smoothing @ log_odds).exp(), log_radial.median().exp().item())


class Refiner(nn.Module):
    """Weighs the images that the physics gives, voxel by voxel. It sees all that the anatomist saw, too."""

    _TERMS = 4

    def __init__(self) -> None:
        super().__init__()
        self.net = SliceNet(_NAC_CHANNELS + len(_BAND_WEIGHTS) + 4, 1 + self._TERMS)

    @torch.no_grad()
    def start_from(self, anatomist: Anatomist) -> None:
        """Finding gas and the edge of the lung is most of its job, and the anatomist has learned that."""
        learned = {k: v for k, v in anatomist.net.state_dict().items() if not k.startswith("head")}
        stem = 0.3 * self.net.stem.weight
        stem[:, :_NAC_CHANNELS] = learned["stem.weight"]
        self.net.load_state_dict(learned | {"stem.weight": stem}, strict=False)

    @staticmethod
    def evidence(mu_per_mm: Tensor, scatter: Scatter, inversion: Inversion, grid: Grid) -> Tensor:
        """(8, z, x, y): the activity, the terms that may be added to it, then what only informs."""
        activity = inversion.activity
        return torch.stack(
            [
                activity,
                inversion.unexplained,
                blur(activity, (20, 20, 20), grid.steps_mm),
                activity - blur(activity, (0, 8, 8), grid.steps_mm),
                activity - blur(activity, (9, 0, 0), grid.steps_mm),
                torch.log(inversion.factor.clamp(min=1)) - 1,
                mu_per_mm / WATER_MU_PER_MM,
                (scatter.odds.log() + 1)[:, None, None].expand_as(activity),
            ]
        )

    @staticmethod
    def factor(evidence: Tensor) -> Tensor:
        return torch.exp(evidence[5].float() + 1)

    @staticmethod
    def see(nac: Tensor, overview: Tensor, evidence: Tensor, z: int) -> tuple[Tensor, Tensor]:
        """The network's input, and the activity with its terms."""
        here = evidence[:, z].float()
        activity = 1.5 * torch.asinh(_around(evidence[0], z) / TISSUE_FACTOR) - 0.5
        unexplained = torch.tanh(2 * here[1:2] / (here[2] + 0.2 * TISSUE_FACTOR))
        return torch.cat([Anatomist.see(nac, overview, z), activity, unexplained, here[5:]]), here[:5]

    def forward(self, seen: Tensor, terms: Tensor) -> Tensor:
        maps = _OUTPUT_SCALE * self.net(seen)[0]
        gain = torch.exp(_LARGEST_GAIN * torch.tanh(maps[:, 0] / _LARGEST_GAIN))
        return gain * (terms[:, 0] + (maps[:, 1:] * terms[:, 1:]).sum(1))

    @torch.no_grad()
    def refine(self, nac: Tensor, evidence: Tensor) -> Tensor:
        nac, evidence = (part.to(self.net.head.weight.device) for part in (nac, evidence))
        overview = Anatomist.overview(nac)
        groups = ([self.see(nac, overview, evidence, z) for z in some] for some in batches(len(nac)))
        return torch.cat([self(*map(torch.stack, zip(*group, strict=True))) for group in groups])


def batches(slices: int, size: int = 16) -> list[range]:
    return [range(first, min(first + size, slices)) for first in range(0, slices, size)]


def _band_weights() -> Tensor:
    offsets = torch.arange(-_REACH, _REACH + 1)
    bands = [offsets == 0]
    bands += [(side * offsets >= near) & (side * offsets <= far) for near, far in _BANDS for side in (-1, 1)]
    weights = torch.stack(bands).float()
    return weights / weights.sum(1, keepdim=True)


_BAND_WEIGHTS = _band_weights()


def _around(image: Tensor, z: int) -> Tensor:
    """Slice `z` and the bands about it. Past either end, the last slice stands in."""
    near = image[torch.arange(z - _REACH, z + _REACH + 1).clamp(0, len(image) - 1)].float()
    return (_BAND_WEIGHTS.to(image.device) @ near.flatten(1)).view(-1, *image.shape[1:])
