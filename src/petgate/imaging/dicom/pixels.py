"""The voxels of a stack, each slice under its own rescale slope.

This module is also a pydicom plugin for lossless JPEG, the commonest compression in a PACS. Of pydicom's
own two, one is under the GPL, and GDCM aborts the whole process on a damaged frame.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from petgate.errors import BadInput
from petgate.imaging.dicom.file import COPY_AGAIN, parsing, read_dataset
from petgate.imaging.dicom.series import Slice
from petgate.imaging.dicom.stack import Stack

PLUGIN = "petgate"
SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
#: pydicom looks for this and for `is_available` in a plugin's module.
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("imagecodecs",))
_END_OF_IMAGE = b"\xff\xd9"

#: Named, since pydicom would prefer GDCM wherever that happens to be installed.
_PLUGINS = {
    **dict.fromkeys(SYNTAXES, PLUGIN),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
}
_JPEG_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    import imagecodecs

    if _END_OF_IMAGE not in frame[-8:]:  # libjpeg would make up the rest
        raise EOFError
    return imagecodecs.jpeg8_decode(frame).astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))


def read_voxels(stack: Stack, factors: NDArray[np.float64] | None = None) -> NDArray[np.float32]:
    """Rescaled values times each slice's factor, indexed (column, row, slice)."""
    read = lru_cache(1)(_read_decodable)  # a multi-frame file is opened once, not for each frame
    first = _rescaled(stack.slices[0], read)  # a header that lies about its size is caught before allocating
    with parsing(stack.series.source):
        voxels = np.empty((len(stack.slices), *first.shape), np.float32)
    for index, piece in enumerate(stack.slices):
        values = _rescaled(piece, read) if index else first
        with np.errstate(over="ignore"):
            voxels[index] = values if factors is None else values * factors[index]
        if not np.isfinite(voxels[index]).all():
            raise BadInput(piece.path, "its rescaled values are not finite", COPY_AGAIN)
    read_copy = lru_cache(1)(_read_decodable)
    for index, copy in stack.copies:
        if not np.array_equal(_rescaled(copy, read_copy), _rescaled(stack.slices[index], read)):
            cause = "another file has its UID and position, but other values"
            raise BadInput(copy.path, cause, "Keep one version of the series in the folder")
    return voxels.T


def require_decodable(dataset: Dataset, path: Path) -> None:
    """Refuse an unknown compression by name, and a compressed frame larger than the header says."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        available = get_decoder(syntax).is_available
    except NotImplementedError:
        available = False
    if not available:
        cause = f"its transfer syntax ({syntax.name[:64]!a}) has no decoder"
        raise BadInput(path, cause, "Export it uncompressed")
    if syntax.is_compressed and syntax != uid.RLELossless:
        frames = int(dataset.get("NumberOfFrames") or 1)
        for frame in encaps.generate_frames(dataset.PixelData, number_of_frames=frames):
            if _coded_shape(frame, syntax) != (dataset.Rows, dataset.Columns, 1):
                raise BadInput(path, "its compressed image is not of the size it claims", COPY_AGAIN)


def _coded_shape(frame: bytes, syntax: uid.UID) -> tuple[int, int, int]:
    """Rows, columns and samples by the codestream's own header, which is what a decoder allocates by."""
    if syntax in uid.JPEG2000TransferSyntaxes:
        size = frame.index(b"\xff\x4f\xff\x51") + 8
        columns, rows, left, top, *_, samples = struct.unpack_from(">8IH", frame, size)
        return rows - top, columns - left, samples
    at = 2
    while frame[at + 1] not in _JPEG_FRAME_MARKERS:
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">HHB", frame, at + 5)


def _read_decodable(path: Path) -> Dataset:
    dataset = read_dataset(path)
    require_decodable(dataset, path)
    return dataset


def _rescaled(piece: Slice, read: Callable[[Path], Dataset]) -> NDArray[np.float64]:
    with parsing(piece.path):
        stored = _stored(piece, read)
        # Some scanners give an empty slice a slope of 0.
        if piece.slope is None or piece.intercept is None or (piece.slope <= 0 and stored.any()):
            raise BadInput(piece.path, "its rescale slope is missing or not positive", COPY_AGAIN)
        return stored * piece.slope + piece.intercept


def _stored(piece: Slice, read: Callable[[Path], Dataset]) -> NDArray[Any]:
    count = piece.shape[0] * piece.shape[1]
    if piece.plain_pixels and piece.plain_type:
        offset, length = piece.plain_pixels
        if length != 2 * count:
            cause = f"it claims {piece.shape[0]}×{piece.shape[1]} pixels but holds {length // 2:,}"
            raise BadInput(piece.path, cause, COPY_AGAIN)
        return np.fromfile(piece.path, piece.plain_type, count, offset=offset).reshape(piece.shape)
    dataset = read(piece.path)
    plugin = _PLUGINS.get(dataset.file_meta.TransferSyntaxUID, "")
    return pixel_array(dataset, index=piece.frame, raw=True, decoding_plugin=plugin).reshape(piece.shape)
