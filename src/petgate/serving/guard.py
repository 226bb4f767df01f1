"""Who may call the server, settled before a byte of the body is read; and what its log may hold."""

import hmac
import ipaddress
import logging
import re
import time
import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petgate.errors import BadInput

TOKEN_VARIABLE = "PETGATE_TOKEN"
_SHORTEST_TOKEN = 20
_MAKE_TOKEN = f"Make one: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)
_ON_EVERY_REPLY = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger("petgate.serving")


@dataclass(frozen=True)
class Access:
    """Nothing that other machines can reach is valid without a token."""

    address: str = "127.0.0.1"
    names: Sequence[str] = ()  # by which clients call it, besides its address
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            ipaddress.ip_address(self.address)
        except ValueError:
            raise BadInput(
                "--host", "it is not an IP address", "Give the address here, and a name with --name"
            ) from None
        if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in self.names):
            raise BadInput("--name", "it is not a host name", "Leave out the scheme and the port")
        if self.token is None and (self.names or not self.loopback):
            option = "--name" if self.loopback else f"--host {self.address}"
            raise BadInput(option, "other machines could call the server, so it needs a token", _MAKE_TOKEN)
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", self.token):
            cause = f"it must be {_SHORTEST_TOKEN} or more ASCII characters, with no space"
            raise BadInput(TOKEN_VARIABLE, cause, _MAKE_TOKEN)

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.address).is_loopback


class Guard:
    """Any web page can make a browser call loopback, directly or through a name that it rebinds."""

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str]) -> None:
        self._app, self._access, self._public = app, access, public
        self._hosts = {*_LOOPBACK, *map(str.lower, access.names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_REPLY)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_protected)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers, token = Headers(scope=scope), self._access.token
        host = headers.get("host", "").lower()
        named = _HOST.fullmatch(host)
        # On 0.0.0.0, the address that this connection reached is the one that its client typed.
        reached = () if self._access.address in _LOOPBACK else (scope["server"][0],)
        if not named or (named[1] or named[2]) not in {*self._hosts, *reached}:
            return error(400, "the Host must be 127.0.0.1, localhost, the server's address or a --name")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return error(403, "requests from another site's page are not accepted")
        if token is not None and scope["path"] not in self._public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
                detail = "the token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
                return error(401, detail, {"WWW-Authenticate": "Bearer"})
        return None


def error(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)


class Logged:
    """A line for each scan; and for a fault, where it arose but not its message, which may quote a scan."""

    def __init__(self, app: ASGIApp, routes: tuple[str, ...]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        async def send_logged(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] in self._routes:
                model = Headers(raw=message["headers"]).get("Petgate-Model", "-")
                log.info("%s %d %s %.1f s", scope["path"], message["status"], model, time.monotonic() - start)
            await send(message)

        try:
            await self._app(scope, receive, send_logged)
        except Exception as fault:
            kind = type(fault).__name__
            log.error("%s at\n%s", kind, "".join(traceback.format_tb(fault.__traceback__)))
            await error(500, f"the server failed ({kind}); its log says where")(scope, receive, send_logged)
