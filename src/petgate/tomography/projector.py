"""Parallel-beam projection of all slices at once, and OSEM reconstruction.

Images are (x, y, z) and sinograms (view, bin, z). View 0 integrates along y, and the views span 180
degrees. A bin is as wide as a pixel. Only the circle inscribed in the image is seen.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float32]

#: Keeps 0 / 0 at 0, and keeps empty pixels out of the subnormal floats, on which CPUs crawl.
_TINY = np.float32(1e-12)


class Projector:
    """A sparse system matrix, held as one block for each ordered subset of the views."""

    def __init__(self, matrix: int, pixel_mm: float, views: int, subsets: int = 1) -> None:
        """Build the matrix.

        Args:
            matrix: Pixels along each side of a slice, and bins in a view.
            pixel_mm: The width of both.
            views: Their number, over 180 degrees.
            subsets: Their number, for OSEM.
        """
        if not 1 <= subsets <= views:
            raise ValueError(f"cannot split {views} views into {subsets} subsets")
        self.matrix, self.pixel_mm, self.views, self.subsets = matrix, pixel_mm, views, subsets
        centres = np.arange(matrix) - (matrix - 1) / 2
        x, y = np.meshgrid(centres, centres, indexing="ij")
        self.field_of_view: NDArray[np.bool_] = np.hypot(x, y) <= (matrix - 1) / 2
        x, y = x[self.field_of_view], y[self.field_of_view]
        angles = np.arange(views) * np.pi / views
        self._blocks = [_joseph(x, y, angles[s::subsets], matrix) * pixel_mm for s in range(subsets)]
        self._transposed = [block.T.tocsr() for block in self._blocks]

    def ordered_blocks(self) -> list[sparse.csr_array]:
        """Each subset's (line, pixel) matrix, in the order in which OSEM visits them."""
        return [self._blocks[s] for s in _far_apart(self.subsets)]

    def project(self, image: Floats) -> Floats:
        """Line integrals (view, bin, z) of an (x, y, z) image, in its unit times mm."""
        if image.ndim != 3 or image.shape[:2] != self.field_of_view.shape:
            raise ValueError(f"the image is {image.shape}; expected ({self.matrix}, {self.matrix}, slices)")
        pixels = image[self.field_of_view].astype(np.float32, copy=False)
        sinogram = np.empty((self.views, self.matrix, image.shape[2]), np.float32)
        for s, block in enumerate(self._blocks):
            sinogram[s :: self.subsets] = (block @ pixels).reshape(-1, *sinogram.shape[1:])
        return sinogram

    def backproject(self, sinogram: Floats) -> Floats:
        """The adjoint of `project`: from (view, bin, z) to (x, y, z)."""
        first, *rest = (back @ self._rows(sinogram, s) for s, back in enumerate(self._transposed))
        return self._image(sum(rest, first))

    def survival(self, mu_per_mm: Floats) -> Floats:
        """For each line, the chance that both photons leave the body, from an (x, y, z) attenuation map."""
        return np.exp(-self.project(mu_per_mm))

    def osem(
        self,
        sinogram: Floats,
        iterations: int,
        survival: Floats | None = None,
        background: Floats | None = None,
    ) -> Floats:
        """Fit `sinogram = survival * project(image) + background`; without the two, nothing is corrected.

        Args:
            sinogram: (view, bin, z), in the image's unit times mm.
            iterations: Passes through all the subsets.
            survival: Of that shape, from 0 to 1.
            background: Scatter and randoms, in the sinogram's shape and unit.

        Returns:
            The image, (x, y, z).
        """
        weights = np.ones_like(sinogram) if survival is None else survival
        offsets = np.zeros_like(sinogram) if background is None else background
        steps = []
        for s in _far_apart(self.subsets):
            weight, back = self._rows(weights, s), self._transposed[s]
            # Without attenuation every slice has the same sensitivity.
            sensitivity = back @ (weight[:, :1] if survival is None else weight)
            offset = self._rows(offsets, s) + _TINY
            steps.append((s, self._rows(sinogram, s) * weight, weight, offset, 1 / (sensitivity + _TINY)))

        pixels = np.ones((self._blocks[0].shape[1], sinogram.shape[2]), np.float32)
        # Start at the data's own level, so that the result scales with the data.
        pixels *= sinogram.mean() / (weights.mean() * self.matrix * self.pixel_mm)
        for _ in range(iterations):
            for s, measured, weight, offset, normaliser in steps:
                pixels *= self._transposed[s] @ (measured / (weight * (self._blocks[s] @ pixels) + offset))
                pixels *= normaliser
                pixels += _TINY
        return self._image(pixels)

    def _rows(self, sinogram: Floats, subset: int) -> Floats:
        if sinogram.ndim != 3 or sinogram.shape[:2] != (self.views, self.matrix):
            raise ValueError(
                f"the sinogram is {sinogram.shape}; expected ({self.views}, {self.matrix}, slices)"
            )
        return sinogram[subset :: self.subsets].reshape(-1, sinogram.shape[2]).astype(np.float32, copy=False)

    def _image(self, pixels: Floats) -> Floats:
        image = np.zeros((self.matrix, self.matrix, pixels.shape[1]), np.float32)
        image[self.field_of_view] = pixels
        return image


@lru_cache(maxsize=2)
def cached_projector(matrix: int, pixel_mm: float, views: int, subsets: int) -> Projector:
    """The matrix is built once for a run of scans on one grid."""
    return Projector(matrix, pixel_mm, views, subsets)


def _joseph(
    x: NDArray[np.float64], y: NDArray[np.float64], angles: NDArray[np.float64], bins: int
) -> sparse.csr_array:
    """Joseph's weights, in pixels: a ray interpolates linearly in each row or column that it crosses."""
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    reach = np.maximum(np.abs(cos), np.abs(sin))
    position = x * cos + y * sin + (bins - 1) / 2
    nearest = np.floor(position).astype(np.int32) + np.arange(2, dtype=np.int32)[:, None, None]
    weights = (1 - np.abs(nearest - position) / reach) / reach
    hit = (weights > 0) & (nearest >= 0) & (nearest < bins)
    _, view, pixel = (index.astype(np.int32) for index in np.nonzero(hit))
    entries = (weights[hit].astype(np.float32), (view * bins + nearest[hit], pixel))
    return sparse.csr_array(entries, shape=(len(angles) * bins, len(x)))


def _far_apart(subsets: int) -> list[int]:
    """An order in which successive subsets look from different sides, which converges sooner."""
    golden = (5**0.5 - 1) / 2
    return sorted(range(subsets), key=lambda s: s * golden % 1)
