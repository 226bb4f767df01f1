"""Skull, brain, and the glands and brown fat of the neck."""

import numpy as np

from petgate.imaging.labels import Organ
from petgate.simulation.patient import Layout, Patient
from petgate.simulation.shapes import AIR_HU, Canvas, Point

_CORTEX_MM = 15.0
_SOFT_HU = 100.0
#: Centre, radii and usual SUV, on the right; each has its twin on the left.
_GLANDS: dict[str, tuple[Point, Point, float]] = {
    "parotid": ((49, 8, -168), (9, 13, 20), 1.7),
    "submandibular": ((28, 38, -210), (9, 12, 10), 2.0),
    "tonsil": ((14, 28, -178), (7, 8, 13), 3.4),
    "larynx": ((6, 24, -255), (5, 9, 7), 2.2),
    "thyroid": ((17, 18, -283), (8, 8, 16), 1.5),
}
#: Along the neck, above the collar bone, in the armpit and beside the spine.
_BROWN_FAT_PATH: list[Point] = [(38, -12, -235), (52, -8, -292), (92, -2, -318), (122, 0, -350)]
_PARASPINAL_PATH: list[Point] = [(24, -52, -320), (27, -74, -400), (27, -78, -450)]


def paint_head(
    canvas: Canvas, patient: Patient, anatomy: np.random.Generator, physiology: np.random.Generator
) -> None:
    head = canvas.region((0, 5, -155), (80, 105, 160))
    right = head.mirrored()
    for centre, radii, suv in _GLANDS.values():
        canvas.paint(head, right.ellipsoid(centre, radii), 40, suv * physiology.lognormal(0, 0.3))
    canvas.paint(head, right.tube([(48, 18, -160), (40, 32, -196), (8, 72, -206)], 7), 750, 0.7)  # the jaw
    canvas.paint(head, right.tube([(0, 36, -160), (0, 24, -240), (0, 20, -310)], 7), AIR_HU, 0, radius_mm=7)
    canvas.paint(head, right.ellipsoid((18, 66, -148), (14, 17, 15)), -850, 0.2)  # the sinuses

    cerebrum = np.maximum(head.ellipsoid((0, 4, -84), (63, 83, 69)), 0.25 * head.y - 124 - head.z)
    brain = np.minimum(cerebrum, head.ellipsoid((0, -32, -130), (46, 33, 24)))
    grey_suv = anatomy.uniform(6.5, 11) * physiology.uniform(0.88, 1.12)
    canvas.paint(head, brain - 7, 850, 0.6)
    canvas.paint(head, brain, 38, grey_suv * head.mottle(14, 0.1, anatomy), Organ.BRAIN)
    white = np.maximum(cerebrum + _CORTEX_MM + 5 * head.noise(10, anatomy), 5 - right.x)
    canvas.paint(head, white, 28, 0.38 * grey_suv)
    canvas.paint(head, right.ellipsoid((19, 8, -96), (11, 22, 12)), 36, grey_suv)  # the deep nuclei
    canvas.paint(head, right.ellipsoid((9, 2, -74), (6, 30, 9)), 8, 0.1 * grey_suv)  # the ventricles

    if patient.has_brown_fat:
        _paint_brown_fat(canvas, patient.layout, anatomy.spawn(1)[0], physiology)


def _paint_brown_fat(
    canvas: Canvas, layout: Layout, anatomy: np.random.Generator, physiology: np.random.Generator
) -> None:
    neck = canvas.region((0, -35, -340), (145, 60, 130))
    right = neck.mirrored()
    depots = np.minimum(right.tube(_BROWN_FAT_PATH, [6, 12, 10, 6]), right.tube(_PARASPINAL_PATH, 4))
    # It burns only when the patient is cold.
    suv = physiology.uniform(3, 9) if physiology.random() < 0.7 else 0.7
    canvas.paint(neck, depots + 3 * neck.noise(13, anatomy), -80, suv * neck.mottle(16, 0.35, physiology))
    # Smaller depots lie in the heart's grooves and around the kidneys.
    hosts = (
        (layout.heart, (62, 52, 56)),
        (layout.kidney_left, (36, 34, 62)),
        (layout.kidney_right, (36, 34, 62)),
    )
    for centre, radii in hosts:
        near = canvas.region(centre, (75, 65, 75))
        depots = np.maximum(np.abs(near.ellipsoid(centre, radii)) - 6, 9 * (1.3 - near.noise(15, anatomy)))
        depots[(canvas.organs[near.box] != Organ.REST) | (canvas.hu[near.box] > _SOFT_HU)] = np.inf
        canvas.paint(near, depots, -80, suv * near.mottle(16, 0.35, physiology))
