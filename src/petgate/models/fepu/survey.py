"""The steps before classification: anatomy, threshold, regions and their features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from petgate.errors import Refused
from petgate.models.fepu.anatomy import Placement, locate
from petgate.models.fepu.atlas import Atlas
from petgate.models.fepu.features import Features, describe
from petgate.models.fepu.images import Images
from petgate.models.fepu.reference import Reference, find_reference
from petgate.models.fepu.regions import Region, find_regions

#: A brain, a full bladder and bulky disease together stay under this share of the body.
_MOST_ABOVE_THRESHOLD = 0.35
_MOST_REGIONS = 3000


class NoThreshold(Refused):
    """The scan gives no threshold that separates foci from the rest of the body."""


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
