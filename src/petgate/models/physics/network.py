"""The network. It reads a scan several times: first the NAC alone, then with what the physics made of it.

Its 3D U-Net holds features as (z, x, y, channel). Each layer sees them as the 2D problem that it is, which
takes half the time of 3D convolutions.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, relu, softplus

from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import ScanProtocol, Scatter, attenuation_factor, invert
from petgate.tomography.filters import blur, gaussian
from petgate.tomography.scanner import WATER_MU_PER_MM

_WIDTHS = (32, 64, 112, 160)
_BLOCKS_DOWN, _BLOCKS_UP = (1, 1, 2, 3), (2, 2, 2)
#: The features that describe a whole slice come from this level, at a quarter of the slices.
_SUMMARY_LEVEL = 2
SUMMARY_WIDTH = _WIDTHS[_SUMMARY_LEVEL]
#: By how much each kind of kernel scales its input. Training keeps their lengths, so these last.
_GAINS = {"stem": 1.4, "across": 1.4, "along": 0.5, "whole": 0.5, "head": 0.0}

#: Slices that the network sees at once, and from one slab of a scan to the next.
SLAB, _STRIDE = 32, 20
READINGS = 3
#: Corrected tissue is about this many times as bright as uncorrected.
TISSUE_FACTOR = 5.0
#: What an untrained network estimates: the scatter's odds, and its radial width in mm.
_USUAL_SCATTER = (1 / 3, 220.0)
_SCATTER_SMOOTHING_MM = 40.0
#: A whole slab shares its scatter, so the steps that learn it are noisy, and must be short.
_SUMMARY_SCALE = 0.3
#: The log of the factor by which the network can change a voxel.
_LARGEST_GAIN = 2.0
#: Its corrections to the image are small, and each step of training should be too.
_OUTPUT_SCALE = 0.1
_FILTER_MM = (4.5, 6.0, 6.0)
#: Against the whole scan's tissue. Keeps a slab of air from being brightened into a body.
_DIMMEST_SLAB = 0.3
_INPUTS, _TERMS = 8, 5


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


class SlabUNet(nn.Module):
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
        """From (z, x, y, channel): maps (channel, z, x, y), and summaries (z / 4, channel) of the slices."""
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


@dataclass(frozen=True, eq=False)
class Reading:
    """What the network makes of a scan. Images are (z, x, y)."""

    mu_per_mm: Tensor
    log_odds: Tensor  # of the scatter, for each slice
    log_radial_mm: Tensor  # likewise
    activity: Tensor  # empty in the first reading

    def scatter(self, grid: Grid) -> Scatter:
        smoothing = gaussian(len(self.log_odds), _SCATTER_SMOOTHING_MM / grid.slice_mm).to(
            self.log_odds.device
        )
        return Scatter((smoothing @ self.log_odds).exp(), self.log_radial_mm.median().exp().item())


def evidence_of(nac: Tensor, reading: Reading, grid: Grid, protocol: ScanProtocol) -> Tensor:
    """(6, z, x, y): what the physics makes of a reading of a (z, x, y) working image, for the next one."""
    with torch.no_grad():
        scatter, projector = reading.scatter(grid), grid.projector(nac.device, protocol.nac)
        inversion = invert(nac, reading.mu_per_mm, scatter, grid, protocol)
        along_lines = projector.confusable(projector.pixels(inversion.activity))
        return torch.stack(
            [
                inversion.activity,
                inversion.unexplained,
                # The false uptake that a pocket of gas gets if it is taken for water.
                projector.image(along_lines) * (WATER_MU_PER_MM * grid.pixel_mm),
                inversion.factor.clamp(min=1),
                reading.mu_per_mm / WATER_MU_PER_MM,
                scatter.odds.log()[:, None, None].expand_as(nac),
            ]
        )


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet = SlabUNet(_INPUTS, 3 + _TERMS)
        self.head = nn.Linear(SUMMARY_WIDTH, 3)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, nac: Tensor, evidence: Tensor | None, grid: Grid, protocol: ScanProtocol) -> Reading:
        """Reads one slab.

        Args:
            nac: (SLAB, MATRIX, MATRIX) as (z, x, y), in units of the scan's tissue.
            evidence: From `evidence_of` the reading before, for these slices; None in the first.
            grid: Gives the voxel size.
            protocol: Of the scanner.
        """
        unit = _typical(nac)
        seen = [torch.log1p(3 / unit * nac) - 0.6, ((nac / unit).clamp(max=2).mean(0) - 0.5).expand_as(nac)]
        if evidence is None:
            maps, summaries = self.unet(pad(torch.stack(seen, 3), (0, _INPUTS - len(seen))))
            scatter = self._scatter(summaries, None)
            return Reading(WATER_MU_PER_MM * _density(maps[0]), *scatter, nac.new_zeros(0))

        activity, unexplained, gas, factor, density, log_odds = evidence
        smooth, tissue = blur(activity, (20, 20, 20), grid.steps_mm), TISSUE_FACTOR * unit
        seen += [
            1.5 * torch.log1p(2 / tissue * activity) - 1,
            torch.tanh(2 * unexplained / (smooth + 0.2 * tissue)),
            torch.log1p(2 / tissue * gas) - 1,
            factor.log() - 1,
            density,
            log_odds + 2,
        ]
        (logits, trust, gain, *weights), summaries = self.unet(torch.stack(seen, 3))
        revised = torch.lerp(density, _density(logits), torch.sigmoid(trust))
        mu_per_mm = WATER_MU_PER_MM * revised
        # To first order, more attenuation brightens all that lies on its lines, and most of all itself.
        local = gas * blur(revised - density, _FILTER_MM, grid.steps_mm)
        moved = (
            activity * attenuation_factor(mu_per_mm.detach(), grid, protocol).clamp(min=1) / factor + local
        )
        terms = (
            local,
            unexplained,
            smooth,
            activity - blur(activity, (0, 8, 8), grid.steps_mm),
            activity - blur(activity, (9, 0, 0), grid.steps_mm),
        )
        for weight, term in zip(weights, terms, strict=True):
            moved = moved.addcmul(weight, term, value=_OUTPUT_SCALE)
        gain = torch.exp(_LARGEST_GAIN * torch.tanh(_OUTPUT_SCALE / _LARGEST_GAIN * gain))
        scatter = self._scatter(summaries, log_odds[:, 0, 0])
        return Reading(mu_per_mm, *scatter, gain * moved)

    def _scatter(self, summaries: Tensor, log_odds: Tensor | None) -> tuple[Tensor, Tensor]:
        """The logs of its odds and its width. A later reading amends the odds of the one before."""
        logs = self.head(_SUMMARY_SCALE * summaries)
        first, amendment, radial = interpolate(logs.T[None], size=SLAB, mode="linear")[0]
        usual_odds, usual_radial = summaries.new_tensor(_USUAL_SCATTER).log()
        return usual_odds + first if log_odds is None else log_odds + amendment, usual_radial + radial


class Network(nn.Module):
    """A reader for NACs with time of flight, and one for those without.

    What is dark is air in the first and may be deep tissue in the second. One reader for both learns to tell
    them apart by signs that only simulated scans have.
    """

    def __init__(self) -> None:
        super().__init__()
        self.timed, self.untimed = Reader(), Reader()
        self.register_load_state_dict_pre_hook(_one_for_both)

    @property
    def device(self) -> torch.device:
        return self.timed.head.weight.device

    def forward(self, nac: Tensor, evidence: Tensor | None, grid: Grid, protocol: ScanProtocol) -> Reading:
        return (self.timed if protocol.nac.tof_ps else self.untimed)(nac, evidence, grid, protocol)

    @torch.no_grad()
    def read(self, nac: Tensor, evidence: Tensor | None, grid: Grid, protocol: ScanProtocol) -> Reading:
        """As `forward`, for a scan of any length, in slabs that overlap and are blended."""
        spare = max(len(nac) - SLAB, 0)
        window = torch.sin(torch.pi * (torch.arange(SLAB, device=nac.device) + 0.5) / SLAB).square()
        total = nac.new_zeros(len(nac))
        images = nac.new_zeros(2, *nac.shape)
        logs = nac.new_zeros(2, len(nac))
        for first in torch.linspace(0, spare, -(-spare // _STRIDE) + 1).round().int().tolist():
            z = slab_at(first, len(nac)).to(nac.device)
            part = self(nac[z], None if evidence is None else evidence[:, z], grid, protocol)
            total.index_add_(0, z, window)
            logs.index_add_(1, z, window * torch.stack([part.log_odds, part.log_radial_mm]))
            for whole, image in zip(images, (part.mu_per_mm, part.activity), strict=True):
                if len(image):
                    whole.index_add_(0, z, window[:, None, None] * image)
        (mu_per_mm, activity), (log_odds, log_radial_mm) = images / total[:, None, None], logs / total
        return Reading(mu_per_mm, log_odds, log_radial_mm, activity)


def _one_for_both(network: nn.Module, weights: dict[str, Tensor], *_: object) -> None:
    """Model format 3, and weights of its time, have one reader."""
    for name in [name for name in weights if not name.startswith(("timed.", "untimed."))]:
        weights[f"timed.{name}"] = weights[f"untimed.{name}"] = weights.pop(name)


def slab_at(first: int, slices: int) -> Tensor:
    """The slices of a slab. A scan shorter than one is mirrored at its end."""
    z = torch.arange(first, first + SLAB) % (2 * slices)
    return torch.minimum(z, 2 * slices - 1 - z)


def _density(logits: Tensor) -> Tensor:
    """Attenuation over water's."""
    return softplus(4 * logits - 1) / 4


def _typical(nac: Tensor) -> float:
    """A slab's own unit: the value below which a third of its counts lie."""
    values = nac[::2, ::3, ::3].flatten().sort().values
    counts = values.cumsum(0)
    return max(values[torch.searchsorted(counts, counts[-1] / 3)].item(), _DIMMEST_SLAB)
