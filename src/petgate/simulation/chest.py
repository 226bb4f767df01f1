"""Lungs, heart, gullet and great vessels."""

import math

import numpy as np
from scipy import ndimage

from petgate.imaging.labels import Organ
from petgate.simulation.patient import Layout, Patient
from petgate.simulation.shapes import AIR_HU, Canvas, Point, Points, blend
from petgate.simulation.skeleton import CHEST, spine_column
from petgate.tomography.scanner import Floats

BLOOD_HU, BLOOD_SUV = 42.0, 1.6
#: Lung is tissue with this uptake, thinned by air.
_LUNG_TISSUE_SUV = 1.75
_LEFT_DOME_LOWER_MM = 16.0
#: The shares of patients who have each.
_COLLAPSE_SHARE, _EFFUSION_SHARE = 0.12, 0.12
#: The left ventricle's long axis, from base to apex: to the left, forward and down.
_TO_APEX = (-0.68, 0.55, -0.485)
_MYOCARDIUM_MM = 12.0
_AORTA: list[Point] = [
    (8, 30, -440),
    (10, 24, -388),
    (-8, 0, -366),
    (-24, -30, -388),
    (-22, -30, -480),
    (-10, -8, -580),
    (-6, 12, -715),
]
_VENA_CAVA: list[Point] = [(26, 18, -345), (28, 14, -450), (22, -2, -570), (18, 10, -720)]


def below_diaphragm(points: Points, layout: Layout) -> Floats:
    """Two domes, the right one the higher, that fall away most steeply at the back."""
    sag_mm = ((np.abs(points.x) - 52) / 12) ** 2 + ((points.y - 18) / 12.5) ** 2
    left_mm = _LEFT_DOME_LOWER_MM * np.clip(0.5 - points.x / 60, 0, 1)
    raised_mm = abs(layout.raised_dome_mm) * np.clip(
        math.copysign(1 / 60, layout.raised_dome_mm) * points.x, 0, 1
    )
    return 0.8 * (points.z - layout.diaphragm_z + layout.dome_slope * sag_mm + left_mm - raised_mm)


def paint_lungs(canvas: Canvas, patient: Patient, cavity: Floats, anatomy: np.random.Generator) -> None:
    """`cavity` is `Habitus.cavity` over the whole canvas: (x, y, z) distances in mm."""
    chest = canvas.region(*CHEST)
    inside = np.maximum(cavity[chest.box], -below_diaphragm(chest, patient.layout))
    canvas.paint(chest, inside, -25, 0.95 * chest.mottle(16, 0.2, anatomy))  # fat, nodes and small vessels

    mediastinum = chest.ellipsoid((-3, 5, -420), (anatomy.uniform(27, 38), 80, 230))
    mediastinum = blend(mediastinum, _heart(chest, patient.layout) - 3, 20)
    lungs = np.maximum(inside, -np.minimum(mediastinum, spine_column(chest)))
    # Lying down, the lung is denser at the back. Vessels thicken towards the hilum.
    to_hilum_mm = chest.mirrored().ellipsoid((42, -8, -425), (12, 14, 22))
    vessels = np.maximum(chest.noise(7, anatomy) + 0.3, 0) * 0.26 * np.exp(-np.maximum(to_hilum_mm, 0) / 22)
    density = (1 + patient.lung_hu / 1000) * (1 - chest.y / 400) * chest.mottle(28, 0.1, anatomy) + vessels
    density = np.minimum(density, 1)
    suv = density * _LUNG_TISSUE_SUV * anatomy.uniform(0.85, 1.25)
    canvas.paint(chest, lungs, 1000 * (density - 1), suv, Organ.LUNG)

    right = chest.mirrored()
    arteries = right.tube([(0, 14, -412), (40, -4, -420), (56, -16, -452)], [13, 10, 4])
    canvas.paint(chest, arteries, BLOOD_HU, BLOOD_SUV, Organ.REST)
    airway = right.tube([(0, 20, -300), (0, -6, -392), (34, -14, -412)], [8, 8, 5])
    canvas.paint(chest, airway, AIR_HU, 0, Organ.REST, radius_mm=8)


