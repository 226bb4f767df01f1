"""The organs between the diaphragm and the pelvic floor."""

import numpy as np

from petgate.imaging.labels import Organ
from petgate.simulation.chest import below_diaphragm
from petgate.simulation.patient import REFERENCE_LIVER_SUV, Layout, Patient
from petgate.simulation.shapes import Block, Canvas, Point, blend
from petgate.simulation.skeleton import spine_column
from petgate.tomography.scanner import Floats

_GAS_HU = -980.0
_URINE_HU = 10.0
_KIDNEY_RADII = (27.0, 25.0, 54.0)
#: As shares of the way from a kidney's middle to its poles.
_CALYX_HEIGHTS = (-0.62, -0.25, 0.25, 0.62)
_BUSY_LOOPS = 5
_GUT_BOX = ((-105, -25, -810), (105, 45, -570))
#: From the caecum to the rectum.
_COLON: list[Point] = [
    (72, 25, -755),
    (90, 18, -680),
    (68, 48, -620),
    (0, 62, -645),
    (-72, 45, -595),
    (-98, 5, -585),
    (-92, 5, -715),
    (-55, 30, -775),
    (-5, -15, -785),
    (0, -42, -860),
]


def liver_centre(layout: Layout) -> Point:
    """The middle of the right lobe."""
    return (72, 6, layout.diaphragm_z - 68 + max(layout.raised_dome_mm, 0))


