"""A simulated PET/CT exam of one patient at one visit: the true activity and density, and their images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.imaging.labels import Organ
from petgate.simulation.abdomen import paint_abdomen
from petgate.simulation.chest import paint_gullet, paint_heart, paint_lung_disease, paint_lungs, paint_vessels
from petgate.simulation.head import paint_head
from petgate.simulation.lesions import draw_lesions, paint_lesions
from petgate.simulation.patient import (
    MAX_REACH_MM,
    REFERENCE_LIVER_SUV,
    Patient,
    Stream,
    draw_patient,
    draw_visit,
    generator,
)
from petgate.simulation.scanner import paint_bed
from petgate.simulation.shapes import Canvas, Points, random_field
from petgate.simulation.skeleton import paint_skeleton
from petgate.tomography.scanner import Floats, Scanner

#: The patient's own deformation, and each visit's, as (feature size, largest shift on an axis) in mm.
_PATIENT_WARPS = ((170.0, 11.0), (65.0, 5.0))
_VISIT_WARP = (200.0, 3.0)
_WARP_FADE_MM = 55.0
_OFF_CENTRE_MM = (6.0, 10.0, 12.0)
_LARGEST_ROLL_RAD = 0.05
#: Holds the widest body, deformed and off centre.
SMALLEST_FIELD_OF_VIEW_MM = 2 * (MAX_REACH_MM + 20)

_SKIN_MM = 2.5
#: How far into the back a flat table presses it.
_PRESSED_MM = 11.0

_CT_NOISE_HU = 8.0


@dataclass(frozen=True)
class Pose:
    """Departures from how a cohort's patients lie."""

    warps: tuple[tuple[float, float], ...] = ()  # further deformations
    lifted_mm: float = 0.0  # the height of the table
    flat_below_mm: float | None = None  # the y in the reference body at which a flat table stops the back


def build_phantom(
    patient_seed: tuple[int, ...], patient: Patient, visit: int, liver_suv: float, scanner: Scanner
) -> Canvas:
    """`anatomy` repeats its draws at every visit; `physiology` draws anew. Neither depends on the grid."""
    anatomy = generator(patient_seed, Stream.ANATOMY)
    physiology = generator(patient_seed, Stream.PHYSIOLOGY, visit)
    canvas = position(patient, Pose(), scanner, anatomy, physiology)
    paint_body(canvas, patient, liver_suv, anatomy, physiology)
    paint_lung_disease(canvas, patient, generator(patient_seed, Stream.CHEST), physiology)
    paint_lesions(canvas, draw_lesions(patient, generator(patient_seed, Stream.LESIONS)), visit, physiology)
    paint_bed(canvas, scanner, anatomy)
    return canvas


