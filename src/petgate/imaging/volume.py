"""An image that travels with its geometry, and with what is known of its origin."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage

from petgate.errors import BadInput

#: Above a total-body PET (440×440×700) and its CT (512×512×2,200).
MAX_VOXELS = 600_000_000
#: Scanners and converters round positions by up to 0.1 mm; a real misplacement is far larger.
GRID_TOLERANCE_MM = 0.2
#: Outside this range the geometry is in another unit, or is no patient's.
VOXEL_RANGE_MM = (0.05, 50.0)

RAS = ("R", "A", "S")
#: Among the notes of a NAC that was computed from an AC and its CT.
SYNTHESISED = "synthesised"


class Mark(StrEnum):
    """A warning that a model's output carries, and that passes on to whatever is made from it."""

    UNPROMOTED = "unpromoted"  # the model is not the champion
    UNVALIDATED = "unvalidated"  # the scan is unlike the model's evidence
    FAILED = "failed"  # the model is the champion, but its latest verdict is not a pass
    LOOSENED = "loosened"  # the model was judged under a looser policy than the default
    NO_CT = "noCT"  # labelled from the PET alone
    EDITED = "edited"  # a reader has changed some of the model's labels


@dataclass(frozen=True)
class Provenance:
    """What an image's own header says about it. None means that it does not say."""

    simulated: bool = False
    corrected: bool | None = None  # for attenuation
    calibrated: bool | None = None  # against a dose calibrator
    tracer: str | None = None  # as `tracer_name` spells it
    notes: tuple[str, ...] = ()  # single words: the versions that made it, latest first; marks; units
    scanner: str | None = None  # maker and model
    reconstruction: str | None = None  # method, iterations and filter
    tof: bool | None = None  # whether time of flight was used
    unknown: tuple[str, ...] = ()  # facts that could not be compared with a model's evidence

    @property
    def made_by(self) -> list[str]:
        """The models behind the image, as TASK/VERSION, latest first. Empty for a scanner's own."""
        return [note for note in self.notes if re.fullmatch(r"\w+/\d+", note)]

    @property
    def marks(self) -> list[Mark]:
        return [mark for mark in Mark if mark in self.notes]

    def after(self, model: str, marks: Iterable[Mark], unknown: Iterable[str]) -> "Provenance":
        """Of what `model` (TASK/VERSION) makes of this image. No mark of this image is lost."""
        every = {*marks, *self.marks}
        notes = (model, *(mark.value for mark in Mark if mark in every), *self.made_by)
        return replace(self, notes=notes, unknown=tuple(dict.fromkeys((*self.unknown, *unknown))))


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array whose axes run to the patient's right, front and head, as nearly as its grid allows.

    `affine` maps voxel indices to RAS millimetres. `stored_axes` remembers how the source file was laid
    out, so that a result can be written on exactly the input's grid.
    """

    array: NDArray[Any]
    affine: NDArray[np.float64]
    provenance: Provenance = Provenance()
    stored_axes: tuple[str, ...] = RAS

    @classmethod
    def from_stored(
        cls, array: NDArray[Any], affine: NDArray[np.float64], provenance: Provenance, source: Path
    ) -> "Volume":
        """Turn an array in any axis order, with its RAS affine, into the standard order.

        Args:
            array: 3D, as the file holds it.
            affine: (4, 4), from its indices to RAS millimetres.
            provenance: From its header.
            source: The file to name if the geometry is implausible.
        """
        spacing_mm = np.linalg.norm(affine[:3, :3], axis=0)
        low, high = VOXEL_RANGE_MM
        plausible = np.isfinite(affine).all() and low <= spacing_mm.min() and spacing_mm.max() <= high
        if not plausible or abs(np.linalg.det(affine[:3, :3] / spacing_mm)) < 0.5:
            raise BadInput(
                source,
                f"its geometry is implausible (voxels of {times(spacing_mm)} mm, or collapsed axes)",
                "Export it again with its position and voxel size in millimetres",
            )
        layout = orientations.io_orientation(affine)
        return cls(
            orientations.apply_orientation(array, layout),
            affine @ orientations.inv_ornt_aff(layout, array.shape),
            provenance,
            orientations.ornt2axcodes(layout),
        )

    def as_stored(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The array and affine in the axis order of the source file."""
        layout = orientations.ornt_transform(
            orientations.axcodes2ornt(RAS), orientations.axcodes2ornt(self.stored_axes)
        )
        return (
            orientations.apply_orientation(self.array, layout),
            self.affine @ orientations.inv_ornt_aff(layout, self.array.shape),
        )

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        x, y, z = np.linalg.norm(self.affine[:3, :3], axis=0)
        return float(x), float(y), float(z)

    @property
    def voxel_ml(self) -> float:
        # Rounded, so that eight voxels of 5 mm are 1 mL and not a hair less.
        return round(abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000, 12)

    def with_array(self, array: NDArray[Any]) -> "Volume":
        """The same grid and provenance, with other voxels of the same shape and axis order."""
        return replace(self, array=array)

    def same_grid(self, other: "Volume") -> bool:
        if self.array.shape != other.array.shape:
            return False
        corners = list(product(*((0, size - 1) for size in self.array.shape)))
        apart = apply_affine(self.affine, corners) - apply_affine(other.affine, corners)
        return bool(np.abs(apart).max() <= GRID_TOLERANCE_MM)

    def describe_grid(self) -> str:
        origin = ", ".join(f"{value:.1f}" for value in self.affine[:3, 3])
        return f"{times(self.array.shape)} voxels of {times(self.spacing_mm)} mm from ({origin})"


