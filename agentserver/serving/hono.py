"""A Hono app as a Starlette one. `agentserver/node/src/hono.mts` is the other side.

The app's own routes are one call to Node. A request for a built-in route goes there only if some
middleware may apply to it, and Node then asks for the route's response.
"""

import asyncio
import itertools
import logging
import re
from collections.abc import Awaitable, Callable

from django.conf import settings
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentserver.encoding import Json
from agentserver.node import calls, imports, web
from agentserver.project import http
from agentserver.project.javascript import Reference
from agentserver.serving import authentication, routes
from agentserver.serving.consumers import too_large

logger = logging.getLogger(__name__)

_PLAIN_PATH = re.compile(r"(/(:\w+|[\w.~-]*))+")
_LITERAL_START = re.compile(r"[\w./~-]*", re.ASCII)


def load(reference: Reference) -> Starlette:
    named = imports.described(reference)
    entries = imports.at_startup(reference, "http.app", calls.call("loadApp", {"reference": named}))
    middleware = [each for each in entries if each["isMiddleware"]]
    if any(each["name"] == "cors" for each in middleware) and not http.config().cors:
        logger.warning("http.app: Hono's cors() does not decide who may call. Set http.cors.")
    own = _OwnRoutes(named)
    paths = dict.fromkeys(each["path"] for each in entries if not each["isMiddleware"])
    starts = tuple(_literal_start(each["path"]) for each in middleware)
    app = Starlette(
        # Hono does the routing. These only tell the server which paths the app has.
        routes=[Route(_with_braces(path), own) for path in paths if _PLAIN_PATH.fullmatch(path)],
        middleware=[Middleware(_AroundBuiltIns, named, starts)],
    )
    app.router.default, app.router.redirect_slashes = own, False
    return app


def _literal_start(pattern: str) -> str:
    """What every path that matches begins with."""
    return "".join(_LITERAL_START.findall(pattern)[:1]).rstrip("/")


def _with_braces(path: str) -> str:
    numbers = itertools.count()
    return re.sub(r":(\w+)", lambda found: f"{{p{next(numbers)}}}", path)


class _OwnRoutes:
    def __init__(self, reference: Json) -> None:
        self._reference = reference

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await _Exchange(scope, receive, send, None).serve(self._reference)
        else:
            await send({"type": "websocket.close"})


class _AroundBuiltIns:
    def __init__(self, app: ASGIApp, reference: Json, starts: tuple[str, ...]) -> None:
        self._app, self._reference, self._starts = app, reference, starts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        located = routes.locate(scope)
        if not (located.match and located.path.startswith(self._starts)):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await _Exchange(scope, receive, send, self._app).serve(self._reference)
        elif admitted := await self._handshake(scope):
            await self._app(admitted, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _handshake(self, scope: Scope) -> Scope | None:
        """Middleware that guards the API must guard its sockets too, so it sees their handshake."""
        admitted: list[Scope] = []

        def call_built_in(headers: web.Pairs, body: None) -> Json:
            admitted.append({**scope, "headers": web.as_bytes(headers)})
            return {"status": 200, "headers": []}

        def respond(status: int, *_: object) -> None:
            if status != 200:
                admitted.clear()

        services: calls.Services = {
            "call_built_in": call_built_in,
            "respond": respond,
            **dict.fromkeys(("read_built_in", "write"), lambda *_: None),
        }
        params = {"reference": self._reference, "request": web.described(scope), "isBuiltIn": True}
        await calls.call("serve", params, services)
        return admitted[0] if admitted else None


class _Exchange:
    """One HTTP request on its way through Node, and perhaps through `built_in`."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, built_in: ASGIApp | None
    ) -> None:
        self._scope, self._receive, self._send, self._built_in = scope, receive, send, built_in
        self._body = b""
        self._gone = asyncio.Event()
        self._sent: asyncio.Queue[Message | Exception] = asyncio.Queue(1)
        self._route: asyncio.Task[None] | None = None
        self._length: list[tuple[bytes, bytes]] = []
        self._has_more = self._has_begun = False

    async def serve(self, reference: Json) -> None:
        try:
            await self._read_the_body()
            await self._until_disconnect(self._through_node(reference))
        except ClientDisconnect:
            pass
        except Exception as error:
            if self._has_begun:
                raise
            await authentication.refuse(error, self._scope, self._receive, self._send)
        finally:
            self._gone.set()
            if self._route:  # It may have a run to cancel, now that its client has gone.
                while not self._sent.empty():
                    self._sent.get_nowait()
                await self._route

    async def _read_the_body(self) -> None:
        chunks, size, more = [], 0, True
        while more:
            if (message := await self._receive())["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size, more = size + len(chunks[-1]), message.get("more_body", False)
            if size > settings.MAX_BODY_BYTES:
                raise too_large()
        self._body = b"".join(chunks)

    async def _until_disconnect(self, work: Awaitable[None]) -> None:
        working, gone = asyncio.ensure_future(work), asyncio.ensure_future(self._receive())
        either: list[asyncio.Future] = [working, gone]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            gone.cancel()
            await asyncio.wait(either)
        if not working.cancelled():
            working.result()

    async def _through_node(self, reference: Json) -> None:
        async def body() -> bytes:
            return self._body

        services: dict[str, Callable[..., object]] = {
            "read_request": web.reading_once(body),
            "call_built_in": self._call_built_in,
            "read_built_in": self._read_built_in,
            "respond": self._respond,
            "write": self._write,
        }
        request = web.described(self._scope)
        params = {"reference": reference, "request": request, "isBuiltIn": bool(self._built_in)}
        if await calls.call("serve", params, services):  # The rest needs no Node.
            while chunk := await self._read_built_in():
                await self._write(chunk)
        await self._send({"type": "http.response.body"})

    async def _respond(self, status: int, headers: web.Pairs, is_untouched: bool) -> None:
        self._has_begun = True
        all_headers = web.as_bytes(headers) + (self._length if is_untouched else [])
        await self._send({"type": "http.response.start", "status": status, "headers": all_headers})

    async def _write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _call_built_in(self, headers: web.Pairs, body: bytes | None) -> Json:
        if body is not None:
            self._body = body
            headers = [each for each in headers if each[0] != "content-length"]
            headers.append(["content-length", str(len(body))])
        self._route = asyncio.create_task(self._run_built_in(web.as_bytes(headers)))
        start, self._has_more = await self._next(), True
        # Middleware may change the body, so the length is held back until it is known not to.
        given = list(start.get("headers", ()))
        self._length = [each for each in given if each[0].lower() == b"content-length"]
        others = (each for each in given if each not in self._length)
        return {"status": start["status"], "headers": web.as_text(others)}

    async def _read_built_in(self) -> bytes | None:
        while self._has_more:
            message = await self._next()
            self._has_more = message.get("more_body", False)
            if chunk := message.get("body"):
                return chunk
        return None

    async def _next(self) -> Message:
        if isinstance(message := await self._sent.get(), Exception):
            raise message
        return message

    async def _run_built_in(self, headers: list[tuple[bytes, bytes]]) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self._body}]

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await self._gone.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message | Exception) -> None:
            if not self._gone.is_set():
                await self._sent.put(message)

        assert self._built_in
        try:
            await self._built_in({**self._scope, "headers": headers}, receive, send)
        except Exception as error:
            await send(error)
        else:
            await send(ClientDisconnect())  # Read only if the route ended before its response.
