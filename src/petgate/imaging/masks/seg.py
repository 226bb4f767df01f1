"""The segments of a DICOM Segmentation."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import highdicom
import numpy as np
from nibabel.affines import from_matvec
from numpy.typing import NDArray
from pydicom import Dataset

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing, read_dataset
from petgate.imaging.dicom.pixels import require_decodable
from petgate.imaging.dicom.stack import LPS_TO_RAS
from petgate.imaging.masks import planes
from petgate.imaging.masks.codes import coded_role
from petgate.imaging.masks.planes import COARSE_ROUNDING_MM, THICKEST_SLICE_MM, Heights, Planes
from petgate.imaging.masks.structure import CroppedMask, Structure, patch_of
from petgate.imaging.volume import Volume, require_within_limit

_IRREGULAR = ("its frames do not lie on one regular grid", "Export it as RTSTRUCT or NIfTI")
_SAME_PLANE = 1e-3


@dataclass(frozen=True, eq=False)
class _Frames:
    affine: NDArray[np.float64]  # (column, row, slice) to RAS millimetres
    slices: NDArray[np.int64]  # of each frame
    segments: NDArray[np.int64] | None  # of each frame; None in a label map, whose frames hold all


def read_seg(path: Path, *images: Volume | None) -> list[Structure]:
    """Binary, fractional (from one half up) or label map.

    Args:
        path: The file.
        images: Those that it may have been drawn on, the likeliest first. Empty frames are left out of a SEG
            and Spacing Between Slices is optional, so its own slices may be known only from theirs.
    """
    dataset = read_dataset(path)
    with parsing(path):
        require_within_limit((dataset.Rows, dataset.Columns, dataset.NumberOfFrames), path)
        require_decodable(dataset, path)
        frames = _frames(dataset, [image for image in images if image], path)
        require_within_limit((dataset.Rows, dataset.Columns, int(np.ptp(frames.slices)) + 1), path)
        described = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
        meanings = {
            number: (label := tags.text(item, "SegmentLabel"), coded_role(item, label))
            for number, item in described.items()
        }
        for measures in _group(dataset, "PixelMeasuresSequence"):
            measures.SliceThickness = 1  # highdicom demands one, though it only decodes the frames here
        seg = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
        return [
            Structure(meanings[number][0], partial(_draw, seg, frames, number, path), meanings[number][1])
            for number in seg.segment_numbers
        ]


def _group(dataset: Dataset, name: str) -> list[Dataset]:
    """A functional group's item for each frame, be it the frame's own or shared."""
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    frames = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    if len(frames) != int(dataset.NumberOfFrames):
        raise EOFError
    return [(frame.get(name) or shared.get(name) or [Dataset()])[0] for frame in frames]


def _frames(dataset: Dataset, images: list[Volume], path: Path) -> _Frames:
    measures = _group(dataset, "PixelMeasuresSequence")
    rows = [
        (tags.numbers(place, "ImagePositionPatient"), tags.numbers(plane, "ImageOrientationPatient"), spacing)
        for place, plane, spacing in zip(
            _group(dataset, "PlanePositionSequence"),
            _group(dataset, "PlaneOrientationSequence"),
            (tags.numbers(item, "PixelSpacing") for item in measures),
            strict=True,
        )
    ]
    if any([len(part) for part in row] != [3, 6, 2] or not np.isfinite(sum(row, ())).all() for row in rows):
        raise BadInput(path, "its frames lack their position, orientation or pixel spacing", _IRREGULAR[1])
    positions, cosines, spacings_mm = (np.array(column) for column in zip(*rows, strict=True))
    if np.ptp(np.c_[cosines, spacings_mm], axis=0).max() > _SAME_PLANE or spacings_mm.min() <= 0:
        raise BadInput(path, *_IRREGULAR)
    positions = positions @ LPS_TO_RAS[:3, :3]
    in_plane = cosines[0].reshape(2, 3) @ LPS_TO_RAS[:3, :3] * spacings_mm[0, ::-1, None]
    normal = np.cross(*in_plane) / np.linalg.norm(np.cross(*in_plane))
    heights_mm = positions @ normal
    slices = _slices(heights_mm, normal, spacings_mm[0], measures[0], images, path)
    # With a tilted gantry each slice lies a little to the side of the last.
    sideways = positions - np.outer(heights_mm, normal)
    drift, corner = np.zeros(3), sideways.mean(axis=0)
    if np.ptp(slices.index) and np.abs(sideways - corner).max() > COARSE_ROUNDING_MM / 5:
        drift, corner = np.polyfit(slices.index, sideways, 1)
    if np.abs(corner + np.outer(slices.index, drift) - sideways).max() > 2 * COARSE_ROUNDING_MM or (
        np.linalg.norm(drift) > slices.step_mm
    ):
        raise BadInput(path, *_IRREGULAR)
    axes = np.column_stack([*in_plane, normal * slices.step_mm + drift])
    segments = None
    if tags.code(dataset, "SegmentationType") != "LABELMAP":
        items = _group(dataset, "SegmentIdentificationSequence")
        segments = np.array([int(item.ReferencedSegmentNumber) for item in items])
    return _Frames(from_matvec(axes, corner + normal * slices.first_mm), slices.index, segments)


def _slices(
    heights_mm: Heights,
    normal: NDArray[np.float64],
    pixel_mm: NDArray[np.float64],
    measures: Dataset,
    images: list[Volume],
    path: Path,
) -> Planes:
    """The slices that the frames lie on, by the best evidence that there is."""
    spacing_mm, thickness_mm = (
        abs(tags.number(measures, name) or 0) for name in ("SpacingBetweenSlices", "SliceThickness")
    )
    # Some writers state as the spacing the distance between the frames that they have kept.
    believable = 0 < spacing_mm <= max(THICKEST_SLICE_MM, 1.5 * thickness_mm)
    stated = planes.at_spacing(heights_mm, spacing_mm) if believable else None
    by_thickness = planes.at_spacing(heights_mm, thickness_mm) if thickness_mm else None
    of_images = (planes.on_slices(heights_mm, normal, one) for one in images if _has_pixels(one, pixel_mm))
    of_image, described = next(filter(None, of_images), None), by_thickness if thickness_mm else stated
    if of_image and (of_image.neighbours or not (described and described.neighbours)):
        return of_image
    if stated and (stated.neighbours or abs(spacing_mm - thickness_mm) < 0.01 or not by_thickness):
        return stated
    # A SEG with finer pixels than its image may still keep that image's slices.
    for kept in filter(None, (planes.on_slices(heights_mm, normal, one) for one in images)):
        if abs(kept.step_mm - thickness_mm) < 0.01:
            return kept
    # Slices may overlap or leave gaps, so their thickness counts only where the frames show no spacing.
    if planes.closest_mm(heights_mm) <= THICKEST_SLICE_MM:
        own = planes.at_own_spacing(heights_mm)
        if found := by_thickness if by_thickness and len(set(by_thickness.index)) == 2 else own:
            return found
        raise BadInput(path, *_IRREGULAR)
    if by_thickness:
        return by_thickness
    cause = "it has no Spacing Between Slices that fits, and the series it was drawn on is not here"
    raise BadInput(path, cause, "Export that series with it")


def _has_pixels(image: Volume, pixel_mm: NDArray[np.float64]) -> bool:
    """A SEG that was resampled has slices of its own, even where some lie on the image's."""
    return all(np.isclose(image.spacing_mm, side, rtol=0.01).any() for side in pixel_mm)


def _draw(seg: highdicom.seg.Segmentation, frames: _Frames, number: int, path: Path) -> CroppedMask | None:
    with parsing(path):
        own = np.flatnonzero(
            np.ones_like(frames.slices) if frames.segments is None else frames.segments == number
        )
        if not own.size:
            return None
        first = frames.slices[own].min()
        mask = np.zeros((frames.slices[own].max() - first + 1, seg.Rows, seg.Columns), bool)
        half = int(seg.get("MaximumFractionalValue") or 1) / 2 if seg.BitsAllocated > 1 else 0.5
        for frame in own.tolist():
            pixels = seg.get_stored_frame(frame + 1)
            mask[frames.slices[frame] - first] |= (
                pixels == number if frames.segments is None else pixels >= half
            )
        return patch_of(mask.T, frames.affine @ from_matvec(np.eye(3), [0, 0, first]))
