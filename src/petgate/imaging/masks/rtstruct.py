"""An RT Structure Set's contours, filled."""

from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from skimage.draw import polygon

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing, read_dataset
from petgate.imaging.dicom.stack import LPS_TO_RAS, ROUNDING_MM
from petgate.imaging.masks.structure import CroppedMask, Structure, patch_of
from petgate.imaging.volume import Volume, require_within_limit

#: Contours further apart than the thickest slices belong to separate parts.
_THICKEST_SLICE_MM = 6.0
_Points = NDArray[np.float64]


def read_rtstruct(path: Path, grid: Volume, drawn_every_mm: float | None = None) -> list[Structure]:
    """`drawn_every_mm` is the slice spacing of the image that it was drawn on, where that is at hand."""
    dataset = read_dataset(path)
    with parsing(path):
        # A file that was cut short still parses, with fewer contours.
        sequence = dataset.get_item("ROIContourSequence")
        if isinstance(sequence, RawDataElement) and len(sequence.value or b"") < sequence.length < 0xFFFFFFFF:
            raise EOFError
        contours = {
            int(item.ReferencedROINumber): list(item.get("ContourSequence") or [])
            for item in dataset.ROIContourSequence
        }
        return [
            Structure(
                tags.text(roi, "ROIName"),
                partial(_draw, contours.get(int(roi.ROINumber), []), grid, drawn_every_mm, path),
            )
            for roi in dataset.StructureSetROISequence
        ]


def _draw(items: list[Dataset], grid: Volume, drawn_every_mm: float | None, path: Path) -> CroppedMask | None:
    with parsing(path):
        contours = [
            apply_affine(LPS_TO_RAS, np.reshape(tags.numbers(item, "ContourData"), (-1, 3)))
            for item in items
            if tags.code(item, "ContourGeometricType").startswith("CLOSED")
        ]
        contours = [contour for contour in contours if np.linalg.norm(_area_vector(contour)) != 0]
        if not contours:
            return None
        affine = _raster_grid(contours, grid, drawn_every_mm, path)
        contours = [apply_affine(np.linalg.inv(affine), contour) for contour in contours]
        points = np.concatenate(contours)
        low = np.floor(points.min(axis=0)).astype(int)
        shape = tuple(np.ceil(points.max(axis=0)).astype(int) - low + 1)
        require_within_limit(shape, path)
        mask = np.zeros(shape, bool)
        for contour in contours:
            x, y, z = (contour - low).T
            mask[(*polygon(x, y, shape[:2]), round(z.mean()))] ^= True  # a contour inside another is a hole
        if not mask.any():  # it slips between the voxels' centres
            mask[tuple(np.rint(contours[len(contours) // 2].mean(axis=0) - low).astype(int))] = True
        return patch_of(mask, affine @ from_matvec(np.eye(3), low))


def _area_vector(contour: _Points) -> _Points:
    return np.cross(contour - contour[0], np.roll(contour, -1, axis=0) - contour[0]).sum(axis=0)


def _raster_grid(contours: list[_Points], grid: Volume, every_mm: float | None, path: Path) -> _Points:
    """The contours' own planes, ruled like the PET so that its voxel centres are what is tested."""
    normal = max(map(_area_vector, contours), key=lambda vector: float(np.linalg.norm(vector)))
    normal = normal / np.linalg.norm(normal)
    if max(np.ptp(contour @ normal) for contour in contours) > 5 * ROUNDING_MM:
        raise BadInput(path, "a structure's contours are not in parallel planes", "Export it as DICOM SEG")
    heights = np.sort([(contour @ normal).mean() for contour in contours])
    heights = heights[np.r_[True, np.diff(heights) > ROUNDING_MM]]
    axes = grid.affine[:3, :3].T
    across = int(np.abs(axes @ normal / grid.spacing_mm).argmax())
    closest_mm = np.diff(heights).min(initial=np.inf)
    if every_mm is None or closest_mm < 0.7 * every_mm:
        every_mm = closest_mm if closest_mm <= _THICKEST_SLICE_MM else abs(axes[across] @ normal)
    if len(heights) > 1:  # rounded positions would add up over a long structure
        steps = np.maximum(np.rint(np.diff(heights) / every_mm), 1)
        every_mm = np.ptp(heights) / steps.sum()
        if np.abs((heights[1:] - heights[0]) / every_mm - steps.cumsum()).max() > 0.3:
            raise BadInput(path, "a structure's contours are unevenly spaced", "Export it as DICOM SEG")
    in_plane = [axis - (axis @ normal) * normal for axis in np.delete(axes, across, axis=0)]
    origin = grid.affine[:3, 3] + (heights[0] - grid.affine[:3, 3] @ normal) * normal
    return from_matvec(np.column_stack([*in_plane, normal * every_mm]), origin)
