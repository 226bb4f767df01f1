"""An RT Structure Set's contours, filled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import COPY_AGAIN, parsing, read_dataset
from petgate.imaging.dicom.stack import LPS_TO_RAS
from petgate.imaging.masks import planes
from petgate.imaging.masks.codes import coded_role
from petgate.imaging.masks.contours import Points, fill_skipped_slices, fill_slice
from petgate.imaging.masks.planes import COARSE_ROUNDING_MM, Planes
from petgate.imaging.masks.structure import CroppedMask, Structure, patch_of
from petgate.imaging.volume import Volume, require_within_limit

_EXPORT_SEG = "Export it as DICOM SEG"
#: Corners are taken to be voxel centres if so many would lie so near them by chance less often than this.
_CHANCE = 1e-3


@dataclass(frozen=True, eq=False)
class _Contour:
    points_mm: Points  # (points, 3), RAS
    exclusive: bool  # CLOSEDPLANAR_XOR
    image_uid: str  # of the slice that it was drawn on, if it says


def read_rtstruct(
    path: Path, grid: Volume, drawn_on: Volume | None = None, ct: Volume | None = None
) -> list[Structure]:
    """Each structure, to be drawn on the voxel centres of the PET `grid`.

    Args:
        path: The file.
        grid: The PET.
        drawn_on: The image that the file refers to, where that is at hand. Only its geometry counts.
        ct: The exam's, on whose slices the contours may lie without saying so.
    """
    dataset = read_dataset(path)
    with parsing(path):
        # A file that was cut short still parses, with fewer contours.
        sequence = dataset.get_item("ROIContourSequence")
        if isinstance(sequence, RawDataElement) and len(sequence.value or b"") < sequence.length < 0xFFFFFFFF:
            raise EOFError
        contours: dict[int, list[Dataset]] = defaultdict(list)
        for item in dataset.ROIContourSequence:
            contours[int(item.ReferencedROINumber)] += item.get("ContourSequence") or []
        observations = {
            tags.number(item, "ReferencedROINumber"): item
            for item in dataset.get("RTROIObservationsSequence") or []
        }
        return [
            Structure(
                name := tags.text(roi, "ROIName"),
                partial(_draw, contours[int(roi.ROINumber)], grid, drawn_on, ct, path),
                coded_role(observations.get(int(roi.ROINumber), Dataset()), name),
            )
            for roi in dataset.StructureSetROISequence
        ]


def _closed_contours(items: Sequence[Dataset], path: Path) -> list[_Contour]:
    contours = []
    for item in items:
        kind, points = tags.code(item, "ContourGeometricType"), tags.numbers(item, "ContourData")
        if not np.isfinite(points).all():
            raise BadInput(path, "a structure's contours have coordinates that are not numbers", COPY_AGAIN)
        if kind.startswith("CLOSED") and points:
            image = (item.get("ContourImageSequence") or [Dataset()])[0]
            points_mm = apply_affine(LPS_TO_RAS, np.reshape(points, (-1, 3)))
            contours.append(
                _Contour(points_mm, kind.endswith("XOR"), tags.code(image, "ReferencedSOPInstanceUID"))
            )
    return contours


def _draw(
    items: Sequence[Dataset], grid: Volume, drawn_on: Volume | None, ct: Volume | None, path: Path
) -> CroppedMask | None:
    with parsing(path):
        contours = _closed_contours(items, path)
        if not any(_area_vector(contour.points_mm).any() for contour in contours):
            return None
        normal = _normal(contours, [image for image in (drawn_on, grid, ct) if image], path)
        slices = _slices(contours, normal, grid, drawn_on, ct, path)
        affine = _raster_grid(slices, normal, grid)
        spacing_mm = np.linalg.norm(affine[:3, :3], axis=0)
        outlines = _in_pixels(contours, affine)
        corners = np.concatenate(outlines)
        low = np.r_[np.floor(corners.min(axis=0)), slices.index.min()].astype(int)
        shape = np.r_[np.ceil(corners.max(axis=0)), slices.index.max()].astype(int) - low + 1
        require_within_limit(tuple(shape), path)
        # Rounding can put the contours of two thin slices at one height, where one is no hole in the other.
        layers: dict[tuple[int, str], list[Points]] = defaultdict(list)
        for contour, outline, z in zip(contours, outlines, slices.index - low[2], strict=True):
            layers[z, contour.image_uid].append(outline - low[:2])
        exclusive = any(contour.exclusive for contour in contours)
        drawn = np.zeros(shape, bool)
        for (z, _), own in layers.items():
            drawn[:, :, z] |= fill_slice(own, (shape[0], shape[1]), spacing_mm[:2], exclusive, path)
        if not drawn.any():  # it slips between the voxels' centres
            middle = len(contours) // 2
            drawn[
                tuple(np.r_[np.rint(outlines[middle].mean(axis=0)), slices.index[middle]].astype(int) - low)
            ] = 1
        mask = fill_skipped_slices(drawn, spacing_mm, path)
        patch = patch_of(mask, affine @ from_matvec(np.eye(3), low))
        return patch and replace(patch, interpolated=bool((mask != drawn).any()))


def _area_vector(contour: Points) -> Points:
    return np.cross(contour - contour[0], np.roll(contour, -1, axis=0) - contour[0]).sum(axis=0)


def _normal(contours: Sequence[_Contour], images: Sequence[Volume], path: Path) -> Points:
    """That of an image's slices if the contours are as flat in those: rounding tilts a contour's own."""
    own = max((_area_vector(contour.points_mm) for contour in contours), key=lambda area: area @ area)
    own = own / np.linalg.norm(own)

    def thickness_mm(normal: Points) -> float:
        return max(float(np.ptp(contour.points_mm @ normal)) for contour in contours)

    for normal in (*(planes.slice_normal(image, own) for image in images), own):
        if thickness_mm(normal) <= min(
            2 * COARSE_ROUNDING_MM * np.abs(normal).sum(), 2 * thickness_mm(own) + 0.01
        ):
            return normal
    raise BadInput(path, "a structure's contours are not in parallel planes", _EXPORT_SEG)


def _slices(
    contours: Sequence[_Contour],
    normal: Points,
    grid: Volume,
    drawn_on: Volume | None,
    ct: Volume | None,
    path: Path,
) -> Planes:
    """The slices that the contours were drawn on, by the best evidence that there is."""
    heights_mm = np.array([(contour.points_mm @ normal).mean() for contour in contours])
    of_source, of_pet, of_ct = (
        image and planes.on_slices(heights_mm, normal, image) for image in (drawn_on, grid, ct)
    )
    if of_source:
        return of_source
    far_apart = planes.closest_mm(heights_mm) > planes.THICKEST_SLICE_MM
    own = None if far_apart else planes.at_own_spacing(heights_mm)
    # Heights on other slices can lie near an image's by chance, but then they leave more gaps.
    for found in (of_pet, of_ct):
        if found and found.neighbours and (not own or found.gaps <= own.gaps):
            return found
    if of_pet and not of_pet.neighbours and not any(contour.image_uid for contour in contours):
        return of_pet
    if far_apart:
        return planes.nearest_slices(heights_mm, normal, grid)
    if found := own or of_pet:
        return found
    raise BadInput(path, "a structure's contours are unevenly spaced", _EXPORT_SEG)


def _raster_grid(slices: Planes, normal: Points, grid: Volume) -> Points:
    """The contours' own planes, ruled like the PET so that its voxel centres are what is tested."""
    axes = grid.affine[:3, :3].T
    across = int(np.abs(axes @ normal / grid.spacing_mm).argmax())
    in_plane = [axis - (axis @ normal) * normal for axis in np.delete(axes, across, axis=0)]
    origin = grid.affine[:3, 3] + (slices.first_mm - grid.affine[:3, 3] @ normal) * normal
    return from_matvec(np.column_stack([*in_plane, normal * slices.step_mm]), origin)


def _in_pixels(contours: Sequence[_Contour], affine: Points) -> list[Points]:
    """A traced mask's paths run through the centres of its outer voxels, which rounding must not lose."""
    outlines = [apply_affine(np.linalg.inv(affine), contour.points_mm)[:, :2] for contour in contours]
    corners = np.concatenate(outlines)
    astray = np.abs(corners - np.rint(corners))
    rounding_mm = (astray * np.linalg.norm(affine[:3, :2], axis=0)).max()
    lines = sum(len(np.unique(axis)) for axis in np.rint(corners).T)
    traced = rounding_mm <= COARSE_ROUNDING_MM and (2 * astray.max()) ** lines < _CHANCE
    # A few corners near centres are more likely a drawn box than a rounded trace.
    traced &= rounding_mm <= COARSE_ROUNDING_MM / 10 or lines > 4
    return [np.rint(outline) for outline in outlines] if traced else outlines
