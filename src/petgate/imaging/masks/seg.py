"""The segments of a DICOM Segmentation."""

from functools import partial
from pathlib import Path

import highdicom
import numpy as np

from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing, read_dataset
from petgate.imaging.dicom.pixels import require_decodable
from petgate.imaging.dicom.stack import LPS_TO_RAS, ROUNDING_MM
from petgate.imaging.masks.structure import CroppedMask, Structure, patch_of
from petgate.imaging.volume import require_within_limit


def read_seg(path: Path) -> list[Structure]:
    """Binary, fractional (from one half up) or label map."""
    dataset = read_dataset(path)
    with parsing(path):
        require_within_limit((dataset.Rows, dataset.Columns, dataset.NumberOfFrames), path)
        require_decodable(dataset, path)
        seg = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
        geometry = seg.get_volume_geometry(atol=ROUNDING_MM)
        if geometry is None:
            raise BadInput(
                path, "its frames do not lie on one regular grid", "Export it as RTSTRUCT or NIfTI"
            )
        require_within_limit(geometry.spatial_shape, path)
        # Only the label counts: editors leave the coded type at "Tissue", or at the last one used.
        return [
            Structure(
                tags.text(seg.get_segment_description(number), "SegmentLabel"),
                partial(_draw, seg, number, path),
            )
            for number in seg.segment_numbers
        ]


def _draw(seg: highdicom.seg.Segmentation, number: int, path: Path) -> CroppedMask | None:
    with parsing(path):
        volume = seg.get_volume(segment_numbers=[number], atol=ROUNDING_MM)
        return patch_of(np.asarray(volume.array[..., 0] >= 0.5), LPS_TO_RAS @ volume.affine)