def paint_lung_disease(
    canvas: Canvas, patient: Patient, anatomy: np.random.Generator, physiology: np.random.Generator
) -> None:
    """A collapsed segment, a pleural effusion, both or, most often, neither. They change between visits."""
    collapsed, effusion = anatomy.random(2) < (_COLLAPSE_SHARE, _EFFUSION_SHARE)
    if not (collapsed or effusion):
        return
    chest = canvas.region(*CHEST)
    lung = ndimage.binary_dilation(canvas.organs[chest.box] == Organ.LUNG) & (canvas.hu[chest.box] < -100)
    lung &= canvas.organs[chest.box] > 0
    side, extent = anatomy.choice([-1.0, 1.0]).item(), physiology.uniform(0.8, 1.2)
    if collapsed:  # a wedge, from the hilum to the pleura
        aside, ahead, up = anatomy.uniform((70, -85, -60), (125, 55, 70)).tolist()
        radius_mm = extent * anatomy.uniform(18, 42)
        wedge = chest.tube([(45 * side, -8, -420), (aside * side, ahead, up - 420)], [8, radius_mm])
        wedge += 2 * chest.noise(20, anatomy)
        suv = anatomy.uniform(1.2, 2.8) * chest.mottle(20, 0.15, physiology)
        canvas.paint(chest, np.where(lung, wedge, np.inf), 30, suv)
    if effusion:  # it lies at the back, climbs the wall, and presses the lung above it flat
        cavity = patient.habitus.cavity(chest)
        level_mm = extent * anatomy.uniform(15, 50) - 87 + 20 * np.exp(np.minimum(cavity, 0) / 12)
        fluid = chest.y - level_mm + 0.08 * (chest.z - patient.layout.diaphragm_z)
        fluid[~lung | (side * chest.x < 0) & (anatomy.random() < 0.7)] = np.inf
        canvas.paint(chest, fluid - anatomy.uniform(3, 8), 10, anatomy.uniform(1.3, 2.2))
        canvas.paint(chest, fluid, 10, anatomy.uniform(0.6, 1.3), Organ.REST)


def paint_vessels(canvas: Canvas, physiology: np.random.Generator) -> None:
    suv = BLOOD_SUV * physiology.uniform(0.9, 1.08)
    middle = canvas.region((0, 0, -535), (45, 50, 205))
    canvas.paint(middle, middle.tube(_VENA_CAVA, 10), BLOOD_HU, suv, Organ.REST)
    canvas.paint(middle, middle.tube(_AORTA, [16, 16, 14, 13, 13, 11, 9]), BLOOD_HU, suv, Organ.REST)
    neck = canvas.region((0, 10, -275), (45, 25, 105))
    canvas.paint(neck, neck.mirrored().tube([(18, 18, -365), (32, 8, -280), (34, 8, -180)], 7), BLOOD_HU, suv)
    groin = canvas.region((0, 20, -885), (85, 35, 180))
    iliac = groin.mirrored().tube(
        [(6, 12, -715), (48, 8, -785), (66, 40, -865), (58, 10, -1060)], [9, 8, 8, 6]
    )
    canvas.paint(groin, iliac, BLOOD_HU, suv)


def paint_gullet(canvas: Canvas, layout: Layout, physiology: np.random.Generator) -> None:
    """It runs just behind the heart. Reflux or radiotherapy inflames stretches of it."""
    near = canvas.region((-10, -5, -440), (35, 30, 140))
    path = [(0, 2, -305), (-2, -20, -400), (-4, -18, layout.diaphragm_z), (-26, 4, layout.diaphragm_z - 45)]
    suv = physiology.uniform(3.5, 7) if physiology.random() < 0.25 else physiology.uniform(1.3, 2.2)
    canvas.paint(
        near, near.tube(path, 6), 35, suv * near.mottle(25, 0.4, physiology), Organ.REST, radius_mm=6
    )


def paint_heart(canvas: Canvas, layout: Layout, physiology: np.random.Generator) -> None:
    size = layout.heart_size
    near = canvas.region(layout.heart, (85 * size, 70 * size, 75 * size))
    heart = _heart(near, layout)
    canvas.paint(near, heart, BLOOD_HU, BLOOD_SUV, Organ.HEART)

    base, apex = _along_axis(layout, 2), _along_axis(layout, 36)
    ventricle = near.tube([base, apex], [37 * size, 28 * size])
    offsets = (near.x - base[0], near.y - base[1], near.z - base[2])
    towards_apex_mm = sum(offset * step for offset, step in zip(offsets, _TO_APEX, strict=True))
    wall = np.maximum(np.abs(ventricle + _MYOCARDIUM_MM / 2) - _MYOCARDIUM_MM / 2, -16 - towards_apex_mm)
    # After a fast the muscle burns fat, sugar or both by turns, so it may be cold, hot or hot in patches.
    hot_suv = physiology.uniform(1.6, 2.6) if physiology.random() < 0.25 else physiology.uniform(4, 13)
    active = np.clip(near.noise(22, physiology) + physiology.uniform(-0.4, 2.0), 0, 1)
    canvas.paint(
        near, wall, 48, 1.4 + (hot_suv - 1.4) * active * near.mottle(15, 0.12, physiology), Organ.HEART
    )


def _along_axis(layout: Layout, distance_mm: float) -> Point:
    x, y, z = layout.heart
    step = distance_mm * layout.heart_size
    return (x - 8 + step * _TO_APEX[0], y - 6 + step * _TO_APEX[1], z + 4 + step * _TO_APEX[2])


def _heart(points: Points, layout: Layout) -> Floats:
    size = layout.heart_size
    x, y, z = layout.heart
    ventricle = points.tube([_along_axis(layout, 2), _along_axis(layout, 36)], [37 * size, 28 * size])
    rest = points.ellipsoid((x + 16, y, z + 8), (52 * size, 46 * size, 47 * size), lean=(0.1, -0.25))
    return blend(ventricle, rest, 12)
