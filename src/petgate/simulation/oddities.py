"""How a body for pretraining departs from a cohort's. An oddity of 1 is about as far as real ones go."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petgate.imaging.labels import Organ
from petgate.simulation.canvas import Canvas
from petgate.simulation.patient import Patient
from petgate.simulation.scanner import Scanner

_FURTHEST_FRONT_MM = 225.0
_SKIN_BLUR_MM = 4.0


def vary_build(patient: Patient, oddity: float, rng: np.random.Generator) -> Patient:
    habitus = patient.habitus
    deepest = _FURTHEST_FRONT_MM / (100 + habitus.belly_mm + 1.2 * habitus.fat_mm)
    depth = min(habitus.depth * (1 + oddity * rng.uniform(-0.15, 0.4)), max(deepest, habitus.depth))
    return replace(
        patient,
        habitus=replace(habitus, depth=depth, breadth=habitus.breadth * (1 - oddity * rng.uniform(0, 0.1))),
        lung_hu=float(np.clip(patient.lung_hu + rng.normal(0, 45 * oddity), -910, -600)),
    )


def brawny(patient: Patient, rng: np.random.Generator) -> Patient:
    """The ribs draw in to make some of the room."""
    brawn_mm = rng.uniform(0, 50)
    breadth = patient.habitus.breadth * (1 - brawn_mm / 600)
    return replace(patient, habitus=replace(patient.habitus, brawn_mm=brawn_mm, breadth=breadth))


def dim_skin_and_fat(canvas: Canvas, scanner: Scanner, rng: np.random.Generator) -> None:
    """The bright rim of a NAC is then no sure sign of the outline."""
    rest, sigma = canvas.organs == Organ.REST, _SKIN_BLUR_MM / scanner.pixel_mm
    air = ndimage.gaussian_filter((canvas.organs == 0).astype(np.float32), (sigma, sigma, 0))
    skin, fat = np.clip(8 * air, 0, 1), rest * np.clip((-20 - canvas.hu) / 70, 0, 1)
    canvas.suv *= np.minimum(1 - rng.uniform(0.1, 0.7) * skin, 1 - rng.uniform(0, 0.55) * fat)


def vary_uptake(canvas: Canvas, patient: Patient, oddity: float, rng: np.random.Generator) -> None:
    """Insulin, fasting and the time since the injection all shift uptake between muscle and the organs."""
    flesh = np.clip(patient.habitus.cavity(canvas.whole) / canvas.voxel_mm + 0.5, 0, 1)
    lungs = np.clip((-300 - canvas.hu) / 400, 0, 1) * (canvas.organs > 0)
    canvas.suv *= 1 + (rng.lognormal(0.15 * oddity, 0.35 * oddity) - 1) * flesh
    canvas.suv *= 1 + (rng.lognormal(0, 0.3 * oddity) - 1) * lungs
    canvas.suv *= canvas.whole.mottle(60, 0.15 * oddity, rng)
    canvas.suv **= 1 + oddity * rng.uniform(-0.3, 0.15)


def paint_lung_disease(canvas: Canvas, rng: np.random.Generator) -> None:
    """A stretch of lung that has collapsed or filled with fluid, or else a bulla."""
    x, y, z = rng.uniform((-110, -85, -530), (110, 40, -360)).tolist()
    rx, ry, rz = rng.uniform(20, 60, 3).tolist()
    near = canvas.region((x, y, z), (rx, ry, rz))
    distance = near.ellipsoid((x, y, z), (rx, ry, rz))
    distance[canvas.organs[near.box] != Organ.LUNG] = np.inf
    hu, suv = (15.0, rng.uniform(0.5, 2.5)) if rng.random() < 0.7 else (-960.0, 0.1)
    canvas.paint(near, distance, hu, suv)
