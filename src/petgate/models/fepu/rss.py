"""Region-level statistics and spatial features (RSS)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from petgate.models.fepu.anatomy import Placement
from petgate.models.fepu.images import Floats, Images
from petgate.models.fepu.regions import Region

#: Beyond the bladder and the skull base, further is no different.
_HEIGHTS_MM = (-480.0, 360.0)
#: A region's surroundings lie this far from it, which is past most of its blur.
_SHELL_MM = (6.0, 16.0)
_QUARTILES = (25, 50, 85)
_SIDES = np.concatenate([np.eye(3), -np.eye(3)])
_SIDE_MM, _NEIGHBOURHOOD_MM = 25.0, 70.0
#: Soft tissue's contrasts, with air and bone at the ends.
_WINDOW_HU = (-200.0, 300.0)


def centres_mm(images: Images, regions: Sequence[Region]) -> Floats:
    return np.array([np.mean(region.voxels, axis=1) for region in regions]).reshape(-1, 3) * images.spacing_mm


def positions_mm(images: Images, regions: Sequence[Region], frame: Placement) -> Floats:
    """In the atlases' frame. A share of the image, as in the paper, moves with the length of the scan."""
    positions = frame.to_frame(centres_mm(images, regions))
    positions[:, 2] = positions[:, 2].clip(*_HEIGHTS_MM)
    return positions


def statistics(images: Images, regions: Sequence[Region], liver_suv: float) -> dict[str, Floats]:
    """A row for each region: its `shape`, and its values and surroundings on `pet` and, if any, `ct`.

    Uptake is against the liver's, so it is the same in SUVbw and in SUL.
    """
    centres = centres_mm(images, regions)
    sizes = np.array([region.voxels[0].size for region in regions])
    peaks = np.array([images.fine_pet[region.voxels].max() for region in regions])
    clusters = np.array([region.cluster for region in regions])
    rows: dict[str, list[list[float]]] = {"shape": [], "pet": [], "ct": []}
    for region, centre_mm, size, peak in zip(regions, centres, sizes, peaks, strict=True):
        near = np.linalg.norm(centres - centre_mm, axis=1) <= _NEIGHBOURHOOD_MM
        spread_mm = np.sqrt(np.var(region.voxels, axis=1) * np.square(images.spacing_mm) + 4)
        cluster_size = sizes[clusters == region.cluster].sum()
        shape = [size * images.voxel_ml, *spread_mm, cluster_size / size, sizes[near].sum() / size]
        rows["shape"].append(np.log(shape).tolist())

        box, away_mm = _surroundings(images, region)
        shell = (away_mm >= _SHELL_MM[0]) & (away_mm <= _SHELL_MM[1]) | (away_mm == away_mm.max())
        suv = images.fine_pet[region.voxels] / liver_suv
        sides = images.sample(images.fine_pet, centre_mm + _SIDES * (_SIDE_MM + spread_mm))
        around = np.r_[np.percentile(images.fine_pet[box][shell], _QUARTILES), sides] / liver_suv
        ratios = [suv.mean(), peak / liver_suv, peaks[near].max() / peak, *around.clip(0.15, 3)]
        rows["pet"].append([*np.log(ratios), *_moments(suv / suv.mean())[1:]])
        if images.ct is not None:
            around_hu = np.percentile(images.ct[box][shell], _QUARTILES).clip(*_WINDOW_HU)
            rows["ct"].append([*_moments(images.ct[region.voxels].clip(*_WINDOW_HU)), *around_hu])
    return {name: np.array(table) for name, table in rows.items() if table}


def _moments(values: Floats) -> list[float]:
    """Mean, SD, skewness and excess kurtosis; the last two bounded, since a few voxels make them wild."""
    mean, sd = float(values.mean()), float(values.std())
    scores = (values - mean) / max(sd, 1e-6)
    return [mean, sd, float(np.mean(scores**3).clip(-2, 2)), float(np.mean(scores**4).clip(1, 6) - 3)]


def _surroundings(images: Images, region: Region) -> tuple[tuple[slice, ...], Floats]:
    """A box around the region, and each of its voxels' distance from the region."""
    box = tuple(
        slice(max(axis.min() - reach, 0), min(axis.max() + reach + 1, size))
        for axis, mm, size in zip(region.voxels, images.spacing_mm, images.pet.shape, strict=True)
        for reach in [int(_SHELL_MM[1] / mm) + 1]
    )
    outside = np.ones(images.pet[box].shape, bool)
    outside[tuple(axis - span.start for axis, span in zip(region.voxels, box, strict=True))] = False
    return box, ndimage.distance_transform_edt(outside, images.spacing_mm)
