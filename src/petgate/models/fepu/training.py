"""Training: the true labels, atlases from a few patients, then labelled regions from all of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from petgate.cohort.study import Study
from petgate.errors import BadInput, naming
from petgate.imaging.labels import Label, Organ
from petgate.models.fepu.atlas import Atlas, build_atlas
from petgate.models.fepu.features import Example
from petgate.models.fepu.fitting import fit_classifier
from petgate.models.fepu.images import Images, Reals, prepare
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import FepuModel, NoThreshold, Survey, survey
from petgate.models.fepu.regions import BONE_HU, Truth, find_regions
from petgate.models.model import THE_CT

#: PERCIST's threshold rises with a scanner's noise, and cuts organs into other pieces as it does.
_LOWER, _HIGHER = (0.8, 0.97), (1.08, 1.45)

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


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """A training scan. Its masks are cut to `images.box`."""

    patient: int
    images: Images
    organs: NDArray[Any]
    truth: Truth

    @classmethod
    def of(cls, study: Study, patient: int) -> "TrainingScan":
        with naming(study.scan.ct, THE_CT):
            images = prepare(study.ac, study.ct)
        return cls(patient, images, study.organs[images.box], Truth.in_study(study).cut(images.box))


def choose_atlases(cases: Iterable[TrainingScan], count: int) -> dict[int, Atlas]:
    """The first patients whose whole liver is outlined, by patient."""
    atlases: dict[int, Atlas] = {}
    for case in cases:
        if case.patient not in atlases:
            lungs = case.organs == Organ.LUNG if case.images.lungs is None else case.images.lungs
            if atlas := build_atlas(case.images, case.organs == Organ.LIVER, lungs):
                atlases[case.patient] = atlas
        if len(atlases) == count:
            break
    if not atlases:
        raise _too_little("no training scan has an `organs` mask with the whole liver (7), for an atlas")
    return atlases


def train_fepu(
    cases: Iterable[TrainingScan], atlases: Mapping[int, Atlas], recipe: FepuRecipe, seed: int
) -> tuple[FepuModel, dict[str, float]]:
    """The model, and what cross-validation chose and scored."""
    rng = np.random.default_rng(seed)
    examples: list[Example] = []
    unusable = 0
    for case in cases:
        # A patient's own atlas would fit better than any will for a new patient.
        others = [atlas for patient, atlas in atlases.items() if patient != case.patient]
        try:
            found = survey(case.images, others or list(atlases.values()))
        except NoThreshold:
            unusable += 1
            continue
        examples += _examples(found, case, rng)
    if len({example.patient for example in examples}) < 2:
        raise _too_little("fewer than 2 training patients show a liver or aorta, and uptake above it")
    classifier, record = fit_classifier(examples, recipe, seed)
    return FepuModel(recipe, list(atlases.values()), classifier), record | {"unusable_scans": unusable}


def _examples(found: Survey, case: TrainingScan, rng: np.random.Generator) -> Iterator[Example]:
    """The scan as it is, and twice with lesions added, at other thresholds; once as if it had no CT."""
    examples = [found.example(case.truth, case.patient)]
    for span, with_ct in zip((_LOWER, _HIGHER), rng.permutation([True, False]), strict=True):
        images = found.images if with_ct else found.images.without_ct()
        images, truth = implant_lesions(images, case.truth, found.reference.liver_suv, rng)
        regions = find_regions(images, found.reference.threshold_suv * rng.uniform(*span))
        examples.append(replace(found, images=images, regions=regions).example(truth, case.patient))
    return filter(None, examples)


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


def _places(images: Images, truth: Truth, rng: np.random.Generator) -> Iterator[tuple[Reals, float]]:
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


def _too_little(cause: str) -> BadInput:
    return BadInput("cohort.csv", cause, "Add such patients, or take the fepu models out of params.yaml")
