"""Putting a series' slices in their places."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.enhanced import MAX_FRAMES
from petgate.imaging.dicom.file import COPY_AGAIN
from petgate.imaging.dicom.series import Series, Slice
from petgate.imaging.volume import require_within_limit

#: Two neighbours, each rounded by up to 0.1 mm.
ROUNDING_MM = 0.21
MAX_ROWS = 4096
#: DICOM's x and y run to the left and the back.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SAME_PLACE_MM = 0.01
_COSINE_TOLERANCE = 1e-3
_EXPORT_STATIC = "Export one static reconstruction, or a single time frame"


@dataclass(frozen=True, eq=False, repr=False)
class Stack:
    series: Series
    slices: tuple[Slice, ...]  # in order along the normal
    copies: tuple[tuple[int, Slice], ...]  # second files of one image, with the index of the first
    affine: NDArray[np.float64]  # (column, row, slice) to RAS millimetres

    @property
    def shape(self) -> tuple[int, int, int]:
        rows, columns = self.slices[0].shape
        return columns, rows, len(self.slices)

    @property
    def slices_missing_at_ends(self) -> int:
        return max(tags.unsigned(self.series.header, "NumberOfSlices") - len(self.slices), 0)


def stack_slices(series: Series) -> Stack:
    """Order and spacing come from the positions alone: never from names, numbers or thickness."""
    _require_static(series)
    _require_sound_files(series)
    along_row, along_column = _shared_plane(series)
    normal = np.cross(along_row, along_column)
    slices: list[Slice] = []
    copies = []
    for piece in sorted(series.slices, key=lambda piece: float(normal @ piece.position_mm)):
        if not slices or normal @ np.subtract(piece.position_mm, slices[-1].position_mm) > _SAME_PLACE_MM:
            slices.append(piece)
        elif (piece.instance_uid, piece.frame) == (slices[-1].instance_uid, slices[-1].frame):
            copies.append((len(slices) - 1, piece))
        else:
            cause = "several images lie at one position, as in a dynamic, gated or multi-phase series"
            raise BadInput(series.source, cause, _EXPORT_STATIC)
    if len(slices) < 2:
        raise BadInput(series.source, "it is a single slice, not a volume", "Name the whole series' folder")
    require_within_limit((*slices[0].shape, len(slices)), series.source)
    between_rows_mm, between_columns_mm = slices[0].spacing_mm
    lps = np.eye(4)
    lps[:3, 0], lps[:3, 1] = along_row * between_columns_mm, along_column * between_rows_mm
    lps[:3, 2], lps[:3, 3] = _even_step(series, slices, normal), slices[0].position_mm
    return Stack(series, tuple(slices), tuple(copies), LPS_TO_RAS @ lps)


def _require_static(series: Series) -> None:
    header = series.header
    kinds = tags.codes(header, "SeriesType")
    frames = tags.number(header, "NumberOfFrames") or 1
    if frames > MAX_FRAMES:
        cause = f"it has more than the limit of {MAX_FRAMES:,} frames, as a dynamic series may"
        raise BadInput(series.source, cause, _EXPORT_STATIC)
    if "SharedFunctionalGroupsSequence" in header or frames > 1:
        cause = "it has several frames, but is no enhanced multi-frame PET or CT that describes each of them"
        raise BadInput(series.source, cause, "Export it with a file for each slice")
    if "GATED" in kinds:
        name = "a gated series"
    elif "DYNAMIC" in kinds and not _is_one_time_frame(series):
        name = "a dynamic series"
    elif series.is_picture:
        name = "a scout, projection or screenshot"
    else:
        return
    raise BadInput(series.source, f"it is {name}, which petgate does not read", _EXPORT_STATIC)


def _is_one_time_frame(series: Series) -> bool:
    """A frame that was exported by itself still counts the others."""
    frames = {(piece.acquired_s, piece.frame_reference_ms, piece.referred_to_s) for piece in series.slices}
    timed = len(frames) == 1 and next(iter(frames))[1:] != (None, None)
    return timed or tags.unsigned(series.header, "NumberOfTimeSlices") == 1


def _require_sound_files(series: Series) -> None:
    for piece in series.slices:
        rows, columns = piece.shape
        if max(piece.shape) > MAX_ROWS:
            cause = f"it claims {rows}×{columns} pixels, above the limit of {MAX_ROWS} a side"
            raise BadInput(piece.path, cause, COPY_AGAIN)
        if piece.cut_short:
            raise BadInput(piece.path, "it is cut short (truncated)", COPY_AGAIN)
        if piece.fault:
            raise BadInput(piece.path, piece.fault, "Export it as classic PET, a file for each slice")
        geometry = (piece.position_mm, piece.orientation, piece.spacing_mm)
        if [len(part) for part in geometry] != [3, 6, 2] or not np.isfinite(sum(geometry, ())).all():
            raise BadInput(piece.path, "it lacks its position, orientation or pixel spacing", COPY_AGAIN)
        if min(*piece.shape, *piece.spacing_mm) <= 0:
            raise BadInput(piece.path, "its size or pixel spacing is not positive", COPY_AGAIN)


def _shared_plane(series: Series) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    planes = np.array([(*piece.shape, *piece.spacing_mm, *piece.orientation) for piece in series.slices])
    if np.ptp(planes, axis=0).max() > _COSINE_TOLERANCE:
        cause = "its slices differ in size, pixel spacing or orientation"
        raise BadInput(series.source, cause, "Export each reconstruction as a series of its own")
    axes = planes[0, 4:].reshape(2, 3)
    if np.abs(axes @ axes.T - np.eye(2)).max() > 10 * _COSINE_TOLERANCE:
        raise BadInput(series.source, "its orientation is not two perpendicular unit vectors", COPY_AGAIN)
    return axes[0] / np.linalg.norm(axes[0]), axes[1] / np.linalg.norm(axes[1])


def _even_step(series: Series, slices: list[Slice], normal: NDArray[np.float64]) -> NDArray[np.float64]:
    """The step from slice to slice. With a tilted gantry it is not along the normal."""
    positions = np.array([piece.position_mm for piece in slices])
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    steps_mm = np.diff(positions @ normal)
    usual_mm = float(np.sort(steps_mm)[(len(steps_mm) - 1) // 2])
    worst = int(np.abs(steps_mm - usual_mm).argmax())
    # The usual step is itself between two rounded positions.
    if abs(steps_mm[worst] - usual_mm) > min(2 * ROUNDING_MM, 0.75 * usual_mm):
        cause = (
            f"there is a gap or an uneven step: slices {worst + 1} and {worst + 2} are "
            f"{steps_mm[worst]:.2f} mm apart, and most are {usual_mm:.2f} mm"
        )
        raise BadInput(series.source, cause, "Export the whole series, with no slice missing")
    astray_mm = np.abs(positions - positions[0] - np.outer(np.arange(len(slices)), step)).max()
    if astray_mm > max(ROUNDING_MM, 0.1 * usual_mm):
        cause = f"its slices are unevenly placed, up to {astray_mm:.2f} mm off a regular grid"
        raise BadInput(series.source, cause, "Export it with one slice spacing")
    if tags.unsigned(series.header, "NumberOfSlices") > len(slices) and all(piece.index for piece in slices):
        skips = [abs(later.index - earlier.index) for earlier, later in pairwise(slices)]
        if min(skips) > 1:
            cause = f"there are gaps: only one slice in {min(skips)} is present"
            raise BadInput(series.source, cause, "Export the whole series, with no slice missing")
    return step
