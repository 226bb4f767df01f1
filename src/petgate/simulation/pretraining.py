"""Patients for pretraining: short scans, on many scanners, of bodies more varied than a cohort's.

A patient's `atypia` is 0 for a body like a cohort's, and 1 about as far from it as real ones go.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from petgate.imaging.labels import Organ
from petgate.simulation.chest import paint_lung_disease
from petgate.simulation.exam import Pose, SimulatedExam, examine, paint_body, position
from petgate.simulation.lesions import draw_lesions, paint_lesions
from petgate.simulation.patient import Patient, Stream, draw_patient, draw_visit, generator
from petgate.simulation.scanner import paint_bed, paint_flat_top, paint_rails
from petgate.simulation.shapes import Canvas
from petgate.tomography.scanner import Scanner

_FURTHEST_FRONT_MM = 225.0
_SKIN_BLUR_MM = 4.0

#: Setting up a scanner costs as much as a fifth of a scan.
_PATIENTS_A_SCANNER = 4
#: Where the middle of a scan may lie, as z in the reference body, and how often it does.
_MIDDLES = ((-1130, -100), (-570, -400), (-800, -520), (-880, -770), (-190, -60))
_MIDDLE_SHARES = (0.16, 0.33, 0.22, 0.17, 0.12)
#: Between these the trunk rests on the table. The head and the legs lie above it.
_RESTING = (-980, -250)
_FLAT_TOP_SHARE = 0.25
_UNUSUAL_SHARE, _GASSY_SHARE, _COARSE_SHARE = 0.3, 0.7, 0.04
#: Timing resolutions in ps, and how often a scanner has each. A share keep it for the AC alone.
_TIMINGS, _TIMING_SHARES, _UNTIMED_NAC_SHARE = (None, 550, 380, 240), (0.27, 0.18, 0.40, 0.15), 0.08
#: Iterations and subsets.
_SCHEDULES = ((2, 16), (2, 16), (3, 16), (4, 10), (2, 21), (3, 21), (2, 28))


def vary_build(patient: Patient, atypia: float, rng: np.random.Generator) -> Patient:
    habitus = patient.habitus
    deepest = _FURTHEST_FRONT_MM / (100 + habitus.belly_mm + 1.2 * habitus.fat_mm)
    depth = min(habitus.depth * (1 + atypia * rng.uniform(-0.15, 0.4)), max(deepest, habitus.depth))
    return replace(
        patient,
        habitus=replace(habitus, depth=depth, breadth=habitus.breadth * (1 - atypia * rng.uniform(0, 0.1))),
        lung_hu=float(np.clip(patient.lung_hu + rng.normal(0, 45 * atypia), -910, -600)),
    )


def more_muscular(patient: Patient, rng: np.random.Generator) -> Patient:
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


def vary_uptake(canvas: Canvas, patient: Patient, atypia: float, rng: np.random.Generator) -> None:
    """Insulin, fasting and the time since the injection all shift uptake between muscle and the organs."""
    flesh = np.clip(patient.habitus.cavity(canvas.whole) / canvas.voxel_mm + 0.5, 0, 1)
    lungs = np.clip((-300 - canvas.hu) / 400, 0, 1) * (canvas.organs > 0)
    canvas.suv *= 1 + (rng.lognormal(0.15 * atypia, 0.35 * atypia) - 1) * flesh
    canvas.suv *= 1 + (rng.lognormal(0, 0.3 * atypia) - 1) * lungs
    canvas.suv *= canvas.whole.mottle(60, 0.15 * atypia, rng)
    canvas.suv **= 1 + atypia * rng.uniform(-0.3, 0.15)


def paint_lung_patch(canvas: Canvas, rng: np.random.Generator) -> None:
    """A stretch of lung that has collapsed or filled with fluid, or else a bulla."""
    x, y, z = rng.uniform((-110, -85, -530), (110, 40, -360)).tolist()
    rx, ry, rz = rng.uniform(20, 60, 3).tolist()
    near = canvas.region((x, y, z), (rx, ry, rz))
    distance = near.ellipsoid((x, y, z), (rx, ry, rz))
    distance[canvas.organs[near.box] != Organ.LUNG] = np.inf
    hu, suv = (15.0, rng.uniform(0.5, 2.5)) if rng.random() < 0.7 else (-960.0, 0.1)
    canvas.paint(near, distance, hu, suv)


def paint_gas_by_bladder(canvas: Canvas, patient: Patient, rng: np.random.Generator) -> None:
    """More than is usual. Taken for water, it turns the bladder's counts into a focus."""
    x, y, z = patient.layout.bladder
    near = canvas.region((x, y - 15, z + 20), (70, 75, 75))
    rectum = near.tube(
        [(-55, 30, -775), (rng.uniform(-15, 5), -15, rng.uniform(-800, -770)), (0, -42, -860)], 15
    )
    loops = near.ellipsoid((x, y + 15, z + 55), (55, 40, 35)) + 12 * (1 + near.noise(18, rng))
    gas = np.maximum(np.minimum(rectum, loops), 10 * (rng.uniform(-0.3, 0.7) - near.noise(22, rng)))
    gas[(canvas.organs[near.box] != Organ.REST) | (canvas.hu[near.box] > 100)] = np.inf
    canvas.paint(near, np.maximum(gas, patient.habitus.cavity(near) + 3), -980, 0.05)


