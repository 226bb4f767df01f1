"""What a reading of a slab is held to."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, avg_pool3d, smooth_l1_loss

from petgate.models.attenuation.physics.cases import Case
from petgate.models.attenuation.physics.inversion import blur
from petgate.models.attenuation.physics.network import Reading
from petgate.models.attenuation.physics.tomography import tomograph_on
from petgate.simulation.acquisition import WATER_MU_PER_MM

_LOW_SUV, _LOCAL_MM = 0.2, (8.0, 18.0, 18.0)
#: Lesions are a thousandth of a body, and half of the gate.
_LESION_WEIGHT = 20.0
#: Well inside the default gate's SUV 1.5 and factor of 2.
_FOCUS_SUV, _FOCUS_FACTOR, _FOCUS_WEIGHT = 0.95, 1.6, 200.0
#: Past this loss a slab's foci count for less and less, or one bad slab would drown all else.
_FOCUS_KNEE = 0.1
#: Weights are summed over a slab as if it held this share of body, so that the legs count for little.
_USUAL_WEIGHT = 0.5
#: Errors that a whole slab shares give noisy gradients. Given more weight, they slow all the learning.
_LINES_WEIGHT, _FACTOR_WEIGHT, _IMAGE_WEIGHT = 0.15, 0.08, 0.25


def anatomy_losses(reading: Reading, target: Reading, slab: Case) -> dict[str, Tensor]:
    """Voxel by voxel, along each line, and in the factor that each voxel will get."""
    tomograph, importance = tomograph_on(slab.nac.device), importance_of(slab)
    lines, true_lines = (
        tomograph.project(tomograph.pixels(part.mu_per_mm)) * slab.grid.pixel_mm for part in (reading, target)
    )
    factor, true_factor = (tomograph.backproject(torch.exp(-part)).log() for part in (lines, true_lines))
    error = _huber((reading.mu_per_mm - target.mu_per_mm) / WATER_MU_PER_MM, 0.15)
    return {
        "mu": 2 * error.mean() + _weighted(error, importance),
        "lines": _LINES_WEIGHT * _huber(lines - true_lines, 0.03).mean(),
        "factor": _FACTOR_WEIGHT
        * _weighted(_huber(factor - true_factor, 0.03), tomograph.pixels(importance)),
        "scatter": 0.15 * _huber(reading.log_odds - target.log_odds, 0.1).mean()
        + 0.05 * _huber(reading.log_radial_mm - target.log_radial_mm, 0.1).mean(),
    }


def image_losses(activity: Tensor, before: Tensor, slab: Case) -> dict[str, Tensor]:
    """Relative to the uptake about each voxel, and above all against a false or lost focus.

    Gas in the gut looks like uptake in a NAC. Where the two cannot be told apart, the last term makes the
    network answer between them, rather than with the likelier one.
    """
    # Smoothed, or the scale would carry the reference's noise and bias the fit low.
    scale = blur(slab.ac + before, _LOCAL_MM, slab.grid.steps_mm) / 2 + _LOW_SUV / slab.suv
    error, weights = (activity - slab.ac) / scale, importance_of(slab) + _LESION_WEIGHT * slab.lesions + 0.05
    low, high = (slab.suv * end(activity, slab.ac) for end in (torch.minimum, torch.maximum))
    past_both_limits = (high - torch.maximum(low + _FOCUS_SUV, low * _FOCUS_FACTOR)).clamp(0, 2)
    foci = _FOCUS_WEIGHT * avg_pool2d(past_both_limits, 2, 1).square().mean()
    terms = {
        "voxels": 2 * _weighted(_huber(error, 0.2), weights),
        "means": avg_pool3d((error * weights)[None], 4).abs().mean() / _USUAL_WEIGHT / 2,
        "foci": _FOCUS_KNEE * torch.log1p(foci / _FOCUS_KNEE),
    }
    return {name: _IMAGE_WEIGHT * term for name, term in terms.items()}


def importance_of(case: Case) -> Tensor:
    """1 in the body and 0 around it; 3 in lung, gas and organs that take up more; far more in lesions."""
    suv = case.suv * case.ac.float()
    body = (suv / _LOW_SUV - 0.5).clamp(0, 1)
    return body + (suv - 1).clamp(0, 2) + 2 * case.airy + _LESION_WEIGHT * case.lesions


def _huber(error: Tensor, knee: float) -> Tensor:
    return smooth_l1_loss(error, error.new_zeros(()).expand_as(error), reduction="none", beta=knee)


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).mean() / _USUAL_WEIGHT
