"""A row of the cohort as FEPU reads it: corrected PET, CT if any, and the truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.manifest import Scan
from petgate.cohort.study import on_grid, read_lesions, read_organs, read_suv
from petgate.errors import BadInput
from petgate.imaging.labels import Organ, connected_parts
from petgate.imaging.read import read_ct, read_labels
from petgate.imaging.volume import Volume
from petgate.models.fepu.images import Images, prepare
from petgate.models.fepu.labels import ORGANS, Label
from petgate.models.fepu.truth import Truth
from petgate.quantify import percist


@dataclass(frozen=True, eq=False)
class Exam:
    """The masks are cut to `images.box`."""

    scan: Scan
    pet: Volume
    images: Images
    organs: NDArray[Any]
    truth: Truth

    @property
    def true_threshold_suv(self) -> float | None:
        """PERCIST's, from the cohort's own outline of the liver."""
        liver = (self.organs == Organ.LIVER) & (self.truth.lesions == 0)
        sphere = percist.liver_sphere(liver, self.images.spacing_mm)
        if sphere is None:
            return None
        values = self.images.pet[sphere].astype(np.float64)
        return float(1.5 * values.mean() + 2 * values.std(ddof=1))


def read_exam(scan: Scan) -> Exam:
    """The row needs `ac`, and `regions` or `organs`."""
    pet = read_suv(scan, "ac")
    images = prepare(pet, read_ct(scan.ct), scan.ct) if scan.ct else prepare(pet)
    organs = (read_organs(scan, pet) if scan.organs else np.zeros(pet.array.shape, np.uint16))[images.box]
    lesions = read_lesions(scan, pet)[images.box]
    if np.unique(lesions[lesions > 0]).size == 1:
        lesions = connected_parts(lesions).astype(np.uint16)
    regions = None
    if scan.regions:
        regions = on_grid(read_labels(scan.regions), pet, scan.regions).array[images.box]
        if (unknown := np.setdiff1d(regions, [0, *Label])).size:
            names = ", ".join(f"{label.value} {label.word}" for label in Label)
            raise BadInput(scan.regions, f"it holds the label {unknown[0]}", f"Use 0 for none, {names}")
    elif not np.isin(organs, ORGANS).any():
        raise BadInput(
            str(scan.organs),
            "it outlines no brain, heart, kidney or bladder, so their uptake would be taken for disease",
            "Add them, give `regions`, or take the fepu models out of params.yaml",
        )
    return Exam(scan, pet, images, organs, Truth.of(regions, organs, lesions))
