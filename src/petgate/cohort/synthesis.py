"""A NAC for an exam that has only an AC and a CT, so that a model can learn from real anatomy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from petgate.cohort.manifest import Scan
from petgate.cohort.study import read_suv
from petgate.imaging.body import AIR_HU, body_from_pet
from petgate.imaging.nifti import write_nifti
from petgate.imaging.read import read_ct
from petgate.imaging.volume import SYNTHESISED, Volume, resample
from petgate.outputs import INTERNAL, writing
from petgate.quantify.outline import box_around
from petgate.tomography.reconstruction import USUAL, ScannerHeader
from petgate.tomography.scanner import FWHM_PER_SIGMA, Scanner

FILE_NAME = "nac-synthesised.nii.gz"
#: Room about the body for the bed, and for the scatter's tails.
_MARGIN_MM = 70.0
#: Bounds the memory, at about 2 GB. Finer pixels are averaged to this many.
_LARGEST_MATRIX = 192
_CT_BLUR_MM = 5.5


def lacks_nac(scan: Scan) -> bool:
    """Whether a synthesised one would be of use: it would be no evidence in the hold-out."""
    return bool(scan.ac and scan.ct and not (scan.nac or scan.exclude) and scan.split != "holdout")


def with_synthesised_nacs(rows: Sequence[Scan], data: Path, advance: Callable[[], None]) -> list[Scan]:
    """Write one beside the AC of each row in `data` that `lacks_nac`, unless a killed run has done so."""
    done = []
    for row in rows:
        if lacks_nac(row) and row.ac and row.ct:
            if (
                row.ac.is_relative_to(data)
                and sum(other.ac.parent == row.ac.parent for other in rows if other.ac) == 1
            ):
                if not (path := row.ac.with_name(FILE_NAME)).exists():
                    with writing(path, INTERNAL) as staged:
                        write_nifti(synthesise_nac(read_suv(row, "ac"), read_ct(row.ct)), staged)
                row = replace(row, nac=path)
            advance()
        done.append(row)
    return done


def synthesise_nac(ac: Volume, ct: Volume) -> Volume:
    """Project the AC through the CT's attenuation, add scatter, and reconstruct without correcting either.

    The AC already has its scanner's blur, filter and noise, so none is added.

    Args:
        ac: In SUVbw. Its header gives the iterations, subsets and time of flight, where it can.
        ct: In Hounsfield units, with the bed, on any grid.

    Returns:
        On the grid of `ac`, marked as simulated and as synthesised.
    """
    from petgate.tomography.sinogram import expected_sinogram, reconstruct_nac  # which import torch

    header, grid = ac.provenance, _about_body(ac)
    settings = USUAL.as_stated(ScannerHeader(header.scanner, header.reconstruction, header.tof))
    scanner = Scanner(
        len(grid.array),
        *grid.spacing_mm[1:],
        resolution_mm=0,
        iterations=settings.iterations,
        subsets=settings.subsets,
        filter_mm=0,
        axial_filter_mm=0,
        tof_ps=settings.tof_ps,
    )
    sigmas = _CT_BLUR_MM / FWHM_PER_SIGMA / np.array(grid.spacing_mm)
    ct_hu = ndimage.gaussian_filter(resample(ct, grid, outside=AIR_HU).array.clip(min=AIR_HU), sigmas)
    nac = reconstruct_nac(expected_sinogram(resample(ac, grid).array.clip(min=0), ct_hu, scanner), scanner)
    marked = replace(header, simulated=True, corrected=False, tof=bool(settings.tof_ps), notes=(SYNTHESISED,))
    return resample(Volume(nac, grid.affine, marked), ac)


def _about_body(ac: Volume) -> Volume:
    """A grid of square slices whose circle holds the patient. Where it can, it keeps the AC's own voxels."""
    body, spacing_mm = body_from_pet(ac), np.array(ac.spacing_mm[:2])
    centre = np.array([(side.start + side.stop) // 2 for side in box_around(body)[:2]])
    reach_mm = np.linalg.norm((np.argwhere(body.any(axis=2)) - centre) * spacing_mm, axis=1).max(initial=0)
    width_mm = 2 * (reach_mm + _MARGIN_MM)
    pixel_mm = max(spacing_mm.min(), width_mm / _LARGEST_MATRIX)
    half, steps = 4 * math.ceil(width_mm / pixel_mm / 8), pixel_mm / spacing_mm
    affine = ac.affine @ from_matvec(np.diag([*steps, 1]), [*(centre - half * steps), 0])
    return Volume(np.broadcast_to(np.float32(0), (2 * half, 2 * half, ac.array.shape[2])), affine)