def require_within_limit(shape: tuple[int, ...], source: Path) -> None:
    """Refuse an image by the size that its header claims, before any memory is spent on it."""
    if math.prod(int(size) for size in shape) > MAX_VOXELS:
        raise BadInput(
            source,
            f"it claims {times(shape)} voxels, above the limit of {MAX_VOXELS:,}",
            "Crop it, or export it again if the header is damaged",
        )


def tracer_name(text: str) -> str | None:
    """One short spelling for a tracer, so that two headers can be compared."""
    if re.search(r"fdg|de[sz]?ox[yi]\W*(d\W*)?glu[ck]ose", text, re.IGNORECASE):
        return "FDG"
    name = re.sub(r"[^A-Z0-9]", "", text.upper())[:12]
    return None if name in ("", "NA", "NONE", "UNKNOWN", "OTHER") else name


def times(values: Any) -> str:
    """Sizes as a reader writes them, such as 4×4×3.27."""
    return "×".join(f"{value:g}" for value in values)


def resample(volume: Volume, onto: Volume, outside: float = 0.0) -> Volume:
    """Interpolate linearly, averaging first where the target's voxels are the larger.

    Args:
        volume: On any grid, in the same patient coordinates as `onto`.
        onto: Gives the grid; its voxels are not read.
        outside: The value, in the unit of `volume`, wherever that does not reach.
    """
    to_source = np.linalg.inv(volume.affine) @ onto.affine
    widths = np.maximum(np.rint(np.linalg.norm(to_source[:3, :3], axis=1)).astype(int), 1)
    if volume.same_grid(onto):
        array = volume.array.astype(np.float32)
    elif np.allclose(to_source[:3, :3], np.diag(np.diag(to_source)[:3]), rtol=0, atol=1e-6):
        array = _along_axes(volume.array, to_source, widths, onto.array.shape, outside)
    else:
        array = ndimage.uniform_filter(volume.array, list(widths), np.float32, mode="nearest")
        covered = ndimage.affine_transform(
            np.ones(array.shape, np.uint8),
            to_source,
            output_shape=onto.array.shape,
            order=0,
            mode="grid-constant",
        )
        to_source[:3, 3] += np.where(widths % 2, 0.0, 0.5)  # a box of even width is half a voxel off centre
        array = ndimage.affine_transform(
            array, to_source, output_shape=onto.array.shape, order=1, mode="nearest"
        )
        array[covered == 0] = outside
    return replace(onto, array=array, provenance=volume.provenance)


def _along_axes(
    array: NDArray[Any], to_source: NDArray[Any], widths: NDArray[Any], shape: tuple[int, ...], outside: float
) -> NDArray[np.float32]:
    """`resample` between parallel grids, as a matrix for each axis. A CT is then never held as floats."""
    from scipy import sparse

    matrices, beyond = [], []
    for axis, (size, width) in enumerate(zip(array.shape, widths, strict=True)):
        places = to_source[axis, axis] * np.arange(shape[axis]) + to_source[axis, 3]
        beyond.append((places < -0.5) | (places >= size - 0.5))
        boxes = ndimage.uniform_filter1d(np.eye(size, dtype=np.float32), width, axis=0, mode="nearest")
        places = np.clip(places + (0 if width % 2 else 0.5), 0, size - 1)
        below, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
        matrices.append(
            sparse.csr_array((1 - share) * boxes[below] + share * boxes[np.minimum(below + 1, size - 1)])
        )
    order = np.argsort(np.abs(array.strides))[::-1]  # as it lies in memory
    first, second, third = (matrices[axis] for axis in order)
    planes = np.stack([second @ plane.astype(np.float32) @ third.T for plane in array.transpose(order)])
    found = (first @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])
    found = np.ascontiguousarray(found.transpose(np.argsort(order)))
    found[beyond[0]] = found[:, beyond[1]] = found[:, :, beyond[2]] = outside
    return found
