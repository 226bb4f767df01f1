"""Unpacking a zip of DICOM, within limits."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from petgate.errors import BadInput
from petgate.imaging.dicom.file import MAX_FILE_BYTES
from petgate.imaging.dicom.series import MAX_FILES
from petgate.outputs import scratch_folder

MAX_UNPACKED_BYTES = 100_000_000_000
#: Scans shrink two- to tenfold. A small archive may do better: phantoms and masks are mostly zeros.
MAX_RATIO, ANY_RATIO_BYTES = 100, 500_000_000
#: No other method can be inflated a little at a time.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNPACK_IT = "If it is sound, unpack it yourself and import the folder"


@contextmanager
def unpacked(path: Path, scratch: Path | None) -> Iterator[Path]:
    """Yield a folder that only this user can open, and delete it afterwards."""
    with scratch_folder(scratch) as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                _require_within_limits(archive.infolist(), path, folder)
                # zipfile keeps each member inside the folder, and stops it at the size that it claims.
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError):
            raise BadInput(path, "it is damaged, cut short or cannot be unpacked", "Copy it again") from None
        yield folder


def _require_within_limits(members: list[zipfile.ZipInfo], path: Path, folder: Path) -> None:
    total = sum(member.file_size for member in members)
    names = [member.filename for member in members if not member.is_dir()]
    if len(members) > MAX_FILES:
        cause = f"it holds more than the limit of {MAX_FILES:,} files"
    elif any(member.file_size > MAX_FILE_BYTES for member in members):
        cause = f"a file in it claims more than the limit of {MAX_FILE_BYTES:,} bytes"
    elif total > MAX_UNPACKED_BYTES:
        cause = f"it claims {total:,} bytes, above the limit of {MAX_UNPACKED_BYTES:,}"
    elif total > max(ANY_RATIO_BYTES, MAX_RATIO * path.stat().st_size):
        cause = f"it claims {total:,} bytes, above the limit of {MAX_RATIO} times its own size"
    elif total > shutil.disk_usage(folder).free:
        cause = f"it unpacks to {total:,} bytes, more than the disk has free"
    elif any(member.flag_bits & 1 or member.compress_type not in _METHODS for member in members):
        cause = "it is encrypted, or compressed by another method than deflate"
    elif len(set(names)) < len(names):
        cause = "several files in it have the same name"
    else:
        return
    raise BadInput(path, cause, _UNPACK_IT)
