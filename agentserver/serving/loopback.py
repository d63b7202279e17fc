"""The transport behind `get_client()` with no URL: this process's own routes, with no socket."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import httpx
from starlette.types import Message, Scope

from agentserver import compat, db
from agentserver.auth import callers
from agentserver.auth.callers import UNRESTRICTED, Caller, acting_for
from agentserver.background import eventloop
from agentserver.background.lifespan import Role
from agentserver.db import encryption
from agentserver.node.web import Fetches
from agentserver.runtime import calling_run
from agentserver.serving import authentication, encryption_context, middleware
from runs import erased

T = TypeVar("T")

_MESSAGES_AHEAD = 16
_running: set[asyncio.Task[None]] = set()


def install(role: Role) -> None:
    """Give the SDK this transport.

    Call it before the app's code loads, since modules make clients as they are imported.
    """
    compat.route_in_process_clients(lambda: Transport(role))
    Fetches.transport = Transport(role)
    compat.before_each_sdk_request(calling_run.add_header)


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, role: Role) -> None:
        self._role = role

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.method != "GET" and calling_run.current():
            await db.run(db.retry_during_outage, erased.refuse_leftover)
        exchange = _Exchange(await request.aread())
        scope = authentication.identified(_scope(request), self._caller())
        scope[encryption_context.INHERITED] = encryption.known_context()
        try:
            start = await _on_server_loop(exchange.begin(scope))
        except BaseException:
            exchange.hang_up()
            raise
        return httpx.Response(start["status"], headers=start.get("headers"), stream=exchange)

    def _caller(self) -> Caller:
        try:
            return Caller.of(acting_for.get())
        except LookupError:
            # A graph that lost track of its user must not gain everyone's rights by that.
            if self._role == "worker" and callers.app_rules():
                raise RuntimeError(
                    "get_client() cannot tell whose run this is. "
                    "Start the thread with contextvars.copy_context().run."
                ) from None
            return UNRESTRICTED


class _Exchange(httpx.AsyncByteStream):
    """One request, served on the server's loop and read from any loop."""

    def __init__(self, body: bytes) -> None:
        self._unread = [{"type": "http.request", "body": body}]
        self._sent: asyncio.Queue[Message | BaseException] = asyncio.Queue(_MESSAGES_AHEAD)
        self._gone = asyncio.Event()

    async def begin(self, scope: Scope) -> Message:
        # A clean context, or the caller's run config would leak into graphs that the route opens.
        context = contextvars.Context()
        context.run(acting_for.set, None)
        task = asyncio.create_task(self._serve(scope), context=context)
        _running.add(task)
        task.add_done_callback(_running.discard)
        return await self._next()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        try:
            while more:
                message = await _on_server_loop(self._next())
                more = message.get("more_body", False)
                yield message.get("body", b"")
        finally:
            self.hang_up()

    async def aclose(self) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        eventloop.get().call_soon_threadsafe(self._drop)

    def _drop(self) -> None:
        self._gone.set()
        while not self._sent.empty():
            self._sent.get_nowait()

    async def _serve(self, scope: Scope) -> None:
        ending: BaseException = httpx.RemoteProtocolError("The route ended before its response.")
        try:
            await middleware.in_process(scope, self._receive, self._send)
        except Exception as error:
            ending = error
        await self._send(ending)

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message | BaseException) -> None:
        if not self._gone.is_set():
            await self._sent.put(message)

    async def _next(self) -> Message:
        if isinstance(message := await self._sent.get(), BaseException):
            raise message
        return message


async def _on_server_loop(work: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is eventloop.get():
        return await work
    return await asyncio.wrap_future(eventloop.spawn(work))


def _scope(request: httpx.Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": request.url.scheme,
        "method": request.method,
        "root_path": "",
        "path": request.url.path,
        "raw_path": request.url.raw_path.partition(b"?")[0],
        "query_string": request.url.query,
        "headers": [(name.lower(), value) for name, value in request.headers.raw],
        "client": ("127.0.0.1", 0),
        "nested": True,
    }
