"""A simulated patient: the build and layout that stay the same, and what changes from visit to visit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petgate.simulation.shapes import Point, Points, Profile, blend
from petgate.tomography.scanner import Floats

REFERENCE_HEIGHT_MM = 1750.0

#: The trunk and neck under the fat.
_TRUNK: Profile = (
    (-925, 40, 15, -40),
    (-900, 135, 52, -92),
    (-860, 160, 70, -110),
    (-790, 153, 82, -104),
    (-720, 138, 88, -90),
    (-660, 134, 93, -90),
    (-580, 146, 102, -100),
    (-500, 152, 107, -106),
    (-430, 158, 102, -108),
    (-360, 156, 82, -103),
    (-315, 146, 58, -96),
    (-290, 122, 48, -90),
    (-268, 80, 44, -80),
    (-245, 58, 46, -70),
    (-150, 56, 52, -66),
)
#: The space inside the ribs, the abdominal wall and the pelvis.
_CAVITY: Profile = (
    (-885, 25, 25, -45),
    (-840, 55, 54, -65),
    (-780, 85, 67, -55),
    (-720, 112, 73, -45),
    (-660, 117, 78, -60),
    (-600, 128, 86, -77),
    (-540, 133, 89, -84),
    (-470, 131, 88, -87),
    (-400, 121, 76, -84),
    (-350, 102, 50, -73),
    (-318, 72, 24, -55),
    (-298, 35, 2, -30),
)
#: How thick the fat is at each height, against the patient's own figure.
_FAT_HEIGHTS = (-1700, -1200, -960, -840, -700, -540, -380, -260, -120)
_FAT_PATTERN = {
    "M": (0.15, 0.4, 0.7, 0.95, 1.2, 0.8, 0.7, 0.4, 0.15),
    "F": (0.15, 0.55, 1.1, 1.35, 1.1, 0.75, 0.65, 0.35, 0.15),
}
#: The same for the muscle of a muscular trunk, which is thickest about the shoulder blades.
_BRAWN_HEIGHTS, _BRAWN_PATTERN = (-880, -620, -480, -380, -310, -260), (0, 0.2, 0.8, 1, 0.8, 0)
#: And for how much of its expansion the chest has.
_EXPANSION_HEIGHTS, _EXPANSION_PATTERN = (-720, -580, -400, -290), (0, 1, 1, 0.5)
#: The stretches of the reference body whose length varies by patient.
_WAIST, _NECK = (-760, -600), (-310, -190)
_BELLY_Z, _BELLY_LENGTH_MM = -680.0, 120.0

_LEAN_G_ML, _FAT_G_ML = 1.05, 0.93
#: What the outline counts as flesh but is air in the lungs or fat between the organs.
_LIGHTER_INSIDE_KG = 3.5
_SURVEY_STEP_MM = 20.0

#: No body reaches further from the scanner's axis, before it is deformed and positioned.
MAX_REACH_MM = 240.0
_LEAST_NARROWED = 0.8
#: Uptake figures in the anatomy are those of a patient whose liver has this SUVbw.
REFERENCE_LIVER_SUV = 2.2
_F18_HALF_LIFE_MIN = 109.77
_LATEST_USUAL_UPTAKE_MIN = 63.0

_MEAN_HEIGHT_CM = {"M": 176.0, "F": 163.0}
_FRAME = {"M": 1.03, "F": 0.94}
_MEDIAN_FAT_MM = {"M": 19.0, "F": 24.0}
_ARMS_DOWN_SHARE, _RAISED_DOME_SHARE = 0.55, 0.1
#: Where a scan may end, as a range of z in the reference body, and how often it does.
_TOPS = {"crown": (0.45, (5, 20)), "through the brain": (0.45, (-160, -95)), "neck": (0.1, (-270, -200))}
_BOTTOMS = {
    "iliac crest": (0.12, (-785, -750)),
    "thigh": (0.73, (-1030, -945)),
    "knee": (0.15, (-1220, -1080)),
}


@dataclass(frozen=True)
class Habitus:
    sex: str
    height_cm: float
    #: Width and depth against the reference body's.
    breadth: float
    depth: float
    limb_girth: float
    fat_mm: float
    belly_mm: float
    breast_mm: float
    arms_up: bool
    brawn_mm: float = 0.0
    #: How much longer than the reference body's they are.
    waist_mm: float = 0.0
    neck_mm: float = 0.0
    #: How much wider and deeper the rib cage is, as a share.
    expansion: float = 0.0

    @property
    def scale(self) -> tuple[float, float, float]:
        """The patient's millimetres for each of the reference body's, on each axis."""
        return (self.breadth, self.depth, 10 * self.height_cm / REFERENCE_HEIGHT_MM)

    def stretched(self, reference_z: ArrayLike) -> NDArray[np.float64]:
        """Heights in the reference body, once it has this patient's waist and neck."""
        return np.interp(np.asarray(reference_z), *self._heights())

    def unstretched(self, z: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(z), *self._heights()[::-1])

    def _heights(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        knots = np.array([-2 * REFERENCE_HEIGHT_MM, *_WAIST, *_NECK, REFERENCE_HEIGHT_MM])
        return knots, knots + np.repeat([-self.waist_mm, 0, self.neck_mm], 2)

    def arm(self, raised_mm: float) -> list[tuple[float, float, float]]:
        """The right shoulder, elbow and wrist. `raised_mm` lifts the elbow off the bed."""
        if self.arms_up:
            return [(152, -15, -335), (168, 35 + raised_mm, -45), (30, 25, 130)]
        aside = 0.4 * self.fat_mm
        return [(162, -15, -345), (178 + aside, raised_mm - 15, -650), (150 + aside, 75 + self.fat_mm, -880)]

    def outline(self, points: Points, raised_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Distances in mm, negative inside, to the skin and to the muscle under the fat."""
        right = points.mirrored()
        girth = self.limb_girth
        legs = right.tube([(86, -12, -885), (100, 0, -1260), (85, -25, -1720)], [76 * girth, 52 * girth, 32])
        arms = right.tube(self.arm(raised_mm), [52 * girth, 35 * girth, 25])
        head = blend(
            points.ellipsoid((0, 5, -92), (73, 94, 88)), points.ellipsoid((0, 40, -162), (60, 62, 70)), 15
        )
        trunk = blend(points.column(self._with_belly(_TRUNK)), legs, 12)
        if self.brawn_mm:
            flanks = np.clip(right.x / 140, 0.15, 1) * np.clip(0.7 - points.y / 130, 0.25, 1.1)
            trunk = trunk - self.brawn_mm * points.by_height(_BRAWN_HEIGHTS, _BRAWN_PATTERN) * flanks
        fat_mm = self.fat_mm * points.by_height(_FAT_HEIGHTS, _FAT_PATTERN[self.sex])
        skin = blend(np.minimum(trunk - fat_mm, head - 4), arms - 0.4 * self.fat_mm - 2, 10)
        if self.breast_mm:
            breasts = right.ellipsoid((88, 80 + 0.6 * self.fat_mm, -470), (62, self.breast_mm, 62))
            skin = blend(skin, breasts, 15)
        return skin, np.minimum(np.minimum(trunk, head), arms)

    def cavity(self, points: Points) -> Floats:
        """Distances in mm, negative inside, to the space within the ribs, abdominal wall and pelvis."""
        return points.column(self._with_belly(_CAVITY))

    def survey(self) -> tuple[float, float]:
        """The whole body's weight in kg, head to foot, and its furthest reach in mm from the long axis."""
        spans = ((_SURVEY_STEP_MM / 2, 300), (-200, 240), (-1780, 200))  # the right half is enough
        xs, ys, zs = (np.arange(low, high, _SURVEY_STEP_MM, dtype=np.float32) for low, high in spans)
        x, y, z = np.meshgrid(xs, ys, zs, indexing="ij")
        skin, muscle = self.outline(Points(x, y, z))
        body, lean = (float(np.clip(0.5 - d / _SURVEY_STEP_MM, 0, 1).sum()) for d in (skin, muscle))
        cell_l = 2 * _SURVEY_STEP_MM**3 / 1e6
        weight_kg = cell_l * (lean * _LEAN_G_ML + (body - lean) * _FAT_G_ML) - _LIGHTER_INSIDE_KG
        near_skin = np.abs(skin) < _SURVEY_STEP_MM / 2
        reach_mm = (np.hypot(x * self.breadth, y * self.depth) - skin)[near_skin].max()
        return weight_kg * float(np.prod(self.scale)), float(reach_mm)

    def _with_belly(self, profile: Profile) -> Profile:
        bulges = [self.belly_mm * np.exp(-(((row[0] - _BELLY_Z) / _BELLY_LENGTH_MM) ** 2)) for row in profile]
        wider = 1 + self.expansion * np.interp(
            [row[0] for row in profile], _EXPANSION_HEIGHTS, _EXPANSION_PATTERN
        )
        return [
            (z, half_width * factor**0.6 + 0.4 * bulge, back + (front - back) * factor + bulge, back)
            for (z, half_width, front, back), bulge, factor in zip(
                profile, bulges, wider.tolist(), strict=True
            )
        ]


class Stream(IntEnum):
    """Independent random streams, so that a change to one part leaves the others' draws alone."""

    PATIENT = 0
    LESIONS = 1
    ANATOMY = 2
    VISIT = 3
    PHYSIOLOGY = 4
    COUNTS = 5
    VARIETY = 6
    SCANNER = 7
    CHEST = 8


def generator(patient_seed: tuple[int, ...], stream: Stream, visit: int = 0) -> np.random.Generator:
    # NumPy pads short seeds with zeros: without the length, (1,) and (1, 0) would be one patient.
    key = (len(patient_seed), int(stream), visit)
    return np.random.default_rng(np.random.SeedSequence(patient_seed, spawn_key=key))


@dataclass(frozen=True)
class Layout:
    """Where the organs lie in the reference body, and their sizes against the usual."""

    diaphragm_z: float
    heart: Point
    heart_size: float
    liver_size: float
    spleen_size: float
    kidney_left: Point
    kidney_right: Point
    kidney_size: float
    bladder: Point
    #: How far the diaphragm falls from its domes to the ribs, against the usual.
    dome_slope: float
    #: A dome that has lost its nerve lies higher: by this on the right, or on the left if it is negative.
    raised_dome_mm: float


@dataclass(frozen=True)
class Patient:
    habitus: Habitus
    layout: Layout
    weight_kg: float
    lung_hu: float
    liver_suv: float
    has_brown_fat: bool
    #: The scan's two ends, as z in the reference body.
    scan_range: tuple[float, float]
    usual_dose_mbq: float
    usual_uptake_min: float


@dataclass(frozen=True)
class Visit:
    day: int
    dose_mbq: float
    uptake_min: float
    liver_suv: float
    #: Concentration that one unit of SUVbw stands for when the scan starts.
    kbq_ml_per_suv: float


def draw_patient(patient_seed: tuple[int, ...]) -> Patient:
    rng = generator(patient_seed, Stream.PATIENT)
    habitus, weight_kg = _fit_in_bore(_draw_habitus(rng))
    # Fat takes up little FDG, so the liver's SUVbw rises with the body mass index.
    bmi = weight_kg / (habitus.height_cm / 100) ** 2
    liver_suv = REFERENCE_LIVER_SUV * (bmi / 25) ** 0.5 * rng.lognormal(0, 0.08)
    return Patient(
        habitus=habitus,
        layout=_draw_layout(habitus, rng),
        weight_kg=round(weight_kg, 1),
        lung_hu=rng.uniform(-830, -720) - 300 * habitus.expansion,  # fuller lungs are lighter
        liver_suv=float(np.clip(liver_suv, 1.85, 2.85)),
        has_brown_fat=rng.random() < 0.3,
        scan_range=(_draw_end(_BOTTOMS, rng), _draw_end(_TOPS, rng)),
        usual_dose_mbq=float(np.clip(weight_kg * rng.uniform(4.2, 6.0), 230, 600)),
        usual_uptake_min=rng.uniform(57, 80),
    )


def draw_visit(patient_seed: tuple[int, ...], patient: Patient, visit: int) -> Visit:
    """Any two visits are comparable by PERCIST: the ranges here are under half of its tolerances."""
    gaps = (generator(patient_seed, Stream.VISIT, v).integers(42, 99) for v in range(1, visit))
    rng = generator(patient_seed, Stream.VISIT, visit).spawn(1)[0]
    dose_mbq = round(patient.usual_dose_mbq * rng.uniform(0.93, 1.07), 1)
    uptake_min = round(patient.usual_uptake_min + rng.uniform(-6, 6), 1)
    # Who would wait longer than PERCIST allows is scanned sooner, at the dose that gives the same counts.
    sooner_min = max(patient.usual_uptake_min - _LATEST_USUAL_UPTAKE_MIN, 0)
    return Visit(
        day=int(sum(gaps)),
        dose_mbq=round(dose_mbq * 0.5 ** (sooner_min / _F18_HALF_LIFE_MIN), 1),
        uptake_min=round(uptake_min - sooner_min, 1),
        liver_suv=patient.liver_suv * rng.uniform(0.95, 1.05),
        kbq_ml_per_suv=dose_mbq * 0.5 ** (uptake_min / _F18_HALF_LIFE_MIN) / patient.weight_kg,
    )


def _draw_end(ends: Mapping[str, tuple[float, tuple[float, float]]], rng: np.random.Generator) -> float:
    shares, ranges = zip(*ends.values(), strict=True)
    return float(rng.uniform(*ranges[rng.choice(len(ranges), p=shares)]))


def _draw_habitus(rng: np.random.Generator) -> Habitus:
    sex = "M" if rng.random() < 0.5 else "F"
    stature = float(np.clip(rng.normal(1, 0.04), 0.9, 1.1))
    frame = _FRAME[sex] * stature**0.6 * rng.uniform(0.94, 1.06)
    fat_mm = float(np.clip(_MEDIAN_FAT_MM[sex] * rng.lognormal(0, 0.5), 5, 48))
    return Habitus(
        sex=sex,
        height_cm=round(_MEAN_HEIGHT_CM[sex] * stature, 1),
        breadth=frame * rng.uniform(0.97, 1.04),
        depth=frame * rng.uniform(0.93, 1.1),
        limb_girth=rng.uniform(0.92, 1.1),
        fat_mm=fat_mm,
        belly_mm=fat_mm * rng.uniform(0.2, 1.4 if sex == "M" else 0.8) - 6,
        breast_mm=rng.uniform(25, 45) + 0.5 * fat_mm if sex == "F" else 0.0,
        arms_up=rng.random() > _ARMS_DOWN_SHARE,
        waist_mm=float(np.clip(rng.normal(15, 12), -20, 50)),
        neck_mm=float(np.clip(rng.normal(-32, 8), -55, -10)),
        expansion=float(min(0.19 * rng.lognormal(0, 0.31) - 0.2, 0.16)),
    )


def _fit_in_bore(habitus: Habitus) -> tuple[Habitus, float]:
    """The habitus and its weight. One too wide for the field of view lifts the arms, or is narrowed."""
    weight_kg, reach_mm = habitus.survey()
    if reach_mm <= MAX_REACH_MM:
        return habitus, weight_kg
    shrink = 0.995 * MAX_REACH_MM / reach_mm
    if shrink < 0.95 and not habitus.arms_up:
        return _fit_in_bore(replace(habitus, arms_up=True))
    if habitus.breadth < _LEAST_NARROWED:  # then it is the belly that reaches too far
        return _fit_in_bore(replace(habitus, depth=habitus.depth * shrink))
    return _fit_in_bore(replace(habitus, breadth=habitus.breadth * shrink))


def _draw_layout(habitus: Habitus, rng: np.random.Generator) -> Layout:
    def near(centre: Point, reach: Point) -> Point:
        x, y, z = (centre + rng.uniform(-1, 1, 3) * reach).tolist()
        return (x, y, z)

    # A full chest has a low, flat diaphragm.
    diaphragm_z = float(np.clip(rng.normal(-461, 13) - 230 * habitus.expansion, -520, -422))
    return Layout(
        diaphragm_z=diaphragm_z,
        heart=near((-24, 28, diaphragm_z + 18), (14, 10, 12)),
        heart_size=rng.uniform(0.88, 1.15),
        liver_size=float(np.clip(rng.lognormal(-0.07, 0.095), 0.74, 1.18)),
        spleen_size=rng.uniform(0.8, 1.25),
        kidney_left=near((-70, -24, diaphragm_z - 138), (13, 14, 32)),
        kidney_right=near((70, -22, diaphragm_z - 155), (13, 14, 30)),
        kidney_size=rng.uniform(0.88, 1.12),
        bladder=near((0, 16, -830), (9, 10, 12)),
        dome_slope=rng.uniform(0.85, 1.15) - 2.5 * habitus.expansion,
        raised_dome_mm=rng.choice([-1, 1]) * rng.uniform(25, 50) * (rng.random() < _RAISED_DOME_SHARE),
    )
