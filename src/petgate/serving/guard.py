"""What is turned away before a byte of the body is read."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

#: A total-body PET as uncompressed float32 is 540 MB.
MAX_UPLOAD_BYTES = 1 << 30
_LOOPBACK = ("127.0.0.1", "localhost")


async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Any web page can make a browser call loopback, directly or through a name that it rebinds."""
    host = request.headers.get("host", "")
    if host.partition(":")[0] not in _LOOPBACK:
        return error(400, f"the Host must be {' or '.join(_LOOPBACK)}")
    if request.headers.get("origin") not in (None, f"http://{host}"):
        return error(403, "requests from another site's page are not accepted")
    if request.method == "POST":
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or "transfer-encoding" in request.headers:
            return error(411, "the upload must state its Content-Length")
        if int(length) > MAX_UPLOAD_BYTES:
            return error(413, f"the upload is larger than the limit of {MAX_UPLOAD_BYTES:,} bytes")
    return await answer(request)


def error(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
