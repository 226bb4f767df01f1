"""The server's log. It holds nothing that a client wrote, since any of that may name a patient."""

import logging
import time
import traceback

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petgate.serving.guard import error

log = logging.getLogger("petgate.serving")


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
