"""What stays the same in a patient, and what changes from visit to visit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from petgate.simulation.habitus import Habitus
from petgate.simulation.shapes import Point

#: No body reaches further from the scanner's axis, before it is deformed and positioned.
MAX_REACH_MM = 240.0
_LEAST_NARROWED = 0.8
#: Uptake figures in the anatomy are those of a patient whose liver has this SUVbw.
REFERENCE_LIVER_SUV = 2.2
_F18_HALF_LIFE_MIN = 109.77

_MEAN_HEIGHT_CM = {"M": 176.0, "F": 163.0}
_FRAME = {"M": 1.03, "F": 0.94}
_MEDIAN_FAT_MM = {"M": 19.0, "F": 24.0}
_ARMS_DOWN_SHARE = 0.55
#: Where a scan may end, as a range of z in the reference body, and how often it does.
_TOPS = {"crown": (0.45, (5, 20)), "through the brain": (0.45, (-160, -95)), "neck": (0.1, (-270, -200))}
_BOTTOMS = {
    "iliac crest": (0.12, (-785, -750)),
    "thigh": (0.73, (-1030, -945)),
    "knee": (0.15, (-1220, -1080)),
}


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
        layout=_draw_layout(rng),
        weight_kg=round(weight_kg, 1),
        lung_hu=rng.uniform(-860, -720),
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
    return Visit(
        day=int(sum(gaps)),
        dose_mbq=dose_mbq,
        uptake_min=uptake_min,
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


def _draw_layout(rng: np.random.Generator) -> Layout:
    def near(centre: Point, reach: Point) -> Point:
        x, y, z = (centre + rng.uniform(-1, 1, 3) * reach).tolist()
        return (x, y, z)

    diaphragm_z = rng.uniform(-520, -470)
    return Layout(
        diaphragm_z=diaphragm_z,
        heart=near((-24, 28, diaphragm_z + 18), (14, 10, 12)),
        heart_size=rng.uniform(0.88, 1.15),
        liver_size=rng.uniform(0.9, 1.12),
        spleen_size=rng.uniform(0.8, 1.25),
        kidney_left=near((-70, -24, diaphragm_z - 138), (13, 14, 32)),
        kidney_right=near((70, -22, diaphragm_z - 155), (13, 14, 30)),
        kidney_size=rng.uniform(0.88, 1.12),
        bladder=near((0, 16, -830), (9, 10, 12)),
    )
