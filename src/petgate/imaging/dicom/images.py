"""A PET or CT series as a Volume."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.choose import choose_ct, choose_pet, discreetly, series_in
from petgate.imaging.dicom.patient import Supplied
from petgate.imaging.dicom.pixels import read_voxels
from petgate.imaging.dicom.provenance import provenance_of
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import Stack, stack_slices
from petgate.imaging.dicom.suv import Scaling, find_scaling
from petgate.imaging.lean_mass import Formula
from petgate.imaging.units import Units
from petgate.imaging.volume import Provenance, Volume


def read_pet_folder(folder: Path, corrected: bool | None = None) -> Volume:
    series = choose_pet(series_in(folder), corrected)
    with discreetly(folder, [series]):
        return pet_volume(*plan_pet(series))


def read_ct_folder(folder: Path) -> Volume:
    series = choose_ct(series_in(folder))
    with discreetly(folder, [series]):
        return ct_volume(plan_ct(series))


def plan_pet(
    series: Series,
    units: Units = Units.SUVBW,
    supplied: Supplied | None = None,
    formula: Formula = Formula.JANMAHASATIAN,
) -> tuple[Stack, Scaling]:
    """All that the headers can settle, or refuse, without a pixel being read."""
    stack = stack_slices(series)
    if any(piece.lossy for piece in stack.slices):
        cause = "it has been through lossy compression, which changes SUVs"
        raise BadInput(series.source, cause, "Export it uncompressed, or with lossless compression")
    return stack, find_scaling(stack, units, supplied or Supplied(), formula)


def pet_volume(stack: Stack, scaling: Scaling, units: Units = Units.SUVBW) -> Volume:
    provenance = provenance_of(stack.series)
    provenance = replace(provenance, notes=(*units.notes, *provenance.notes))
    voxels = read_voxels(stack, scaling.factors)
    return Volume.from_stored(voxels, stack.affine, provenance, stack.series.source)


def plan_ct(series: Series) -> Stack:
    stack = stack_slices(series)
    # Spectral scanners file iodine and density maps as CT. US is "unspecified", which many write for HU.
    if tags.code(series.header, "RescaleType").upper() not in ("", "HU", "US"):
        raise BadInput(series.source, "its values are not Hounsfield units", "Export the conventional CT")
    return stack


def ct_volume(stack: Stack) -> Volume:
    return Volume.from_stored(read_voxels(stack), stack.affine, Provenance(), stack.series.source)


def grid_of(stack: Stack) -> Volume:
    """The stack's geometry, around an array that takes no memory."""
    nothing = np.broadcast_to(np.uint8(0), stack.shape)
    return Volume.from_stored(nothing, stack.affine, Provenance(), stack.series.source)
