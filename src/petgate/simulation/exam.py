"""A simulated PET/CT exam of one patient at one visit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petgate.simulation.acquisition import count, expected_sinogram, reconstruct_ac, reconstruct_nac
from petgate.simulation.canvas import Canvas
from petgate.simulation.patient import Patient, Stream, draw_patient, draw_visit, generator
from petgate.simulation.phantom import SMALLEST_FIELD_OF_VIEW_MM, build_phantom
from petgate.simulation.scanner import Scanner

_CT_NOISE_HU = 8.0


@dataclass(frozen=True)
class Exam:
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


def simulate_exam(patient_seed: tuple[int, ...], visit: int, scanner: Scanner) -> Exam:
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
) -> Exam:
    today = draw_visit(patient_seed, patient, visit)
    rng = generator(patient_seed, Stream.COUNTS, visit)
    sinogram = count(expected_sinogram(phantom.suv, phantom.hu, scanner), today.kbq_ml_per_suv, scanner, rng)
    ct, body = phantom.hu.copy(), phantom.organs > 0
    ct[body] += _CT_NOISE_HU * rng.standard_normal(np.count_nonzero(body), np.float32)
    return Exam(
        nac=reconstruct_nac(sinogram, scanner),
        ac=reconstruct_ac(sinogram, scanner),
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
