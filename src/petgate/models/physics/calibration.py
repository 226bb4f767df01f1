"""The few numbers that fit a `physics` model's image to a site's AC."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool3d

from petgate.models.model import Image
from petgate.models.physics.grid import Grid, enclosed_air, slabs_of
from petgate.models.training import Pair
from petgate.quantify.lesion import Lesion, find_lesions
from petgate.tomography.filters import blur

_EDGE_MM = (9.0, 8.0, 8.0)
#: The top of a peak lies above this share of the brightest voxel nearby.
_PEAK_FROM = 0.7
#: In units of the NAC's tissue, lung is dimmer than this. What is brighter there is a lesion's blur.
_LUNG_TISSUES = 10.0
#: With fewer, the fit would follow chance.
_FEWEST_SCANS, _LEAST_LUNGS_ML = 10, 1000.0
#: A lesion of fewer voxels has too wild an SD.
_FEWEST_VOXELS = 8
#: How far `sharpness` and `flatness` are expected to lie from 0; and how far they and `lungs` may.
_USUAL, _FURTHEST = (0.05, 0.1), 0.3
#: Below this share of the image's energy, the scans hold nothing finer than the working grid.
_NO_DETAIL = 1e-6


@dataclass(frozen=True)
class Calibration:
    """Five numbers for a site, fitted on its training and validation scans."""

    gain: float = 1.0  # of the AC's calibration over the NAC's
    detail: float = 1.0  # how much the AC keeps of what is finer than the working grid
    sharpness: float = 0.0  # the weight of an unsharp mask
    flatness: float = 0.0  # the share that is taken off the top of each peak
    lungs: float = 0.0  # the share that is added in the lungs, whose density a NAC shows least


@dataclass(frozen=True, eq=False)
class Layers:
    """On a scan's grid. Their weighted sum is the corrected image."""

    base: NDArray[Any]
    detail: NDArray[Any]
    edges: NDArray[Any]
    peaks: NDArray[Any]
    lungs: NDArray[Any]

    def mixed(self, calibration: Calibration) -> Image:
        return (calibration.gain * self.weighted(calibration)).clip(min=0)

    def weighted(self, calibration: Calibration) -> Any:
        total = self.base + calibration.detail * self.detail + calibration.sharpness * self.edges
        return total + calibration.lungs * self.lungs - calibration.flatness * self.peaks

    def summed(self, weights: NDArray[Any]) -> "Layers":
        return Layers(*(np.array(_dot(weights, layer)) for layer in vars(self).values()))


@dataclass(frozen=True, eq=False)
class GridLayers:
    """A scan's `Layers` while they are still on a working grid, which takes far less memory."""

    grid: Grid
    coarse: Layers  # (z, x, y)
    fine: Callable[[slice], Image]  # the rest of `detail`, in some slices of the scan

    @classmethod
    def of(
        cls, grid: Grid, activity: Tensor, mu_per_mm: Tensor, detail: Tensor, fine: Callable[[slice], Image]
    ) -> "GridLayers":
        """The tensors are on the CPU; all but the attenuation are in SUV."""
        edges = activity - blur(activity, _EDGE_MM, grid.steps_mm)
        peaks = (activity - _PEAK_FROM * max_pool3d(activity[None], 3, 1, 1)[0]).clamp(min=0)
        lungs = activity.clamp(max=_LUNG_TISSUES * grid.tissue_suv) * enclosed_air(mu_per_mm)
        return cls(grid, Layers(*(image.numpy() for image in (activity, detail, edges, peaks, lungs))), fine)

    def on_scan(self) -> Layers:
        layers = Layers(
            *(self.grid.up(torch.from_numpy(image)).numpy() for image in vars(self.coarse).values())
        )
        return replace(layers, detail=layers.detail + self.fine(slice(None)))

    def mixed(self, calibration: Calibration, nac: Image) -> Image:
        """As `on_scan().mixed`, in the shape and layout of the scan."""
        coarse, image = torch.from_numpy(self.coarse.weighted(calibration)), np.empty_like(nac, np.float32)
        for z in slabs_of(nac.shape):
            total = self.grid.up(coarse, z).numpy() + calibration.detail * self.fine(z)
            image[..., z] = (calibration.gain * total).clip(min=0)
        return image


