"""Following lesions from one visit to another by where they lie in the body."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which loads its slow parts at their first use
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.volume import Volume
from petgate.quantify.registration import BodyMap, Points, find_again, whole_shift_mm

#: Breathing and uneven growth move a lesion's centre by up to this much, beyond its own radius.
REACH_MM = 20.0
#: A lesion whose centre is this near to where another was, or will be, is a piece of that one.
PIECE_MM = 10.0


@dataclass(frozen=True, eq=False)
class _Placed:
    voxels_mm: Points  # (n, 3)
    radius_mm: float  # of a sphere of its volume

    @cached_property
    def centre_mm(self) -> Points:
        return self.voxels_mm.mean(axis=0)


@dataclass(frozen=True, eq=False)
class LesionMap:
    """A visit's lesions within its anatomy. It is small enough to keep while other visits are read."""

    lesions: dict[int, _Placed]
    body: BodyMap

    @classmethod
    def of(cls, pet: Volume, lesions: NDArray[Any]) -> "LesionMap":
        """From corrected PET in SUVbw, and numbered lesions on its grid."""
        placed = {}
        for number, box in enumerate(ndimage.find_objects(lesions), 1):
            if box:
                voxels = np.argwhere(lesions[box] == number) + [side.start for side in box]
                radius_mm = np.cbrt(3 * 1000 * len(voxels) * pet.voxel_ml / (4 * np.pi))
                placed[number] = _Placed(apply_affine(pet.affine, voxels), float(radius_mm))
        return cls(placed, BodyMap.of(pet, lesions))


@dataclass(frozen=True)
class Site:
    """A place of disease, and its lesions at two visits by each visit's own numbers.

    A visit has none if the lesion is new or has gone, and several if it splits or they merge. The two that
    match best then come first.
    """

    earlier: tuple[int, ...]
    later: tuple[int, ...]
    in_view: bool = True  # False if only one visit has a lesion here, and the other does not show the place


def follow(earlier: LesionMap, later: LesionMap) -> list[Site]:
    """Every lesion of two visits of one patient, each in exactly one site."""
    before, after = list(earlier.lesions.values()), list(later.lesions.values())
    shift_mm = whole_shift_mm(later.body, earlier.body)
    forward = [find_again(one.centre_mm, earlier.body, later.body, -shift_mm) for one in before]
    back = [find_again(one.centre_mm, later.body, earlier.body, shift_mm) for one in after]
    before_moved, after_moved = (
        np.reshape([one.centre_mm + move for one, (move, _) in zip(lesions, found, strict=True)], (-1, 3))
        for lesions, found in ((before, forward), (after, back))
    )
    pairs = _pairs(before, after, before_moved, after_moved)
    # Lesions of both visits as the nodes of one graph, the earlier ones first.
    links = np.zeros((len(before) + len(after),) * 2, bool)
    for row, column in pairs:
        links[row, len(before) + column] = True
    paired = np.asarray(links.any(axis=0) | links.any(axis=1))
    wholes = [
        *(None if at is None else len(before) + at for at in _wholes(before_moved, after)),
        *_wholes(after_moved, before),
    ]
    for node, whole in enumerate(wholes):
        if whole is not None and not paired[node]:
            links[node, whole] = True
    count, site_of = scipy.sparse.csgraph.connected_components(links, directed=False)
    numbers, seen = [*earlier.lesions, *later.lesions], [found for _, found in (*forward, *back)]
    sites = []
    for site in range(count):
        nodes = sorted(np.flatnonzero(site_of == site), key=lambda node: not paired[node])
        old = tuple(numbers[node] for node in nodes if node < len(before))
        new = tuple(numbers[node] for node in nodes if node >= len(before))
        sites.append(Site(old, new, len(nodes) > 1 or seen[nodes[0]]))
    return sites


def lasting_numbers(visits: Sequence[LesionMap], numbered: Sequence[bool]) -> list[dict[int, int]]:
    """For each visit, a number for each of its lesions that means the same lesion at every visit.

    Args:
        visits: Of one patient, earliest first.
        numbered: Whether each keeps the numbers that it has.
    """
    lasting = {at: {n: n for n in visit.lesions} for at, visit in enumerate(visits) if numbered[at]}
    for at, visit in enumerate(visits):
        if at in lasting:
            continue
        own: dict[int, int] = {}
        for other in sorted(lasting, key=lambda other: (abs(other - at), other)):
            for site in follow(visits[other], visit) if len(own) < len(visit.lesions) else ():
                if site.earlier and site.later and lasting[other][site.earlier[0]] not in own.values():
                    own.setdefault(site.later[0], lasting[other][site.earlier[0]])
        highest = max((number for numbers in lasting.values() for number in numbers.values()), default=0)
        unmatched = [number for number in visit.lesions if number not in own]
        lasting[at] = own | {number: highest + rank for rank, number in enumerate(unmatched, 1)}
    return [lasting[at] for at in range(len(visits))]


def _pairs(
    before: Sequence[_Placed], after: Sequence[_Placed], before_moved: Points, after_moved: Points
) -> list[tuple[int, int]]:
    """The one-to-one pairing that leaves the most reach to spare; a pair out of reach is none."""
    if not (before and after):
        return []
    apart_mm = np.minimum(
        scipy.spatial.distance.cdist(before_moved, [one.centre_mm for one in after]),
        scipy.spatial.distance.cdist([one.centre_mm for one in before], after_moved),
    )
    reach_mm = REACH_MM + np.maximum.outer(*([one.radius_mm for one in side] for side in (before, after)))
    spare = np.maximum(1 - (apart_mm / reach_mm) ** 2, 0)
    pairs = zip(*scipy.optimize.linear_sum_assignment(spare, maximize=True), strict=True)
    return [(row, column) for row, column in pairs if spare[row, column] > 0]


def _wholes(centres_mm: Points, lesions: Sequence[_Placed]) -> list[int | None]:
    """For each centre, which of the other visit's lesions it lies in or right beside, if any."""
    if not lesions:
        return [None] * len(centres_mm)
    owners = np.repeat(np.arange(len(lesions)), [len(one.voxels_mm) for one in lesions])
    apart_mm, nearest = scipy.spatial.KDTree(np.concatenate([one.voxels_mm for one in lesions])).query(
        centres_mm
    )
    return [
        int(owners[voxel]) if mm <= PIECE_MM else None for mm, voxel in zip(apart_mm, nearest, strict=True)
    ]
