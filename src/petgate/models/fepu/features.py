"""All that the classifier is told of a scan's regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petgate.models.fepu import hog, rss
from petgate.models.fepu.anatomy import Placement
from petgate.models.fepu.images import Floats, Images
from petgate.models.fepu.regions import Region

#: The paper's sources, and the images that each one reads.
SOURCES = {"pet": ("pet",), "ct": ("ct",), "pet_ct": ("pet", "ct")}
KINDS = ("rss", "hog")
BASELINES = ("position", "atlas_position")
#: Beside statistics that have an SD of 1, this distance counts as 1.
POSITION_UNIT_MM = 20.0
_HOG_WINDOW_HU = (-200, 300)


@dataclass(frozen=True, eq=False)
class Features:
    """A row, or an item, for each region."""

    position_mm: Floats  # in the atlases' frame
    position_share: Floats  # of the image's width, depth and length, as the paper has it
    statistics: Mapping[str, Floats]
    descriptors: Mapping[str, Sequence[Floats]]

    def baselines(self) -> dict[str, Floats]:
        """Position alone. These decide nothing: they show how much the rest adds."""
        return dict(zip(BASELINES, (self.position_share, self.position_mm), strict=True))

    def has(self, source: str) -> bool:
        return all(image in self.descriptors for image in SOURCES[source])

    def table(self, source: str, kind: str, codebooks: Mapping[str, Floats]) -> Floats:
        """What one SVM reads. Position comes first in RSS."""
        images = SOURCES[source]
        if kind == "hog":
            return np.hstack([hog.bags(self.descriptors[image], codebooks[image]) for image in images])
        return np.hstack([self.position_mm, *(self.statistics[name] for name in ("shape", *images))])


def describe(images: Images, regions: Sequence[Region], frame: Placement, liver_suv: float) -> Features:
    descriptors = {"pet": hog.descriptors(images, images.fine_pet, regions)}
    if images.ct is not None:
        descriptors["ct"] = hog.descriptors(images, images.ct.clip(*_HOG_WINDOW_HU), regions)
    shares = rss.centres_mm(images, regions) / np.multiply(images.pet.shape, images.spacing_mm)
    statistics = rss.statistics(images, regions, liver_suv)
    return Features(rss.positions_mm(images, regions, frame), shares, statistics, descriptors)