#: A lesion, with the reference and the layers about it.
LesionPatch = tuple[Lesion, np.ndarray, Layers]


def fit_calibration(scans: Iterable[tuple[Pair, Layers]]) -> Calibration:
    """`detail` by least squares; `sharpness` and `flatness` by lesions' SNR and CNR; the rest by sums."""
    from scipy import stats  # which a correction need not import

    overlap = energy = whole = 0.0
    totals: list[tuple[float, Layers]] = []
    in_lungs: list[tuple[float, Layers]] = []
    patches: list[list[LesionPatch]] = []
    for pair, layers in scans:
        weights = np.sqrt(layers.base.clip(min=0))  # so that organs count for more than muscle and air
        totals.append((_dot(weights, pair.ac), sums := layers.summed(weights)))
        # The true lungs. The model's own are where it found too little attenuation, and so always read low.
        if pair.lungs is not None and pair.lungs.sum() * np.prod(pair.spacing_mm) / 1000 >= _LEAST_LUNGS_ML:
            in_lungs.append((_dot(pair.lungs, pair.ac), layers.summed(pair.lungs)))
        overlap += _dot(layers.detail, pair.ac * float(sums.base / totals[-1][0]) - layers.base)
        energy += _dot(layers.detail, layers.detail)
        whole += _dot(layers.base, layers.base)
        if found := _patches(pair, layers):
            patches.append(found)
    fitted = Calibration(detail=overlap / energy if energy > _NO_DETAIL * whole else 1.0)
    if len(patches) >= _FEWEST_SCANS:
        fitted = _matching_lesions(fitted, patches)
    gain = float(stats.trim_mean([ac / sums.mixed(fitted) for ac, sums in totals], 0.2))
    fitted = replace(fitted, gain=gain)
    if len(in_lungs) < _FEWEST_SCANS:
        return fitted
    missing, at_hand = np.mean(
        [(1 - sums.mixed(fitted) / ac, gain * sums.lungs / ac) for ac, sums in in_lungs], 0
    )
    return replace(fitted, lungs=float(np.clip(missing / at_hand, -_FURTHEST, _FURTHEST)))


def _matching_lesions(fitted: Calibration, patches: list[list[LesionPatch]]) -> Calibration:
    """The mean differences in SNR and CNR count by how surely these scans show them."""
    from scipy import optimize, stats

    def by_scan(numbers: np.ndarray) -> np.ndarray:
        trial = replace(fitted, sharpness=float(numbers[0]), flatness=float(numbers[1]))
        return np.array([np.mean([_differences(patch, trial) for patch in scan], axis=0) for scan in patches])

    def misfit(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([by_scan(numbers).mean(axis=0) / errors, numbers / _USUAL])

    errors = stats.sem(by_scan(np.zeros(2))) + 1e-4
    # From a start other than 0, since the steps that find the slopes are relative, and the images float32.
    best = optimize.least_squares(
        misfit, [0.01, 0.01], bounds=(-_FURTHEST, _FURTHEST), diff_step=0.05, max_nfev=12
    ).x
    return replace(fitted, sharpness=float(best[0]), flatness=float(best[1]))


def _patches(pair: Pair, layers: Layers) -> list[LesionPatch]:
    if pair.lesions is None:
        return []
    patches = []
    for lesion in find_lesions(pair.lesions, np.ones(pair.ac.shape, bool), pair.spacing_mm).values():
        uptake = lesion.measure(pair.ac)
        if lesion.mask.sum() >= _FEWEST_VOXELS and np.isfinite([uptake.snr, uptake.cnr]).all():
            about = Layers(*(image[lesion.box].copy() for image in vars(layers).values()))
            patches.append((replace(lesion, box=(slice(None),) * 3), pair.ac[lesion.box], about))
    return patches


def _differences(patch: LesionPatch, calibration: Calibration) -> tuple[float, float]:
    lesion, ac, layers = patch
    reference, prediction = lesion.measure(ac), lesion.measure(layers.mixed(calibration))
    return prediction.snr - reference.snr, prediction.cnr - reference.cnr


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.sum(first * second, dtype=np.float64))
