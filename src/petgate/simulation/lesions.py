"""Tumours: where they lie, and how they grow, shrink, vanish and appear."""

import math
from dataclasses import dataclass

import numpy as np

from petgate.simulation.abdomen import liver_centre
from petgate.simulation.patient import Layout, Patient
from petgate.simulation.shapes import Canvas, Point
from petgate.simulation.skeleton import HIP, ILIAC_WING, vertebra_at

#: Each site's share of the lesions, and the largest diameter at which one starts there.
SITES = {
    "lung": (0.21, 46.0),
    "liver": (0.14, 44.0),
    "bone": (0.14, 30.0),
    "mediastinum": (0.11, 36.0),
    "heart": (0.08, 30.0),
    "kidney": (0.09, 34.0),
    "bladder": (0.09, 32.0),
    "nodes": (0.09, 40.0),
    "muscle": (0.05, 70.0),
}
#: On the right: neck, armpit, beside the aorta, mesentery, along the iliac vessels, groin.
_NODE_STATIONS: list[Point] = [
    (38, 4, -240),
    (122, 5, -385),
    (20, 2, -650),
    (35, 45, -690),
    (56, 10, -800),
    (66, 44, -885),
]
#: On the right: shoulder, buttock, thigh.
_MUSCLES: list[Point] = [(95, -62, -335), (85, -62, -840), (62, -12, -955)]
#: Around the heart, in its own sizes: above, behind, at the apex, and in the angles with the diaphragm.
_BESIDE_HEART: list[Point] = [(-25, 5, 52), (0, -48, 5), (-72, 5, -5), (-20, 48, -30), (62, 25, -12)]
#: A lesion keeps this far from the scan's ends, which move with the patient's position and shape.
_END_MARGIN_MM = 30.0
_SMALLEST_MM, _LARGEST_MM = 10.0, 100.0
#: In this share of patients the first lesion is a mass in the lung, of a diameter in this range.
_MASS_SHARE, _MASS_MM = 0.15, (50.0, 90.0)
#: The first lesion never shrinks below this, so that even a coarse grid has one to follow.
_SMALLEST_TARGET_MM = 25.0
#: Lesions stop growing at this multiple of their first size, which keeps them apart.
_MOST_GROWTH = 1.45
_NECROTIC_FROM_MM = 32.0


@dataclass(frozen=True)
class Tumour:
    site: str
    centre: Point
    diameter_mm: float
    smallest_mm: float
    suv: float
    #: Change in the logarithm of the diameter from one visit to the next.
    growth: float
    first_visit: int
    last_visit: float
    shape_seed: int

    def at(self, visit: int) -> tuple[float, float] | None:
        """Diameter in mm and SUV, or None while the lesion is absent."""
        if not self.first_visit <= visit <= self.last_visit:
            return None
        change = math.exp(np.clip(self.growth * (visit - self.first_visit), -0.7, math.log(_MOST_GROWTH)))
        diameter_mm = min(max(self.diameter_mm * change, self.smallest_mm), _LARGEST_MM)
        return diameter_mm, max(self.suv * change**1.3, 3.0)


def draw_lesions(patient: Patient, rng: np.random.Generator) -> list[Tumour]:
    """Three to eight lesions, all in view. The first lasts through every visit."""
    wanted = rng.integers(3, 9)
    bottom, top = patient.scan_range
    trend = float(rng.choice([-0.22, 0.0, 0.15]))  # responding, stable or progressing
    has_mass = rng.random() < _MASS_SHARE
    lesions: list[Tumour] = []
    while len(lesions) < wanted:
        site = str(rng.choice(list(SITES), p=[share for share, _ in SITES.values()]))
        smallest_mm = _SMALLEST_MM if lesions else _SMALLEST_TARGET_MM
        diameter_mm = math.exp(rng.uniform(math.log(smallest_mm + 3), math.log(SITES[site][1])))
        if has_mass and not lesions:
            site, diameter_mm, has_mass = "lung", rng.uniform(*_MASS_MM), False
        centre = _place(site, diameter_mm / 2, patient.layout, rng)
        margin_mm = _END_MARGIN_MM + _MOST_GROWTH * diameter_mm / 2
        if not bottom + margin_mm < centre[2] < top - margin_mm:
            continue
        if any(_too_close(centre, diameter_mm, other) for other in lesions):
            continue
        appears = bool(lesions) and rng.random() < (0.35 if trend > 0 else 0.1)
        vanishes = bool(lesions) and not appears and rng.random() < (0.45 if trend < 0 else 0.1)
        lesions.append(
            Tumour(
                site=site,
                centre=centre,
                diameter_mm=diameter_mm,
                smallest_mm=smallest_mm,
                suv=float(np.clip(rng.lognormal(math.log(9.5), 0.5), 4.5, 35)),
                growth=rng.normal(trend, 0.08),
                first_visit=int(rng.integers(2, 4)) if appears else 1,
                last_visit=int(rng.integers(1, 3)) if vanishes else math.inf,
                shape_seed=int(rng.integers(2**63)),
            )
        )
    return lesions


