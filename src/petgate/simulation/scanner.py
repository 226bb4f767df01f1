"""What a simulated patient meets in the scanner: its bed."""

import numpy as np

from petgate.simulation.shapes import AIR_HU, Canvas
from petgate.tomography.scanner import Floats
from petgate.tomography.scanner import Scanner as Scanner

_HALF_WIDTH_MM = 205.0
_SHELL_DENSITY = 1.1
_FLAT_TOP_HALF_WIDTH_MM = 240.0


def paint_bed(
    canvas: Canvas, scanner: Scanner, anatomy: np.random.Generator, gap_mm: float = 0.0, weight: float = 1.0
) -> None:
    """A foam mattress on a curved, foam-filled carbon-fibre shell, brought up to the patient's back.

    Args:
        canvas: With the patient painted.
        scanner: Gives the grid.
        anatomy: Draws the bed's build.
        gap_mm: By how much the bed is lowered.
        weight: A factor on its density.
    """
    mattress_mm, shell_mm = anatomy.uniform(15, 28), anatomy.uniform(1.5, 4.0)
    sag_mm, foam_density = anatomy.uniform(5, 35), anatomy.uniform(0.04, 0.12)
    x, y = _positions_mm(scanner)
    outward = np.minimum((x / _HALF_WIDTH_MM) ** 2, 1)
    thickness_mm = anatomy.uniform(35, 55) * np.sqrt(1 - outward**2)
    level_mm = y - sag_mm * outward
    sunk_mm = 0.5 * mattress_mm - gap_mm
    depth_mm = level_mm[canvas.organs.any(axis=2)].min() + sunk_mm - level_mm

    density = foam_density * _layer(depth_mm, 0, mattress_mm + thickness_mm, scanner)
    for top_mm in (mattress_mm, mattress_mm + thickness_mm):
        density += _SHELL_DENSITY * _layer(depth_mm, top_mm, top_mm + shell_mm, scanner)
    _add(canvas, weight * density * (outward < 1), scanner)


def paint_flat_top(
    canvas: Canvas, scanner: Scanner, gap_mm: float, thickness_mm: float, density: float
) -> None:
    """The board that radiotherapy lays over the bed, so that the patient lies as for treatment.

    It lies `gap_mm` below the back, and its `density` is a multiple of water's.
    """
    x, y = _positions_mm(scanner)
    depth_mm = y[canvas.organs.any(axis=2)].min() - scanner.pixel_mm / 2 - gap_mm - y
    board = _layer(depth_mm, 0, thickness_mm, scanner) * (np.abs(x) < _FLAT_TOP_HALF_WIDTH_MM)
    _add(canvas, density * board, scanner)


def paint_rails(canvas: Canvas, scanner: Scanner, rng: np.random.Generator, gap_mm: float) -> None:
    """The keel, rails or second cradle of a heavy bed: bars along it, alike on both sides."""
    x, y = _positions_mm(scanner)
    depth_mm = y[canvas.organs.any(axis=2)].min() - gap_mm - y
    for _ in range(rng.integers(1, 4)):
        aside_mm, half_width_mm = rng.choice([0, rng.uniform(60, 190)]), rng.uniform(10, 90)
        top_mm, thickness_mm = rng.uniform(0, 70), rng.uniform(5, 25)
        bars = _layer(depth_mm, top_mm, top_mm + thickness_mm, scanner)
        bars *= np.abs(np.abs(x) - aside_mm) < half_width_mm
        _add(canvas, rng.uniform(3, 10) / thickness_mm * bars, scanner)


def _positions_mm(scanner: Scanner) -> tuple[Floats, Floats]:
    centres_mm = (np.arange(scanner.matrix, dtype=np.float32) - (scanner.matrix - 1) / 2) * scanner.pixel_mm
    x, y = np.meshgrid(centres_mm, centres_mm, indexing="ij")
    return x, y


def _layer(depth_mm: Floats, top_mm: float | Floats, bottom_mm: float | Floats, scanner: Scanner) -> Floats:
    """The share of each pixel that lies between two depths."""
    top, bottom = (np.clip((mm - depth_mm) / scanner.pixel_mm + 0.5, 0, 1) for mm in (top_mm, bottom_mm))
    return np.asarray(bottom - top, np.float32)


def _add(canvas: Canvas, density: Floats, scanner: Scanner) -> None:
    x, y = _positions_mm(scanner)
    seen = density * (np.hypot(x, y) <= x.max())
    canvas.hu += -AIR_HU * seen[:, :, None] * (canvas.organs == 0)
