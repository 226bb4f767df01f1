"""A training scan made harder: uneven organs, lesions against them, and bulky masses anywhere.

A few dozen patients have a handful of such lesions, and they are the ones that must not be missed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from petgate.models.fepu.images import Floats, Images
from petgate.models.fepu.labels import Label
from petgate.models.fepu.regions import BONE_HU
from petgate.models.fepu.truth import Truth

_HOSTS = (Label.HEART, Label.KIDNEY_LEFT, Label.KIDNEY_RIGHT, Label.BLADDER)
_EACH, _MASSES = 2, 3
_RADIUS_MM, _MASS_RADIUS_MM, _OVER_LIVER, _STRETCH = (6.0, 18.0), (18.0, 42.0), (2.5, 9.0), (0.8, 1.25)
#: From the organ's surface to the lesion's centre, in its radii.
_AWAY = (0.6, 1.4)
#: A mass keeps this far from every organ, and lies about this far from one.
_MASS_CLEAR_MM, _MASS_NEAR_MM = 20.0, 80.0
_MASS_TRIES = 50
_BLUR_SD_MM, _LESION_HU = 3.5, 35.0
_PATCH_MM, _PATCH_LOG_SD = 25.0, 0.5
#: A dry patient's urine is this many times as strong.
_URINE_GAIN = (1.0, 3.0)


def implant_lesions(
    images: Images, truth: Truth, liver_suv: float, rng: np.random.Generator
) -> tuple[Images, Truth]:
    pet, labels = images.pet.copy(), truth.labels.copy()
    ct = None if images.ct is None else images.ct.copy()
    spacing_mm = np.array(images.spacing_mm)
    pet[ndimage.maximum_filter(labels == Label.BLADDER, 3) & (pet > liver_suv)] *= rng.uniform(*_URINE_GAIN)
    for centre_mm, radius_mm in _places(images, truth, rng):
        reach_mm = 1.3 * radius_mm + 3 * _BLUR_SD_MM
        low, high = (
            np.clip((centre_mm + mm) // spacing_mm + 1, 0, pet.shape) for mm in (-reach_mm, reach_mm)
        )
        box = tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))
        offsets_mm = np.moveaxis(np.mgrid[box], 0, -1) * spacing_mm - centre_mm
        outside_mm = np.linalg.norm(offsets_mm * rng.uniform(*_STRETCH, 3), axis=-1) - radius_mm
        suv = liver_suv * np.exp(rng.uniform(*np.log(_OVER_LIVER)))
        pet[box] += special.ndtr(-outside_mm / _BLUR_SD_MM) * np.maximum(suv - pet[box], 0)
        labels[box][outside_mm <= 0] = Label.OTHER
        if ct is not None:
            ct[box][(outside_mm <= 0) & (ct[box] <= BONE_HU)] = _LESION_HU
    # Urine settles in layers and muscle works in patches, so nothing need be one even lump.
    hot, steps = np.nonzero(pet > liver_suv), spacing_mm / _PATCH_MM
    field = rng.normal(0, _PATCH_LOG_SD, (pet.shape * steps).astype(int) + 2)
    pet[hot] = liver_suv + (pet[hot] - liver_suv) * np.exp(
        ndimage.map_coordinates(field, steps[:, None] * hot, order=1)
    )
    return replace(images, pet=pet, ct=ct), replace(truth, labels=labels)


def _places(images: Images, truth: Truth, rng: np.random.Generator) -> Iterator[tuple[Floats, float]]:
    """Each lesion's centre and radius, in mm."""
    organs_mm = [np.argwhere(truth.labels == host) * images.spacing_mm for host in _HOSTS]
    organs_mm = [organ_mm for organ_mm in organs_mm if organ_mm.size]
    for organ_mm in organs_mm * _EACH:
        direction, radius_mm = rng.normal(size=3), rng.uniform(*_RADIUS_MM)
        direction /= np.linalg.norm(direction)
        yield (
            organ_mm[(organ_mm @ direction).argmax()] + direction * radius_mm * rng.uniform(*_AWAY),
            radius_mm,
        )
    for _ in range(_MASSES if organs_mm else 0):
        radius_mm, host_mm = rng.uniform(*_MASS_RADIUS_MM), organs_mm[rng.integers(len(organs_mm))]
        for centre_mm in rng.normal(host_mm.mean(axis=0), _MASS_NEAR_MM, (_MASS_TRIES, 3)):
            nearest_mm = min(np.linalg.norm(organ_mm - centre_mm, axis=1).min() for organ_mm in organs_mm)
            if (
                nearest_mm > radius_mm + _MASS_CLEAR_MM
                and images.sample(images.tissue, centre_mm[None], 0)[0]
            ):
                yield centre_mm, radius_mm
                break