def paint_abdomen(
    canvas: Canvas,
    patient: Patient,
    cavity: Floats,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> None:
    """`cavity` is `Habitus.cavity` over the whole canvas: (x, y, z) distances in mm."""
    layout = patient.layout
    belly = canvas.region((0, 25, -635), (150, 120, 260))
    inside = np.maximum(np.maximum(cavity[belly.box], below_diaphragm(belly, layout)), -spine_column(belly))
    fat_hu = float(np.interp(patient.habitus.fat_mm, (5, 25), (-35, -95)))
    canvas.paint(belly, inside, fat_hu, 0.6 * belly.mottle(18, 0.25, anatomy))
    psoas = belly.mirrored().tube([(28, -34, -620), (42, -12, -735), (68, 18, -830)], [8, 20, 14])
    canvas.paint(belly, psoas, 50, 0.7)
    _paint_gut(canvas, belly, np.maximum(inside + 3, 4 - psoas), cavity, physiology)

    upper = canvas.region((0, 15, layout.diaphragm_z - 70), (155, 115, 130))
    room = np.maximum(np.maximum(cavity[upper.box] + 2, below_diaphragm(upper, layout)), -spine_column(upper))
    _paint_liver_and_spleen(canvas, upper, room, patient, anatomy)
    _paint_stomach(canvas, upper, room, layout, physiology)

    urine_suv = float(np.clip(physiology.lognormal(np.log(18), 0.5), 7, 50))
    for centre, label in ((layout.kidney_left, Organ.KIDNEY_LEFT), (layout.kidney_right, Organ.KIDNEY_RIGHT)):
        _paint_ureter(canvas, centre, layout.bladder, urine_suv, physiology)
        _paint_kidney(canvas, centre, layout.kidney_size, label, urine_suv, physiology)
    _paint_bladder(canvas, layout.bladder, urine_suv, physiology)


def _paint_gut(
    canvas: Canvas, belly: Block, room: Floats, cavity: Floats, physiology: np.random.Generator
) -> None:
    # Where two random fields both vanish is a tangle of winding curves: the small bowel.
    loops = 13 * np.hypot(belly.noise(24, physiology), belly.noise(24, physiology)) - 13
    loops = np.maximum(loops, belly.ellipsoid((-12, 45, -690), (100, 62, 120)))
    suv = physiology.uniform(1.1, 1.9) * belly.mottle(30, 0.4, physiology)
    canvas.paint(belly, np.maximum(loops, room), 25, suv)

    path = [(x + physiology.uniform(-8, 8), y, z + physiology.uniform(-14, 14)) for x, y, z in _COLON]
    colon = np.maximum(belly.tube(path, 17) + 2.5 * belly.noise(14, physiology), room)
    # Metformin, or a bowel at work, lights up whole segments.
    colon_suv = physiology.uniform(2.4, 4.0) if physiology.random() < 0.15 else physiology.uniform(1.0, 2.4)
    canvas.paint(belly, colon, 15, colon_suv * belly.mottle(45, 0.55, physiology))

    # Short loops that are contracting take up as much as a kidney does, and lie wherever there is gut.
    for _ in range(physiology.poisson(_BUSY_LOOPS)):
        start = physiology.uniform(*_GUT_BOX)
        (x, y, z), (to_x, to_y, to_z) = start.tolist(), (start + physiology.normal(0, 11, 3)).tolist()
        near = canvas.region((x, y, z), (45, 45, 45))
        loop = near.tube([(x, y, z), (to_x, to_y, to_z)], physiology.uniform(7, 11))
        canvas.paint(near, np.maximum(loop, cavity[near.box] + 3), 25, physiology.uniform(4, 9), radius_mm=9)

    # Gas rises to the front.
    pockets = 10 * (physiology.uniform(0.5, 1.3) - belly.noise(22, physiology) - belly.y / 120)
    lumen = np.minimum(colon + 2, np.maximum(loops + 5, room))
    canvas.paint(belly, np.maximum(lumen, pockets), _GAS_HU, 0.05)


def _paint_liver_and_spleen(
    canvas: Canvas, upper: Block, room: Floats, patient: Patient, anatomy: np.random.Generator
) -> None:
    layout = patient.layout
    size, top = layout.liver_size, layout.diaphragm_z
    right_lobe = upper.ellipsoid(liver_centre(layout), (66 * size, 84 * size, 94 * size), lean=(-0.22, 0))
    left_lobe = upper.ellipsoid((5, 50, top - 58), (anatomy.uniform(55, 85), 38, 40), lean=(-0.3, 0))
    liver = blend(right_lobe, left_lobe, 25) + 2 * upper.noise(35, anatomy)
    suv = REFERENCE_LIVER_SUV * upper.mottle(22, 0.04, anatomy)
    canvas.paint(upper, np.maximum(liver, room), anatomy.uniform(40, 65), suv, Organ.LIVER)

    size, top = layout.spleen_size, top + max(-layout.raised_dome_mm, 0)
    spleen = upper.ellipsoid((-98, -36, top - 85), (27 * size, 42 * size, 50 * size), lean=(0.2, -0.15))
    canvas.paint(upper, np.maximum(spleen, room), 46, anatomy.uniform(1.6, 2.0), Organ.REST)
    pancreas = upper.tube([(18, 28, top - 150), (-20, 26, top - 125), (-70, 0, top - 108)], [13, 10, 9])
    canvas.paint(upper, pancreas, 38, 1.45, Organ.REST)


def _paint_stomach(
    canvas: Canvas, upper: Block, room: Floats, layout: Layout, physiology: np.random.Generator
) -> None:
    top, radius = layout.diaphragm_z + max(-layout.raised_dome_mm, 0), physiology.uniform(20, 33)
    path = [(-55, 8, top - 58), (-58, 40, top - 102), (-8, 58, top - 128)]
    stomach = np.maximum(upper.tube(path, [radius, 0.9 * radius, 13]), room)
    wall_suv = physiology.uniform(3.5, 6) if physiology.random() < 0.2 else physiology.uniform(1.4, 3.2)
    canvas.paint(upper, stomach, 35, wall_suv * upper.mottle(30, 0.3, physiology), Organ.REST)
    canvas.paint(upper, stomach + 8, 12, 0.5)
    canvas.paint(upper, np.maximum(stomach + 6, physiology.uniform(10, 45) - upper.y), _GAS_HU, 0.0)


def _paint_kidney(
    canvas: Canvas,
    centre: Point,
    size: float,
    label: Organ,
    urine_suv: float,
    physiology: np.random.Generator,
) -> None:
    x, y, z = centre
    inward = -1.0 if x > 0 else 1.0
    near = canvas.region(centre, (50, 48, 70))
    lean = (0.18 * inward, -0.18)  # the upper poles lie nearer the spine
    width, depth, length = (size * radius for radius in _KIDNEY_RADII)
    kidney = near.ellipsoid(centre, (width, depth, length), lean)
    canvas.paint(near, kidney - 4, -85, 0.5, Organ.REST)  # its bed of fat
    kidney = np.maximum(kidney, -near.ellipsoid((x + inward * width, y + 10, z), (13, 13, 17)))
    canvas.paint(near, kidney, 34, physiology.uniform(2.0, 4.6) * near.mottle(16, 0.2, physiology), label)
    # Urine pools in some calyces and not in others, so a threshold cuts the kidney into fragments.
    suv = (3 + urine_suv * physiology.uniform(0.15, 0.5)) * near.mottle(14, 0.45, physiology)
    fullness = physiology.uniform(0.4, 1.0)
    pelvis = near.ellipsoid(
        (x + 9 * inward, y + 4, z), (12 * fullness, 10 * fullness, 0.6 * length * fullness), lean
    )
    canvas.paint(near, np.maximum(pelvis + 3 * near.noise(11, physiology), kidney), _URINE_HU, suv, label)
    for height in _CALYX_HEIGHTS:
        up, radius = height * length, physiology.uniform(4, 8)
        aside, ahead = physiology.uniform(-11, 11, 2).tolist()
        calyx = near.ellipsoid((x + lean[0] * up + aside, y + lean[1] * up + ahead, z + up), (radius,) * 3)
        calyx_suv = 3 + urine_suv * physiology.uniform(0.1, 0.8)
        canvas.paint(near, np.maximum(calyx, kidney), _URINE_HU, calyx_suv, label, radius_mm=radius)
    if physiology.random() < 0.4:  # urine waits in the pelvis, which bulges out of the hilum
        radius = physiology.uniform(5, 9)
        outlet = near.ellipsoid((x + 0.7 * inward * width, y + 9, z - 5), (radius, radius, 1.4 * radius))
        canvas.paint(near, outlet, _URINE_HU, urine_suv * physiology.uniform(0.8, 2), label, radius_mm=radius)


def _paint_ureter(
    canvas: Canvas, kidney: Point, bladder: Point, urine_suv: float, physiology: np.random.Generator
) -> None:
    side = 1.0 if kidney[0] > 0 else -1.0
    start = (kidney[0] - 20 * side, kidney[1] + 12, kidney[2] - 8)
    end = (bladder[0] + 20 * side, bladder[1] - 18, bladder[2])
    near = canvas.region((38 * side, -5, -695), (30, 35, 165))
    ureter = near.tube([start, (38 * side, 12, -725), (48 * side, -2, -785), end], 3.5)
    # Peristalsis moves the urine down in separate drops.
    filled = np.clip(near.noise(28, physiology) + physiology.uniform(-0.6, 0.9), 0, 1)
    canvas.paint(near, ureter, 20, 1 + 1.2 * urine_suv * filled, radius_mm=3.5)


def _paint_bladder(canvas: Canvas, centre: Point, urine_suv: float, physiology: np.random.Generator) -> None:
    radius = float(np.clip(physiology.lognormal(np.log(34), 0.17), 22, 52))
    x, y, z = centre
    near = canvas.region(centre, (70, 80, 75))
    # It fills upwards from the pelvic floor, and the gut presses it flat.
    flat = physiology.uniform(0.55, 1.0)
    radii = (1.15 * radius, radius / flat**0.4, 0.85 * radius * flat)
    bladder = near.ellipsoid((x, y, z + 0.6 * (radius - 25)), radii, (0, physiology.uniform(-0.2, 0.4)))
    canvas.paint(near, bladder + 2 * near.noise(25, physiology), _URINE_HU, urine_suv, Organ.BLADDER)
