"""Opening one DICOM file without trusting what it claims about its own size."""

import mmap
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset, uid

from petgate.errors import BadInput

#: Above an uncompressed binary SEG of 100 structures on a whole-body CT.
MAX_FILE_BYTES = 2_000_000_000
#: A deflated file is inflated whole, in memory, before its first tag can be read.
MAX_INFLATED_BYTES = 256_000_000
COPY_AGAIN = "Copy or export the series again"
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_CHUNK_BYTES = 1 << 14


@dataclass(frozen=True)
class Opened:
    dataset: Dataset
    #: Offset and length of the pixels, where they lie in the file as plain little-endian numbers.
    plain_pixels: tuple[int, int] | None
    cut_short: bool


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn whatever pydicom raises into BadInput. Its messages and warnings may quote a patient's name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except BadInput:
        raise
    except PermissionError:
        raise BadInput(path, "it may not be read", "Give yourself read permission") from None
    except MemoryError:
        raise BadInput(path, "it does not fit in the free memory", "Use a larger machine") from None
    except Exception:
        raise BadInput(path, "it is damaged or cut short", COPY_AGAIN) from None


def is_dicom(path: Path) -> bool:
    """Whether an image is to be read as DICOM: a folder, or one file, which may hold a whole series."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(132)[128:] == b"DICM"
    return path.is_dir()


def open_dicom(path: Path, pixels: bool = False) -> Opened | None:
    """None for a file that is not DICOM, whatever it is called."""
    with parsing(path), path.open("rb") as stream:
        start = stream.read(132)
        if start[128:] != b"DICM" and not _lacks_only_its_preamble(start):
            if path.suffix.lower() in (".dcm", ".ima"):
                raise EOFError
            return None
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(path, f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes", "Leave it out")
        # Unlike a file, a map allocates no more than exists when a tag claims gigabytes.
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return _parse(mapped, path, pixels)


def read_dataset(path: Path) -> Dataset:
    """The whole of a file that is known to be DICOM."""
    opened = open_dicom(path, pixels=True)
    if opened is None:
        raise BadInput(path, "it is not a DICOM file", COPY_AGAIN)
    return opened.dataset


def _lacks_only_its_preamble(start: bytes) -> bool:
    """Older archives begin with the first tag, which is an early one of group 2 or 8."""
    return len(start) == 132 and start[:2] in (b"\x02\x00", b"\x08\x00") and start[2] <= 0x18 and not start[3]


def _parse(mapped: Any, path: Path, pixels: bool) -> Opened:
    deflated = mapped.find(uid.DeflatedExplicitVRLittleEndian.encode(), 0, 1 << 16) >= 0
    if deflated:
        _require_modest_inflation(mapped, path)
    dataset = pydicom.dcmread(mapped, stop_before_pixels=not pixels, force=True)
    implicit, little_endian = dataset.original_encoding
    if "TransferSyntaxUID" not in dataset.file_meta:
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    if pixels or deflated or not little_endian:
        return Opened(dataset, None, cut_short=False)
    tag = mapped.read(8 if implicit else 12)
    if tag[:4] != _PIXEL_DATA or len(tag) < 8:
        return Opened(dataset, None, cut_short=not tag and "Rows" in dataset)
    (length,) = struct.unpack("<I", tag[-4:])
    if length == _UNDEFINED_LENGTH:
        return Opened(dataset, None, cut_short=mapped.rfind(_END_OF_FRAGMENTS, mapped.tell()) < 0)
    return Opened(dataset, (mapped.tell(), length), cut_short=mapped.tell() + length > len(mapped))


def _require_modest_inflation(mapped: Any, path: Path) -> None:
    pydicom.filereader.read_preamble(mapped, force=True)
    meta = pydicom.filereader.read_dataset(mapped, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, total = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := mapped.read(_CHUNK_BYTES):
            total += len(inflater.decompress(chunk))
            if total > MAX_INFLATED_BYTES:
                cause = f"it inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes"
                raise BadInput(path, cause, "Export it uncompressed")
    mapped.seek(0)
