"""Parallel-beam projection of all slices at once, with or without time of flight, and OSEM.

Lengths are in pixels. An image is (pixel, z), over the circle inscribed in a slice. A sinogram is
(line, timing bin, z); its lines run subset by subset, then view by view, then across. View 0 integrates along
y, the views span 180 degrees, and a line is a pixel wide. Without time of flight there is one timing bin.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse, special
from torch import Tensor

from petgate.tomography.scanner import FWHM_PER_SIGMA

#: Keeps 0 / 0 at 0, and keeps empty pixels out of the subnormal floats, on which CPUs crawl.
_TINY = 1e-9
#: A timing bin's length over the timing resolution, as on scanners in use.
_BIN_PER_FWHM = 0.6
#: A point's counts go to so many timing bins. The outer two also take the tails beyond them, 2% at most.
_BINS_A_POINT = 4
#: The chance that two counts from one point fall in the same timing bin.
_SELF_OVERLAP = 0.37


class _Sparse:
    """A sparse matrix as weighted bags of rows, which a CPU sums three times as fast as it multiplies CSR."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        parts = (matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32), matrix.data)
        self._columns, self._starts, self._weights = (torch.from_numpy(part).to(device) for part in parts)

    def __call__(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self._columns,
            dense.detach().reshape(-1, dense.shape[-1]).contiguous(),
            self._starts,
            mode="sum",
            per_sample_weights=self._weights,
            include_last_offset=True,
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, apply: Any, adjoint: Any) -> Tensor:
        context.adjoint = adjoint
        return apply(dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.adjoint(gradients[0]), None, None


class Projector:
    """A sparse system matrix, held as one block for each ordered subset of the views."""

    def __init__(
        self,
        matrix: int,
        views: int,
        subsets: int = 1,
        tof_pixels: float | None = None,
        device: torch.device | None = None,
    ) -> None:
        """Build the matrix.

        Args:
            matrix: Pixels along each side of a slice, and lines in a view.
            views: Their number, over 180 degrees.
            subsets: Their number, for OSEM.
            tof_pixels: How well time of flight places a decay along its line, as a FWHM; None without it.
            device: The CPU, unless given.
        """
        if not 1 <= subsets <= views:
            raise ValueError(f"cannot split {views} views into {subsets} subsets")
        device = device or torch.device("cpu")
        self.matrix, self.views = matrix, views
        self.bin_pixels = _BIN_PER_FWHM * tof_pixels if tof_pixels else math.inf
        self.timing_bins = max(math.ceil(matrix / self.bin_pixels), _BINS_A_POINT) if tof_pixels else 1
        #: The same lines without timing, along which attenuation is summed.
        self.untimed: Projector = Projector(matrix, views, subsets, None, device) if tof_pixels else self

        centres = np.arange(matrix, dtype=np.float64) - (matrix - 1) / 2
        x, y = np.meshgrid(centres, centres, indexing="ij")
        seen = np.hypot(x, y) <= (matrix - 1) / 2
        by_subset = [np.arange(first, views, subsets) for first in _far_apart(subsets)]
        #: Of each view, in the sinogram's order.
        self.angles = np.concatenate(by_subset) * np.pi / views
        self._seen = torch.from_numpy(np.flatnonzero(seen)).to(device)
        self._lines = [len(subset) * matrix for subset in by_subset]
        blocks = (self._block(x[seen], y[seen], subset * np.pi / views) for subset in by_subset)
        self._subsets = [(_Sparse(back.T.tocsr(), device), _Sparse(back, device)) for back in blocks]
        self._coverage = self._backproject(torch.ones(views * matrix, self.timing_bins, 1, device=device))

    def _block(self, x: NDArray[Any], y: NDArray[Any], angles: NDArray[Any]) -> sparse.csr_array:
        """(pixel, line × timing bin). By Joseph's method, a line interpolates in each row that it crosses."""
        cos, sin = np.cos(angles), np.sin(angles)
        reach = np.maximum(np.abs(cos), np.abs(sin))[:, None]
        across = (np.outer(x, cos) + np.outer(y, sin) + (self.matrix - 1) / 2)[..., None]
        nearest = np.floor(across).astype(np.int32) + np.arange(2, dtype=np.int32)
        weights = (np.maximum(1 - np.abs(nearest - across) / reach, 0) / reach).astype(np.float32)
        weights *= (nearest >= 0) & (nearest < self.matrix)
        rows = (
            nearest.clip(0, self.matrix - 1) + self.matrix * np.arange(len(angles), dtype=np.int32)[:, None]
        )
        if self.timing_bins > 1:
            bins, shares = self._timing(np.outer(y, cos) - np.outer(x, sin))
            rows = self.timing_bins * rows[..., None] + bins[:, :, None]
            weights = weights[..., None] * shares[:, :, None]
        starts = np.arange(len(x) + 1, dtype=np.int32) * rows[0].size
        shape = (len(x), len(angles) * self.matrix * self.timing_bins)
        block = sparse.csr_array((weights.ravel(), rows.ravel(), starts), shape)
        block.eliminate_zeros()
        return block

    def _timing(self, along: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The timing bins about places on a line, and each one's share of a Gaussian, along a new axis."""
        place = (along / self.bin_pixels + self.timing_bins / 2).astype(np.float32)[..., None]
        first = np.rint(place - _BINS_A_POINT / 2).clip(0, self.timing_bins - _BINS_A_POINT)
        bins = first + np.arange(_BINS_A_POINT, dtype=np.float32)
        below = special.ndtr((bins[..., 1:] - place) * np.float32(_BIN_PER_FWHM * FWHM_PER_SIGMA))
        return bins.astype(np.int32), np.diff(below, prepend=np.float32(0), append=np.float32(1))

    def pixels(self, image: Tensor) -> Tensor:
        """From (z, x, y): the pixels of the circle that the scanner sees."""
        if image.ndim != 3 or image.shape[1:] != (self.matrix,) * 2:
            raise ValueError(
                f"the image is {tuple(image.shape)}; expected (slices, {self.matrix}, {self.matrix})"
            )
        return image.flatten(1).index_select(1, self._seen).T.contiguous()

    def image(self, pixels: Tensor) -> Tensor:
        """From (pixel, z) back to (z, x, y), with zeros outside the circle."""
        empty = pixels.new_zeros(pixels.shape[1], self.matrix**2)
        return empty.index_copy(1, self._seen, pixels.T).view(-1, self.matrix, self.matrix)

    def project(self, pixels: Tensor) -> Tensor:
        """From (pixel, z) to the sinogram, in the image's unit times pixels."""
        return _Linear.apply(pixels, self._project, self._backproject)

    def backproject(self, sinogram: Tensor) -> Tensor:
        """The adjoint of `project`: from a sinogram to (pixel, z)."""
        return _Linear.apply(sinogram, self._backproject, self._project)

    def add_projection(self, pixels: Tensor, sinogram: Tensor) -> Tensor:
        """`sinogram += project(pixels)`, with no gradient and no second sinogram."""
        for (forward, _), part in zip(self._subsets, sinogram.split(self._lines), strict=True):
            part.add_(forward(pixels).view_as(part))
        return sinogram

    def _project(self, pixels: Tensor) -> Tensor:
        sinogram = pixels.new_empty(sum(self._lines), self.timing_bins, pixels.shape[1])
        for (forward, _), part in zip(self._subsets, sinogram.split(self._lines), strict=True):
            part.copy_(forward(pixels).view_as(part))
        return sinogram

    def _backproject(self, sinogram: Tensor) -> Tensor:
        parts = zip(self._subsets, sinogram.split(self._lines), strict=True)
        first, *rest = (back(part) for (_, back), part in parts)
        return sum(rest, first)

    def survival(self, mu_per_mm: Tensor, pixel_mm: float) -> Tensor:
        """(line, 1, z): the chance that both photons leave the body, from a (z, x, y) attenuation map."""
        return torch.exp(-pixel_mm * self.untimed.project(self.pixels(mu_per_mm))).clamp(min=_TINY)

    def mean_over_lines(self, sinogram: Tensor) -> Tensor:
        """For each (pixel, z), the mean of a sinogram of one timing bin over the lines through it."""
        return self.untimed.backproject(sinogram) / self._coverage

    def confusable(self, pixels: Tensor) -> Tensor:
        """For each (pixel, z), the sum along a line through it of all that timing cannot tell from it."""
        overlap = _SELF_OVERLAP if self.timing_bins > 1 else 1
        return self.backproject(self.project(pixels)) / (overlap * self._coverage)

    def osem(
        self, sinogram: Tensor, iterations: int, background: Tensor, survival: Tensor | None = None
    ) -> Tensor:
        """The (pixel, z) image that fits `sinogram = survival * project(image) + background`.

        Args:
            sinogram: In the image's unit times pixels.
            iterations: Passes through all the subsets.
            background: Scatter and randoms, in the sinogram's unit; one number, or of its shape.
            survival: (line, 1, z), from 0 to 1. Without it, attenuation is not corrected.
        """
        weights = sinogram.new_ones(len(sinogram), 1, 1) if survival is None else survival
        by_subset = list(zip(self.untimed._subsets, weights.split(self._lines), strict=True))
        normalisers = [1 / (back(weight) + _TINY) for (_, back), weight in by_subset]
        # Start at the data's own level, so that the result scales with the data.
        level = sinogram.mean() * self.timing_bins / (weights.mean() * self.matrix)
        pixels = level.expand(len(self._seen), sinogram.shape[2]).clone()
        parts = (part.split(self._lines) for part in (sinogram, background.expand_as(sinogram), weights))
        steps = list(zip(self._subsets, normalisers, *parts, strict=True))
        for _ in range(iterations):
            for (forward, back), normaliser, counts, offset, weight in steps:
                expected = forward(pixels).view_as(counts)
                if survival is None:
                    expected.add_(offset)
                else:  # which spares multiplying the counts by it
                    expected.addcdiv_(offset, weight)
                update = back(torch.div(counts, expected.add_(_TINY), out=expected))
                pixels.mul_(update.mul_(normaliser)).add_(_TINY)
        return pixels


def _far_apart(subsets: int) -> list[int]:
    """An order in which successive subsets look from different sides, which converges sooner."""
    golden = (5**0.5 - 1) / 2
    return sorted(range(subsets), key=lambda s: s * golden % 1)
