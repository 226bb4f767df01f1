"""A trained FEPU model: from a scan to labelled regions, and its files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from petgate.errors import Refused
from petgate.imaging.labels import Label
from petgate.imaging.volume import Mark
from petgate.models.fepu.atlas import Atlas, Placement, locate
from petgate.models.fepu.classifier import Classification, Classifier, Svm
from petgate.models.fepu.features import Example, Features, describe
from petgate.models.fepu.images import Images, prepare
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.plausibility import held_to_anatomy
from petgate.models.fepu.reference import Reference, find_reference
from petgate.models.fepu.regions import Region, Truth, find_regions
from petgate.models.model import Inputs, Prediction, read_model_settings, save_settings

#: A brain, a full bladder and bulky disease together stay under this share of the body.
_MOST_ABOVE_THRESHOLD = 0.35
_MOST_REGIONS = 3000
#: A healthy liver lies well within this range of SUVbw.
_USUAL_LIVER_SUV = (1.0, 4.5)

FORMAT = 1
_ARRAYS = "arrays.safetensors"
_TABLES = ("codebooks", "kind_weights", "source_weights")


class NoThreshold(Refused):
    """The scan gives no threshold that separates foci from the rest of the body."""

    def __str__(self) -> str:
        return f"gives no threshold: {self.args[0]}. Set one in SUVbw with --threshold."


@dataclass(frozen=True, eq=False)
class Survey:
    images: Images
    frame: Placement | None  # None where the scan shows no trunk to take positions from
    reference: Reference
    regions: Sequence[Region]
    sure: bool  # whether the atlases fit as they do on an ordinary trunk

    @property
    def soft_regions(self) -> list[Region]:
        """Those for the classifier."""
        return [region for region in self.regions if not region.in_bone]

    @cached_property
    def features(self) -> Features | None:
        if self.frame is None or not self.soft_regions:
            return None
        return describe(self.images, self.soft_regions, self.frame, self.reference.liver_suv)

    def example(self, truth: Truth, patient: int | str) -> Example | None:
        """Its regions with their true labels, from masks cut to `images.box`. None if it has no features."""
        labels = [truth.label(region.voxels, self.images.pet) for region in self.soft_regions]
        return Example(patient, self.features, labels) if self.features else None


def survey(images: Images, atlases: Sequence[Atlas], threshold_suv: float | None = None) -> Survey:
    anatomy = locate(images, atlases)
    reference = find_reference(images, anatomy, threshold_suv)
    if reference is None:
        if anatomy is None or not anatomy.sure:
            cause = (
                "it shows no chest or abdomen to find the liver or the aorta in (is its orientation right?)"
            )
        elif images.ct is None:
            cause = "no healthy liver is in view, and the aorta cannot be found without a CT"
        else:
            cause = "neither a healthy liver nor the descending aorta is in view"
        raise NoThreshold(cause)
    too_low = NoThreshold(f"SUV {reference.threshold_suv:.3g} is too low to tell foci from normal tissue")
    if (images.pet >= reference.threshold_suv).sum() > _MOST_ABOVE_THRESHOLD * images.tissue.sum():
        raise too_low
    regions = find_regions(images, reference.threshold_suv)
    if len(regions) > _MOST_REGIONS:
        raise too_low
    placed = anatomy and (anatomy.sure or reference.liver_found)
    return Survey(
        images,
        anatomy.frame if anatomy and placed else None,
        reference,
        regions,
        bool(anatomy and anatomy.sure),
    )


@dataclass(frozen=True, eq=False)
class Labelling:
    survey: Survey
    classifications: Sequence[Classification]  # one for each of the survey's regions
    recipe: FepuRecipe  # of the model that made it

    def paint(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """The label map, on the grid of the PET as it was given."""
        labels = np.zeros(shape, np.uint8)
        for region, classification in zip(self.survey.regions, self.classifications, strict=True):
            labels[self.survey.images.box][region.voxels] = classification.label
        return labels

    def notes(self) -> list[str]:
        """What a reader must know before trusting the labels."""
        found, reference, (low, high) = self.survey, self.survey.reference, _USUAL_LIVER_SUV
        notes = {
            "No CT: the labels come from the PET alone, and bone is not told apart.": found.images.ct is None,
            "No healthy liver was found, so the threshold is from the descending aorta.": reference.site
            == "aorta",
            "No chest or abdomen was recognised, so no region is called an organ, and the tumour volume "
            "includes physiological uptake.": found.frame is None,
            "The atlases fit this scan poorly, so organs may be mislabelled: check its orientation, and the "
            "picture.": found.frame is not None and not found.sure,
            f"A liver SUV of {reference.liver_suv:.2g} is unusual: check the dose, the weight, "
            "and the mark in the picture.": reference.liver_found and not low <= reference.liver_suv <= high,
        }
        return [note for note, holds in notes.items() if holds]


@dataclass(frozen=True, eq=False)
class FepuModel:
    recipe: FepuRecipe
    atlases: Sequence[Atlas]
    classifier: Classifier

    def predict(self, inputs: Inputs) -> Prediction:
        labelling = self.label(prepare(inputs.pet, inputs.ct), inputs.threshold_suv)
        marks = [Mark.NO_CT] * (inputs.ct is None)
        return Prediction(labelling.paint(inputs.pet.array.shape), labelling, marks, labelling.notes())

    def label(self, images: Images, threshold_suv: float | None = None) -> Labelling:
        """Raises `NoThreshold` if there is neither liver nor aorta to go by."""
        found = survey(images, self.atlases, threshold_suv)
        decided = iter(self.classifier.decide(found.features) if found.features else ())
        unplaced, bone = Classification(Label.OTHER, math.nan), Classification(Label.BONE, math.nan)
        classifications = [bone if region.in_bone else next(decided, unplaced) for region in found.regions]
        checked = held_to_anatomy(found.regions, classifications, images, found.reference.liver_suv)
        return Labelling(found, checked, self.recipe)


def save_fepu(model: FepuModel, folder: Path) -> None:
    classifier = model.classifier
    arrays: dict[str, Any] = {"ranges_mm": classifier.ranges_mm}
    for table in _TABLES:
        arrays |= {f"{table}/{name}": array for name, array in getattr(classifier, table).items()}
    for group, parts in (("atlases", dict(enumerate(model.atlases))), ("svms", classifier.svms)):
        for name, part in parts.items():
            arrays |= {f"{group}/{name}/{field.name}": getattr(part, field.name) for field in fields(part)}
    for name, svm in classifier.svms.items():  # bags of words are nearly all zeros
        places = np.flatnonzero(svm.vectors)
        arrays |= {f"svms/{name}/vectors": svm.vectors.flat[places], f"svms/{name}/places": places}
    (folder / _ARRAYS).write_bytes(save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
    save_settings(folder, FORMAT, {"recipe": model.recipe.model_dump(mode="json")})


def load_fepu(folder: Path) -> FepuModel:
    """From the files that `save_fepu` wrote."""
    recipe = FepuRecipe(**read_model_settings(folder, FORMAT)["recipe"])
    tree: dict[str, Any] = {}
    for key, array in load((folder / _ARRAYS).read_bytes()).items():
        *branches, leaf = key.split("/")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = array
    classifier = Classifier(
        svms={name: _svm(**arrays) for name, arrays in tree["svms"].items()},
        ranges_mm=tree["ranges_mm"],
        least_probability=recipe.least_probability,
        **{table: tree[table] for table in _TABLES},
    )
    atlases = [Atlas(**tree["atlases"][number]) for number in sorted(tree["atlases"], key=int)]
    return FepuModel(recipe, atlases, classifier)


def _svm(factors: Any, vectors: Any, places: Any, weights: Any, offsets: Any) -> Svm:
    dense = np.zeros((len(weights), len(factors)), vectors.dtype)
    dense.flat[places] = vectors
    return Svm(factors, dense, weights, offsets)
