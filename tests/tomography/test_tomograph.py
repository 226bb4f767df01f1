import numpy as np
import pytest
import torch

from petgate.tomography.projector import Projector
from petgate.tomography.tomograph import Osem, tomograph_on

TOMOGRAPH = tomograph_on(96, torch.device("cpu"))


def blob(centre, sigma):
    axes = (np.arange(n) - (n - 1) / 2 - c for n, c in zip((96, 96, 3), centre, strict=True))
    x, y, z = np.meshgrid(*axes, indexing="ij", sparse=True)
    return np.exp(-0.5 * (x**2 + y**2 + z**2) / sigma**2).astype(np.float32)


def test_reconstruction_agrees_with_the_simulators_which_uses_scipy():
    image = blob((10, -5, 0), 12) + 0.1
    mu = 0.04 * (blob((0, 0, 0), 25) > 0.5).astype(np.float32)
    projector = Projector(96, 1.0, 96, 16)
    survival = projector.survival(mu)
    expected = projector.osem(survival * projector.project(image) + 1, 2, survival, np.ones_like(survival))

    pixels, mu_pixels = (TOMOGRAPH.pixels(torch.from_numpy(a).permute(2, 0, 1)) for a in (image, mu))
    ours = torch.exp(-TOMOGRAPH.project(mu_pixels))
    found = Osem(TOMOGRAPH, ours)(ours * TOMOGRAPH.project(pixels) + 1, torch.tensor(1.0))
    np.testing.assert_allclose(TOMOGRAPH.image(found).permute(1, 2, 0), expected, atol=1e-4)


def test_the_gradient_of_a_projection_is_its_adjoint():
    generator = torch.Generator().manual_seed(0)
    pixels = TOMOGRAPH.pixels(torch.rand(2, 96, 96, generator=generator)).requires_grad_()
    total = (TOMOGRAPH.project(pixels) * torch.rand(96 * 96, 2, generator=generator)).sum()
    total.backward()
    assert (pixels.grad * pixels).sum().item() == pytest.approx(total.item(), rel=1e-4)
