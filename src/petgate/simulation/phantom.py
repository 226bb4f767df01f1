"""One visit's true activity, density and labels, on the scanner's grid."""

import numpy as np

from petgate.simulation.abdomen import paint_abdomen
from petgate.simulation.canvas import AIR_HU, Canvas, Label, random_field
from petgate.simulation.chest import paint_heart, paint_lungs, paint_vessels
from petgate.simulation.head import paint_head
from petgate.simulation.lesions import draw_lesions, paint_lesions
from petgate.simulation.patient import MAX_REACH_MM, REFERENCE_LIVER_SUV, Patient, Stream, generator
from petgate.simulation.scanner import Scanner
from petgate.simulation.shapes import Points
from petgate.simulation.skeleton import paint_skeleton

#: The patient's own deformation, and each visit's, as (feature size, largest shift on an axis) in mm.
_PATIENT_WARPS = ((170.0, 9.0), (60.0, 4.0))
_VISIT_WARP = (200.0, 3.0)
_OFF_CENTRE_MM = (6.0, 10.0, 12.0)
_LARGEST_ROLL_RAD = 0.05
#: Holds the widest body, deformed and off centre.
SMALLEST_FIELD_OF_VIEW_MM = 2 * (MAX_REACH_MM + 20)

_SKIN_MM = 2.5
_BED_HALF_WIDTH_MM = 205.0


def build_phantom(
    patient_seed: tuple[int, ...], patient: Patient, visit: int, liver_suv: float, scanner: Scanner
) -> Canvas:
    """`anatomy` repeats its draws at every visit; `physiology` draws anew. Neither depends on the grid."""
    anatomy = generator(patient_seed, Stream.ANATOMY)
    physiology = generator(patient_seed, Stream.PHYSIOLOGY, visit)
    canvas = _position(patient, scanner, anatomy, physiology)
    raised_mm = anatomy.uniform(0, 25) + physiology.uniform(-10, 10)
    cavity = patient.habitus.cavity(canvas.whole)

    _paint_flesh(canvas, patient, raised_mm, anatomy, physiology)
    paint_abdomen(canvas, patient, cavity, anatomy, physiology)
    paint_lungs(canvas, patient, cavity, anatomy)
    paint_vessels(canvas, physiology)
    paint_heart(canvas, patient.layout, physiology)
    marrow_suv = anatomy.uniform(1.3, 2.2) * physiology.lognormal(0, 0.12)
    paint_skeleton(
        canvas, patient.habitus, cavity, raised_mm, marrow_suv, density=anatomy.uniform(0.85, 1.25)
    )
    paint_head(canvas, patient, anatomy, physiology)
    canvas.suv *= liver_suv / REFERENCE_LIVER_SUV

    paint_lesions(
        canvas, draw_lesions(patient.layout, generator(patient_seed, Stream.LESIONS)), visit, physiology
    )
    _paint_bed(canvas, scanner, anatomy)
    return canvas


def _position(
    patient: Patient, scanner: Scanner, anatomy: np.random.Generator, physiology: np.random.Generator
) -> Canvas:
    """Map each voxel to the reference body: shift, scale, roll and deform."""
    scale = patient.habitus.scale
    bottom, top = patient.scan_range
    shift_mm = physiology.uniform(-1, 1, 3) * _OFF_CENTRE_MM
    slices = max(round((top - bottom) * scale[2] / scanner.slice_mm), 1)
    x, y, z = (
        (((np.arange(size) - (size - 1) / 2) * step_mm + shift) / factor + middle).astype(np.float32)
        for size, step_mm, shift, factor, middle in zip(
            (scanner.matrix, scanner.matrix, slices),
            scanner.spacing_mm,
            shift_mm,
            scale,
            (0, 0, (top + bottom) / 2),
            strict=True,
        )
    )
    roll = physiology.uniform(-1, 1) * _LARGEST_ROLL_RAD
    across, ahead = x[:, None, None], y[None, :, None]
    warps = [(*warp, anatomy) for warp in _PATIENT_WARPS] + [(*_VISIT_WARP, physiology)]
    positions = []
    for position in (across + roll * ahead, ahead - roll * across, z[None, None, :]):
        for feature_mm, largest_mm, rng in warps:
            position = position + largest_mm * np.tanh(0.7 * random_field((x, y, z), feature_mm, rng))
        positions.append(position)
    return Canvas(
        Points(*positions), (x, y, z), float(np.prod(np.divide(scanner.spacing_mm, scale)) ** (1 / 3))
    )


def _paint_flesh(
    canvas: Canvas,
    patient: Patient,
    raised_mm: float,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> None:
    body = canvas.region((0, 25, 0), (280, 185, np.inf))
    skin, muscle = patient.habitus.outline(body, raised_mm)
    canvas.paint(body, skin, 0, anatomy.uniform(0.55, 0.9), Label.REST)
    canvas.paint(body, skin + _SKIN_MM, -105, anatomy.uniform(0.22, 0.36) * body.mottle(20, 0.15, anatomy))
    # Sheets of fat part the muscles, and some muscles have been working.
    sheets = np.exp(-((body.noise(38, anatomy) / 0.28) ** 2)) * anatomy.uniform(0.35, 0.8)
    suv = anatomy.uniform(0.58, 0.8) * physiology.uniform(0.9, 1.1) * body.mottle(42, 0.2, physiology)
    canvas.paint(body, muscle, 50 - 140 * sheets, suv * (1 - 0.5 * sheets))


def _paint_bed(canvas: Canvas, scanner: Scanner, anatomy: np.random.Generator) -> None:
    """A foam mattress in a curved carbon-fibre shell, brought up to the patient's back."""
    centres_mm = (np.arange(scanner.matrix) - (scanner.matrix - 1) / 2) * scanner.pixel_mm
    x, y = np.meshgrid(centres_mm, centres_mm, indexing="ij")
    y = y - anatomy.uniform(10, 35) * (x / _BED_HALF_WIDTH_MM) ** 2
    under_mm = y[canvas.organs.any(axis=2)].min() - y
    thickness_mm = anatomy.uniform(35, 55) * np.sqrt(np.maximum(1 - (x / _BED_HALF_WIDTH_MM) ** 4, 0))

    def layer(top_mm: float | np.ndarray, depth_mm: float | np.ndarray) -> np.ndarray:
        lower, upper = (
            np.clip((edge - under_mm) / scanner.pixel_mm + 0.5, 0, 1) for edge in (top_mm + depth_mm, top_mm)
        )
        return lower - upper

    mattress_mm, shell_mm = anatomy.uniform(12, 25), anatomy.uniform(1.5, 2.8)
    shells = layer(mattress_mm, shell_mm) + layer(mattress_mm + thickness_mm, shell_mm)
    density = (0.06 * layer(0.0, mattress_mm + thickness_mm) + 1.1 * shells) * (thickness_mm > 0)
    density *= np.hypot(*np.meshgrid(centres_mm, centres_mm)) <= centres_mm[-1]
    canvas.hu += (-AIR_HU * density).astype(np.float32)[:, :, None] * (canvas.organs == 0)
