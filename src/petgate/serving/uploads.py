"""An upload as a NIfTI file or a DICOM folder, within limits."""

import gzip
import zipfile
import zlib
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from fastapi import UploadFile

from petgate.cohort.importing.archive import unpacked
from petgate.errors import BadInput, Refused
from petgate.serving.queue import Limits

_CHUNK_BYTES = 1 << 20
#: Python makes, walks and deletes folders by recursion.
_DEEPEST = 50
_GZIP, _ZIP, _ZIP_ENTRY = b"\x1f\x8b", b"PK", b"PK\x01\x02"
_SEND = "Send a .nii.gz, a .nii, or a zip of the DICOM series"
_ALONE = "Zip the right series alone"
#: The readers' advice is for the command line.
_OVER_HTTP = {
    "--allow-unvalidated": "?allow_unvalidated=true",
    "--threshold": "?threshold",
    "Name the folder of a series": _SEND,
    "Name the folder of one series, or pick one with `petgate convert --series N`": _ALONE,
    "If it is sound, unpack it yourself and import the folder": "Zip the series again, plainly and alone",
}


class TooLarge(BadInput):
    pass


class Uploads(ExitStack):
    """A request's files, in a folder that only this user can open and that is deleted on leaving."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits = limits
        self._called: dict[Path, str] = {}
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="petgate-upload-")))

    def save(self, upload: UploadFile, field: str) -> Path:
        """By its content. Its own name may be a patient's, so it goes nowhere."""
        start = upload.file.read(132)
        upload.file.seek(0)
        if not start:
            raise BadInput(field, "it is empty", _SEND)
        if start[128:] == b"DICM":
            raise BadInput(field, "it is a single DICOM file", "Zip the folder of the whole series")
        if start.startswith(_ZIP):
            return self._unzip(upload.file, self.folder / f"{field}.zip")
        path = self.folder / f"{field}.nii"
        if not start.startswith(_GZIP):
            self._copy(upload.file, path)
            return path
        self._called[path] = f"{field}.nii.gz"
        try:
            self._copy(gzip.GzipFile(fileobj=upload.file, mode="rb"), path)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise BadInput(path, "it is damaged or cut short", "Copy or export it again") from None
        return path

    def explain(self, cause: BadInput | Refused) -> str:
        """In the client's terms: no path on this machine, and no name from inside a zip."""
        if isinstance(cause, BadInput):
            for path, called in self._called.items():
                if path in Path(cause.source).parents:
                    cause = BadInput(f"a file in {called}", cause.cause, cause.remedy)
        message = str(cause)
        names = {str(path): called for path, called in self._called.items()} | {f"{self.folder}/": ""}
        for old, new in (names | _OVER_HTTP).items():
            message = message.replace(old, new)
        return message

    def _unzip(self, stream: BinaryIO, path: Path) -> Path:
        entries = 0
        with path.open("wb") as file:
            # Counted on the way, since zipfile would first build a record for each of millions.
            while chunk := stream.read(_CHUNK_BYTES):
                entries += chunk.count(_ZIP_ENTRY)
                file.write(chunk)
        if entries > self._limits.files:
            cause = f"it holds more than the limit of {self._limits.files:,} files"
            raise TooLarge(path, cause, _ALONE)
        # `unpacked` says what is wrong with a zip that cannot be opened.
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
            self._require_room(sum(member.file_size for member in archive.infolist()), path)
            if any(name.count("/") > _DEEPEST for name in archive.namelist()):
                raise BadInput(path, f"its folders are nested more than {_DEEPEST} deep", _ALONE)
        folder = self.enter_context(unpacked(path, self.folder))
        self._called[folder] = path.name
        return folder

    def _copy(self, stream: BinaryIO | BufferedIOBase, path: Path) -> None:
        with path.open("wb") as file:
            while chunk := stream.read(_CHUNK_BYTES):
                self._require_room(file.tell() + len(chunk), path)
                file.write(chunk)

    def _require_room(self, size: int, path: Path) -> None:
        if size > self._limits.unpacked_bytes:
            cause = f"it unpacks to more than the limit of {self._limits.unpacked_bytes:,} bytes"
            raise TooLarge(path, cause, "Send one series, or raise the server's --max-upload-mib")
