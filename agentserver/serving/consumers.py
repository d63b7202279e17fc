"""The Channels consumer through which every HTTP request reaches its Django view."""

import asyncio
import io
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, nullcontext
from functools import cache
from typing import Any

from channels.generic.http import AsyncHttpConsumer
from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest
from django.urls import set_script_prefix
from starlette.types import Receive, Scope, Send

from agentserver import db
from agentserver.api.errors import Invalid, NotFound, TooLarge, error_response
from agentserver.api.responses import LaterResponse, LiveResponse
from agentserver.db import encryption
from agentserver.serving import keepalive

logger = logging.getLogger(__name__)


def too_large() -> TooLarge:
    return TooLarge(f"The body is over the limit of {settings.MAX_BODY_BYTES} bytes.")


def api_view(request: ASGIRequest) -> Any:
    """Call a DRF view directly, with no session and no CSRF."""
    try:
        if b"%2f" in request.scope.get("raw_path", b"").lower():
            raise Invalid("path: An id cannot hold a slash.")
        if (match := request.scope["located"].match) is None:
            raise NotFound("Not found")
        request.resolver_match = match
        return match.func(request, **match.kwargs)
    except Exception as error:
        return error_response(error)


def site_view(request: HttpRequest) -> Any:
    """The admin and static files, through Django's middleware."""
    set_script_prefix(settings.MOUNT_PREFIX)
    with encryption.hiding_the_unreadable() if request.method == "GET" else nullcontext():
        return _site_handler().get_response(request)


@cache
def _site_handler() -> BaseHandler:
    handler = BaseHandler()
    handler.load_middleware()
    return handler


class ViewConsumer(AsyncHttpConsumer):
    """Runs a view on a request thread. A live body is then sent with no thread held."""

    body: list[bytes]

    def __init__(self, view: Callable[[ASGIRequest], Any]) -> None:
        super().__init__()
        self.view = view

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The base class would see no disconnect until the response was over.
        self.scope, self.receive, self.base_send = scope, receive, send
        size, more = 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            self.body.append(message.get("body", b""))
            size, more = size + len(self.body[-1]), message.get("more_body", False)
            if size > settings.MAX_BODY_BYTES:
                await self.respond(error_response(too_large()))
                return
        nested = scope.get("nested", False)
        response = await asyncio.wrap_future(db.submit_request(self.call_view, nested=nested))
        if isinstance(response, LaterResponse):
            response = await (self.if_wanted(response) if response.only_waits else response.made())
        if response is not None:
            await self.respond(response)

    async def if_wanted(self, later: LaterResponse) -> Any:
        """The view's response, or None if the client hangs up first."""
        making, hang_up = asyncio.create_task(later.made()), asyncio.ensure_future(self.receive())
        try:
            await asyncio.wait((making, hang_up), return_when=asyncio.FIRST_COMPLETED)
            return making.result() if making.done() else None
        finally:
            making.cancel()
            hang_up.cancel()

    def call_view(self) -> Any:
        body, self.body = b"".join(self.body), []
        request = ASGIRequest(self.scope, io.BytesIO(body))
        request.META["CONTENT_LENGTH"] = str(len(body))  # A chunked request has none.
        return self.view(request)

    async def respond(self, response: Any) -> None:
        headers = [(name.lower().encode(), value.encode()) for name, value in response.items()]
        headers += [(b"set-cookie", c.OutputString().encode()) for c in response.cookies.values()]
        if isinstance(response, LiveResponse):
            await self.send_headers(status=response.status_code, headers=headers)
            await self.send_live(response)
        elif response.streaming:
            await self.send_headers(status=response.status_code, headers=headers)
            await self.send_live(LiveResponse(_pulled(response), keep_alive=False))
        else:
            if response.status_code not in (204, 304) and "Content-Length" not in response:
                headers.append((b"content-length", b"%d" % len(response.content)))
            await self.send_response(response.status_code, response.content, headers=headers)

    async def send_live(self, response: LiveResponse) -> None:
        await self.send_body(b"", more_body=True)
        sending = asyncio.create_task(self.send_chunks(response))
        hang_up = asyncio.ensure_future(self.receive())
        woken = asyncio.Event()
        for task in (sending, hang_up):
            task.add_done_callback(lambda _: woken.set())
        try:
            with keepalive.beating(woken) if response.keep_alive else nullcontext():
                while await woken.wait() and not (sending.done() or hang_up.done()):
                    woken.clear()
                    await self.send_body(response.keep_alive, more_body=True)
            finished = sending.done()
        finally:
            sending.cancel()
            hang_up.cancel()
        if finished:
            sending.result()
        elif response.on_disconnect:
            await asyncio.shield(response.on_disconnect())

    async def send_chunks(self, response: LiveResponse) -> None:
        async with aclosing(response.chunks) as chunks:
            async for chunk in chunks:
                await self.send_body(chunk, more_body=True)
        await self.send_body(b"")  # In this task, so that it leaves in one write with the last.


async def _pulled(response: Any) -> AsyncGenerator[bytes, None]:
    """A synchronous streaming response. Each piece may be made on a different connection."""
    pieces: Iterator[bytes] = iter(response)
    try:
        while (piece := await db.run_request(lambda: next(pieces, None))) is not None:
            yield piece
    finally:
        for close in response._resource_closers:
            close()