def paint_body(
    canvas: Canvas,
    patient: Patient,
    liver_suv: float,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> None:
    raised_mm = anatomy.uniform(0, 25) + physiology.uniform(-10, 10)
    cavity = patient.habitus.cavity(canvas.whole)

    _paint_flesh(canvas, patient, raised_mm, anatomy, physiology)
    paint_abdomen(canvas, patient, cavity, anatomy, physiology)
    paint_lungs(canvas, patient, cavity, anatomy)
    paint_vessels(canvas, physiology)
    paint_heart(canvas, patient.layout, physiology)
    paint_gullet(canvas, patient.layout, physiology)
    marrow_suv = anatomy.uniform(1.3, 2.2) * physiology.lognormal(0, 0.12)
    paint_skeleton(
        canvas, patient.habitus, cavity, raised_mm, marrow_suv, density=anatomy.uniform(0.85, 1.25)
    )
    paint_head(canvas, patient, anatomy, physiology)
    canvas.suv *= liver_suv / REFERENCE_LIVER_SUV


def position(
    patient: Patient,
    pose: Pose,
    scanner: Scanner,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> Canvas:
    """Map each voxel to the reference body: shift, scale, roll and deform."""
    scale = patient.habitus.scale
    bottom, top = patient.habitus.stretched(patient.scan_range)
    shift_mm = physiology.uniform(-1, 1, 3) * _OFF_CENTRE_MM - (0, pose.lifted_mm, 0)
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
    z = patient.habitus.unstretched(z).astype(np.float32)
    roll = physiology.uniform(-1, 1) * _LARGEST_ROLL_RAD
    across, ahead = x[:, None, None], y[None, :, None]
    warps = [(*warp, anatomy) for warp in _PATIENT_WARPS + pose.warps] + [(*_VISIT_WARP, physiology)]
    # Sideways deformation fades near the rim, or it would push a wide body out of the field of view.
    to_rim_mm = SMALLEST_FIELD_OF_VIEW_MM / 2 - np.hypot(across * scale[0], ahead * scale[1])
    freedom = np.clip(to_rim_mm / _WARP_FADE_MM, 0, 1)
    if pose.flat_below_mm is not None:
        ahead = ahead - 2 * _PRESSED_MM * np.exp(np.minimum((pose.flat_below_mm - ahead) / _PRESSED_MM, 3))

    def warp() -> Floats:
        shifts = [
            mm * np.tanh(0.7 * random_field((x, y, z), feature_mm, rng)) for feature_mm, mm, rng in warps
        ]
        return sum(shifts[1:], shifts[0])

    points = Points(
        across + roll * ahead + freedom * warp(), ahead - roll * across + freedom * warp(), z + warp()
    )
    voxel_mm = float(np.prod(np.divide(scanner.spacing_mm, scale)) ** (1 / 3))
    return Canvas(points, (x, y, z), voxel_mm)


def _paint_flesh(
    canvas: Canvas,
    patient: Patient,
    raised_mm: float,
    anatomy: np.random.Generator,
    physiology: np.random.Generator,
) -> None:
    body = canvas.region((0, 25, 0), (280, 185, np.inf))
    skin, muscle = patient.habitus.outline(body, raised_mm)
    canvas.paint(body, skin, 0, anatomy.uniform(0.55, 0.9), Organ.REST)
    canvas.paint(body, skin + _SKIN_MM, -105, anatomy.uniform(0.22, 0.36) * body.mottle(20, 0.15, anatomy))
    # Sheets of fat part the muscles, and some muscles have been working.
    sheets = np.exp(-((body.noise(38, anatomy) / 0.28) ** 2)) * anatomy.uniform(0.35, 0.8)
    suv = anatomy.uniform(0.62, 0.92) * physiology.uniform(0.9, 1.1) * body.mottle(42, 0.22, physiology)
    suv *= body.mottle(12, 0.15, anatomy)
    hu = (50 - 140 * sheets).astype(np.float32, copy=False)
    canvas.paint(body, muscle, hu, suv * (1 - 0.5 * sheets))


@dataclass(frozen=True)
class SimulatedExam:
    """Arrays are (x, y, z) on one grid: x grows to the patient's right, y to the front, z to the head."""

    #: SUVbw. The two share a calibration, so NAC reads low by what attenuation takes.
    nac: NDArray[np.float32]
    ac: NDArray[np.float32]
    #: Hounsfield units, with the bed.
    ct: NDArray[np.int16]
    organs: NDArray[np.uint8]
    #: A lesion keeps its number at every visit.
    lesions: NDArray[np.uint8]
    spacing_mm: tuple[float, float, float]
    sex: str
    weight_kg: float
    height_cm: float
    #: Days since the first visit.
    day: int
    dose_mbq: float
    uptake_min: float


def simulate_exam(patient_seed: tuple[int, ...], visit: int, scanner: Scanner) -> SimulatedExam:
    """A pure function of its arguments. One seed is one patient, on any scanner; visits count from 1."""
    if visit < 1:
        raise ValueError(f"visit is {visit}; visits count from 1")
    if scanner.field_of_view_mm < SMALLEST_FIELD_OF_VIEW_MM:
        raise ValueError(
            f"the field of view is {scanner.field_of_view_mm:g} mm and would cut large patients; "
            f"raise matrix or pixel_mm until their product is {SMALLEST_FIELD_OF_VIEW_MM:g} or more"
        )
    patient = draw_patient(patient_seed)
    liver_suv = draw_visit(patient_seed, patient, visit).liver_suv
    phantom = build_phantom(patient_seed, patient, visit, liver_suv, scanner)
    return examine(patient_seed, patient, visit, phantom, scanner)


def examine(
    patient_seed: tuple[int, ...], patient: Patient, visit: int, phantom: Canvas, scanner: Scanner
) -> SimulatedExam:
    from petgate.tomography.sinogram import scan  # here, or reading a profile would wait for torch

    today = draw_visit(patient_seed, patient, visit)
    rng = generator(patient_seed, Stream.COUNTS, visit)
    nac, ac = scan(phantom.suv, phantom.hu, today.kbq_ml_per_suv, scanner, rng)
    ct, body = phantom.hu.copy(), phantom.organs > 0
    ct[body] += _CT_NOISE_HU * rng.standard_normal(np.count_nonzero(body), np.float32)
    return SimulatedExam(
        nac=nac,
        ac=ac,
        ct=np.rint(ct).astype(np.int16),
        organs=phantom.organs,
        lesions=phantom.lesions,
        spacing_mm=scanner.spacing_mm,
        sex=patient.habitus.sex,
        weight_kg=patient.weight_kg,
        height_cm=patient.habitus.height_cm,
        day=today.day,
        dose_mbq=today.dose_mbq,
        uptake_min=today.uptake_min,
    )
