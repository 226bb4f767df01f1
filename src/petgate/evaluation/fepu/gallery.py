"""What the report shows of the scans: projections of the worst, and regions to refit a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from petgate.cohort.study import Study
from petgate.evaluation.gate import Tables
from petgate.evaluation.task import Row
from petgate.imaging.labels import Label, Organ
from petgate.models.fepu.features import SOURCES, Example
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import Labelling
from petgate.models.fepu.picture import Views, views_without_face
from petgate.models.fepu.regions import Truth

#: Who labelled: the masks, and the model as a whole beside each of its sources alone.
TRUTH, SELECTIVE = "truth", "selective"
NAMES = {
    SELECTIVE: "Selective",
    "pet": "PET",
    "ct": "CT",
    "pet_ct": "PET-CT",
    "position": "Image position",
    "atlas_position": "Atlas position",
}
_SCANS_SHOWN = 3
#: For the two-fold protocol, as many as the paper had. Fitting takes time and memory by the square of that.
_MOST_SCANS = 43

Voxel = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Projection:
    """`labels` and `wrong` are by who labelled: TRUTH, each source that the scan has, and SELECTIVE."""

    pet: Views
    labels: Mapping[str, Views]  # in each pixel, the bit of every label that lies behind it
    wrong: Mapping[str, list[Voxel]]  # the middle of each region that is labelled wrongly
    hidden: list[Voxel]  # and of each lesion that the model hides
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    threshold_suv: float
    regions: int
    line: int
    simulated: bool
    severity: tuple[int, ...]

    @classmethod
    def of(
        cls, study: Study, truth: Truth, labelling: Labelling, counts: Row, lesions: list[Row]
    ) -> "Projection":
        """`truth` is cut to the labelling's box; `counts` and `lesions` are the scan's rows."""
        images = labelling.survey.images
        pet, views = images.pet, views_without_face(labelling, study.organs[images.box] == Organ.LUNG)
        sources = [
            name for name in SOURCES if any(name in (one.alone or {}) for one in labelling.classifications)
        ]
        names = TRUTH, *sources, SELECTIVE
        labels = {name: tuple(np.zeros(view.shape, np.uint16) for view in views) for name in names}
        wrong: dict[str, list[Voxel]] = {name: [] for name in names}
        for region, one in zip(labelling.survey.regions, labelling.classifications, strict=True):
            right = Label.BONE if region.in_bone else truth.label(region.voxels, pet)
            given = {TRUTH: right, SELECTIVE: one.label, **(one.alone or {})}
            x, y, z = region.voxels
            for name, (side, front) in labels.items():
                label = given.get(name, one.label)
                side[y, z] |= 1 << label
                front[x, z] |= 1 << label
                wrong[name] += [(x.mean(), y.mean(), z.mean())] * (label != right)
        hidden = [row["lesion"] for row in lesions if row["hidden"]]
        return cls(
            pet=views,
            labels=labels,
            wrong=wrong,
            hidden=[tuple(np.argwhere(truth.lesions == number).mean(axis=0)) for number in hidden],
            shape=pet.shape,
            spacing_mm=images.spacing_mm,
            threshold_suv=labelling.survey.reference.threshold_suv,
            regions=counts["regions"],
            line=study.scan.line,
            simulated=study.ac.provenance.simulated,
            severity=tuple(counts[count] for count in ("lesions_hidden", "other_called_organ", "wrong")),
        )


@dataclass(frozen=True, eq=False)
class ProjectionGallery:
    projections: tuple[Projection, ...] = ()  # hidden lesions count first, then other called an organ
    examples: tuple[Example, ...] = ()
    recipe: FepuRecipe | None = None

    def __add__(self, other: "ProjectionGallery") -> "ProjectionGallery":
        worst = sorted(
            self.projections + other.projections, key=lambda one: (one.severity, -one.line), reverse=True
        )
        examples = (self.examples + other.examples)[:_MOST_SCANS]
        return ProjectionGallery(tuple(worst[:_SCANS_SHOWN]), examples, self.recipe or other.recipe)

    def tables(self) -> Tables:
        return {}
