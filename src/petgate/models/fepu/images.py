"""A PET and its CT, made ready: on one grid, cut to the patient, without the bed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.errors import BadInput
from petgate.imaging.body import AIR_HU, organs_from_ct
from petgate.imaging.labels import Organ
from petgate.imaging.volume import Volume, resample
from petgate.models.model import THE_CT
from petgate.quantify.alignment import organ_alignment
from petgate.quantify.outline import Spacing, body_box, tissue_mask

Reals = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

#: A CT's narrower field of view may cut off the arms. One that misses more is of another exam or range.
_LEAST_SHARE_IN_CT = 0.75
#: Breathing and settling on the bed move a patient by less.
_MOST_CT_SHIFT_MM = 20.0
#: The PET shows more of the outline of its own CT, even with a head rest in it and the arms moved.
_LEAST_EDGES_SEEN = 0.35
#: Sigmas. The first evens out the noise of different scanners; the second leaves organs and no texture.
_FINE_MM, _COARSE_MM = 2.5, 5.0
#: A healthy liver is about this many times the body's median.
_LIVER_OVER_TISSUE = 3.2
#: Fat counts as air, so that a heavy patient matches a slim one.
_DENSITY_HU, _DENSITY = (-90, 30, 400), (0.4, 0.75, 1.0)


@dataclass(frozen=True, eq=False)
class Images:
    """Positions are in mm from the first voxel, along the axes to the patient's right, front and head."""

    pet: Reals  # SUVbw
    ct: Reals | None  # HU
    lungs: Bools | None
    tissue: Bools
    spacing_mm: Spacing
    box: tuple[slice, ...]  # where these arrays lie in the PET as it was given

    def without_ct(self) -> "Images":
        return replace(self, ct=None, lungs=None)

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing_mm)) / 1000

    @property
    def length_mm(self) -> float:
        return (self.pet.shape[2] - 1) * self.spacing_mm[2]

    @cached_property
    def tissue_suv(self) -> float:
        return max(float(np.median(self.pet[self.tissue])), 1e-6) if self.tissue.any() else 1.0

    @cached_property
    def fine_pet(self) -> Reals:
        return self._blur(np.maximum(self.pet, 0), _FINE_MM)

    @cached_property
    def likeness(self) -> list[Reals]:
        """What is compared with an atlas, from 0 to 1: the PET, then the CT if there is one.

        Uptake saturates near the liver's, so that neither a tumour nor the calibration has a say.
        """
        channels = [np.tanh(self.fine_pet / np.float32(_LIVER_OVER_TISSUE * self.tissue_suv))]
        if self.ct is not None and self.lungs is not None:
            channels.append(np.where(self.lungs, 0, np.interp(self.ct, _DENSITY_HU, _DENSITY)))
        return [self._blur(channel, _COARSE_MM) for channel in channels]

    def sample(self, array: NDArray[Any], points_mm: Reals, order: int = 1) -> Reals:
        """An array on this grid, at points of shape (..., 3). Beyond its edge, the edge's value."""
        indices = np.moveaxis(points_mm / self.spacing_mm, -1, 0)
        return ndimage.map_coordinates(array, indices, output=np.float64, order=order, mode="nearest")

    def in_view(self, points_mm: Reals) -> Bools:
        """Whether each point of (..., 3) lies between the first slice and the last."""
        return (points_mm[..., 2] >= 0) & (points_mm[..., 2] <= self.length_mm)

    def _blur(self, array: NDArray[Any], sigma_mm: float) -> Reals:
        sigmas = [sigma_mm / mm for mm in self.spacing_mm]
        return ndimage.gaussian_filter(array, sigmas, output=np.float32, mode="nearest", truncate=2.5)


def prepare(pet: Volume, ct: Volume | None = None) -> Images:
    """From corrected PET in SUVbw, and its CT in HU on any grid in the same patient coordinates."""
    box = body_box(pet.array, pet.spacing_mm)
    affine = pet.affine.copy()
    affine[:, 3] = affine @ [*(span.start or 0 for span in box), 1]
    cut = Volume(np.ascontiguousarray(pet.array[box], np.float32), affine)
    images = Images(cut.array, None, None, tissue_mask(cut.array, cut.spacing_mm), cut.spacing_mm, box)
    if ct is None:
        return images
    if not (np.isfinite(ct.array.max()) and ct.array.min() < AIR_HU / 2 < ct.array.max()):
        cause = "it holds no air and tissue in Hounsfield units, or voxels that are not finite"
        raise BadInput(THE_CT, cause, "Give the exam's CT in HU, or no CT")
    on_pet = resample(ct, cut, outside=AIR_HU)
    organs = organs_from_ct(on_pet)
    shared = float(np.mean(organs[images.tissue] > 0))
    if shared < _LEAST_SHARE_IN_CT:
        cause = f"the patient in it covers only {shared:.0%} of the patient in the PET"
        raise BadInput(THE_CT, cause, "Give the CT of this exam, over the PET's whole range, or no CT")
    hu, lungs = np.where(organs > 0, on_pet.array, AIR_HU), organs == Organ.LUNG
    # Another exam's CT covers the patient well enough, and then moves the liver and every organ.
    fit = organ_alignment(images.pet, (hu > AIR_HU).astype(np.uint8) + lungs, images.spacing_mm)
    if fit.shift_mm > _MOST_CT_SHIFT_MM or fit.mirrored > fit.shifted or fit.edges_seen < _LEAST_EDGES_SEEN:
        cause = "its body and lungs do not lie where the PET's do"
        raise BadInput(THE_CT, cause, "Give the CT of this exam, or no CT")
    return replace(images, ct=hu, lungs=lungs)


def lattice(corners_mm: Any, step_mm: float) -> Reals:
    """Evenly spaced points (x, y, z, 3), from a box's low corner to its high one, given as (2, 3)."""
    axes = [np.arange(low, high + step_mm / 2, step_mm) for low, high in zip(*corners_mm, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).astype(np.float64)