def paint_lesions(canvas: Canvas, lesions: list[Tumour], visit: int, physiology: np.random.Generator) -> None:
    """Lesions are numbered by their place in the list, and the organ mask keeps their host's label."""
    for number, lesion in enumerate(lesions, start=1):
        if (state := lesion.at(visit)) is None:
            continue
        radius, suv = state[0] / 2, state[1] * physiology.lognormal(0, 0.08)
        shape = np.random.default_rng(lesion.shape_seed)
        stretch = shape.uniform(0.8, 1.25, 3)
        rx, ry, rz = (radius * stretch / stretch.prod() ** (1 / 3)).tolist()
        near = canvas.region(lesion.centre, (2 * radius,) * 3)
        lean = (shape.uniform(-0.3, 0.3), shape.uniform(-0.3, 0.3))
        distance = near.ellipsoid(lesion.centre, (rx, ry, rz), lean)
        distance += 0.16 * radius * np.clip(near.noise(0.4 * lesion.diameter_mm, shape), -2, 2)
        distance[canvas.organs[near.box] == 0] = np.inf  # none grows out through the skin
        uptake = suv * near.mottle(11, 0.22, shape)
        if shape.random() < 0.5 and 2 * radius > _NECROTIC_FROM_MM:
            uptake *= 1 - 0.8 * np.clip(-distance / (0.3 * radius) - 1.3, 0, 1)
        hu = shape.uniform(90, 420) if lesion.site == "bone" else 36.0  # lytic to sclerotic
        share = canvas.paint(near, distance, hu, uptake, radius_mm=radius)
        if not share.any():  # out of view
            continue
        # The mask takes the fullest voxels up to the lesion's volume: a threshold would lose small ones.
        voxels = max(round(float(share.sum())), 2 if lesion.smallest_mm == _SMALLEST_TARGET_MM else 1)
        canvas.lesions[near.box][distance <= np.sort(distance, axis=None)[voxels - 1]] = number


def _too_close(centre: Point, diameter_mm: float, other: Tumour) -> bool:
    return math.dist(centre, other.centre) < _MOST_GROWTH * (diameter_mm + other.diameter_mm) / 2 + 12


def _place(site: str, radius_mm: float, layout: Layout, rng: np.random.Generator) -> Point:
    side = float(rng.choice([-1, 1]))

    def around(centre: Point, reach: Point) -> Point:
        x, y, z = (np.array(centre) + rng.uniform(-1, 1, 3) * reach).tolist()
        return (x, y, z)

    def either_side(places: list[Point]) -> Point:
        x, y, z = places[rng.integers(len(places))]
        return (side * x, y, z)

    match site:
        case "lung":
            radius_mm = min(radius_mm, 22)  # a larger one grows against the pleura or into the mediastinum
            z = rng.uniform(layout.diaphragm_z + radius_mm, -340 - radius_mm)
            outermost = float(np.interp(z, (-440, -350), (112, 85))) - radius_mm
            front = -25 if side < 0 and z < -410 else 25  # the heart is in the way
            return (side * rng.uniform(58, outermost), rng.uniform(-48, front), z)
        case "liver":
            return around(liver_centre(layout), (18, 32, 24))
        case "bone":
            if rng.random() < 0.6:
                return vertebra_at(rng.uniform(-750, -310))
            x, y, z = ILIAC_WING if rng.random() < 0.7 else HIP
            return around((side * x, y, z), (4, 6, 10))
        case "mediastinum":
            if rng.random() < 0.3:  # a node beside the heart
                return around((28 * side, -20, layout.heart[2] + 38), (6, 5, 10))
            return around((14 * side, 5, -382), (14, 20, 32))
        case "heart":
            offset = np.array(_BESIDE_HEART[rng.integers(len(_BESIDE_HEART))]) * layout.heart_size
            x, y, z = (layout.heart + offset * (1 + radius_mm / np.linalg.norm(offset))).tolist()
            return around((x, y, z), (5, 5, 5))
        case "nodes":
            return around(either_side(_NODE_STATIONS), (6, 6, 25))
        case "muscle":
            return around(either_side(_MUSCLES), (10, 10, 20))
        case "kidney":
            x, y, z = layout.kidney_right if side > 0 else layout.kidney_left
            return around((x - 14 * side, y + 20 + radius_mm, z - 22), (10, 4, 20))
        case _:
            x, y, z = layout.bladder
            if rng.random() < 0.3:  # in the rectum or cervix
                return around((x, y - 44 - radius_mm, z - 5), (8, 4, 15))
            return around((x + side * (39 + radius_mm), y - 8, z + 18), (5, 12, 12))
