"""Makes a call safe to repeat. Flower hands a message out once, and refuses a second push.

So a site names each call, and the server answers a name that it has seen with the same reply.
"""

import asyncio
import secrets
import time
from typing import Any

import httpx

_HEADER = "x-msda-call"
_PAUSE_SECONDS = 0.25
_KEPT_SECONDS = 60


class Repeating:
    """A site's interceptor, which repeats a call for `patience` seconds while the link is down."""

    def __init__(self) -> None:
        self.patience = 0.0

    def intercept(self, context: Any, call_next: Any) -> httpx.Response:
        context.request.headers[_HEADER] = secrets.token_hex(16)
        deadline = None
        headers = context.request.headers.copy()
        while True:
            try:
                return call_next(context)
            except httpx.TransportError:
                deadline = deadline or time.monotonic() + self.patience
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_PAUSE_SECONDS)
            context.request.headers = headers.copy()  # It is signed afresh.


class Replaying:
    """The server's ASGI middleware, which keeps each accepted call's reply for a while."""

    def __init__(self, app: Any) -> None:
        self.app = app
        self.replies: dict[bytes, tuple[float, asyncio.Future[list[Any]]]] = {}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        name = dict(scope.get("headers", ())).get(_HEADER.encode())
        now = time.monotonic()
        if name is None or scope["path"].lower().replace("-", "").endswith(
            "pullobject"
        ):  # That only reads.
            return await self.app(scope, receive, send)
        self.replies = {
            k: reply for k, reply in self.replies.items() if now - reply[0] < _KEPT_SECONDS
        }
        if name not in self.replies:
            self.replies[name] = now, asyncio.ensure_future(self._reply(name, scope, receive))
        for event in await asyncio.shield(self.replies[name][1]):
            await send(event)

    async def _reply(self, name: bytes, scope: Any, receive: Any) -> list[Any]:
        events: list[Any] = []

        async def keep(event: Any) -> None:
            events.append(event)

        try:
            await self.app(scope, receive, keep)
        finally:
            if not events or events[0]["status"] != 200:
                self.replies.pop(name, None)
        return events
