"""The activity that, attenuated and scattered, would have given this NAC on its scanner.

Reprojecting the NAC does not restore the scanner's sinogram: no image explains attenuated data, so part of
it was lost in the reconstruction. Each round simulates the scan of the present estimate, which supplies
the lost part, and corrects the rest by how far the simulated NAC lies from the real one.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from petgate.models.physics.grid import Grid
from petgate.tomography.filters import blur, gaussian
from petgate.tomography.reconstruction import Reconstruction
from petgate.tomography.sinogram import Smear

#: A typical scanner's. They shape only how OSEM converges, and the network learns a site's departure.
_SCATTER_AXIAL_MM, _RANDOMS_PER_COUNT = 40.0, 0.18
_UNBLURRING_ROUNDS = 3
#: No step takes a voxel below this share of its value, since OSEM cannot raise a zero again.
_LEAST_LEFT = 0.02
#: Bounds memory: a longer scan is inverted in parts, each with a margin that holds its scatter's sources.
_LARGEST_SINOGRAM, _MARGIN_MM = 50_000_000, 40.0


@dataclass(frozen=True)
class Solver:
    """How the inversion iterates. A network learns the errors of one, so it is stored with the model."""

    rounds: int = 6  # without time of flight
    memory: float = 0.7  # the share of a round's correction that later ones keep; at 1 they oscillate
    mirrored: bool = True  # whether the body is taken to go on beyond the scan's ends
    own_voxels: bool = True  # whether a scan that is finer than the network's grid is inverted on its own too


@dataclass(frozen=True)
class ScanProtocol:
    """How the NAC was reconstructed, and how the AC is to be."""

    nac: Reconstruction
    ac: Reconstruction
    solver: Solver = Solver()


@dataclass(frozen=True, eq=False)
class Scatter:
    odds: Tensor  # for each slice, scattered counts per unscattered one
    radial_mm: float  # how far they spread, as a full width at half maximum

    def in_slices(self, slices: int) -> "Scatter":
        """Over the same length."""
        return replace(
            self, odds=torch.nn.functional.interpolate(self.odds[None, None], slices, mode="linear")[0, 0]
        )


@dataclass(frozen=True, eq=False)
class Inversion:
    """Each (z, x, y)."""

    activity: Tensor
    factor: Tensor  # by which attenuation dims each voxel
    unexplained: Tensor  # what the simulated NAC still lacks, times that factor


@torch.no_grad()
def invert(nac: Tensor, mu_per_mm: Tensor, scatter: Scatter, grid: Grid, protocol: ScanProtocol) -> Inversion:
    """Correct a NAC for a given attenuation and scatter.

    Args:
        nac: (z, x, y) on `grid`, in units of its tissue, as the resulting activity is.
        mu_per_mm: Attenuation at 511 keV, in the same shape.
        scatter: With odds of shape (z,).
        grid: Gives the voxel size.
        protocol: Of the scanner.
    """
    projector, margin = grid.projector(nac.device, protocol.nac), round(_MARGIN_MM / grid.slice_mm)
    length = max(_LARGEST_SINOGRAM // (projector.views * grid.matrix * projector.timing_bins), 4 * margin)
    whole = nac.new_empty(3, *nac.shape)
    for first in range(0, len(nac), length):
        z = slice(max(first - margin, 0), first + length + margin)
        part = _invert(nac[z], mu_per_mm[z], replace(scatter, odds=scatter.odds[z]), grid, protocol)
        whole[:, first : first + length] = part[:, first - z.start :][:, :length]
    return Inversion(*whole)


def _invert(nac: Tensor, mu_per_mm: Tensor, scatter: Scatter, grid: Grid, protocol: ScanProtocol) -> Tensor:
    solver, projector, iterations = (
        protocol.solver,
        grid.projector(nac.device, protocol.nac),
        protocol.nac.iterations,
    )
    axial = gaussian(len(nac), _SCATTER_AXIAL_MM / grid.slice_mm, solver.mirrored).to(nac.device)
    smear = Smear(projector, scatter.radial_mm / grid.pixel_mm, axial)

    def filtered(image: Tensor, reconstruction: Reconstruction) -> Tensor:
        return blur(image, reconstruction.filters_mm, grid.steps_mm, solver.mirrored)

    sharp = nac = nac.clamp(min=0)
    for _ in range(_UNBLURRING_ROUNDS):
        sharp = sharp * nac / (filtered(sharp, protocol.nac) + 1e-6)
    target = projector.pixels(sharp)
    survival = projector.survival(mu_per_mm, grid.pixel_mm)
    factor = 1 / projector.mean_over_lines(survival)
    counts = projector.project(target)
    randoms = _RANDOMS_PER_COUNT * counts.mean()
    background = smear(counts, scatter.odds / (1 + scatter.odds))

    def simulated(activity: Tensor, adjustment: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The scan of an estimate: its counts, their background, and what its NAC lacks of the real one."""
        counts = projector.project(activity).mul_(survival)
        background = smear(counts, scatter.odds).add_(randoms)
        counts.add_(background)
        if adjustment is not None:
            projector.add_projection(adjustment, counts).clamp_(min=randoms)
        # Zeros were cropped or masked away: they say nothing of the counts there.
        return counts, background, (target - projector.osem(counts, iterations, randoms)) * (target > 0)

    if protocol.nac.tof_ps:
        # Timing keeps each count near its source, so the image itself can be mended, and in few steps.
        unscattered = target - projector.osem(background.add_(randoms), 1, randoms)
        del counts, background  # each is hundreds of megabytes on a fine grid
        activity = factor * unscattered.clamp(min=_LEAST_LEFT * target)
        activity = activity.addcmul(factor, simulated(activity)[2]).clamp(min=_LEAST_LEFT * activity)
        rounds = 1
    else:
        activity, rounds = projector.osem(counts, iterations, background, survival), solver.rounds
    adjustment = None
    for done in range(1, rounds + 1):
        counts, background, missing = simulated(activity, adjustment)
        passes = iterations
        if done == rounds:  # as many updates as the AC gets
            passes = max(round(protocol.ac.iterations * protocol.ac.subsets / protocol.nac.subsets), 1)
        projector.add_projection(missing, counts).clamp_(min=randoms)
        activity = projector.osem(counts, passes, background, survival)
        if 1 < done < rounds:  # the first error is the poor start's, and need not be kept
            adjustment = solver.memory * missing + (0 if adjustment is None else adjustment)

    activity, unexplained = (
        filtered(projector.image(part), protocol.ac) for part in (activity, missing * factor)
    )
    return torch.stack([activity, projector.image(factor), unexplained])


def attenuation_factor(mu_per_mm: Tensor, grid: Grid, protocol: ScanProtocol) -> Tensor:
    """By which attenuation dims each voxel. Both it and `mu_per_mm` are (z, x, y) on `grid`."""
    projector = grid.projector(mu_per_mm.device, protocol.nac)
    return projector.image(1 / projector.mean_over_lines(projector.survival(mu_per_mm, grid.pixel_mm)))
