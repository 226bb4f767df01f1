"""Projection, OSEM and blurring in torch. Images are (pixel, z) and sinograms (line, z)."""

from functools import cache
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from petgate.tomography.projector import Projector
from petgate.tomography.scanner import FWHM_PER_SIGMA

VIEWS, _SUBSETS, _ITERATIONS = 96, 16, 2
#: Keeps 0 / 0 at 0, and keeps empty pixels out of the subnormal floats, on which CPUs crawl.
_TINY = 1e-9


class _Sparse:
    """A sparse matrix as weighted bags of rows, which a CPU sums three times as fast as it multiplies CSR."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self._columns, self._starts, self._weights = (
            torch.from_numpy(part).to(device) for part in (matrix.indices, matrix.indptr, matrix.data)
        )

    def __call__(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self._columns,
            dense.detach().contiguous(),
            self._starts,
            mode="sum",
            per_sample_weights=self._weights,
            include_last_offset=True,
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: _Sparse, adjoint: _Sparse) -> Tensor:
        context.adjoint = adjoint
        return matrix(dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.adjoint(gradients[0]), None, None


class Tomograph:
    """Lengths are in pixels. A sinogram's lines run subset by subset, and bin by bin within a view."""

    def __init__(self, matrix: int, device: torch.device) -> None:
        self.matrix = matrix
        projector = Projector(matrix, 1.0, VIEWS, _SUBSETS)
        blocks = projector.ordered_blocks()
        whole = sparse.vstack(blocks, "csr")
        self._seen = torch.from_numpy(projector.field_of_view).flatten().nonzero()[:, 0].to(device)
        self._forward, self._back = _Sparse(whole, device), _Sparse(whole.T.tocsr(), device)
        self._subsets = [(_Sparse(block, device), _Sparse(block.T.tocsr(), device)) for block in blocks]
        self._coverage = self._back(torch.ones(whole.shape[0], 1, device=device))

    def pixels(self, image: Tensor) -> Tensor:
        """From (z, x, y): the pixels of the circle that the scanner sees."""
        return image.flatten(1).index_select(1, self._seen).T.contiguous()

    def image(self, pixels: Tensor) -> Tensor:
        """From (pixel, z) back to (z, x, y), with zeros outside the circle."""
        empty = pixels.new_zeros(pixels.shape[1], self.matrix**2)
        return empty.index_copy(1, self._seen, pixels.T).view(-1, self.matrix, self.matrix)

    def project(self, pixels: Tensor) -> Tensor:
        """From (pixel, z) to line integrals (line, z), in the image's unit times pixels."""
        return _Linear.apply(pixels, self._forward, self._back)

    def backproject(self, sinogram: Tensor) -> Tensor:
        """The adjoint of `project`: from (line, z) to (pixel, z)."""
        return _Linear.apply(sinogram, self._back, self._forward)

    def survival(self, mu_per_mm: Tensor, pixel_mm: float) -> Tensor:
        """For each line, the chance that both photons leave the body, from a (z, x, y) attenuation map."""
        return torch.exp(-pixel_mm * self.project(self.pixels(mu_per_mm)))

    def mean_over_lines(self, sinogram: Tensor) -> Tensor:
        """For each (pixel, z), the mean of a (line, z) sinogram over the lines through it."""
        return self.backproject(sinogram) / self._coverage


class Osem:
    """Fits `sinogram = survival * project(image) + background`, to as many sinograms as are given."""

    def __init__(self, tomograph: Tomograph, survival: Tensor) -> None:
        """`survival` is (line, z), from 0 to 1; or (line, 1) if all slices share it."""
        self._survival, self._matrix = survival, tomograph.matrix
        self._steps = [
            (forward, back, weight, 1 / (back(weight) + _TINY))
            for (forward, back), weight in zip(tomograph._subsets, survival.chunk(_SUBSETS), strict=True)
        ]

    def __call__(self, sinogram: Tensor, background: Tensor) -> Tensor:
        """The (pixel, z) image of a (line, z) sinogram. `background` is in its unit, and broadcasts to it."""
        measured = (sinogram * self._survival).chunk(_SUBSETS)
        offsets = (background + _TINY).expand_as(sinogram).chunk(_SUBSETS)
        level = sinogram.mean() / (self._survival.mean() * self._matrix)
        pixels = level.expand(len(self._steps[0][3]), sinogram.shape[1]).clone()
        for _ in range(_ITERATIONS):
            for (forward, back, weight, normaliser), counts, offset in zip(
                self._steps, measured, offsets, strict=True
            ):
                update = back(counts / torch.addcmul(offset, weight, forward(pixels)))
                pixels.mul_(update.mul_(normaliser)).add_(_TINY)
        return pixels


@cache
def tomograph_on(matrix: int, device: torch.device) -> Tomograph:
    """For slices of `matrix` × `matrix` pixels. It is built once."""
    with torch.inference_mode(False):
        return Tomograph(matrix, device)


def gaussian(size: int, fwhm: float) -> Tensor:
    """A blur along an axis, as a matrix whose rows sum to 1. The width is in steps of that axis."""
    steps = torch.arange(size, dtype=torch.float32)
    exponent = 0.5 * ((steps[:, None] - steps) * FWHM_PER_SIGMA / max(fwhm, 1e-3)) ** 2
    weights = torch.exp(-exponent) * (exponent < 20)
    return weights / weights.sum(dim=1, keepdim=True)


def blur(image: Tensor, fwhm_mm: tuple[float, ...], steps_mm: tuple[float, ...]) -> Tensor:
    """A Gaussian blur of a 3D image. The widths and voxel sizes are in the order of its own axes."""
    first, second, third = (
        gaussian(size, fwhm / step).to(image.device)
        for size, fwhm, step in zip(image.shape, fwhm_mm, steps_mm, strict=True)
    )
    return (first @ (second @ image @ third.T).flatten(1)).view(image.shape)
