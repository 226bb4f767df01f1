"""Lesions added to a training scan, against its organs.

A few dozen patients have a handful of such lesions, and they are the ones that must not be missed.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from petgate.models.fepu.images import Images
from petgate.models.fepu.labels import Label
from petgate.models.fepu.regions import BONE_HU
from petgate.models.fepu.truth import Truth

_HOSTS = (Label.HEART, Label.KIDNEY_LEFT, Label.KIDNEY_RIGHT, Label.BLADDER)
_EACH = 2
_RADIUS_MM, _OVER_LIVER, _STRETCH = (6.0, 18.0), (2.5, 9.0), (0.8, 1.25)
#: From the organ's surface to the lesion's centre, in its radii.
_AWAY = (0.6, 1.4)
_BLUR_SD_MM, _LESION_HU = 3.5, 35.0


def implant_lesions(
    images: Images, truth: Truth, liver_suv: float, rng: np.random.Generator
) -> tuple[Images, Truth]:
    pet, labels = images.pet.copy(), truth.labels.copy()
    ct = None if images.ct is None else images.ct.copy()
    spacing_mm = np.array(images.spacing_mm)
    for host in _HOSTS:
        organ_mm = np.argwhere(truth.labels == host) * spacing_mm
        for _ in range(_EACH if organ_mm.size else 0):
            direction, radius_mm = rng.normal(size=3), rng.uniform(*_RADIUS_MM)
            direction /= np.linalg.norm(direction)
            centre_mm = organ_mm[(organ_mm @ direction).argmax()] + direction * radius_mm * rng.uniform(
                *_AWAY
            )
            reach_mm = 2 * radius_mm + 2 * _BLUR_SD_MM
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
    return replace(images, pet=pet, ct=ct), replace(truth, labels=labels)
