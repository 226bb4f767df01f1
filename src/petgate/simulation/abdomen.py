"""The organs between the diaphragm and the pelvic floor."""

import numpy as np

from petgate.simulation.canvas import Canvas, Label, Region
from petgate.simulation.chest import below_diaphragm
from petgate.simulation.patient import REFERENCE_LIVER_SUV, Layout, Patient
from petgate.simulation.projector import Floats
from petgate.simulation.shapes import Point, blend
from petgate.simulation.skeleton import spine_column

_GAS_HU = -980.0
_URINE_HU = 10.0
_KIDNEY_RADII = (27.0, 25.0, 54.0)
#: From the caecum to the rectum.
_COLON: list[Point] = [
    (72, 25, -755),
    (90, 18, -690),
    (68, 48, -650),
    (0, 62, -675),
    (-72, 45, -625),
    (-98, 5, -615),
    (-92, 5, -715),
    (-55, 30, -775),
    (-5, -15, -785),
    (0, -42, -860),
]


def liver_centre(layout: Layout) -> Point:
    """The middle of the right lobe."""
    return (72, 6, layout.diaphragm_z - 68)


def paint_abdomen(
    canvas: Canvas,
    patient: Patient,
    cavity: Floats,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> None:
    layout = patient.layout
    belly = canvas.region((0, 25, -680), (150, 120, 215))
    inside = np.maximum(np.maximum(cavity[belly.box], below_diaphragm(belly, layout)), -spine_column(belly))
    fat_hu = float(np.interp(patient.habitus.fat_mm, (5, 25), (-35, -95)))
    canvas.paint(belly, inside, fat_hu, 0.6 * belly.mottle(18, 0.25, anatomy))
    psoas = belly.mirrored().tube([(28, -34, -620), (42, -12, -735), (68, 18, -830)], [8, 20, 14])
    canvas.paint(belly, psoas, 50, 0.7)
    _paint_gut(canvas, belly, np.maximum(inside + 3, 4 - psoas), layout, physiology)

    upper = canvas.region((0, 10, layout.diaphragm_z - 95), (150, 110, 105))
    room = np.maximum(np.maximum(cavity[upper.box] + 2, below_diaphragm(upper, layout)), -spine_column(upper))
    _paint_liver_and_spleen(canvas, upper, room, patient, anatomy)
    _paint_stomach(canvas, upper, room, layout, physiology)

    urine_suv = float(np.clip(physiology.lognormal(np.log(18), 0.5), 7, 50))
    for centre, label in ((layout.kidney_left, Label.KIDNEY_LEFT), (layout.kidney_right, Label.KIDNEY_RIGHT)):
        _paint_ureter(canvas, centre, layout.bladder, urine_suv, physiology)
        _paint_kidney(canvas, centre, layout.kidney_size, label, urine_suv, physiology)
    _paint_bladder(canvas, layout.bladder, urine_suv, physiology)


def _paint_gut(
    canvas: Canvas, belly: Region, room: Floats, layout: Layout, physiology: np.random.Generator
) -> None:
    # Where two random fields both vanish is a tangle of winding curves: the small bowel.
    loops = 13 * np.hypot(belly.noise(24, physiology), belly.noise(24, physiology)) - 13
    loops = np.maximum(loops, belly.ellipsoid((-12, 45, -705), (100, 62, 105)))
    suv = physiology.uniform(1.1, 1.9) * belly.mottle(30, 0.4, physiology)
    canvas.paint(belly, np.maximum(loops, room), 25, suv)

    path = [(x + physiology.uniform(-8, 8), y, z + physiology.uniform(-14, 14)) for x, y, z in _COLON]
    colon = np.maximum(belly.tube(path, 17) + 2.5 * belly.noise(14, physiology), room)
    canvas.paint(belly, colon, 15, physiology.uniform(1.0, 2.4) * belly.mottle(45, 0.55, physiology))

    # Gas rises to the front.
    pockets = 10 * (physiology.uniform(0.5, 1.3) - belly.noise(22, physiology) - belly.y / 120)
    lumen = np.minimum(colon + 2, np.maximum(loops + 5, room))
    canvas.paint(belly, np.maximum(lumen, pockets), _GAS_HU, 0.05)


def _paint_liver_and_spleen(
    canvas: Canvas, upper: Region, room: Floats, patient: Patient, anatomy: np.random.Generator
) -> None:
    layout = patient.layout
    size, top = layout.liver_size, layout.diaphragm_z
    right_lobe = upper.ellipsoid(liver_centre(layout), (66 * size, 84 * size, 94 * size), lean=(-0.22, 0))
    left_lobe = upper.ellipsoid((5, 50, top - 58), (anatomy.uniform(55, 85), 38, 40), lean=(-0.3, 0))
    liver = blend(right_lobe, left_lobe, 25) + 2 * upper.noise(35, anatomy)
    suv = REFERENCE_LIVER_SUV * upper.mottle(22, 0.04, anatomy)
    canvas.paint(upper, np.maximum(liver, room), anatomy.uniform(40, 65), suv, Label.LIVER)

    size = layout.spleen_size
    spleen = upper.ellipsoid((-98, -36, top - 85), (27 * size, 42 * size, 50 * size), lean=(0.2, -0.15))
    canvas.paint(upper, np.maximum(spleen, room), 46, anatomy.uniform(1.6, 2.0), Label.REST)
    pancreas = upper.tube([(18, 28, top - 150), (-20, 26, top - 125), (-70, 0, top - 108)], [13, 10, 9])
    canvas.paint(upper, pancreas, 38, 1.45, Label.REST)


def _paint_stomach(
    canvas: Canvas, upper: Region, room: Floats, layout: Layout, physiology: np.random.Generator
) -> None:
    top, radius = layout.diaphragm_z, physiology.uniform(20, 33)
    path = [(-55, 8, top - 58), (-58, 40, top - 102), (-8, 58, top - 128)]
    stomach = np.maximum(upper.tube(path, [radius, 0.9 * radius, 13]), room)
    canvas.paint(
        upper, stomach, 35, physiology.uniform(1.4, 3.2) * upper.mottle(30, 0.2, physiology), Label.REST
    )
    canvas.paint(upper, stomach + 8, 12, 0.5)
    canvas.paint(upper, np.maximum(stomach + 6, physiology.uniform(10, 45) - upper.y), _GAS_HU, 0.0)


def _paint_kidney(
    canvas: Canvas,
    centre: Point,
    size: float,
    label: Label,
    urine_suv: float,
    physiology: np.random.Generator,
) -> None:
    x, y, z = centre
    inward = -1.0 if x > 0 else 1.0
    near = canvas.region(centre, (50, 48, 70))
    lean = (0.18 * inward, -0.18)  # the upper poles lie nearer the spine
    width, depth, length = (size * radius for radius in _KIDNEY_RADII)
    kidney = near.ellipsoid(centre, (width, depth, length), lean)
    canvas.paint(near, kidney - 4, -85, 0.5, Label.REST)  # its bed of fat
    kidney = np.maximum(kidney, -near.ellipsoid((x + inward * width, y + 10, z), (13, 13, 17)))
    canvas.paint(near, kidney, 34, physiology.uniform(2.4, 3.8) * near.mottle(16, 0.15, physiology), label)
    # Urine pools in some calyces and not in others, so a threshold cuts the kidney into fragments.
    calyces = near.ellipsoid((x + 6 * inward, y + 3, z), (12, 10, 0.6 * length), lean)
    suv = (3 + urine_suv * physiology.uniform(0.15, 0.5)) * near.mottle(14, 0.45, physiology)
    canvas.paint(near, np.maximum(calyces + 3 * near.noise(11, physiology), kidney), _URINE_HU, suv, label)


def _paint_ureter(
    canvas: Canvas, kidney: Point, bladder: Point, urine_suv: float, physiology: np.random.Generator
) -> None:
    side = 1.0 if kidney[0] > 0 else -1.0
    start = (kidney[0] - 20 * side, kidney[1] + 12, kidney[2] - 8)
    end = (bladder[0] + 20 * side, bladder[1] - 18, bladder[2])
    near = canvas.region((38 * side, -5, -725), (30, 35, 135))
    ureter = near.tube([start, (38 * side, 12, -725), (48 * side, -2, -785), end], 3.5)
    # Peristalsis moves the urine down in separate drops.
    filled = np.clip(near.noise(28, physiology) + physiology.uniform(-0.6, 0.9), 0, 1)
    canvas.paint(near, ureter, 20, 1 + 1.2 * urine_suv * filled, radius_mm=3.5)


def _paint_bladder(canvas: Canvas, centre: Point, urine_suv: float, physiology: np.random.Generator) -> None:
    radius = physiology.uniform(21, 38)
    x, y, z = centre
    near = canvas.region(centre, (55, 50, 65))
    # It fills upwards from the pelvic floor.
    bladder = near.ellipsoid(
        (x, y, z + 0.6 * (radius - 25)), (1.15 * radius, radius, 0.85 * radius), (0, 0.2)
    )
    canvas.paint(near, bladder + 2 * near.noise(25, physiology), _URINE_HU, urine_suv, Label.BLADDER)
