"""Gaussian blurs, as matrices. Widths are full widths at half maximum."""

import torch
from torch import Tensor

from petgate.tomography.scanner import FWHM_PER_SIGMA


def gaussian(size: int, fwhm: float, mirrored: bool = False) -> Tensor:
    """A blur along an axis, as a matrix whose rows sum to 1. The width is in steps of that axis.

    If `mirrored`, the axis goes on beyond its ends as their reflection, so that a total is kept too.
    """
    steps = torch.arange(size, dtype=torch.float32)
    sources = torch.stack([steps, -1 - steps, 2 * size - 1 - steps] if mirrored else [steps])
    exponent = 0.5 * ((steps[:, None] - sources[:, None]) * FWHM_PER_SIGMA / max(fwhm, 1e-3)) ** 2
    weights = (torch.exp(-exponent.clamp(max=20)) * (exponent < 20)).sum(0)
    return weights / weights.sum(dim=1, keepdim=True)


def blur(
    image: Tensor, fwhm_mm: tuple[float, ...], steps_mm: tuple[float, ...], mirrored: bool = False
) -> Tensor:
    """Of a 3D image. The widths and voxel sizes are in the order of its own axes."""
    first, second, third = (
        gaussian(size, fwhm / step, mirrored).to(image.device)
        for size, fwhm, step in zip(image.shape, fwhm_mm, steps_mm, strict=True)
    )
    return (first @ (second @ image @ third.T).flatten(1)).view(image.shape)
