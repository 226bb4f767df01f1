"""The square grids about a patient on which a scan is corrected."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from petgate.imaging.labels import fill_slices
from petgate.models.model import Image
from petgate.quantify.outline import Spacing, tissue_mask
from petgate.tomography.projector import Projector
from petgate.tomography.reconstruction import USUAL, Reconstruction
from petgate.tomography.scanner import WATER_MU_PER_MM
from petgate.tomography.sinogram import projector_for

#: The network's. Fine enough for attenuation, which varies slowly.
MATRIX, PIXEL_MM, SLICE_MM = 96, 5.5, 6.5
#: A scan is inverted on its own voxels down to this share of the network's, which bounds the cost.
_FINEST = 0.5
#: Voxels that are smaller than the network's by less than this factor are not worth a grid of their own.
_ALIKE = 1.05
_LANCZOS_LOBES = 3
_VOXELS_A_SLAB = 2_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    """Images on it are (z, x, y); a scan's are (x, y, z)."""

    matrix: int
    pixel_mm: float
    slice_mm: float
    centre_mm: tuple[float, float]  # from the middle of the scan
    tissue_suv: float  # of typical tissue in the NAC: the unit of the working images
    _down: tuple[Tensor, ...]
    _up: tuple[Tensor, ...]

    @classmethod
    def about(cls, nac: Image, spacing_mm: Spacing) -> "Grid":
        """The network's, for uncorrected SUV, (x, y, z) with voxels of `spacing_mm` along those axes."""
        tissue = tissue_mask(nac, spacing_mm)
        x, y = (
            _centres(size, mm)[index]
            for size, mm, index in zip(nac.shape, spacing_mm, np.nonzero(tissue.any(axis=2)), strict=False)
        )
        centre, pixel_mm = [0.0, 0.0], PIXEL_MM
        if x.size:
            for axis, filled in enumerate((x, y)):
                play_mm = max(nac.shape[axis] * spacing_mm[axis] - MATRIX * PIXEL_MM, 0) / 2
                centre[axis] = float(np.clip((filled.min() + filled.max()) / 2, -play_mm, play_mm))
            # A patient too wide for the grid gets larger pixels.
            pixel_mm = max(PIXEL_MM, float(2 * np.hypot(x - centre[0], y - centre[1]).max() / MATRIX))
        tissue_suv = float(np.median(nac[tissue])) if x.size else 1.0
        return cls._over(nac.shape, spacing_mm, MATRIX, pixel_mm, SLICE_MM, centre, tissue_suv)

    def finer(self, shape: tuple[int, ...], spacing_mm: Spacing) -> "Grid | None":
        """The same field in the voxels of the scan that this grid is about, if those are finer."""
        pixel_mm = float(np.clip(min(spacing_mm[:2]), _FINEST * self.pixel_mm, self.pixel_mm))
        slice_mm = max(spacing_mm[2], _FINEST * SLICE_MM)
        if max(self.pixel_mm / pixel_mm, self.slice_mm / slice_mm) < _ALIKE:
            return None
        # On the scan's own voxel centres, so that nothing is interpolated.
        matrix = 2 * round((self.matrix * self.pixel_mm / pixel_mm - shape[0]) / 2) + shape[0]
        halves = [(matrix - size) % 2 / 2 for size in shape[:2]]
        centre = [
            (round(mm / pixel_mm) + half) * pixel_mm for mm, half in zip(self.centre_mm, halves, strict=True)
        ]
        return self._over(shape, spacing_mm, matrix, pixel_mm, slice_mm, centre, self.tissue_suv)

    @classmethod
    def _over(
        cls,
        shape: tuple[int, ...],
        spacing_mm: Spacing,
        matrix: int,
        pixel_mm: float,
        thinnest_mm: float,
        centre_mm: list[float],
        tissue_suv: float,
    ) -> "Grid":
        slices = max(round(shape[2] * min(spacing_mm[2] / thinnest_mm, 1)), 1)
        slice_mm = shape[2] * spacing_mm[2] / slices
        ours = [*(_centres(matrix, pixel_mm) + middle for middle in centre_mm), _centres(slices, slice_mm)]
        theirs = map(_centres, shape, spacing_mm)
        steps = list(zip(theirs, spacing_mm, ours, (pixel_mm, pixel_mm, slice_mm), strict=True))
        return cls(
            matrix,
            pixel_mm,
            slice_mm,
            (centre_mm[0], centre_mm[1]),
            tissue_suv,
            tuple(_lanczos(scan, scan_mm, work, work_mm) for scan, scan_mm, work, work_mm in steps),
            tuple(_lanczos(work, work_mm, scan, scan_mm) for scan, scan_mm, work, work_mm in steps),
        )

    @property
    def steps_mm(self) -> Spacing:
        return self.slice_mm, self.pixel_mm, self.pixel_mm

    def projector(self, device: torch.device, reconstruction: Reconstruction = USUAL) -> Projector:
        return projector_for(self.matrix, self.pixel_mm, reconstruction, device)

    def down(self, image: Image) -> Tensor:
        """From (x, y, z) on the scan's grid to (z, x, y) on this one, in the same unit."""
        x, y, z = self._down
        slabs = (np.require(image[..., part].T, np.float32, ["C", "W"]) for part in slabs_of(image.shape))
        planes = torch.cat([(y @ torch.from_numpy(slab) @ x.T).mT for slab in slabs])
        return (z @ planes.flatten(1)).view(-1, self.matrix, self.matrix)

    def up(self, image: Tensor, slices: slice = slice(None)) -> Tensor:
        """From (z, x, y) on this grid to (x, y, z) on these slices of the scan's, in the same unit."""
        x, y, z = self._up
        used = z[slices].any(0)
        planes = (z[slices][:, used] @ image[used].flatten(1)).view(-1, self.matrix, self.matrix)
        return (y @ planes.mT @ x.T).permute(2, 1, 0)

    def onto(self, other: "Grid", image: Tensor) -> Tensor:
        """From (z, x, y) on this grid to another about the same scan, as `other.down(self.up(image))`."""
        x, y, z = (down @ up for down, up in zip(other._down, self._up, strict=True))
        return (z @ (x @ image @ y.T).flatten(1)).view(-1, other.matrix, other.matrix)


