"""SUVpeak, SNR, CNR, metabolic volume and site of one lesion."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Organ, connected_parts
from petgate.quantify.outline import Spacing

PEAK_RADIUS_MM = 6.204  # a sphere of 1 mL
MARGIN_MM = 2.0
#: A lesion's edge, as a share of its SUVmax (Boellaard et al. 2015).
EDGE_SHARE = 0.41
#: From this `contrast` on, a lesion can be told from its surroundings.
STANDS_OUT = 1.25
_SAMPLING_MM = 0.15
#: A lesion lies in an organ, or in bone, if this share of it and its margin does.
_SITE_SHARE, _BONE_HU = 0.25, 150.0


@dataclass(frozen=True)
class LesionUptake:
    suvpeak: float
    snr: float
    cnr: float


@dataclass(frozen=True, eq=False)
class Lesion:
    """A lesion and its background, as masks within `box`, which has room for the peak's sphere."""

    box: tuple[slice, ...]
    mask: NDArray[np.bool_]
    margin: NDArray[np.bool_]
    spacing_mm: Spacing

    def values(self, image: NDArray[Any]) -> NDArray[np.float64]:
        """The lesion's voxels, (n,), of an image on the grid that it was found on."""
        return image[self.box][self.mask].astype(np.float64)

    def contrast(self, image: NDArray[Any]) -> float:
        """Its mean over its margin's; NaN if that has no uptake."""
        around = image[self.box][self.margin]
        return float(self.values(image).mean() / around.mean()) if around.sum() > 0 else math.nan

    def peak(self, region: NDArray[Any]) -> float:
        """SUVpeak, in an image that is cut to `box`."""
        return float(sphere_means(region, self.spacing_mm)[self.mask].max())

    def metabolic(self, image: NDArray[Any]) -> tuple[float, float]:
        """MTV in mL and TLG in SUV × mL: `about_hottest`, but no further out than the margin."""
        region = np.where(self.mask | self.margin, image[self.box], 0)
        values = region[about_hottest(region, self.mask)].astype(np.float64)
        voxel_ml = math.prod(self.spacing_mm) / 1000
        return values.size * voxel_ml, float(values.sum()) * voxel_ml

    def site(self, organs: NDArray[Any], ct_hu: NDArray[Any] | None = None) -> str:
        """The commonest organ in it and its margin; or else bone, if a CT shows that; or else elsewhere."""
        about = self.mask | self.margin
        named = organs[self.box][about]
        if (named > Organ.REST).mean() >= _SITE_SHARE:
            commonest = int(np.bincount(named[named > Organ.REST]).argmax())
            return Organ(commonest).name.lower().partition("_")[0]
        in_bone = ct_hu is not None and (ct_hu[self.box][about] > _BONE_HU).mean() >= _SITE_SHARE
        return "bone" if in_bone else "elsewhere"

    def measure(self, image: NDArray[Any]) -> LesionUptake:
        """SNR and CNR are not finite for a lesion with no SD; nor is CNR without a margin.

        Args:
            image: (x, y, z) in SUV, on the whole grid that the lesion was found on.
        """
        region = image[self.box].astype(np.float64)
        inside, around = region[self.mask], region[self.margin]
        with np.errstate(divide="ignore", invalid="ignore"):
            sd = inside.std(ddof=1) if inside.size > 1 else np.nan
            background = around.mean() if around.size else np.nan
            return LesionUptake(
                self.peak(region), float(inside.mean() / sd), float((inside.mean() - background) / sd)
            )


def find_lesions(lesions: NDArray[Any], organs: NDArray[Any], spacing_mm: Spacing) -> dict[int, Lesion]:
    """Each numbered lesion, with a margin of 2 mm or one voxel, inside the body and outside all lesions.

    Args:
        lesions: (x, y, z) integers: each lesion's number, and 0 elsewhere.
        organs: On the same grid; above 0 in the body.
        spacing_mm: Along those axes.
    """
    reach = np.maximum(MARGIN_MM / np.array(spacing_mm), 1.0)
    offsets = np.meshgrid(*(np.arange(-int(r), int(r) + 1) / r for r in reach), indexing="ij")
    neighbourhood = np.sum(np.square(offsets), axis=0) <= 1 + 1e-9
    room = [max(side // 2, 1) for side in peak_kernel(spacing_mm).shape]
    found = {}
    for number, tight in enumerate(ndimage.find_objects(lesions), 1):
        if tight is not None:
            box = tuple(slice(max(s.start - n, 0), s.stop + n) for s, n in zip(tight, room, strict=True))
            mask = lesions[box] == number
            margin = ndimage.binary_dilation(mask, neighbourhood) & (lesions[box] == 0) & (organs[box] > 0)
            found[number] = Lesion(box, mask, margin, spacing_mm)
    return found


def about_hottest(region: NDArray[Any], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The voxels that reach 41% of the hottest of `among`, and are joined to it. None if that is empty."""
    hottest = np.where(among, region, -np.inf).argmax()
    parts = connected_parts((region >= EDGE_SHARE * region.flat[hottest]) & (region > 0))
    return (parts == parts.flat[hottest]) & (parts > 0)


def sphere_means(image: NDArray[Any], spacing_mm: Spacing) -> NDArray[np.float64]:
    """About each voxel of an (x, y, z) image, the mean of a 1 mL sphere, or of its part within the image."""
    sphere = peak_kernel(spacing_mm)
    seen = ndimage.correlate(np.ones(image.shape), sphere, mode="constant")
    return ndimage.correlate(image, sphere, np.float64, mode="constant") / seen


@lru_cache(maxsize=16)
def peak_kernel(spacing_mm: Spacing) -> NDArray[np.float64]:
    """The share of each voxel that lies inside a 1 mL sphere about the central voxel."""
    squares, blocks = [], []
    for mm in spacing_mm:
        voxels, samples = 2 * math.ceil(PEAK_RADIUS_MM / mm - 0.5) + 1, math.ceil(mm / _SAMPLING_MM)
        squares.append((((np.arange(voxels * samples) + 0.5) / samples - voxels / 2) * mm) ** 2)
        blocks += [voxels, samples]
    x, y, z = squares
    inside = x[:, None, None] + y[:, None] + z <= PEAK_RADIUS_MM**2
    return inside.reshape(blocks).mean(axis=(1, 3, 5))
