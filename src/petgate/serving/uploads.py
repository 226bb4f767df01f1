"""Uploads: their limits, one as a NIfTI file or a DICOM folder, and the queue that they wait in."""

import asyncio
import gzip
import math
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from fastapi import HTTPException, Request, Response, UploadFile
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petgate.cohort.importing.archive import unpacked
from petgate.errors import BadInput, Refused
from petgate.imaging.dicom.folder import series_in
from petgate.outputs import scratch_folder
from petgate.serving.guard import error

#: As nginx logs it; nobody is left to read it.
CLIENT_LEFT = 499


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
    "--min-volume": "?min_volume_ml",
    "--relabel": "?relabel",
    "--weight-kg": "?weight_kg",
    "--height-cm": "?height_cm",
    "Name the folder of a series": _SEND,
    "Name the folder of one series, or pick one with `petgate convert --series N`": _ALONE,
    "If it is sound, unpack it yourself and import the folder": "Zip the series again, plainly and alone",
}


def over_http(message: str, names: Mapping[str, str] | None = None) -> str:
    """With a request's words for the command line's, and with `names` for the paths that it maps."""
    for old, new in {**(names or {}), **_OVER_HTTP}.items():
        message = message.replace(old, new)
    return message


@dataclass(frozen=True)
class UploadLimits:
    upload_bytes: int = 1 << 30  # a total-body PET as uncompressed float32 is 540 MB
    scans: int = 8  # arriving, waiting or being worked on
    files: int = 20_000  # in a zip; a total-body PET/CT with its NAC has 4,000
    silence_s: float = 60.0  # or a stalled upload would keep its place for ever

    @property
    def unpacked_bytes(self) -> int:
        return 4 * self.upload_bytes


class Queue:
    """One scan at a time, so memory is that of the largest; in one thread, which reuses what it freed."""

    def __init__(self, limits: UploadLimits) -> None:
        self.limits = limits
        self.scans = 0
        self.last_took_s = 0.0
        self._counting = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "scan")

    def join(self) -> bool:
        with self._counting:
            room = self.scans < self.limits.scans
            self.scans += room
            return room

    def leave(self) -> None:
        with self._counting:
            self.scans -= 1

    async def run(self, job: Callable[[], Response], request: Request) -> Response:
        """A job whose client leaves before its turn is dropped. One that has begun is seen to its end."""
        turn = self._worker.submit(self._timed, job)
        # The body has been read, so all that can still be received is the disconnection.
        answer, left = asyncio.wrap_future(turn), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait((answer, left), return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            dropped = turn.cancel()
        return Response(status_code=CLIENT_LEFT) if dropped else await answer

    def _timed(self, job: Callable[[], Response]) -> Response:
        start = time.monotonic()
        try:
            return job()
        finally:
            self.last_took_s = time.monotonic() - start


class Admission:
    """An upload gets its place in the queue before any of it is stored, and is counted as it arrives."""

    def __init__(self, app: ASGIApp, queue: Queue) -> None:
        self._app, self._queue, self._limits = app, queue, queue.limits
        self._too_large = f"the upload is larger than the limit of {queue.limits.upload_bytes:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
        elif int(Headers(scope=scope).get("content-length", 0)) > self._limits.upload_bytes:
            await error(413, self._too_large)(scope, receive, send)
        elif not self._queue.join():
            wait_s = max(math.ceil(self._queue.last_took_s), 1)
            busy = f"the server is busy: its queue of {self._limits.scans} is full. Try again in {wait_s} s."
            await error(503, busy, {"Retry-After": str(wait_s)})(scope, receive, send)
        else:
            try:
                await self._app(scope, self._metered(receive), send)
            finally:
                self._queue.leave()

    def _metered(self, receive: Receive) -> Receive:
        received_bytes, arriving = 0, True

        async def metered() -> Message:
            nonlocal received_bytes, arriving
            try:
                async with asyncio.timeout(self._limits.silence_s if arriving else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the upload stalled for {self._limits.silence_s:g} s") from None
            received_bytes += len(message.get("body", b""))
            arriving = message.get("more_body", False)
            if received_bytes > self._limits.upload_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return metered


class TooLarge(BadInput):
    pass


class Uploads(ExitStack):
    """A request's files, in a folder that only this user can open and that is deleted on leaving."""

    def __init__(self, limits: UploadLimits) -> None:
        super().__init__()
        self._limits = limits
        self._called: dict[Path, str] = {}
        self.folder = self.enter_context(scratch_folder())

    def save(self, upload: UploadFile, field: str) -> Path:
        """By its content. Its own name may be a patient's, so it goes nowhere."""
        start = upload.file.read(132)
        upload.file.seek(0)
        if not start:
            raise BadInput(field, "it is empty", _SEND)
        if start[128:] == b"DICM":
            return self._multi_frame(upload.file, field)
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
        return over_http(message, names)

    def _multi_frame(self, stream: BinaryIO, field: str) -> Path:
        path = self.folder / f"{field}.dcm"
        self._copy(stream, path)
        if len(series_in(path)[0].slices) < 2:
            raise BadInput(field, "it is a single DICOM file", "Zip the folder of the whole series")
        return path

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
