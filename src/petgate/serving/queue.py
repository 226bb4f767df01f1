"""How much the server takes in, and the one thread that works through it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fastapi import HTTPException, Request, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petgate.serving.guard import error

#: As nginx logs it; nobody is left to read it.
CLIENT_LEFT = 499


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 1 << 30  # a total-body PET as uncompressed float32 is 540 MB
    scans: int = 8  # arriving, waiting or being worked on
    files: int = 20_000  # in a zip; a total-body PET/CT with its NAC has 4,000
    silence_s: float = 60.0  # or a stalled upload would keep its place for ever

    @property
    def unpacked_bytes(self) -> int:
        return 4 * self.upload_bytes


class Queue:
    """One scan at a time, so memory is that of the largest; in one thread, which reuses what it freed."""

    def __init__(self, limits: Limits) -> None:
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
