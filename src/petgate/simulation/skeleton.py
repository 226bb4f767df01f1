"""Bones: dense on CT, with marrow that takes up FDG."""

import numpy as np

from petgate.imaging.labels import Organ
from petgate.simulation.patient import Habitus
from petgate.simulation.shapes import Block, Canvas, Point, Points, bands
from petgate.tomography.scanner import Floats

#: The middle and the radius of the vertebral bodies, from the sacrum's tip to the skull.
_SPINE_Z = (-850, -795, -745, -680, -580, -480, -400, -300, -160)
_SPINE_Y = (-80, -60, -26, -22, -42, -54, -52, -28, -12)
_SPINE_RADIUS = (7, 16, 23, 23, 20, 17, 15, 12, 10)
_VERTEBRA_MM, _DISC_MM = 30.0, 7.0
_RIB_SPACING_MM, _RIB_WIDTH_MM = 27.0, 12.0
#: The middle and the reach of a box that holds any rib cage.
CHEST: tuple[Point, Point] = (0, 18, -465), (165, 130, 175)
ILIAC_WING: Point = (88, -22, -765)
HIP: Point = (84, 0, -848)


def vertebra_at(z: float) -> Point:
    """The middle of the spine at a height; all in mm of the reference body."""
    return (0.0, float(np.interp(z, _SPINE_Z, _SPINE_Y)), z)


def spine_column(points: Points) -> Floats:
    """The vertebral bodies with the arches and muscles behind them, from which organs keep clear."""
    ahead = np.maximum(points.y - points.by_height(_SPINE_Z, _SPINE_Y), 0)
    return np.sqrt(points.x**2 + ahead**2) - points.by_height(_SPINE_Z, _SPINE_RADIUS) - 4


def paint_skeleton(
    canvas: Canvas, habitus: Habitus, cavity: Floats, raised_mm: float, marrow_suv: float, density: float
) -> None:
    """`cavity` is `Habitus.cavity` over the whole canvas, and `density` a factor on the HU of bone."""

    def bone(region: Block, distance: Floats, cortex_mm: float, suv: float) -> None:
        canvas.paint(region, distance, 520 * density, 0.5 * suv, Organ.REST)
        canvas.paint(region, distance + cortex_mm, 190 * density, suv)

    back = canvas.region((0, -55, -505), (45, 60, 350))
    bodies, arches = _vertebrae(back)
    canvas.paint(back, bodies, 80, 0.6, Organ.REST)  # the discs
    bone(back, np.maximum(bodies, -bands(back.z, _VERTEBRA_MM, _DISC_MM)), 2.0, marrow_suv)
    bone(back, arches, 4.0, 0.7 * marrow_suv)

    chest = canvas.region(*CHEST)
    bone(chest, _rib_cage(chest, cavity[chest.box]), 4.0, 0.8 * marrow_suv)

    shoulders = canvas.region((0, -20, -380), (175, 90, 90))
    bone(shoulders, _shoulder_girdle(shoulders.mirrored()), 4.0, 0.6 * marrow_suv)

    arms = canvas.region((0, 20, -170 if habitus.arms_up else -610), (220, 120, 300))
    path, right = habitus.arm(raised_mm), arms.mirrored()
    humerus = np.minimum(right.tube(path, [12, 11, 10]), right.ellipsoid(path[0], (23, 23, 25)))
    bone(arms, humerus, 5.0, 0.4 * marrow_suv)

    hips = canvas.region((0, -15, -880), (145, 85, 190))
    bone(hips, _pelvis(hips.mirrored()), 3.0, 0.85 * marrow_suv)
    bone(hips, _femur(hips.mirrored()), 6.5, 0.45 * marrow_suv)


def _vertebrae(points: Points) -> tuple[Floats, Floats]:
    y = points.y - points.by_height(_SPINE_Z, _SPINE_Y)
    radius = points.by_height(_SPINE_Z, _SPINE_RADIUS)
    bodies = np.maximum(np.hypot(points.x, y * 1.15) - radius, points.slab(_SPINE_Z[0], _SPINE_Z[-1]))
    behind_canal = -(y + radius + 6)
    ring = np.abs(np.hypot(points.x, behind_canal) - 11) - 3
    spinous = np.maximum(np.abs(points.x) - 3.5, np.abs(behind_canal - 20) - 10)
    transverse = np.maximum(np.abs(np.abs(points.x) - 22) - 11, np.abs(behind_canal - 5) - 4)
    processes = np.maximum(np.minimum(spinous, transverse), bands(points.z, _VERTEBRA_MM, 16))
    return bodies, np.maximum(np.minimum(ring, processes), points.slab(-770, _SPINE_Z[-1]))


def _rib_cage(points: Points, cavity: Floats) -> Floats:
    wall = np.abs(cavity - 5) - 3.5
    sloping_z = points.z + 0.4 * points.y  # ribs run down as they come forward
    ribs = np.maximum(
        np.maximum(wall, bands(sloping_z, _RIB_SPACING_MM, _RIB_WIDTH_MM)), points.slab(-615, -310)
    )
    # In front they end in cartilage, further from the midline the lower they are.
    cartilage = np.maximum(np.abs(points.x) - 55 - 0.5 * np.maximum(-490 - points.z, 0), -points.y)
    sternum = np.maximum(np.maximum(np.abs(cavity - 6) - 6, np.abs(points.x) - 15), -points.y)
    return np.minimum(np.maximum(ribs, -cartilage), np.maximum(sternum, points.slab(-505, -335)))


def _shoulder_girdle(right: Points) -> Floats:
    clavicle = right.tube([(18, 42, -335), (85, 22, -322), (138, -18, -312)], 7)
    turned = Points(right.x, right.y - 0.6 * (right.x - 100), right.z)
    return np.minimum(clavicle, turned.ellipsoid((100, -72, -375), (45, 5, 62), lean=(0.15, 0.25)))


def _pelvis(right: Points) -> Floats:
    turned = Points(right.x - 0.7 * (right.y - ILIAC_WING[1]), right.y, right.z)
    wing = turned.ellipsoid(ILIAC_WING, (11, 58, 58), lean=(0.3, 0))
    ring = right.tube(
        [(0, -48, -775), (48, -55, -775), (70, -10, -830), (48, 32, -862), (6, 50, -875), (55, -35, -900)],
        [20, 17, 19, 10, 10, 12],
    )
    return np.minimum(wing, ring)


def _femur(right: Points) -> Floats:
    return right.tube(
        [HIP, (104, -5, -868), (120, -10, -885), (110, -4, -950), (100, 0, -1260)], [24, 16, 21, 15, 14]
    )