def pretraining_seed(number: int) -> tuple[int, int, int]:
    """A cohort's patient has the seed (seed, split, number), where the split is 0, 1 or 2."""
    return 0, 3, number


def pretraining_id(number: int) -> str:
    return f"sim0-p{number:02}"


def pretraining_scanner(number: int) -> Scanner:
    return draw_scanner(generator(pretraining_seed((number - 1) // _PATIENTS_A_SCANNER), Stream.SCANNER))


def pretraining_exam(number: int, slices: int, slice_mm: float) -> SimulatedExam:
    """A scan just long enough to give so many slices of at least that thickness."""
    seed, scanner = pretraining_seed(number), pretraining_scanner(number)
    rng = generator(seed, Stream.VARIETY)
    unusual = rng.random() < _UNUSUAL_SHARE
    atypia = rng.uniform(0.5, 1.3) if unusual else rng.triangular(0, 0.2, 1.3)
    whole = vary_build(draw_patient(seed), atypia, rng)
    if unusual:
        whole = more_muscular(whole, rng)
    middle = rng.uniform(*_MIDDLES[rng.choice(len(_MIDDLES), p=_MIDDLE_SHARES)])
    length_mm = math.ceil(slices * max(slice_mm / scanner.slice_mm, 1)) * scanner.slice_mm
    half = length_mm / whole.habitus.scale[2] / 2
    bottom, top = whole.habitus.unstretched(
        whole.habitus.stretched(middle) + np.array([-half, half])
    ).tolist()
    patient = replace(whole, scan_range=(bottom, top))

    flat_top = rng.random() < _FLAT_TOP_SHARE * (1 + unusual)
    pose = Pose(
        warps=((110, 15 * atypia), (45, 5 * atypia)),
        lifted_mm=float(np.clip(rng.normal(0, 20 * atypia), -30, 30)),
        flat_below_mm=-rng.uniform(88, 102) - 0.5 * patient.habitus.fat_mm if flat_top else None,
    )
    canvas = position(patient, pose, scanner, rng, rng)
    paint_body(canvas, patient, draw_visit(seed, patient, 1).liver_suv, rng, rng)
    for _ in range(2):  # or too few would have any to learn from
        paint_lung_disease(canvas, patient, rng, rng)
    if rng.random() < _GASSY_SHARE:
        paint_gas_by_bladder(canvas, patient, rng)
    vary_uptake(canvas, patient, atypia, rng)
    if unusual:
        dim_skin_and_fat(canvas, scanner, rng)
    if rng.random() < 0.3 * atypia:
        paint_lung_patch(canvas, rng)
    # Twice a cohort's number, since a short scan shows few of them.
    lesions = draw_lesions(whole, rng) + draw_lesions(whole, rng)
    heat = rng.uniform(1, 3) if unusual and rng.random() < 0.4 else 1
    paint_lesions(canvas, [replace(lesion, suv=heat * lesion.suv) for lesion in lesions], 1, rng)

    gap_mm = rng.uniform(0, 6 if _RESTING[0] < middle < _RESTING[1] else 50)
    if flat_top:
        thickness_mm = rng.uniform(10, 25)
        paint_flat_top(canvas, scanner, gap_mm, thickness_mm, density=rng.uniform(4, 16) / thickness_mm)
        gap_mm += thickness_mm + rng.uniform(10, 35)
    paint_bed(canvas, scanner, rng, gap_mm, weight=rng.uniform(0.8, 2.0))
    if unusual and rng.random() < 0.6:
        paint_rails(canvas, scanner, rng, gap_mm + 5)
    return examine(seed, patient, 1, canvas, scanner)


def draw_scanner(rng: np.random.Generator) -> Scanner:
    def spread(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    # Fine grids are rarer, since they cost ten times as much.
    pixel_mm, slice_mm = rng.triangular(3.6, 6.0, 7.0), rng.triangular(2.8, 7.0, 7.5)
    iterations, subsets = _SCHEDULES[rng.integers(len(_SCHEDULES))]
    slim = rng.uniform(0.10, 0.28)
    scanner = Scanner(
        matrix=math.ceil(rng.triangular(524, 524, 620) / pixel_mm),
        pixel_mm=pixel_mm,
        slice_mm=slice_mm,
        resolution_mm=rng.uniform(3.5, 7.5),
        counts_per_kbq=spread(900, 7000),
        scatter_fraction=(slim, slim + rng.uniform(0, 0.22)),
        scatter_radial_mm=spread(150, 320),
        scatter_axial_mm=spread(25, 80),
        randoms_fraction=rng.uniform(0.03, 0.35),
        iterations=iterations,
        subsets=subsets,
        filter_mm=rng.uniform(3, 8),
        axial_filter_mm=rng.uniform(0, 7),
        tof_ps=_TIMINGS[rng.choice(len(_TIMINGS), p=_TIMING_SHARES)],
        nac_tof=bool(rng.random() > _UNTIMED_NAC_SHARE),
    )
    if rng.random() < _COARSE_SHARE:
        matrix = int(rng.integers(46, 67))
        return replace(scanner, matrix=matrix, pixel_mm=528 / matrix, slice_mm=rng.uniform(8, 13))
    return scanner
