"""The few numbers that fit a `physics` model's image to a site's AC."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from petgate.models.model import Image
from petgate.models.training import Pair
from petgate.quantify.lesion import Lesion, find_lesions

#: With fewer, the fit would follow chance.
_FEWEST_SCANS_WITH_LESIONS = 10
#: A lesion of fewer voxels has too wild an SD.
_FEWEST_VOXELS = 8
_SHARPNESS = (-0.3, 0.3)
#: Below this share of the image's energy, the scans hold nothing finer than the working grid.
_NO_DETAIL = 1e-6


@dataclass(frozen=True)
class Calibration:
    """Three numbers for a site, fitted on its training and validation scans."""

    gain: float = 1.0  # of the AC's calibration over the NAC's
    detail: float = 1.0  # how much the AC keeps of what is finer than the working grid
    sharpness: float = 0.0  # the weight of an unsharp mask


@dataclass(frozen=True, eq=False)
class Layers:
    """On a scan's grid. Their weighted sum is the corrected image."""

    base: Image
    detail: Image
    edges: Image

    def mixed(self, calibration: Calibration) -> Image:
        total = self.base + calibration.detail * self.detail + calibration.sharpness * self.edges
        return (calibration.gain * total).clip(min=0)


#: A lesion, with the reference and the layers about it.
LesionPatch = tuple[Lesion, np.ndarray, Layers]


def fit_calibration(scans: Iterable[tuple[Pair, Layers]]) -> Calibration:
    """`gain` by the sums; `detail` by least squares; `sharpness` by the lesions' SNR and CNR."""
    overlap = energy = whole = 0.0
    gains = []
    patches: list[list[LesionPatch]] = []
    for pair, layers in scans:
        gains.append(float(pair.ac.sum(dtype=np.float64) / layers.base.sum(dtype=np.float64)))
        overlap += _dot(layers.detail, pair.ac / gains[-1] - layers.base)
        energy += _dot(layers.detail, layers.detail)
        whole += _dot(layers.base, layers.base)
        if found := _patches(pair, layers):
            patches.append(found)
    fitted = Calibration(float(np.median(gains)), overlap / energy if energy > _NO_DETAIL * whole else 1.0)
    if len(patches) < _FEWEST_SCANS_WITH_LESIONS:
        return fitted

    def misfit(sharpness: float) -> float:
        trial = replace(fitted, sharpness=sharpness)
        by_scan = [np.mean([_differences(patch, trial) for patch in scan], axis=0) for scan in patches]
        return float(np.square(np.mean(by_scan, axis=0)).sum())

    return replace(fitted, sharpness=float(optimize.minimize_scalar(misfit, bounds=_SHARPNESS).x))


def _patches(pair: Pair, layers: Layers) -> list[LesionPatch]:
    if pair.lesions is None:
        return []
    patches = []
    for lesion in find_lesions(pair.lesions, np.ones(pair.ac.shape, bool), pair.spacing_mm).values():
        uptake = lesion.measure(pair.ac)
        if lesion.mask.sum() >= _FEWEST_VOXELS and np.isfinite([uptake.snr, uptake.cnr]).all():
            about = Layers(
                *(image[lesion.box].copy() for image in (layers.base, layers.detail, layers.edges))
            )
            patches.append((replace(lesion, box=(slice(None),) * 3), pair.ac[lesion.box], about))
    return patches


def _differences(patch: LesionPatch, calibration: Calibration) -> tuple[float, float]:
    lesion, ac, layers = patch
    reference, prediction = lesion.measure(ac), lesion.measure(layers.mixed(calibration))
    return prediction.snr - reference.snr, prediction.cnr - reference.cnr


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.sum(first * second, dtype=np.float64))
