"""Daphne, with what it lacks: a lifespan, push-back on slow readers and a limit on bodies."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http.client import responses
from typing import Any

from daphne.endpoints import build_endpoint_description_strings
from daphne.http_protocol import WebRequest
from daphne.server import Server, twisted_loop
from django.conf import settings
from starlette.types import ASGIApp
from twisted.internet import defer, tcp

from agentserver.api.errors import BadRequest, error_response
from agentserver.project.env import ConfigError
from agentserver.serving import extensions
from agentserver.serving.consumers import too_large
from agentserver.serving.process import exit_soon, held, serving

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 10
_BACKLOG = 4096


def serve(application: ASGIApp, host: str, port: int) -> None:
    server = _server(application, host, port)
    with held(serving("api"), twisted_loop.run_until_complete):
        extensions.warn_if_exposed(host)
        server.run()
    exit_soon(1 if server.failure else 0)
    if server.failure:
        raise ConfigError(server.failure)


@asynccontextmanager
async def listening(application: ASGIApp, host: str, port: int) -> AsyncIterator[None]:
    """Serve on a loop that is already running, and on which Twisted's reactor was installed."""
    server = _server(application, host, port)
    extensions.warn_if_exposed(host)
    server.abort_start = True  # So that `run` only opens the port.
    server.run()
    if server.failure:
        raise ConfigError(server.failure)
    try:
        yield
    finally:
        await server._wind_down()


def _server(application: ASGIApp, host: str, port: int) -> "_Server":
    (endpoint,) = build_endpoint_description_strings(host=host, port=port)
    return _Server(
        application,
        [f"{endpoint}:backlog={_BACKLOG}"],
        request_buffer_size=2**18,
        server_name="agentserver",
        signal_handlers=threading.current_thread() is threading.main_thread(),
        websocket_max_message_size=settings.MAX_BODY_BYTES,
        websocket_max_frame_size=settings.MAX_BODY_BYTES,
    )


class _FlowControl:
    """A Twisted producer that is paused while the client's socket is full."""

    def __init__(self) -> None:
        self.writable = asyncio.Event()
        self.writable.set()

    def pauseProducing(self) -> None:
        self.writable.clear()

    def resumeProducing(self) -> None:
        self.writable.set()

    stopProducing = resumeProducing


class _Transport(tcp.Server):
    """Tries a write at the end of the loop's turn, and has the socket watched only if it is full.

    Twisted would start and stop watching it for each write, which costs more than a small write.
    """

    _will_write = False

    def startWriting(self) -> None:
        if not self._will_write:
            self._will_write = True
            asyncio.get_running_loop().call_soon(self._try_to_write)

    def _try_to_write(self) -> None:
        self._will_write = False
        # The reactor repeats a write that failed or was the last, and then closes the socket.
        if self.connected and (self.disconnecting or self.doWrite() or self.dataBuffer):
            super().startWriting()


class _Request(WebRequest):
    flow: _FlowControl | None = None
    received = 0
    refused = False

    @property
    def is_stream(self) -> bool:
        """Whether the response may go on for any time. A long list in JSON does not."""
        headers = self.responseHeaders
        is_json = headers.getRawHeaders(b"content-type") == [b"application/json"]
        return self.flow is not None and (headers.hasHeader(b"x-accel-buffering") or not is_json)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._parsePOSTFormSubmission = False  # Twisted would parse a form that nothing reads.
        # Small writes, such as one token, must not wait for an acknowledgement.
        self.channel.transport.setTcpNoDelay(True)
        if (length or 0) > settings.MAX_BODY_BYTES:
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        self.received += len(data)
        if self.received > settings.MAX_BODY_BYTES:
            self._refuse()
        if not self.refused:
            super().handleContentChunk(data)

    def requestReceived(self, *arguments: Any) -> None:
        if self.refused:
            self.channel.loseConnection()
        else:
            super().requestReceived(*arguments)

    def setResponseCode(self, code: int, message: bytes | None = None) -> None:
        # Twisted has no phrase for the newer codes, such as 422 and 429.
        super().setResponseCode(code, message or responses.get(code, "").encode())

    def connectionLost(self, reason: Any) -> None:
        if self.flow:
            self.flow.writable.set()
        super().connectionLost(reason)

    def finish(self) -> None:
        if self.producer:
            self.unregisterProducer()
        super().finish()

    def handle_exception(self, exception: Exception) -> None:
        if self._response_started and not self.finished:
            self.channel.transport.abortConnection()  # So that the client knows it is cut short.
        elif not self.finished:
            super().handle_exception(exception)

    def _refuse(self) -> None:
        """Answer now, and discard the rest: closing would reset a client that is still sending."""
        if not self.refused:
            self.refused = True
            _write_refusal(self.channel, b"413 Content Too Large", too_large())


def _refuse_long_line(channel: Any, line: bytes) -> None:
    """Answer a request line that is too long, where Twisted would hang up without a word."""
    error = BadRequest(f"The URL or a header is longer than {channel.MAX_LENGTH} bytes.")
    _write_refusal(channel, b"400 Bad Request", error)
    channel.transport.loseConnection()


def _write_refusal(channel: Any, status: bytes, error: Exception) -> None:
    body = error_response(error).content
    channel.transport.write(
        b"HTTP/1.1 %s\r\nContent-Type: application/json\r\n"
        b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)
    )


class _Server(Server):
    failure = ""

    def listen_success(self, port: Any) -> None:
        self.port, port.transport = port, _Transport
        build = self.http_factory.buildProtocol

        def build_with_our_requests(address: Any) -> Any:
            protocol = build(address)
            protocol.requestFactory = _Request
            protocol._channel.lineLengthExceeded = partial(_refuse_long_line, protocol._channel)
            return protocol

        self.http_factory.buildProtocol = build_with_our_requests
        self.http_factory.log = lambda request: None  # It would format a line that goes nowhere.
        logger.info("api is ready on http://%s:%s", port.getHost().host, port.getHost().port)

    def listen_error(self, failure: Any) -> None:
        self.failure = failure.getErrorMessage()
        self.stop()

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        if message.get("more_body") and protocol.channel and not protocol.finished:
            if not protocol.flow:
                protocol.flow = _FlowControl()
                protocol.registerProducer(protocol.flow, streaming=True)
            await protocol.flow.writable.wait()
        await super().handle_reply(protocol, message)

    def kill_all_applications(self) -> Any:
        return defer.Deferred.fromFuture(asyncio.ensure_future(self._wind_down()))

    async def _wind_down(self) -> None:
        """Let short requests end, then cut the streams, which clients resume elsewhere."""
        self.port.stopListening()
        running = {
            task: protocol
            for protocol, details in self.connections.items()
            if (task := details.get("application_instance")) and not task.done()
        }
        short = [
            task
            for task, protocol in running.items()
            if isinstance(protocol, _Request) and not protocol.is_stream
        ]
        if short:
            await asyncio.wait(short, timeout=_SHUTDOWN_SECONDS)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
