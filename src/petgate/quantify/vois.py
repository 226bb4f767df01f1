"""Volumes of interest (VOIs) for a scan that has no masks, from its corrected FDG PET and its CT.

The lungs give the landmarks. An organ's VOI lies inside it, as a physicist would place one, and an organ that
does not show clearly gets none.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.labels import Organ, connected_parts
from petgate.quantify.clusters import SAME_URINE, Bools, Reals, clusters_above, indices_of, split_cluster
from petgate.quantify.diaphragm import dome_heights
from petgate.quantify.lesion import EDGE_SHARE, find_lesions
from petgate.quantify.outline import Spacing, box_around
from petgate.quantify.percist import Voxels, liver_sphere, liver_threshold

#: Where to look, as (lowest, highest) in mm to the right of the midline, in front of the lungs' centre, and
#: above the right dome of the diaphragm.
Window = tuple[tuple[float, ...], ...]
_ANY = (-np.inf, np.inf)
_LIVER, _RIGHT_LOBE = ((-20, np.inf), _ANY, (-200, 30)), ((25, np.inf), _ANY, (-130, -10))
_HEART, _HEART_CENTRE = ((-130, 80), (-50, np.inf), (-20, 110)), ((-65, 15), (5, np.inf), (5, 65))
_KIDNEY, _SPINE = ((15, 140), (-np.inf, 70), (-290, -30)), ((-25, 25), (-np.inf, 40), (-185, -85))
_AIRWAY, _AIRWAY_RADIUS_MM = ((-40, 40), _ANY, (90, np.inf)), 14.0
_BLADDER = (-35, 35), _ANY, (-np.inf, -270)

#: Sigmas: one evens out scanners' noise, and the other leaves organs and no texture.
_FINE_MM, _COARSE_MM = 2.5, 5.0
#: A fatty liver is soft tissue, and so is one with contrast agent. Fat parts the heart from its neighbours.
_SOFT_HU, _HEART_HU, _BONE_HU = (-30, 250), 8, 130
#: A liver is this many times the body's median at least, and within these shares of its own.
_LIVER_OVER_TISSUE, _LIVER_SHARES, _LIVER_SUV = 1.3, (0.72, 1.35), (0.8, 5.0)
#: A lesion of fewer is widened by a voxel. A few that are alike give an SNR that outweighs a cohort.
_FEWEST_LESION_VOXELS = 10
#: The radius of the ball that fits all through an organ's VOI, and the least volume of that VOI in mL.
_SIZES = {
    Organ.LIVER: (14.0, 200.0),
    Organ.HEART: (20.0, 100.0),
    Organ.BRAIN: (10.0, 100.0),
    Organ.KIDNEY_LEFT: (7.0, 30.0),
    Organ.KIDNEY_RIGHT: (7.0, 30.0),
}
_HEART_REACH_MM = 80.0
#: The left ventricle lies this way from the heart's centre. What is hot this far the other way is a node.
_TO_APEX, _BASE_MM = np.array([-0.68, 0.55, -0.48]), 25.0
_KIDNEY_BLUR_MM, _KIDNEY_RADII_MM = (13.0, 13.0, 22.0), (34.0, 32.0, 62.0)
#: In livers: a kidney is above the first, and its urine counts only up to the second.
_KIDNEY_LIVERS, _LEAST_KIDNEY_SCORE = (0.72, 1.6), 0.05
#: A kidney's usual centre, as in a `Window` but in front of the spine's centre; and how far it strays.
_KIDNEY_AT_MM, _KIDNEY_SD_MM = (68.0, 24.0, -135.0), (22.0, 20.0, 45.0)
#: A ball of this radius does not reach into a kidney's sinus, which is fat on the CT and holds its pelvis.
_SINUS_MM = 25.0
_BRAIN_LIVERS, _BRAIN_ABOVE_LUNGS_MM = 1.4, 90.0
_SMALLEST_BLADDER_ML = 10.0

#: The usual threshold where there is no liver, and the usual liver.
_FALLBACK_SUV, _USUAL_LIVER_SUV = 4.0, 2.2
#: Longer than this for its width, uptake is a tube: a ureter, the gullet or a loop of bowel.
_MOST_ELONGATION = 2.4
_SPILL_MM = 6.0


@dataclass(frozen=True, eq=False)
class Vois:
    """(x, y, z) on the grid of the PET."""

    organs: NDArray[np.uint16]
    lesions: NDArray[np.uint16]


def find_vois(
    pet: Reals,
    ct_hu: Reals,
    organs: NDArray[Any],
    lesions: NDArray[Any] | None,
    spacing_mm: Spacing,
    lungs_drawn: bool = False,
) -> Vois:
    """Add the organs that a scan's map lacks, and the lesions if it has no map of them.

    Args:
        pet: (x, y, z) in SUVbw, with axes to the patient's right, front and head.
        ct_hu: On the same grid.
        organs: Values of `Organ`: the body, the lungs, and any organ that is drawn.
        lesions: A number for each that is drawn; or None to find them.
        spacing_mm: Along those axes.
        lungs_drawn: Rather than taken from the CT by a threshold.
    """
    found = Vois(organs.astype(np.uint16), np.zeros(pet.shape, np.uint16))
    if lesions is not None:
        found.lesions[:] = lesions
    if not (organs == Organ.LUNG).any():
        return found
    box = box_around(organs > 0, (1, 1, pet.shape[2]))
    trunk = _Trunk(pet[box], ct_hu[box], found.organs[box], spacing_mm)
    if not lungs_drawn:
        trunk.leave_out_airway()
    added = trunk.complete() + [Organ.LUNG] * (not lungs_drawn)
    if lesions is None:
        found.lesions[box] = trunk.lesions()
    trunk.leave_out_foci([organ for organ in (Organ.LUNG, Organ.LIVER) if organ in added or lesions is None])
    return found


@dataclass(eq=False)
class _Trunk:
    pet: Reals
    ct_hu: Reals
    organs: NDArray[np.uint16]  # `complete` adds to it
    spacing_mm: Spacing

    @cached_property
    def _lung_voxels(self) -> Voxels:
        return np.nonzero(self.organs == Organ.LUNG)

    @cached_property
    def _axes_mm(self) -> tuple[Reals, ...]:
        """Each voxel's place along each axis, as a `Window` counts it."""
        _, y, z = self._lung_voxels
        widths = np.count_nonzero(self.organs[:, :, int(np.median(z))], axis=1)
        midline = np.average(np.arange(len(widths)), weights=widths**2.0)
        domes = dome_heights(self.organs[int(midline) :] == Organ.LUNG, self.spacing_mm)
        origin = midline, y.mean(), np.nanpercentile(domes, 70) if np.isfinite(domes).any() else z.min()
        return tuple(
            (np.arange(size) - at) * mm
            for size, at, mm in zip(self.pet.shape, origin, self.spacing_mm, strict=True)
        )

    @cached_property
    def _fine(self) -> Reals:
        return self._blur(self.pet.clip(min=0), _FINE_MM)

    @cached_property
    def _coarse(self) -> Reals:
        return self._blur(self.pet, _COARSE_MM)

    @cached_property
    def _soft(self) -> Bools:
        return (self.ct_hu > _SOFT_HU[0]) & (self.ct_hu < _SOFT_HU[1])

    @cached_property
    def _liver_suv(self) -> float:
        liver = self.pet[self.organs == Organ.LIVER]
        return float(np.median(liver)) if liver.size else _USUAL_LIVER_SUV

    @cached_property
    def _threshold_suv(self) -> float:
        sphere = liver_sphere(self.organs == Organ.LIVER, self.spacing_mm)
        if sphere is None:
            return _FALLBACK_SUV
        return liver_threshold(self.pet[sphere].mean(), self.pet[sphere].std(ddof=1))

    def complete(self) -> list[Organ]:
        """Add the missing organs, and say which. The liver comes first, as the measure of all uptake."""
        finders = {
            Organ.LIVER: self._liver,
            Organ.HEART: self._heart,
            Organ.KIDNEY_LEFT: lambda: self._kidney(-1),
            Organ.KIDNEY_RIGHT: lambda: self._kidney(1),
            Organ.BRAIN: self._brain,
        }
        missing = [organ for organ in finders if organ not in self.organs]
        for organ in missing:
            if found := finders[organ]():
                box, mask = found
                radius_mm, least_ml = _SIZES[organ]
                mask = self._largest_lump(mask & (self.organs[box] == Organ.REST), radius_mm)
                if mask.sum() * np.prod(self.spacing_mm) / 1000 >= least_ml:
                    self.organs[box][mask] = organ
        return missing

    def leave_out_airway(self) -> None:
        """A threshold joins it to the lungs. It is narrower than they are, and lies in the midline."""
        if box := self._box(_AIRWAY):
            lungs = self.organs[box] == Organ.LUNG
            wide = ndimage.distance_transform_edt(lungs, self.spacing_mm) > _AIRWAY_RADIUS_MM
            away_mm = ndimage.distance_transform_edt(~wide, self.spacing_mm) if wide.any() else np.inf
            self.organs[box][lungs & (away_mm > 1.5 * _AIRWAY_RADIUS_MM)] = Organ.REST

    def leave_out_foci(self, organs: list[Organ]) -> None:
        """With the blur about them. Either would set an organ's peak, and so flatter its PSNR."""
        if organs:
            hot = self._fine >= self._threshold_suv
            near = ndimage.maximum_filter(hot, [2 * round(_SPILL_MM / mm) + 1 for mm in self.spacing_mm])
            self.organs[near & np.isin(self.organs, organs)] = Organ.REST

    def _liver(self) -> tuple[tuple[slice, ...], Bools] | None:
        """Soft tissue that is as warm as the bulk of what lies under the right lung."""
        if not ((lobe := self._box(_RIGHT_LOBE)) and (box := self._box(_LIVER))):
            return None
        warm = self._coarse[lobe] > _LIVER_OVER_TISSUE * np.median(self.pet[self.organs > 0])
        bulk = self._coarse[lobe][self._depth_mm(warm & self._soft[lobe]) > _SIZES[Organ.LIVER][0]]
        if not (bulk.size and _LIVER_SUV[0] <= (suv := np.median(bulk)) <= _LIVER_SUV[1]):
            return None
        share = self._coarse[box] / suv
        return box, self._soft[box] & (share > _LIVER_SHARES[0]) & (share < _LIVER_SHARES[1])

    def _heart(self) -> tuple[tuple[slice, ...], Bools] | None:
        """The thickest soft tissue between the lungs, whatever its uptake."""
        if not (box := self._box(_HEART)):
            return None
        dense = self._soft[box] & (self._blur(self.ct_hu[box].clip(-100, 100), _FINE_MM) > _HEART_HU)
        dense &= self.organs[box] == Organ.REST
        depth_mm = self._depth_mm(dense) * self._inside(_HEART_CENTRE, box)
        about = self._squared_distances(box, self._summit_mm(depth_mm, box), (_HEART_REACH_MM,) * 3) <= 1
        return (box, dense & about) if depth_mm.any() else None

    def _kidney(self, side: int) -> tuple[tuple[slice, ...], Bools] | None:
        """The warmest upright lump near the kidney's usual place beside the spine."""
        across, *others = _KIDNEY
        box, spine = self._box((tuple(sorted(side * mm for mm in across)), *others)), self._box(_SPINE)
        if not (box and spine and (bone := np.nonzero(self.ct_hu[spine] > _BONE_HU)[1]).size):
            return None
        x_mm, y_mm, z_mm = _KIDNEY_AT_MM
        usual_mm = side * x_mm, y_mm + self._axes_mm[1][spine[1]][bone].mean(), z_mm
        free = self._soft[box] & (self.organs[box] == Organ.REST)
        least, most = _KIDNEY_LIVERS
        above = (self.pet[box] / self._liver_suv).clip(least, most) - least
        excess = self._blur(free * above, _KIDNEY_BLUR_MM, "constant")
        score = excess * np.exp(-self._squared_distances(box, usual_mm, _KIDNEY_SD_MM) / 2)
        if score.max() < _LEAST_KIDNEY_SCORE:
            return None
        about = self._squared_distances(box, self._summit_mm(score, box), _KIDNEY_RADII_MM) <= 1
        return box, about & free & (self._coarse[box] > least * self._liver_suv)

    def _brain(self) -> tuple[tuple[slice, ...], Bools] | None:
        apex_mm = self._axes_mm[2][int(np.percentile(self._lung_voxels[2], 99))]
        if not (box := self._box(((-110, 110), _ANY, (apex_mm + _BRAIN_ABOVE_LUNGS_MM, np.inf)))):
            return None
        grey = self._blur(self.pet[box], _COARSE_MM) > _BRAIN_LIVERS * self._liver_suv
        within_slices = ndimage.generate_binary_structure(2, 1)[:, :, None]
        return box, ndimage.binary_fill_holes(grey, within_slices) & self._soft[box]

    def lesions(self) -> NDArray[np.uint16]:
        """The compact foci that PERCIST could measure, and that are no organ's."""
        lesions = np.zeros(self.pet.shape, np.uint16)
        for number, voxels in enumerate(self._suspect(), 1):
            suv = self.pet[voxels]
            lesions[tuple(axis[suv >= EDGE_SHARE * suv.max()] for axis in voxels)] = number
        kept = [
            number
            for number, lesion in find_lesions(lesions, self.organs, self.spacing_mm).items()
            if lesion.measure(self.pet).suvpeak >= self._threshold_suv and not self._is_tube(lesion.mask)
        ]
        parts = connected_parts(np.isin(lesions, kept))
        small = (np.bincount(parts.ravel()) < _FEWEST_LESION_VOXELS)[parts]
        widened = ndimage.binary_dilation(small, mask=self.organs > 0)
        return connected_parts((parts > 0) | widened).astype(np.uint16)

    def _suspect(self) -> list[Voxels]:
        parts = list(self._hot_parts())
        bladder = self._bladder(parts)
        physiological = (Organ.BRAIN, Organ.HEART, Organ.KIDNEY_LEFT, Organ.KIDNEY_RIGHT, Organ.BLADDER)
        healthy = np.isin(self.organs, physiological)
        healthy |= ndimage.maximum_filter(self.organs == Organ.BRAIN, 5)
        for kidney in (self.organs == Organ.KIDNEY_LEFT, self.organs == Organ.KIDNEY_RIGHT):
            box = box_around(kidney, [math.ceil(_SINUS_MM / mm) + 1 for mm in self.spacing_mm])
            near = ndimage.distance_transform_edt(~kidney[box], self.spacing_mm) <= _SINUS_MM
            healthy[box] |= kidney.any() & (
                ndimage.distance_transform_edt(near, self.spacing_mm) > _SINUS_MM - 4
            )
        if len(heart := np.argwhere(self.organs == Organ.HEART)):
            healthy[*heart[(heart - heart.mean(axis=0)) * self.spacing_mm @ _TO_APEX < -_BASE_MM].T] = False
        last = self.pet.shape[2] - 1
        return [
            voxels
            for number, (_, voxels) in enumerate(parts)
            if number not in bladder
            and voxels[2].min() > 0
            and voxels[2].max() < last  # what the scan's end cuts may be any organ's
            and np.average(healthy[voxels], weights=self.pet[voxels]) < 0.5
        ]

    def _hot_parts(self) -> Iterator[tuple[int, Voxels]]:
        """Each with the number of its cluster."""
        for cluster, (box, mask) in enumerate(clusters_above(self.pet, self._threshold_suv)):
            if self._fine[box].max() >= self._threshold_suv:
                for part in split_cluster(mask, self._fine[box], self.spacing_mm):
                    yield cluster, indices_of(part, box)

    def _bladder(self, parts: list[tuple[int, Voxels]]) -> set[int]:
        """The largest part in the middle of the pelvis, and those on it that hold the same urine."""
        in_pelvis = self._inside(_BLADDER, (slice(None),) * 3)
        sizes = [voxels[0].size * (in_pelvis[voxels].mean() > 0.5) for _, voxels in parts]
        if max(sizes, default=0) * np.prod(self.spacing_mm) / 1000 < _SMALLEST_BLADDER_ML:
            return set()
        cluster, main = parts[int(np.argmax(sizes))]
        return {
            number
            for number, (own, voxels) in enumerate(parts)
            if own == cluster and 1 / SAME_URINE < self.pet[voxels].max() / self.pet[main].max() < SAME_URINE
        }

    def _is_tube(self, mask: Bools) -> bool:
        voxels_mm = np.argwhere(mask) * self.spacing_mm
        own_mm2 = np.diag(np.square(self.spacing_mm)) / 12
        _, middle, longest = np.linalg.eigvalsh(np.cov(voxels_mm.T, bias=True) + own_mm2)
        return bool(longest > _MOST_ELONGATION**2 * middle)

    def _box(self, window: Window) -> tuple[slice, ...] | None:
        """None if the scan does not show the window."""
        axes = zip(self._axes_mm, window, strict=True)
        box = tuple(slice(*np.searchsorted(axis_mm, ends_mm).tolist()) for axis_mm, ends_mm in axes)
        return box if all(side.stop > side.start for side in box) else None

    def _inside(self, window: Window, box: tuple[slice, ...]) -> Bools:
        x, y, z = (
            (axis_mm[side] >= low) & (axis_mm[side] <= high)
            for axis_mm, side, (low, high) in zip(self._axes_mm, box, window, strict=True)
        )
        return x[:, None, None] & y[:, None] & z

    def _summit_mm(self, image: Reals, box: tuple[slice, ...]) -> list[float]:
        at = np.unravel_index(image.argmax(), image.shape)
        return [axis_mm[side][n] for axis_mm, side, n in zip(self._axes_mm, box, at, strict=True)]

    def _squared_distances(self, box: tuple[slice, ...], centre_mm: Any, units_mm: Spacing) -> Reals:
        axes = zip(self._axes_mm, box, centre_mm, units_mm, strict=True)
        x, y, z = np.ix_(*(((axis_mm[side] - at) / unit) ** 2 for axis_mm, side, at, unit in axes))
        return x + y + z

    def _largest_lump(self, mask: Bools, radius_mm: float) -> Bools:
        """All that a ball can reach, rolling inside the mask from the place where it has the most room."""
        centres = connected_parts(self._depth_mm(mask) > radius_mm)
        if not centres.any():
            return centres > 0
        others = centres != np.bincount(centres[centres > 0]).argmax()
        return mask & (ndimage.distance_transform_edt(others, self.spacing_mm) <= radius_mm)

    def _depth_mm(self, mask: Bools) -> Reals:
        return ndimage.distance_transform_edt(np.pad(mask, 1), self.spacing_mm)[1:-1, 1:-1, 1:-1]

    def _blur(self, image: Reals, sigma_mm: Any, beyond: Any = "nearest") -> Reals:
        sigmas = np.divide(sigma_mm, self.spacing_mm)
        return ndimage.gaussian_filter(image, sigmas, output=np.float32, mode=beyond, truncate=2.5)
