"""A folder of DICOM: choosing the one series that was meant, and reading it as a Volume."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.pixels import read_voxels
from petgate.imaging.dicom.provenance import is_corrected, provenance_of
from petgate.imaging.dicom.series import Series, find_series, list_files
from petgate.imaging.dicom.stack import Stack, stack_slices
from petgate.imaging.dicom.suv import Scaling, Supplied, find_scaling
from petgate.imaging.units import MAX_PLAUSIBLE_SUV, Formula, Units
from petgate.imaging.volume import Provenance, Volume

_KINDS = {True: "corrected PET", False: "uncorrected PET", None: "PET of unclear correction"}
_CHOICES_SHOWN = 20
#: Fat, the coldest tissue, is near 0.2. A brain that was stored in kBq/mL comes out near 0.008.
_LEAST_TISSUE_SUV = 0.02
#: An image holds at most the dose that was injected. This leaves room for a poor calibration.
_MOST_DOSES = 3


def series_in(folder: Path) -> tuple[Series, ...]:
    """A damaged file that names no series may be the end of any of them, so it stops all."""
    contents = find_series(list_files(folder), folder)
    with redact_paths(folder, contents.series):
        if contents.damaged:
            raise contents.damaged[0]
    if not contents.series:
        raise BadInput(folder, "it holds no DICOM files", "Name the folder of a series")
    return contents.series


@contextmanager
def redact_paths(folder: Path, series: Sequence[Series]) -> Iterator[None]:
    """Exports name files after patients: star that out of any path that the user did not type."""
    try:
        yield
    except BadInput as error:
        if Path(error.source) == folder or not Path(error.source).is_relative_to(folder):
            raise
        inside = str(Path(error.source).relative_to(folder))
        for one in series:
            inside = one.redact(inside)
        raise BadInput(folder / inside, error.cause, error.remedy) from None


def choose_pet(found: Sequence[Series], corrected: bool | None) -> Series:
    """The folder's only PET, whatever its kind; of several, the only one of the kind asked for."""
    pets = [series for series in found if series.modality == "PT" and not series.is_picture]
    pets = pets or [series for series in found if series.modality == "PT"]
    if len(pets) > 1 and corrected is not None:
        _require_one_patient(pets, found)
        return _the_one([pet for pet in pets if is_corrected(pet) is corrected], found, _KINDS[corrected])
    return _the_one(pets, found, "PET")


def choose_ct(found: Sequence[Series]) -> Series:
    return _the_one(
        [series for series in found if series.modality == "CT" and not series.is_picture], found, "CT"
    )


def choose_listed(found: Sequence[Series], choice: int) -> Series:
    if not 1 <= choice <= len(found):
        raise BadInput(
            found[0].source, f"it has no choice {choice}, only:{_listing(found)}", "Pick one of these"
        )
    return found[choice - 1]


def kind_of(series: Series) -> str:
    if series.modality in ("PT", "CT") and series.is_picture:
        return "scout, projection or screenshot"
    if series.modality == "PT":
        return _KINDS[is_corrected(series)]
    return series.modality if series.modality.isalnum() and len(series.modality) <= 16 else "unknown"


def _require_one_patient(pets: Sequence[Series], found: Sequence[Series]) -> None:
    if len({tags.text(pet.header, "PatientID") for pet in pets}) > 1:
        raise _undecided(found, "it holds PET of several patients")


def _the_one(candidates: Sequence[Series], found: Sequence[Series], kind: str) -> Series:
    if len(candidates) != 1:
        raise _undecided(found, f"it holds {len(candidates) or 'no'} {kind} series")
    return candidates[0]


def _undecided(found: Sequence[Series], cause: str) -> BadInput:
    remedy = "Name the folder of one series, or pick one with `petgate convert --series N`"
    return BadInput(found[0].source, f"{cause}; the choices are:{_listing(found)}", remedy)


def _listing(found: Sequence[Series]) -> str:
    lines = [
        f"\n  {choice}: {kind_of(series)}, '{series.description}', {_size(series)}"
        for choice, series in enumerate(found[:_CHOICES_SHOWN], 1)
    ]
    return "".join(lines) + (f"\n  and {len(found) - len(lines)} more" if len(found) > len(lines) else "")


def _size(series: Series) -> str:
    return f"{len(series.slices)} {'files' if series.slices[0].frame is None else 'frames'}"


def read_ct_folder(folder: Path) -> Volume:
    series = choose_ct(series_in(folder))
    with redact_paths(folder, [series]):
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
    volume = Volume.from_stored(voxels, stack.affine, provenance, stack.series.source)
    if scaling.to_suv and provenance.corrected is not False:  # the scale of an uncorrected image is arbitrary
        _require_possible(volume, scaling.to_suv, scaling.weight_kg, stack.series.source)
    return volume


def _require_possible(pet: Volume, to_suv: float, weight_kg: float | None, source: Path) -> None:
    """A slip of units is a factor of 1,000. Most of the activity counts, as a bladder may be 100 times it."""
    hottest, total = float(pet.array.max()) * to_suv, float(pet.array.sum()) * to_suv
    least = _LEAST_TISSUE_SUV if pet.provenance.corrected else _LEAST_TISSUE_SUV / 4
    doses = total * pet.voxel_ml / (1000 * weight_kg) if weight_kg else 0
    if hottest > MAX_PLAUSIBLE_SUV:
        fault = f"its SUVmax comes out at {hottest:.3g}"
    elif doses > _MOST_DOSES:
        fault = f"its SUVs add up to {doses:.3g} times the injected dose"
    elif hottest < least or pet.array.sum(where=pet.array >= least / to_suv) * to_suv < total / 2:
        fault = f"its SUVmax comes out at {hottest:.3g}, with most of its activity below SUV {least:g}"
    else:
        return
    remedy = (
        "Check its units, rescale slope, dose and weight for a slip such as kBq for Bq, and export it again"
    )
    raise BadInput(source, f"{fault}, which no patient can have", remedy)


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