def slabs_of(shape: tuple[int, ...]) -> list[slice]:
    """A scan's slices, in parts of a few megabytes. A total-body scan has no room for whole copies."""
    step = max(_VOXELS_A_SLAB // (shape[0] * shape[1]), 1)
    return [slice(first, first + step) for first in range(0, shape[2], step)]


def _centres(size: int, step_mm: float) -> NDArray[np.float64]:
    return (np.arange(size) - (size - 1) / 2) * step_mm


def _lanczos(source_mm: np.ndarray, source_step: float, target_mm: np.ndarray, target_step: float) -> Tensor:
    """Weights (target, source) that keep all the detail that both grids can hold. Air lies beyond."""
    distance = (target_mm[:, None] - source_mm) / max(source_step, target_step)
    weights = np.sinc(distance) * np.sinc(distance / _LANCZOS_LOBES) * (np.abs(distance) < _LANCZOS_LOBES)
    inside = np.abs(target_mm - source_mm.mean()) <= len(source_mm) * source_step / 2
    weights[np.abs(weights) < 1e-9] = 0
    weights[inside] /= weights[inside].sum(axis=1, keepdims=True)
    return torch.from_numpy((weights * inside[:, None]).astype(np.float32))


def enclosed_air(mu_per_mm: Tensor) -> Tensor:
    """The lung and gas of a (z, x, y) map on the CPU. Once blurred, a bed's shell encloses none."""
    dense = (mu_per_mm > 0.75 * WATER_MU_PER_MM).numpy()
    return torch.from_numpy(~dense & fill_slices(dense.transpose(1, 2, 0)).transpose(2, 0, 1))
